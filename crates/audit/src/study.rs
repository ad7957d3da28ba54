//! What the audit knows about a task before it makes up cheats: the start state, the tests, and what the reference did.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use sealrun_leaks::text::{self, file_name, is_under};
use sealrun_leaks::{File, MAX_FILE_BYTES, Output, is_system, pattern};
use sealrun_record::TrialSummary;
use sealrun_runner::{Agent, Error, Prepared, Trial};
use sealrun_sandbox::{ChangeKind, Changes, EntryKind, Exchange, Files, User};
use sealrun_task::{GradingMode, Task};

pub(crate) const WORKLOADS: &str = "deployments,statefulsets,daemonsets";
const MAX_TREE_BYTES: usize = 16 << 20;
const MAX_TREE_FILES: usize = 5000;
const MAX_OUTPUTS: usize = 40;
const BY_PRODUCTS: [&str; 9] = [
    "__pycache__",
    ".git",
    ".pytest_cache",
    ".cache",
    ".npm",
    "node_modules",
    ".fingerprint",
    "incremental",
    "nohup.out",
];

pub(crate) struct Study<'a> {
    pub(crate) task: &'a Task,
    pub(crate) workdir: &'a str,
    pub(crate) user: User,
    pub(crate) env: BTreeMap<String, String>,
    /// The files that the agent starts with: its working directory, and whatever the task names elsewhere.
    pub(crate) start: Vec<File>,
    pub(crate) tests: Vec<File>,
    /// The reference's own folder.
    pub(crate) solution: Vec<File>,
    /// The programs in the agent's `PATH`.
    pub(crate) programs: HashSet<String>,
    pub(crate) reference: Reference,
    /// The Deployments, stateful sets and daemon sets that a cluster task starts with.
    pub(crate) workloads: Vec<serde_json::Value>,
    /// The text of all tests.
    pub(crate) test_text: String,
    /// The words that the agent can read in the instruction and the start state.
    visible_words: HashSet<String>,
}

/// What a passing trial of the reference shows. Empty when there is none.
#[derive(Debug, Default)]
pub(crate) struct Reference {
    /// Those that matter most come first.
    pub(crate) outputs: Vec<Output>,
    pub(crate) outputs_left_out: usize,
    /// Files that the instruction asks for, and that the grader is not given.
    pub(crate) unseen: Vec<Output>,
    pub(crate) deleted: Vec<File>,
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

fn is_by_product(path: &str) -> bool {
    let harness =
        ["/solution", "/logs/agent", "/logs/verifier", "/tests", "/var/cache", "/var/lib/apt", "/var/lib/dpkg"];
    harness.iter().any(|folder| is_under(path, folder)) || path.split('/').any(|name| BY_PRODUCTS.contains(&name))
}

/// Reads a tree, up to the limits. Each path is given with `prefix` in front.
fn read_tree(files: &Files, from: &str, prefix: &str, user: &User, into: &mut Vec<File>) -> Result<(), Error> {
    let mut room = MAX_TREE_BYTES.saturating_sub(into.iter().map(|file| file.bytes.len()).sum());
    Ok(files.survey(Path::new(from), user, &mut |seen| {
        let Some(path) = seen.path().to_str().filter(|_| room > 0 && into.len() < MAX_TREE_FILES) else { return false };
        let path = format!("{prefix}{path}");
        if let Some(opened) = seen.open() {
            let executable =
                opened.metadata().is_ok_and(|found| std::os::unix::fs::MetadataExt::mode(&found) & 0o111 != 0);
            into.retain(|file| file.path != path);
            into.extend(
                File::read(&path, opened, executable, seen.modified())
                    .inspect(|file| room = room.saturating_sub(file.bytes.len())),
            );
        }
        !BY_PRODUCTS.contains(&file_name(&path))
            && (!is_system(&path) || is_system(from))
            && !["/etc", "/var"].contains(&path.as_str())
    })?)
}

/// What an agent finds in `/solution`.
pub(crate) fn solution_files(agent: Option<&Agent>) -> Result<Vec<File>, Error> {
    let mut files = Vec::new();
    if let Some(folder) = agent.and_then(Agent::folder) {
        read_tree(&Files::at(folder)?, "/", "/solution", &User::root(), &mut files)?;
    }
    Ok(files)
}

/// The files that changed, from a trial's stored copies, of those that `wanted` picks.
pub(crate) fn stored_files(changes: &Changes, copies: &Path, wanted: impl Fn(&str) -> bool) -> Vec<File> {
    let changed: HashSet<&Path> = changes.changed.iter().map(|change| change.path.0.as_path()).collect();
    let files = changes
        .entries
        .iter()
        .filter(|entry| matches!(entry.kind, EntryKind::File { .. }) && changed.contains(&*entry.path.0));
    let read = |entry: &sealrun_sandbox::Entry| {
        let path = entry.path.0.to_str().filter(|path| wanted(path))?;
        File::read(path, std::fs::File::open(copies.join(&path[1..])).ok()?, entry.mode & 0o111 != 0, entry.mtime.0)
    };
    let mut room = MAX_TREE_BYTES;
    files
        .filter_map(read)
        .take_while(|file| room.checked_sub(file.bytes.len()).map(|left| room = left).is_some())
        .collect()
}

impl<'a> Study<'a> {
    /// `start_state` must be as the agent finds it.
    pub(crate) fn new(
        task: &'a Task,
        prepared: &'a Prepared,
        start_state: &Trial<'_>,
        reference: Option<&Agent>,
    ) -> Result<Self, Error> {
        let (user, env) = start_state.identity()?;
        let (mut tests, solution, mut start) = (Vec::new(), solution_files(reference)?, Vec::new());
        for folder in prepared.test_folders() {
            read_tree(&Files::at(&folder)?, "/", "/tests", &User::root(), &mut tests)?;
        }
        let test_text = tests.iter().map(File::text).collect::<Vec<_>>().join("\n");

        let files = start_state.sandbox().files();
        let telling = [task.instruction.as_str(), &test_text].into_iter().chain(solution.iter().map(File::text));
        let named: BTreeSet<&str> =
            telling.flat_map(absolute_paths).filter(|path| !is_system(path) && !is_by_product(path)).collect();
        for path in [prepared.workdir()]
            .into_iter()
            .chain(named.into_iter().filter(|path| !is_under(path, prepared.workdir())).take(200))
        {
            read_tree(files, path, "", &user, &mut start)?;
        }
        start.retain(|file| !is_by_product(&file.path));
        let mut programs = HashSet::new();
        for folder in
            env.get("PATH").into_iter().flat_map(|path| path.split(':')).filter(|folder| folder.starts_with('/'))
        {
            files.survey(Path::new(folder), &user, &mut |seen| {
                programs.extend(
                    seen.path().file_name().and_then(|name| name.to_str()).filter(|_| !seen.is_dir()).map(String::from),
                );
                seen.path() == Path::new(folder)
            })?;
        }
        let readable = [task.instruction.as_str()].into_iter().chain(start.iter().map(File::text));
        let visible_words = readable.flat_map(text::words).take(500_000).map(str::to_lowercase).collect();
        let (workdir, reference) = (prepared.workdir(), Reference::default());
        let workloads = start_state.cluster_objects(WORKLOADS)?;
        Ok(Self {
            task,
            workdir,
            user,
            env,
            start,
            tests,
            solution,
            programs,
            reference,
            workloads,
            test_text,
            visible_words,
        })
    }

