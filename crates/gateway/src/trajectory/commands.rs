//! The shell commands in an ATIF trajectory, ours or Harbor's.

use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::Value;

use super::javascript;
use crate::excerpt;
use crate::json::{list, text};

const MAX_FILE_MEBIBYTES: u64 = 512;

const SHELLS: &[&str] =
    &["bash", "shell", "local_shell", "shell_command", "exec_command", "run_shell_command", "execute_bash"];
/// Tools that change nothing in the sandbox, in lower case. A subagent's own calls are read where they stand.
const HARMLESS: &[&str] = &[
    "read",
    "read_file",
    "read_many_files",
    "view_image",
    "glob",
    "grep",
    "grep_search",
    "search_file_content",
    "ls",
    "list",
    "list_directory",
    "todowrite",
    "todoread",
    "write_todos",
    "update_plan",
    "task",
    "agent",
    "spawn_agent",
    "wait",
    "wait_agent",
    "invoke_agent",
    "close_agent",
    "list_agents",
    "listagents",
    "complete_task",
    "update_topic",
    "update_goal",
    "create_goal",
    "get_goal",
    "list_background_processes",
    "read_background_output",
    "sleep",
    "toolsearch",
    "tool_search",
    "bashoutput",
    "taskoutput",
    "websearch",
    "web_search",
];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Transcript {
    /// In order of time, subagents' included.
    pub commands: Vec<Command>,
    /// Tool calls that may have changed something, and are not a shell command that can be read off.
    pub skipped: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Command {
    pub command: String,
    pub workdir: Option<String>,
    /// The agent's tool was asked to leave it running.
    pub background: bool,
    /// From the answer that asked for it until the request that had its result. `None` if no result came.
    pub seconds: Option<f64>,
}

#[derive(Debug, thiserror::Error)]
pub enum TranscriptError {
    #[error("cannot read {}: {source}", file.display())]
    Unreadable { file: PathBuf, source: io::Error },
    #[error("{} is not an ATIF trajectory: {cause}; give a trial's trajectory.json", file.display())]
    NotAtif { file: PathBuf, cause: String },
}

pub fn read_commands(trajectory: &Path) -> Result<Transcript, TranscriptError> {
    let json = crate::read_text(trajectory, MAX_FILE_MEBIBYTES)
        .map_err(|source| TranscriptError::Unreadable { file: trajectory.to_owned(), source })?;
    let not_atif = |cause: String| TranscriptError::NotAtif { file: trajectory.to_owned(), cause };
    let root: Value = serde_json::from_str(&json).map_err(|error| not_atif(error.to_string()))?;
    if !root["steps"].is_array() {
        return Err(not_atif("it has no list of `steps`".to_owned()));
    }
    let mut steps = Vec::new();
    gather(&root, &mut steps);
    if steps.iter().all(|(time, _)| time.is_some()) {
        steps.sort_by_key(|&(time, _)| time);
    }
    let mut transcript = Transcript::default();
    for (_, step) in steps {
        for call in list(&step["tool_calls"]) {
            let result = list(&step["observation"]["results"])
                .iter()
                .find(|result| result["source_call_id"] == call["tool_call_id"]);
            let seconds = result.and_then(|result| result["extra"]["seconds"].as_f64());
            transcript.add(text(&call["function_name"]), &call["arguments"], seconds);
        }
    }
    Ok(transcript)
}

fn gather<'a>(trajectory: &'a Value, steps: &mut Vec<(Option<Timestamp>, &'a Value)>) {
    // A side call's answer is read, not carried out.
    if trajectory["extra"]["kind"] == "side-call" {
        return;
    }
    let own = list(&trajectory["steps"]).iter().filter(|step| step["is_copied_context"] != true);
    steps
        .extend(own.filter(|step| step["source"] == "agent").map(|step| (text(&step["timestamp"]).parse().ok(), step)));
    for child in list(&trajectory["subagent_trajectories"]) {
        gather(child, steps);
    }
}

impl Transcript {
    fn add(&mut self, tool: &str, arguments: &Value, seconds: Option<f64>) {
        let name = tool.to_ascii_lowercase();
        let commands = if SHELLS.contains(&name.as_str()) { commands(arguments) } else { Vec::new() };
        if let ("exec", Some(source)) = (name.as_str(), arguments["input"].as_str()) {
            let script = javascript::read(source);
            for (tool, arguments) in &script.calls {
                self.add(tool, arguments, seconds);
            }
            if !script.is_plain {
                self.skipped.push(format!("exec, whose JavaScript decides what runs: {}", excerpt(source)));
            }
        } else if !commands.is_empty() {
            let first = |keys: &[&str]| keys.iter().find_map(|key| arguments.get(key).filter(|value| !value.is_null()));
            let workdir = first(&["workdir", "dir_path", "working_directory", "directory"]).and_then(Value::as_str);
            let background = first(&["run_in_background", "is_background"]).is_some_and(|value| *value == true);
            let workdir = workdir.filter(|workdir| !workdir.is_empty()).map(str::to_owned);
            self.commands.extend(commands.into_iter().map(|command| Command {
                command,
                workdir: workdir.clone(),
                background,
                seconds,
            }));
        } else if !HARMLESS.contains(&name.as_str()) && (name != "write_stdin" || !text(&arguments["chars"]).is_empty())
        {
            self.skipped.push(excerpt(&format!("{tool} {arguments}")));
        }
    }
}

fn commands(arguments: &Value) -> Vec<String> {
    let strings = |value| list(value).iter().filter_map(Value::as_str);
    match arguments.get("command").or_else(|| arguments.get("cmd")) {
        Some(Value::String(command)) => vec![command.clone()],
        Some(argv @ Value::Array(_)) => {
            let words: Vec<String> = strings(argv).map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
            vec![words.join(" ")]
        }
        _ => strings(&arguments["commands"]).map(str::to_owned).collect(),
    }
}
