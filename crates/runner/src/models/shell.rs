//! `shell`: a model and one tool. The loop runs on the host, so the image needs nothing but a shell.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, Instant};

use sealrun_gateway::{Chat, ChatError};
use sealrun_record::{Fault, FaultKind, NoteKind, Notes, Phase};
use sealrun_sandbox::{Capture, Command, Control, Ending};
use serde_json::{Value, json};

use super::driver::Turn;
use crate::Error;
use crate::stop::{During, Stop};
use crate::trial::{MAX_VARIABLE_BYTES, TaskSandbox};

pub const SHELL: &str = "shell";
/// Goes up with any change to what the model sees.
pub(super) const VERSION: &str = "1";
const COMMAND_TIMEOUT: Duration = Duration::from_secs(600);
/// The model gets this much of a long output's start, and as much of its end.
const SHOWN_BYTES: u64 = 8 << 10;
const PROMPT: &str = "You work alone on a Linux machine, through a tool that runs a shell command and returns its \
    output. Nobody will answer questions. Each command gets a new shell in the working directory, has no input, and is \
    killed after 10 minutes. What you start in the background keeps running. When the task is done, say so without \
    calling the tool.";

/// What goes into the agent's digest.
pub(super) fn settings() -> Value {
    json!([SHELL, VERSION, PROMPT, COMMAND_TIMEOUT.as_secs(), SHOWN_BYTES])
}

pub(super) fn run(turn: Turn<'_, '_>, notes: &mut Notes) -> Result<Ending, Stop> {
    let Turn { place, command, task, model, lease, stop, log } = turn;
    let cancel = place.cancel;
    let deadline = command.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let is_late = || deadline.is_some_and(|deadline| Instant::now() >= deadline);
    let (shell, output) = (place.shell_name(), log.path.with_file_name("command.partial"));
    let mut tool = Tool { place, command, shell, output: &output, stop: &|| stop() || is_late() };
    let (ending, said) = tool.call("exit 0").during(Phase::Agent)?;
    if ending != Some(Ending::Exited(0)) && !(tool.stop)() {
        let message = format!("`{SHELL}` cannot work here: {said}");
        return Err(Fault::new(Phase::Agent, FaultKind::Agent, message, "use an image that has `sh`").into());
    }

    let write = |text: &str| log.capture.push(format!("{}\n", text.trim_end()).as_bytes());
    let cut_short = || if is_late() { Ending::TimedOut } else { Ending::Stopped };
    let mut chat = Chat::new(lease, model, PROMPT, &task.instruction);
    loop {
        let turn = match chat.ask(&|| cancel.is_cancelled() || is_late()) {
            Ok(turn) => turn,
            Err(_) if cancel.is_cancelled() => return Err(Stop::Cancelled),
            Err(ChatError::Stopped) => return Ok(cut_short()),
            Err(ChatError::Failed(why)) => {
                write(&why);
                if lease.ending().is_none() {
                    notes.add(NoteKind::Model, why);
                }
                return Ok(Ending::Stopped);
            }
            Err(ChatError::Fault(why)) => {
                write(&why);
                let hint = "check the model's name and its server, then `sealrun resume --retry-errored` the run";
                return Err(Fault::new(Phase::Agent, FaultKind::Provider, why, hint).into());
            }
        };
        if !turn.text.trim().is_empty() {
            write(&turn.text);
        }
        if turn.calls.is_empty() {
            return Ok(Ending::Exited(0));
        }
        for call in &turn.calls {
            write(&format!("$ {}", call.command));
            let (ending, said) = tool.call(&call.command).during(Phase::Agent)?;
            write(&said);
            chat.answer(call, &said);
            match ending {
                Some(Ending::Stopped) => return Ok(cut_short()),
                Some(ending)
                    if ending == Ending::StorageFull || !tool.place.sandbox.is_alive().during(Phase::Agent)? =>
                {
                    return Ok(ending);
                }
                _ => {}
            }
        }
    }
}

struct Tool<'a, 'b> {
    place: &'a mut TaskSandbox<'b>,
    command: Command,
    shell: &'static str,
    /// The host's file for one command's output.
    output: &'a Path,
    stop: &'a dyn Fn() -> bool,
}

impl Tool<'_, '_> {
    /// How the script ended, unless it could not start, and what to tell the model. What the model itself may have
    /// caused, such as a shell that is gone, is never an error.
    fn call(&mut self, script: &str) -> Result<(Option<Ending>, String), Error> {
        if script.len() > MAX_VARIABLE_BYTES {
            return Ok((None, format!("[not run: a command can have at most {} KiB]", MAX_VARIABLE_BYTES >> 10)));
        }
        let argv = vec![self.shell.into(), "-c".into(), "--".into(), script.into()];
        let command = Command { argv, timeout: Some(COMMAND_TIMEOUT), ..self.command.clone() };
        let (capture, control) = (Capture::create(self.output)?, Control { input: &[], stop: self.stop });
        let ending = self.place.sandbox.run_controlled(&command, control, &capture, self.place.cancel);
        let length = capture.finish().map(|captured| captured.bytes);
        let shown = length.map(|length| excerpt(self.output, length));
        let _ = std::fs::remove_file(self.output);
        let ending = match ending {
            Err(error @ sealrun_sandbox::Error::Launch { .. }) => return Ok((None, error.to_string())),
            // What an earlier command left running took the whole sandbox past its memory limit.
            Err(sealrun_sandbox::Error::Lost) if self.place.sandbox.ran_out_of_memory() => Ending::Signalled(9),
            other => other?,
        };
        let mut said = shown?.map_err(Error::io("read", self.output))?;
        if !said.is_empty() && !said.ends_with('\n') {
            said.push('\n');
        }
        let end = match ending {
            Ending::Exited(code) => format!("[exit code {code}]"),
            Ending::Signalled(signal) => format!("[killed by signal {signal}]"),
            Ending::TimedOut | Ending::Stopped => "[killed: it ran out of time]".into(),
            Ending::StorageFull => "[killed: the disk is full]".into(),
        };
        Ok((Some(ending), said + &end))
    }
}

/// The output, without its middle if it is long. `length` is its true length, which the file may lack.
fn excerpt(output: &Path, length: u64) -> io::Result<String> {
    let file = File::open(output)?;
    let read = |limit| {
        let mut bytes = Vec::new();
        (&file).take(limit).read_to_end(&mut bytes).map(|_| String::from_utf8_lossy(&bytes).into_owned())
    };
    if length <= 2 * SHOWN_BYTES {
        return read(length);
    }
    let start = read(SHOWN_BYTES)?;
    (&file).seek(SeekFrom::End(-SHOWN_BYTES.cast_signed()))?;
    Ok(format!("{start}\n[{} bytes left out]\n{}", length - 2 * SHOWN_BYTES, read(SHOWN_BYTES)?))
}