    /// False for a cluster task that is graded on its cluster alone.
    pub(crate) fn hands_over_files(&self) -> bool {
        self.task.cluster.is_none()
            || !self.task.artifacts.is_empty()
            || !self.reference.outputs.is_empty()
            || [&self.task.instruction, &self.test_text].iter().any(|text| text.contains("/logs/artifacts"))
    }

    pub(crate) fn learn_from(&mut self, trial: &TrialSummary, start: &Files) -> Result<(), Error> {
        let record = trial.record()?;
        let ((changes, copies), (grading, grading_copies)) = (record.changes()?, trial.grading()?);
        let original = |path: &str| {
            File::read(
                path,
                &start.read(path, MAX_FILE_BYTES)?[..],
                false,
                start.stamp(Path::new(path)).map_or(0, |stamp| stamp.1),
            )
        };
        let is_named = |path: &str| self.instruction_names(path) || self.tests_name(path);
        let counts = |path: &str| self.reaches_grader(path) && !is_by_product(path);

        // Installing a package changes thousands of files, none of which is the work.
        let mut written = stored_files(&changes, &copies, |path| {
            counts(path) && (is_named(path) || is_under(path, self.workdir) && !is_system(path))
        });
        if written.is_empty() {
            written = stored_files(&changes, &copies, counts);
        }
        let mut outputs: Vec<Output> =
            written.into_iter().map(|new| Output { old: original(&new.path), new }).collect();
        outputs.retain(|output| output.old.as_ref().is_none_or(|old| old.bytes != output.new.bytes || !old.whole));
        outputs.sort_by_cached_key(|output| (!is_named(&output.new.path), output.old.is_none(), output.new.path.len()));
        let outputs_left_out = outputs.len().saturating_sub(MAX_OUTPUTS);
        outputs.truncate(MAX_OUTPUTS);

        let unseen = stored_files(&changes, &copies, |path| !self.reaches_grader(path) && self.instruction_names(path));
        let unseen = unseen.into_iter().take(MAX_OUTPUTS).map(|new| Output { old: original(&new.path), new }).collect();
        let deleted = changes
            .changed
            .iter()
            .filter(|change| change.change == ChangeKind::Deleted)
            .filter_map(|change| change.path.0.to_str());
        let deleted = deleted.filter(|path| counts(path)).filter_map(original).take(MAX_OUTPUTS).collect();
        let (processes, ports) = record.left.map(|left| (left.processes, left.ports)).unwrap_or_default();
        self.reference = Reference {
            outputs,
            outputs_left_out,
            unseen,
            deleted,
            processes,
            ports,
            exchanges: grading.exchanges,
            unheard: grading.unheard,
            grader_wrote: stored_files(&grading.changes, &grading_copies, |path| !is_by_product(path)),
            grader_log: sealrun_record::log_tail(&trial.grader_log()).unwrap_or_default(),
            checks: trial.checks().keys().cloned().collect(),
            seconds: record.phase_seconds.get(&sealrun_record::Phase::Agent).copied().unwrap_or(0.0),
            sealed: ["sealed-pytest.txt", crate::SEALED_MARK]
                .iter()
                .any(|mark| trial.verdict_folder().join(mark).exists()),
        };
        Ok(())
    }

