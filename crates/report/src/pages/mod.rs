//! Results as pages: one self-contained file, or a viewer on loopback.
//!
//! The modules here turn results into plain strings and numbers, and the templates escape every one of them. Nothing
//! that an agent wrote becomes markup, an address or a path to open.

mod audits;
mod changes;
mod conversation;
mod frame;
mod history;
mod links;
mod logs;
mod overview;
mod parts;
mod rates;
mod server;
mod tasks;
mod trial;
mod viewer;
mod watch;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use links::Links;
use overview::Overview;
pub use server::Server;
pub use viewer::Viewer;

use crate::analysis::words::counted;
use crate::analysis::{self, History, Report, Settings};
use crate::sources::Results;
use crate::transcripts::{self, Behaviours, Playbook};

/// The most trials whose transcripts, changes and logs one file holds, and the most that those may take.
const FILE_TRIALS: usize = 300;
const FILE_BYTES: usize = 24 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot write {}: {source}", file.display())]
    Write { file: PathBuf, source: io::Error },
    #[error("{} is not a page, and would be lost", .0.display())]
    NotAPage(PathBuf),
    #[error("cannot read {}: {source}", path.display())]
    Missing { path: PathBuf, source: io::Error },
    #[error("cannot listen on port {port}: {source}")]
    Listen { port: u16, source: io::Error },
    #[error("cannot make a random token for the address: {0}")]
    NoToken(io::Error),
    #[error(transparent)]
    Analysis(#[from] analysis::Error),
}

impl Error {
    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Write { .. } => "give --html a file in a folder that exists and that you may write to",
            Self::NotAPage(_) => "give --html a new name, such as report.html",
            Self::Missing { .. } => "name a run, an audit, or a folder of them",
            Self::Listen { .. } => "choose another --port, or 0 for any that is free",
            Self::NoToken(_) => return None,
            Self::Analysis(error) => return Some(error.hint()),
        };
        Some(hint.into())
    }
}

/// All that a page shows.
struct Content<'a> {
    results: &'a Results,
    report: &'a Report,
    playbooks: &'a [Playbook],
    histories: &'a [History],
}

/// Writes a report as one page that makes no request.
pub fn write_report(file: &Path, results: &Results, report: &Report, playbooks: &[Playbook]) -> Result<(), Error> {
    let histories = analysis::histories(results, report.band);
    write(file, &Content { results, report, playbooks, histories: &histories })
}

/// Writes a task's history as one page, with the trials and audits of each version.
pub fn write_history(file: &Path, results: &Results, history: &History, behaviours: &Behaviours) -> Result<(), Error> {
    let results = &Results {
        sources: results.sources.clone(),
        trials: results.trials.iter().filter(|trial| trial.task == history.task).cloned().collect(),
        audits: results.audits.iter().filter(|audit| audit.record.task == history.task).cloned().collect(),
        warnings: history.warnings.clone(),
        damaged: results.damaged.clone(),
        pass_score: results.pass_score,
    };
    let report = &analysis::report(results, &Settings { band: Some(history.band), ..Settings::default() })?;
    let playbooks = &transcripts::playbooks(results, report, behaviours);
    write(file, &Content { results, report, playbooks, histories: std::slice::from_ref(history) })
}

fn write(file: &Path, content: &Content<'_>) -> Result<(), Error> {
    // `--html results.csv more.csv` is an easy slip.
    if file.is_file() {
        let mut start = Vec::new();
        let _ = std::fs::File::open(file).map(|old| old.take(15).read_to_end(&mut start));
        let named =
            file.extension().is_some_and(|it| it.eq_ignore_ascii_case("html") || it.eq_ignore_ascii_case("htm"));
        if !named && !start.is_empty() && !start.eq_ignore_ascii_case(b"<!doctype html>") {
            return Err(Error::NotAPage(file.into()));
        }
    }
    crate::private::write(file, &whole(content)).map_err(|source| Error::Write { file: file.into(), source })
}

fn whole(content: &Content<'_>) -> String {
    let trials = &content.results.trials;
    // A first pass finds the trials that the page lists, and so which ones are worth their bytes.
    let listed = Overview::new(content, &Links::in_file(trials, &[])).listed();
    let (mut included, mut details) = (Vec::new(), Vec::new());
    let mut bytes = 0;
    for member in listed.into_iter().filter(|member| trials[*member].dir.is_some()).take(FILE_TRIALS) {
        let page = frame::render(&trial::TrialPage::new(content, member, trial::Limits::FILE, String::new()));
        bytes += page.len();
        if bytes > FILE_BYTES {
            break;
        }
        included.push(member);
        details.push((member, page));
    }
    details.sort_unstable();
    let mut overview = Overview::new(content, &Links::in_file(trials, &included));
    let stored = trials.iter().filter(|trial| trial.dir.is_some()).count();
    if included.len() < stored {
        overview.notes.push(format!(
            "This file holds the transcripts, changes and logs of {} of {}. `sealrun view` has them all.",
            included.len(),
            counted(stored, "trial")
        ));
    }
    let mut body = frame::render(&overview);
    body.extend(details.into_iter().map(|(_, page)| page));
    frame::page(&overview.title, &overview.sections(), &body, None)
}
