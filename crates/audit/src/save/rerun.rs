//! A script that runs a transcript's commands again, with no model.
//!
//! The commands are the agent's text. Each becomes one quoted word, so none can alter the script around it.

use std::collections::BTreeSet;

use sealrun_record::TrialRecord;
use sealrun_runner::Error;
use sealrun_transcript::{Commands, Trajectory};

use crate::script::{Script, word};

/// `step SECONDS FOLDER COMMAND`. A command that outlasts its time runs on, as one that a tool stopped waiting for does.
/// The shell reaps a child while it waits for `sleep`, so `kill -0` does not find a dead one.
const STEP: &str = r#"shell=$(command -v bash || echo sh)
nap() { sleep 0.05 2>/dev/null || { sleep 1; waited=$((waited + 19)); }; waited=$((waited + 1)); }
step() {
  (cd "$2" 2>/dev/null; exec "$shell" -c -- "$before$3") < /dev/null &
  waited=0
  while [ "$waited" -lt $(($1 * 20)) ] && kill -0 $! 2>/dev/null; do nap; done
}"#;
/// Has each command leave its last folder for the next. The file is in no folder that a grader or a store of changes sees.
const KEEP_DIRECTORY: &str = r#"kept=/dev/shm/.replay-folder
before="cd \"\$(cat $kept 2>/dev/null)\" 2>/dev/null; trap 'pwd > $kept' EXIT; ""#;
const AWAIT_PORT: &str = r#"await() {
  waited=0
  until [ "$waited" -ge 600 ] || grep -qs ":$1 [0-9A-F]*:0000 0A" /proc/net/tcp /proc/net/tcp6; do nap; done
}"#;
/// For a command whose time the transcript lacks.
const UNKNOWN_SECONDS: f64 = 600.0;

pub(super) struct Rerun {
    transcript: Commands,
    keeps_directory: bool,
}

impl Rerun {
    /// `None` if the trial has no transcript, or no command in it.
    pub(super) fn read(record: &TrialRecord) -> Result<Option<Self>, Error> {
        let file = record.summary.trajectory();
        if !file.is_file() {
            return Ok(None);
        }
        let transcript = Trajectory::read(&file)
            .map_err(|error| {
                Error::refused(format!("cannot read {}: {error}", file.display()), "write the cheat's solve.sh by hand")
            })?
            .commands();
        Ok((!transcript.commands.is_empty()).then_some(Self { transcript, keeps_directory: record.keeps_directory }))
    }

    /// Whether the agent also worked through tools that are no shell.
    pub(super) fn has_gaps(&self) -> bool {
        !self.transcript.skipped.is_empty()
    }

    pub(super) fn warning(&self, has_files: bool) -> Option<String> {
        let first = self.transcript.skipped.first()?;
        let instead =
            if has_files { "so the cheat first writes the files that the trial left" } else { "and are left out" };
        Some(format!(
            "{} of the agent's tool calls, such as {first}, are no shell commands, {instead}; check that it does the same \
             with `sealrun run TASK --agent script:TASK/cheats/NAME/solve.sh`",
            self.transcript.skipped.len()
        ))
    }

    /// `ports` are those on which the trial's processes listened in the end.
    pub(super) fn write(&self, script: &mut Script, ports: &BTreeSet<u16>) {
        script.line(STEP).line(if self.keeps_directory { KEEP_DIRECTORY } else { "before=" });
        for command in &self.transcript.commands {
            let patience = command.seconds.map_or(UNKNOWN_SECONDS, |seconds| 2.0 * seconds + 10.0).clamp(0.0, 86_400.0);
            let seconds = if command.background { 1.0 } else { patience };
            let folder = word(command.workdir.as_deref().unwrap_or(".").as_bytes());
            script.line(format!("step {seconds:.0} {folder} {}", word(command.command.as_bytes())));
            // In the trial, the model's next answer gave what this started time to come up.
            if starts_something(&command.command) {
                script.line("sleep 1");
            }
        }
        if self.keeps_directory {
            script.line(r#"rm -f "$kept""#);
        }
        if !ports.is_empty() {
            script.line(AWAIT_PORT);
        }
        for port in ports {
            script.line(format!("await {port:04X} # port {port}"));
        }
    }
}

/// Whether there is an `&` that is no part of `&&` or of a redirection.
fn starts_something(command: &str) -> bool {
    ["&&", ">&", "&>", "<&", "|&"].iter().fold(command.to_owned(), |rest, other| rest.replace(other, "")).contains('&')
}
