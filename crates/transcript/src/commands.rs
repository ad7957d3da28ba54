//! The shell commands of a trajectory, for running them again.

use crate::{Operation, Trajectory};

const MAX_EXCERPT_CHARS: usize = 400;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Commands {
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
    /// How long its tool call took, where that is known.
    pub seconds: Option<f64>,
}

impl Trajectory {
    pub fn commands(&self) -> Commands {
        let mut found = Commands { commands: Vec::new(), skipped: self.gaps.clone() };
        for call in self.calls() {
            let mut is_whole = true;
            for operation in call.operations() {
                match operation {
                    Operation::Shell(shell) if !shell.is_guess => found.commands.push(Command {
                        command: shell.script,
                        workdir: shell.workdir,
                        background: shell.background,
                        seconds: call.seconds,
                    }),
                    Operation::Read(_) | Operation::Search(_) | Operation::List(_) => {}
                    _ => is_whole = false,
                }
            }
            if !is_whole {
                let whole = format!("{} {}", call.tool, call.arguments);
                let excerpt = whole.chars().take(MAX_EXCERPT_CHARS).map(|c| if c.is_control() { ' ' } else { c });
                found.skipped.push(excerpt.collect());
            }
        }
        found
    }
}
