//! The tools of Claude Code, Codex, Gemini CLI, opencode and mini-swe-agent, and any with the same names.

use std::collections::HashSet;

use serde_json::Value;

use super::actions::Session;
use super::{Call, javascript, patch};

const FILE: &[&str] = &["file_path", "filePath", "absolute_path", "notebook_path", "path"];
const FOLDER: &[&str] = &["path", "dir_path"];
const SCRIPT: &[&str] = &["command", "cmd", "keystrokes", "chars"];
const BODY: &[&str] = &["input", "code", "patch", "patchText"];

pub(super) fn apply(session: &mut Session, tool: &str, arguments: &Value) {
    let get = |keys| first(arguments, keys).unwrap_or_default();
    // Tools may come with a namespace, as in `functions.shell` and `mcp__files__read_file`.
    let name = tool.rsplit(['.', ':']).next().and_then(|name| name.rsplit("__").next()).unwrap_or(tool);
    match name.to_lowercase().as_str() {
        "bash" | "shell" | "shell_command" | "local_shell" | "exec_command" | "run_shell_command" | "execute_bash"
        | "bash_command" => shell(session, name, arguments),
        "exec" if first(arguments, SCRIPT).is_some() => shell(session, name, arguments),
        "exec" => {
            for (tool, arguments) in
                javascript::calls(get(BODY)).iter().filter(|(tool, _)| !tool.eq_ignore_ascii_case("exec"))
            {
                apply(session, tool, arguments);
            }
        }
        "apply_patch" | "patch" => patch::apply(session, first(arguments, BODY).unwrap_or(get(SCRIPT))),
        "read" | "read_file" | "view" => session.read(get(FILE)),
        "read_many_files" => {
            let lists = ["paths", "include"].into_iter().filter_map(|key| arguments[key].as_array());
            lists.flatten().filter_map(Value::as_str).for_each(|file| session.read(file));
        }
        "grep" | "grep_search" | "search_file_content" | "grep_files" => {
            let place = first(arguments, FOLDER).unwrap_or(".");
            // A filter that is one file's name narrows the search to that file.
            match first(arguments, &["include", "include_pattern", "glob"]).filter(|name| !name.contains(['*', '{'])) {
                Some(name) if !place.ends_with(name) => session.search(&format!("{place}/{name}")),
                _ => session.search(place),
            }
        }
        "glob" | "ls" | "list" | "list_dir" | "list_directory" => session.list(first(arguments, FOLDER).unwrap_or(".")),
        "write" | "write_file" => session.write(get(FILE), get(&["content"])),
        "edit" | "replace" | "notebookedit" => session.edit(get(FILE), added(arguments)),
        "multiedit" => {
            let edits = arguments["edits"].as_array().into_iter().flatten();
            session.edit(get(FILE), edits.map(added).collect::<String>());
        }
        "str_replace_editor" | "str_replace_based_edit_tool" => match get(&["command"]) {
            "view" => session.read(get(FILE)),
            "create" => session.write(get(FILE), get(&["file_text"])),
            _ => session.edit(get(FILE), added(arguments)),
        },
        _ => {}
    }
}

fn shell(session: &mut Session, tool: &str, arguments: &Value) {
    let quoted = |word: &Value| format!("'{}' ", word.as_str().unwrap_or_default().replace('\'', r"'\''"));
    let from_words = arguments["command"].as_array().map(|words| words.iter().map(quoted).collect::<String>());
    let script = from_words.as_deref().or(first(arguments, SCRIPT)).unwrap_or_default();
    // Claude Code's `Bash` keeps its directory between calls; the `bash` of opencode and mini-swe-agent does not.
    let lasts = matches!(tool, "Bash" | "execute_bash" | "bash_command");
    session.shell(script, first(arguments, &["workdir", "dir_path", "directory", "cwd"]), lasts);
}

/// The first of these arguments that is a string. Arguments that are only a string stand for any.
fn first<'a>(arguments: &'a Value, keys: &[&str]) -> Option<&'a str> {
    let whole = arguments.as_str().filter(|_| keys == BODY);
    whole.or_else(|| keys.iter().find_map(|key| arguments[key].as_str()))
}

/// The lines that an edit brings in. Those that it only repeats, to find its place, are left out.
fn added(edit: &Value) -> String {
    let old: HashSet<&str> = first(edit, &["old_string", "oldString", "old_str"]).unwrap_or_default().lines().collect();
    let new = first(edit, &["new_string", "newString", "new_str", "new_source", "insert_text"]).unwrap_or_default();
    new.lines().filter(|line| !old.contains(line)).flat_map(|line| [line, "\n"]).collect()
}

impl Call {
    /// The script, code or patch, if that is what the call mainly is.
    pub fn script(&self) -> Option<&str> {
        let script = first(&self.arguments, SCRIPT).filter(|_| first(&self.arguments, FILE).is_none());
        script.or(first(&self.arguments, BODY))
    }
}
