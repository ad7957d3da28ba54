//! What a trial of the reference solution shows.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sealrun_leaks::text::is_under;
use sealrun_leaks::{File, MAX_FILE_BYTES, Output, is_system};
use sealrun_record::{Change, Phase, TrialSummary};
use sealrun_runner::Error;
use sealrun_sandbox::{ChangeKind, Changes, EntryKind, Exchange, Files};

use super::{Shelf, Study, is_by_product, past_the_limit, stored_files};
use crate::script::{Script, quote};

const DAY: Duration = Duration::from_hours(24);

/// Empty when there is no reference.
#[derive(Debug, Default)]
pub(crate) struct Reference {
    pub(crate) has_passed: bool,
    pub(crate) changes: Vec<Change>,
    /// Files that the instruction asks for, and that the grader is not given.
    pub(crate) unseen: Vec<Output>,
    pub(crate) deleted: Vec<File>,
    /// Makes the folders and sets the modes that the reference does, where the grader looks. It writes no file.
    pub(crate) scaffolding: Script,
    pub(crate) processes: usize,
    pub(crate) ports: BTreeSet<u16>,
    pub(crate) exchanges: Vec<Exchange>,
    /// The sandbox could not record the exchanges.
    pub(crate) unheard: bool,
    pub(crate) grader_wrote: Vec<File>,
    pub(crate) grader_log: String,
    pub(crate) checks: Vec<String>,
    pub(crate) seconds: f64,
    /// Whether the grader is the helper that runs tests as another user.
    pub(crate) sealed: bool,
}

impl Study<'_> {
    /// The grader's trace of this trial must be in the footprint already.
    pub(crate) fn learn_from(&mut self, trial: &TrialSummary, start: &Files) -> Result<(), Error> {
        let record = trial.record()?;
        let (changes, copies) = record.changes()?;
        let (grading, grading_copies) = trial.grading()?;
        let original = |path: &str| {
            let modified = start.stamp(Path::new(path)).map_or(0, |stamp| stamp.1);
            File::read(path, &start.read(path, MAX_FILE_BYTES)?[..], false, modified)
        };
        let is_named = |path: &str| self.instruction_names(path) || self.tests_name(path);
        let counts = |path: &str| self.reaches_grader(path) && !is_by_product(path);
        let is_read = |path: &str| self.footprint.reads(path) && !self.is_installed(path);

        // Installing a package changes thousands of files, none of which is the work.
        let is_work = |path: &str| is_named(path) || is_read(path) || is_under(path, self.workdir) && !is_system(path);
        let mut written = Shelf::of_changes(&changes, &copies, |path| counts(path) && is_work(path));
        let is_cut_short = written.is_full() || !changes.complete;
        if written.is_empty() {
            written = Shelf::of_changes(&changes, &copies, |path| counts(path) && !self.is_installed(path));
        }
        // A package's files keep the times at which it was made.
        let long_ago = SystemTime::now().checked_sub(DAY).and_then(|then| then.duration_since(UNIX_EPOCH).ok());
        let is_from_a_package = |file: &File| {
            let is_old = long_ago.is_some_and(|then| file.modified < then.as_secs().cast_signed());
            is_old && !is_under(&file.path, self.workdir) && !self.instruction_names(&file.path)
        };
        let written = written.into_files().into_iter().filter(|file| !is_from_a_package(file));
        let outputs = written.map(|new| Output { old: original(&new.path), new });
        let is_rewritten =
            |output: &Output| output.old.as_ref().is_none_or(|old| old.bytes != output.new.bytes || !old.whole);
        let (mut outputs, only_touched): (Vec<Output>, Vec<Output>) = outputs.partition(is_rewritten);
        outputs.sort_by_cached_key(|output| {
            let path = &output.new.path;
            (!is_named(path), !is_read(path), output.old.is_none(), path.len())
        });

        let unseen = stored_files(&changes, &copies, |path| !self.reaches_grader(path) && self.instruction_names(path));
        let deleted = changes.changed.iter().filter(|change| change.change == ChangeKind::Deleted);
        let deleted = deleted.filter_map(|change| change.path.0.to_str()).filter(|path| counts(path) && is_work(path));
        let (processes, ports) = record.left.map(|left| (left.processes, left.ports)).unwrap_or_default();
        let marks = ["sealed-pytest.txt", crate::SEALED_MARK];
        let reference = Reference {
            has_passed: trial.passed() == Some(true),
            unseen: unseen.into_iter().map(|new| Output { old: original(&new.path), new }).collect(),
            deleted: deleted.filter_map(original).collect(),
            scaffolding: self.scaffolding(&changes, &only_touched, start),
            processes,
            ports,
            exchanges: grading.exchanges,
            unheard: grading.unheard,
            grader_wrote: stored_files(&grading.changes, &grading_copies, |path| !is_by_product(path)),
            grader_log: sealrun_record::log_tail(&trial.grader_log()).unwrap_or_default(),
            checks: trial.checks().keys().cloned().collect(),
            seconds: record.phase_seconds.get(&Phase::Agent).copied().unwrap_or(0.0),
            sealed: marks.iter().any(|mark| trial.verdict_folder().join(mark).exists()),
            changes: changes.changed,
        };
        self.cut_short.extend(is_cut_short.then(|| past_the_limit("what the reference writes")));
        self.reference = reference;
        self.set_outputs(outputs);
        Ok(())
    }

    fn scaffolding(&self, changes: &Changes, only_touched: &[Output], start: &Files) -> Script {
        let same_bytes: HashSet<&str> = only_touched.iter().map(|output| output.new.path.as_str()).collect();
        let mut script = Script::new();
        for entry in &changes.entries {
            let Some(path) = entry.path.0.to_str().filter(|path| self.footprint.touches(path)) else { continue };
            let is_new_folder = matches!(entry.kind, EntryKind::Directory { .. }) && !start.exists(path);
            let is_asked_for = self.instruction_names(path) || self.tests_name(path);
            if is_new_folder && is_asked_for && !is_by_product(path) {
                script.line(format!("mkdir -p -m {:o} {}", entry.mode & 0o777, quote(path)));
            } else if same_bytes.contains(path) && entry.mode & 0o111 != 0 {
                script.line(format!("chmod +x {}", quote(path)));
            }
        }
        script
    }
}
