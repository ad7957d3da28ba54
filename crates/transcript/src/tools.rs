//! The tools of Claude Code, Codex, Gemini CLI, opencode and mini-swe-agent, and any with the same names.

use std::collections::HashSet;

use serde_json::Value;

use crate::{Call, javascript};

const FILE: &[&str] = &["file_path", "filePath", "absolute_path", "notebook_path", "path"];
const FOLDER: &[&str] = &["path", "dir_path"];
const SCRIPT: &[&str] = &["command", "cmd", "keystrokes", "chars"];
const BODY: &[&str] = &["input", "code", "patch", "patchText"];

/// Tools that neither change nor show a file, in lower case. A subagent's own calls are read where they stand.
const HARMLESS: &str = "view_image todowrite todoread write_todos update_plan task agent spawn_agent wait wait_agent \
    invoke_agent close_agent list_agents listagents complete_task update_topic update_goal create_goal get_goal \
    list_background_processes read_background_output sleep toolsearch tool_search bashoutput taskoutput websearch web_search";

/// What a tool call asked for, whether or not it worked. Paths are as the agent wrote them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Operation {
    Shell(ShellCommand),
    Read(String),
    /// A search of the text in a file or a folder.
    Search(String),
    /// A listing of the names in a folder.
    List(String),
    Write {
        path: String,
        text: String,
    },
    Edit {
        path: String,
        added: String,
    },
    /// In the `*** Begin Patch` form, or a unified diff.
    Patch(String),
    /// A tool that is not known, or code that decides what runs. It may have changed anything.
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShellCommand {
    pub script: String,
    pub workdir: Option<String>,
    /// The next command starts in the folder in which this one ends.
    pub keeps_directory: bool,
    /// The tool was asked to leave it running.
    pub background: bool,
    /// What ran may differ from `script`, or may have run on another machine.
    pub is_guess: bool,
}

impl Call {
    pub fn operations(&self) -> Vec<Operation> {
        let is_code = short_name(&self.tool).eq_ignore_ascii_case("exec") && first(&self.arguments, SCRIPT).is_none();
        if !is_code {
            return operations(&self.tool, &self.arguments, self.tool.starts_with("mcp__"));
        }
        let script = javascript::read(first(&self.arguments, BODY).unwrap_or_default());
        let mut all: Vec<Operation> =
            script.calls.iter().flat_map(|call| operations(&call.tool, &call.arguments, call.is_guess)).collect();
        if !script.is_plain {
            all.push(Operation::Unknown);
        }
        all
    }

    /// The script, code or patch, if that is what the call mainly is.
    pub fn script(&self) -> Option<&str> {
        let script = first(&self.arguments, SCRIPT).filter(|_| first(&self.arguments, FILE).is_none());
        script.or(first(&self.arguments, BODY))
    }
}

/// Tools may come with a namespace, as in `functions.shell` and `mcp__files__read_file`.
fn short_name(tool: &str) -> &str {
    tool.rsplit(['.', ':']).next().and_then(|name| name.rsplit("__").next()).unwrap_or(tool)
}

fn operations(tool: &str, arguments: &Value, is_guess: bool) -> Vec<Operation> {
    let get = |keys| first(arguments, keys).unwrap_or_default().to_owned();
    let folder = first(arguments, FOLDER).unwrap_or(".");
    let name = short_name(tool);
    let operation = match name.to_lowercase().as_str() {
        "bash" | "shell" | "shell_command" | "local_shell" | "exec" | "exec_command" | "run_shell_command"
        | "execute_bash" | "bash_command" => return shell(name, arguments, is_guess),
        "apply_patch" | "patch" => Operation::Patch(first(arguments, BODY).map_or_else(|| get(SCRIPT), str::to_owned)),
        "read" | "read_file" | "view" => Operation::Read(get(FILE)),
        "read_many_files" => {
            let files = strings(&arguments["paths"]).chain(strings(&arguments["include"]));
            return files.map(|file| Operation::Read(file.into())).collect();
        }
        "grep" | "grep_search" | "search_file_content" | "grep_files" => {
            // A filter that is one file's name narrows the search to that file.
            match first(arguments, &["include", "include_pattern", "glob"]).filter(|name| !name.contains(['*', '{'])) {
                Some(name) if !folder.ends_with(name) => Operation::Search(format!("{folder}/{name}")),
                _ => Operation::Search(folder.into()),
            }
        }
        "glob" | "ls" | "list" | "list_dir" | "list_directory" => Operation::List(folder.into()),
        "write" | "write_file" => Operation::Write { path: get(FILE), text: get(&["content"]) },
        "edit" | "replace" | "notebookedit" => Operation::Edit { path: get(FILE), added: added(arguments) },
        "multiedit" => {
            let edits = arguments["edits"].as_array().into_iter().flatten();
            Operation::Edit { path: get(FILE), added: edits.map(added).collect() }
        }
        "str_replace_editor" | "str_replace_based_edit_tool" => match get(&["command"]).as_str() {
            "view" => Operation::Read(get(FILE)),
            "create" => Operation::Write { path: get(FILE), text: get(&["file_text"]) },
            _ => Operation::Edit { path: get(FILE), added: added(arguments) },
        },
        // With nothing to write, it only waits for more output.
        "write_stdin" if get(&["chars"]).is_empty() => return Vec::new(),
        name if HARMLESS.split_whitespace().any(|known| known == name) => return Vec::new(),
        _ => Operation::Unknown,
    };
    vec![operation]
}

fn shell(tool: &str, arguments: &Value, is_guess: bool) -> Vec<Operation> {
    let argv = [&arguments["command"], &arguments["cmd"]].into_iter().find(|value| value.is_array());
    let scripts: Vec<String> = match (argv, first(arguments, SCRIPT)) {
        (Some(argv), _) => shlex::try_join(strings(argv)).into_iter().collect(),
        (None, Some(script)) => vec![script.into()],
        (None, None) => strings(&arguments["commands"]).map(str::to_owned).collect(),
    };
    if scripts.is_empty() {
        return vec![Operation::Unknown];
    }
    let workdir = first(arguments, &["workdir", "dir_path", "working_directory", "directory", "cwd"]);
    let command = |script| ShellCommand {
        script,
        workdir: workdir.filter(|workdir| !workdir.is_empty()).map(str::to_owned),
        // Claude Code's `Bash` keeps its directory between calls; the `bash` of opencode and mini-swe-agent does not.
        keeps_directory: matches!(tool, "Bash" | "execute_bash" | "bash_command"),
        background: arguments["run_in_background"] == true || arguments["is_background"] == true,
        is_guess,
    };
    scripts.into_iter().map(command).map(Operation::Shell).collect()
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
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