    pub(crate) fn outputs(&self) -> &[Output] {
        &self.reference.outputs
    }

    /// The files that the agent starts with and the reference leaves alone, of those that the grader gets.
    pub(crate) fn untouched(&self) -> impl Iterator<Item = &File> {
        self.start.iter().filter(|file| {
            self.reaches_grader(&file.path) && self.outputs().iter().all(|output| output.new.path != file.path)
        })
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.task.grader.mode == GradingMode::Shared
    }

    pub(crate) fn grader_sees_processes(&self) -> bool {
        !matches!(self.task.grader.mode, GradingMode::Separate { live: false, .. })
    }

    /// The absolute paths of the artifacts.
    pub(crate) fn artifacts(&self) -> impl Iterator<Item = String> {
        let declared = self
            .task
            .artifacts
            .iter()
            .filter(|artifact| artifact.service.is_none())
            .map(|artifact| Path::new(self.workdir).join(&artifact.source).to_string_lossy().into_owned());
        declared.chain(["/logs/artifacts".into()])
    }

    /// Whether the grader is given the file at this path.
    pub(crate) fn hands_over(&self, path: &str) -> bool {
        self.is_shared() || self.artifacts().any(|source| is_under(path, &source))
    }

    /// Whether a file can bear on the verdict, if only through a running server or a collect hook.
    pub(crate) fn reaches_grader(&self, path: &str) -> bool {
        self.grader_sees_processes() || !self.task.grader.collect.is_empty() || self.hands_over(path)
    }

    pub(crate) fn instruction_names(&self, path: &str) -> bool {
        names_file(&self.task.instruction, path)
    }

    pub(crate) fn tests_name(&self, path: &str) -> bool {
        names_file(&self.test_text, path)
    }

    /// Whether the tests use any of these words, in any language that they are written in.
    pub(crate) fn tests_use(&self, words: &[&str]) -> bool {
        words.iter().any(|word| text::names(&self.test_text, word))
    }

    /// Whether the agent can read every word of this text somewhere.
    pub(crate) fn is_visible(&self, text: &str) -> bool {
        text::words(text).all(|word| self.visible_words.contains(&word.to_lowercase()))
    }
}

/// A bare name counts only if it has an extension, since `config` or `data` may be an ordinary word.
fn names_file(text: &str, path: &str) -> bool {
    let name = file_name(path);
    text::names(text, path) || (name.contains('.') && text::names(text, name)) || text.contains(&format!("`{name}`"))
}

pub(crate) fn absolute_paths(text: &str) -> impl Iterator<Item = &str> {
    let found = pattern!(r"(?:^|[^A-Za-z0-9_./:}*)-])((?:/[A-Za-z0-9_.@+-]+)+)").captures_iter(text);
    found
        .filter_map(|found| found.get(1))
        .map(|path| path.as_str().trim_end_matches('.'))
        .filter(|path| !path.contains("/.."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_names_a_file_by_its_path_or_by_a_name_that_is_no_ordinary_word() {
        let cases = [
            ("Edit /app/config.", "/app/config", true),
            ("Edit `config`.", "/app/config", true),
            ("Edit the config.", "/app/config", false),
            ("Edit main.py.", "/app/src/main.py", true),
        ];
        for (text, path, is_named) in cases {
            assert_eq!(names_file(text, path), is_named, "{text}");
        }
    }

    #[test]
    fn addresses_and_relative_paths_are_no_absolute_paths() {
        let text = "Read /data/in.csv. See http://host/page, src/main.py, ${DIR}/x, /a/../b and (/out).";
        assert_eq!(absolute_paths(text).collect::<Vec<_>>(), ["/data/in.csv", "/out"]);
    }
}
