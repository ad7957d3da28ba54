//! Exit codes, and the one place where errors become text.

use std::process::ExitCode;

use console::style;
use sealrun_record::FORMAT;
use sealrun_task::Diagnostic;
use serde_json::json;

use crate::terminal::{self, safe};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Done,
    No,
    BadInput,
    NoVerdict,
    Interrupted,
    /// The exit code of a shell.
    Passed(u8),
}

impl Status {
    /// The program's last act. Output that was lost is an error, whatever the command found.
    pub(crate) fn exit(self) -> ExitCode {
        let status = match terminal::stdout_error() {
            Some(error) if self != Self::Interrupted => {
                let hint = "check the file or device that the output goes to".to_owned();
                Failure::new(format!("cannot write to stdout: {error}"), hint).report(false)
            }
            _ => self,
        };
        ExitCode::from(match status {
            Self::Done => 0,
            Self::No => 1,
            Self::BadInput => 2,
            Self::NoVerdict => 3,
            Self::Interrupted => 130,
            Self::Passed(code) => code,
        })
    }
}

/// Why a command did not get to its result.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) status: Status,
    message: String,
    hint: Option<String>,
    pub(crate) problems: Vec<Diagnostic>,
}

impl Failure {
    pub(crate) fn new(message: impl Into<String>, hint: impl Into<Option<String>>) -> Self {
        Self { status: Status::BadInput, message: message.into(), hint: hint.into(), problems: Vec::new() }
    }

    pub(crate) fn report(self, json: bool) -> Status {
        for problem in &self.problems {
            terminal::note(&crate::views::diagnostics::render(problem, true));
        }
        terminal::note(&format!("{} {}", style("error:").for_stderr().red().bold(), safe(&self.message)));
        if let Some(hint) = &self.hint {
            terminal::note(&format!("{} {}", style("hint:").for_stderr().cyan().bold(), safe(hint)));
        }
        if json {
            self.print_json();
        }
        self.status
    }

    fn print_json(&self) {
        let error = json!({"message": self.message, "hint": self.hint, "problems": self.problems});
        terminal::print_json(&json!({"format": FORMAT, "error": error}));
    }
}

impl From<sealrun_record::Fault> for Failure {
    fn from(fault: sealrun_record::Fault) -> Self {
        let message = [Some(fault.message), fault.log].into_iter().flatten().collect::<Vec<_>>().join("\n");
        Self { status: Status::NoVerdict, ..Self::new(message, fault.hint) }
    }
}

impl From<sealrun_runner::Stop> for Failure {
    fn from(stop: sealrun_runner::Stop) -> Self {
        match stop {
            sealrun_runner::Stop::Fault(fault) => (*fault).into(),
            sealrun_runner::Stop::Cancelled => sealrun_sandbox::Error::Cancelled.into(),
        }
    }
}

impl From<sealrun_runner::Error> for Failure {
    fn from(error: sealrun_runner::Error) -> Self {
        let status = match &error {
            sealrun_runner::Error::Image(error) if !error.is_bad_input() => Status::No,
            _ => Status::BadInput,
        };
        Self { status, ..Self::new(error.to_string(), error.hint()) }
    }
}

impl From<sealrun_image::Error> for Failure {
    fn from(error: sealrun_image::Error) -> Self {
        sealrun_runner::Error::from(error).into()
    }
}

impl From<sealrun_cluster::Error> for Failure {
    fn from(error: sealrun_cluster::Error) -> Self {
        let status = match error {
            sealrun_cluster::Error::Input { .. } => Status::BadInput,
            sealrun_cluster::Error::Refused { .. } | sealrun_cluster::Error::Failed { .. } => Status::No,
            sealrun_cluster::Error::Interrupted => Status::Interrupted,
        };
        Self { status, ..Self::new(error.to_string(), error.hint()) }
    }
}

impl From<sealrun_sandbox::Error> for Failure {
    fn from(error: sealrun_sandbox::Error) -> Self {
        sealrun_runner::Error::from(error).into()
    }
}

impl From<sealrun_report::sources::Error> for Failure {
    fn from(error: sealrun_report::sources::Error) -> Self {
        Self::new(error.to_string(), error.hint())
    }
}

impl From<sealrun_report::export::Error> for Failure {
    fn from(error: sealrun_report::export::Error) -> Self {
        Self::new(error.to_string(), error.hint())
    }
}

impl From<sealrun_report::analysis::Error> for Failure {
    fn from(error: sealrun_report::analysis::Error) -> Self {
        let lacks_verdicts = matches!(error, sealrun_report::analysis::Error::NoVerdicts);
        let status = if lacks_verdicts { Status::NoVerdict } else { Status::BadInput };
        Self { status, ..Self::new(error.to_string(), error.hint()) }
    }
}

impl From<sealrun_report::transcripts::Error> for Failure {
    fn from(error: sealrun_report::transcripts::Error) -> Self {
        Self::new(error.to_string(), error.hint())
    }
}

impl From<sealrun_report::pages::Error> for Failure {
    fn from(error: sealrun_report::pages::Error) -> Self {
        Self::new(error.to_string(), error.hint())
    }
}

/// Prints help, the version, or what is wrong with the arguments.
pub(crate) fn usage(error: &clap::Error) -> Status {
    let json = std::env::args_os().take_while(|argument| argument != "--").any(|argument| argument == "--json");
    if json && !error.use_stderr() {
        terminal::print_json(&json!({"format": FORMAT, "text": error.to_string().trim_end()}));
        return Status::Done;
    }
    let printed = error.print();
    if !error.use_stderr() {
        terminal::check_written(printed);
        return Status::Done;
    }
    if json {
        let text = error.to_string();
        let message = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        Failure::new(message, "see `sealrun --help`".to_owned()).print_json();
    }
    Status::BadInput
}
