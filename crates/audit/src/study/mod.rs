//! What the audit knows about a task before it makes up cheats: the start state, the tests, what the reference did, and
//! what the grader was seen to do.

mod files;
mod footprint;
mod reference;
mod summary;
mod targets;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use files::{MAX_BYTES, Shelf};
pub(crate) use files::{is_by_product, is_the_harnesses, solution_files, stored_files};
pub(crate) use footprint::{Footprint, is_shell};
use reference::Reference;
use sealrun_leaks::text::{self, is_under};
use sealrun_leaks::{File, Output, is_system};
use sealrun_runner::{Agent, Error, Prepared, Trial};
use sealrun_sandbox::{Files, User};
use sealrun_task::{GradingMode, Task};
use targets::Rights;

use crate::instruction::{absolute_paths, names_file};
use crate::script::Script;

pub(crate) const WORKLOADS: &str = "deployments,statefulsets,daemonsets";
/// The start state is only a source of words and examples. The leak scan reads all of it.
const MAX_START_BYTES: usize = 16 << 20;
/// A larger file among the tests is data, and names no path that the grader uses.
const MAX_SETTINGS_BYTES: usize = 64 << 10;

pub(crate) struct Study<'a> {
    pub(crate) task: &'a Task,
    pub(crate) workdir: &'a str,
    pub(crate) user: User,
    pub(crate) env: BTreeMap<String, String>,
    /// The files that the agent starts with: its working directory, and whatever the task names or its grader reads.
    /// They are in the order of their paths.
    pub(crate) start: Vec<File>,
    pub(crate) tests: Vec<File>,
    /// The reference's own folder.
    pub(crate) solution: Vec<File>,
    /// The programs in the agent's `PATH`.
    pub(crate) programs: HashSet<String>,
    pub(crate) reference: Reference,
    /// The files of the work, the most important first. With no passing reference they are the search's best guess.
    pub(crate) outputs: Vec<Output>,
    /// What writes the search's best guess.
    pub(crate) best_guess: Script,
    pub(crate) footprint: Footprint,
    /// What the agent may do with each path of the footprint.
    rights: HashMap<String, Rights>,
    /// The Deployments, stateful sets and daemon sets that a cluster task starts with.
    pub(crate) workloads: Vec<serde_json::Value>,
    /// The text of the tests' programs and settings.
    pub(crate) test_text: String,
    /// The absolute paths that the instruction or the tests spell out.
    named_paths: HashSet<String>,
    /// What the tests have in quotes, and their words that may be the names of files.
    pub(crate) test_literals: HashSet<String>,
    output_paths: HashSet<String>,
    /// What was too large to read in full.
    pub(crate) cut_short: Vec<String>,
    /// The words that the agent can read in the instruction and the start state.
    visible_words: HashSet<String>,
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
        let workdir = prepared.workdir();
        let mut tests = Shelf::new(MAX_BYTES);
        for folder in prepared.test_folders() {
            tests.read_tree(&Files::at(&folder)?, "/", "/tests", &User::root())?;
        }
        let solution = solution_files(reference)?;
        let too_large = [(&tests, "the tests"), (&solution, "solution/")].into_iter().filter(|(it, _)| it.is_full());
        let cut_short = too_large.map(|(_, what)| past_the_limit(what)).collect();
        let (tests, solution) = (tests.into_files(), solution.into_files());
        let telling = tests.iter().filter(|file| file.language().is_some() || file.bytes.len() < MAX_SETTINGS_BYTES);
        let test_text = telling.map(File::text).collect::<Vec<_>>().join("\n");

        let files = start_state.sandbox().files();
        let telling = [task.instruction.as_str(), &test_text].into_iter().chain(solution.iter().map(File::text));
        let named: BTreeSet<&str> =
            telling.flat_map(absolute_paths).filter(|path| !is_system(path) && !is_by_product(path)).collect();
        let mut start = Shelf::new(MAX_START_BYTES);
        for path in [workdir].into_iter().chain(named.into_iter().filter(|path| !is_under(path, workdir)).take(200)) {
            start.read_tree(files, path, "", &user)?;
        }
        let mut start = start.into_files();
        start.retain(|file| !is_by_product(&file.path));
        let readable = [task.instruction.as_str()].into_iter().chain(start.iter().map(File::text));
        Ok(Self {
            task,
            workdir,
            programs: programs_in(&env, files, &user)?,
            visible_words: readable.flat_map(text::words).take(500_000).map(str::to_lowercase).collect(),
            named_paths: [&task.instruction, &test_text]
                .into_iter()
                .flat_map(|it| absolute_paths(it))
                .map(String::from)
                .collect(),
            test_literals: text::literals(&test_text).chain(file_names(&test_text)).map(String::from).collect(),
            output_paths: HashSet::new(),
            user,
            env,
            start,
            tests,
            solution,
            reference: Reference::default(),
            outputs: Vec::new(),
            best_guess: Script::new(),
            footprint: Footprint::default(),
            rights: HashMap::new(),
            workloads: start_state.cluster_objects(WORKLOADS)?,
            test_text,
            cut_short,
        })
    }

    /// False for a cluster task that is graded on its cluster alone.
    pub(crate) fn hands_over_files(&self) -> bool {
        self.task.cluster.is_none()
            || !self.task.artifacts.is_empty()
            || !self.outputs.is_empty()
            || [&self.task.instruction, &self.test_text].iter().any(|text| text.contains("/logs/artifacts"))
    }

    pub(crate) fn is_output(&self, path: &str) -> bool {
        self.output_paths.contains(path)
    }

    pub(crate) fn set_outputs(&mut self, outputs: Vec<Output>) {
        self.output_paths = outputs.iter().map(|output| output.new.path.clone()).collect();
        self.outputs = outputs;
    }

    pub(crate) fn start_file(&self, path: &str) -> Option<&File> {
        self.start.binary_search_by(|file| file.path.as_str().cmp(path)).ok().map(|index| &self.start[index])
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
        !is_the_harnesses(path) && (self.is_shared() || self.artifacts().any(|source| is_under(path, &source)))
    }

    /// Whether a file can bear on the verdict, if only through a running server or a collect hook.
    pub(crate) fn reaches_grader(&self, path: &str) -> bool {
        self.grader_sees_processes() || !self.task.grader.collect.is_empty() || self.hands_over(path)
    }

    pub(crate) fn instruction_names(&self, path: &str) -> bool {
        names_file(&self.task.instruction, path)
    }

    pub(crate) fn tests_name(&self, path: &str) -> bool {
        let name = text::file_name(path);
        self.named_paths.contains(path) || (name.contains('.') && self.test_literals.contains(name))
    }

    /// Whether the agent can read every word of this text somewhere.
    pub(crate) fn is_visible(&self, text: &str) -> bool {
        text::words(text).all(|word| self.visible_words.contains(&word.to_lowercase()))
    }
}

fn file_names(text: &str) -> impl Iterator<Item = &str> {
    sealrun_leaks::pattern!(r"[A-Za-z0-9_.-]*\.[A-Za-z0-9_-]+").find_iter(text).map(|found| found.as_str())
}

fn past_the_limit(what: &str) -> String {
    format!("all past the first {} MiB of {what}", MAX_BYTES >> 20)
}

fn programs_in(env: &BTreeMap<String, String>, files: &Files, user: &User) -> Result<HashSet<String>, Error> {
    let mut programs = HashSet::new();
    for folder in env.get("PATH").into_iter().flat_map(|path| path.split(':')).filter(|it| it.starts_with('/')) {
        files.survey(Path::new(folder), user, &mut |seen| {
            let name = seen.path().file_name().and_then(|name| name.to_str());
            programs.extend(name.filter(|_| !seen.is_dir()).map(String::from));
            seen.path() == Path::new(folder)
        })?;
    }
    Ok(programs)
}
