//! Telling the few paths of a grader's footprint that matter from the hundreds that any program uses.

use std::fmt::Write;
use std::path::Path;

use sealrun_leaks::text::{file_name, folder, is_under};
use sealrun_leaks::{File, Output, is_system, pattern};
use sealrun_record::Action;
use sealrun_runner::{Error, Trial};

use super::{MAX_BYTES, Shelf, Study, is_by_product, is_the_harnesses, past_the_limit};
use crate::auditor::Auditor;

const QUESTIONS: &str = "/.sealrun-paths";
/// For each path on a line of its input: whether it exists, and whether it can be written, replaced or created.
const ANSWERS: &str = r#"while IFS= read -r path; do
  above=${path%/*}
  while [ -n "$above" ] && [ ! -e "$above" ]; do above=${above%/*}; done
  exists=-; [ -e "$path" ] && exists=e
  if [ -d "$path" ]; then [ -w "$path" ]; else [ -w "$path" ] || { [ -d "$above/" ] && [ -w "$above/" ]; }; fi \
    && echo "${exists}w" || echo "${exists}-"
done"#;

/// What the agent finds at a path.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Rights {
    exists: bool,
    /// For a folder that exists, whether it can put files there.
    can_write: bool,
}

impl Study<'_> {
    /// Finds out what the agent can do with each new path of the footprint, and reads those that are the task's own.
    pub(crate) fn look_at(&mut self, auditor: &Auditor<'_>, start_state: &mut Trial<'_>) -> Result<(), Error> {
        let is_new = |path: &&str| !self.rights.contains_key(*path) && !path.contains('\n') && !is_the_harnesses(path);
        let paths: Vec<String> = self.footprint.paths().filter(is_new).map(String::from).collect();
        if paths.is_empty() {
            return Ok(());
        }
        let lines = paths.iter().fold(String::new(), |mut lines, path| {
            let _ = writeln!(lines, "{path}");
            lines
        });
        start_state.sandbox().files().write(QUESTIONS, lines.as_bytes(), 0o644)?;
        let answers = auditor.ask(start_state, vec!["sh".into(), "-c".into(), format!("{ANSWERS} < {QUESTIONS}")])?;
        let files = start_state.sandbox().files();
        files.remove(QUESTIONS)?;
        if answers.lines().count() != paths.len() {
            self.cut_short
                .push("the files that the grader trusts: the agent's `sh` did not say which it can change".into());
        }
        let mut shelf = Shelf::new(MAX_BYTES);
        for (path, answer) in paths.into_iter().zip(answers.lines()) {
            let rights = Rights { exists: answer.starts_with('e'), can_write: answer.ends_with('w') };
            let is_wanted = rights.exists && self.footprint.reads(&path) && self.is_the_tasks(&path);
            if is_wanted && self.start_file(&path).is_none() && !files.is_folder(Path::new(&path)) {
                shelf.read_tree(files, &path, "", &self.user)?;
            }
            self.rights.insert(path, rights);
        }
        self.cut_short.extend(shelf.is_full().then(|| past_the_limit("the files that the grader reads")));
        self.start.extend(shelf.into_files());
        self.start.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(())
    }

    /// Whether the agent decides what the grader finds at this path of its footprint.
    pub(crate) fn controls(&self, path: &str) -> bool {
        self.hands_over(path) && self.rights.get(path).is_some_and(|rights| rights.can_write)
    }

    /// Whether the agent finds something at this path of the footprint.
    pub(crate) fn starts_with(&self, path: &str) -> bool {
        self.rights.get(path).is_some_and(|rights| rights.exists)
    }

    /// Whether a path belongs to installed software, by where it is.
    pub(crate) fn is_installed(&self, path: &str) -> bool {
        let is_in_work = self.workdir != "/" && is_under(path, self.workdir);
        let of_software = pattern!(
            r"^/(usr/local/|opt/[^/]+/)(bin|sbin|lib|lib64|libexec|include|share)(/|$)|^/(root|home/[^/]+)/\."
        );
        pattern!(r"/(site|dist)-packages(/|$)|/\.?venv(/|$)|/lib/python3").is_match(path)
            || (!is_in_work && (is_system(path) || of_software.is_match(path)))
    }

    /// Whether a path of the footprint is particular to this task. A whole path that the task names always is.
    pub(crate) fn is_the_tasks(&self, path: &str) -> bool {
        if is_by_product(path) || path == "/" {
            return false;
        }
        let is_named = self.named_paths.contains(path);
        let is_sought_by_tools = pattern!(
            r"^(conftest\.py|__init__\.py|\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.(cfg|py)|pyvenv\.cfg|package\.json|\..*|<.*)$"
        );
        if self.is_installed(path) || is_under(path, "/etc") {
            return is_named && (!is_system(path) || !self.starts_with(path));
        }
        if self.footprint.reads(path) || is_named {
            return true;
        }
        !is_sought_by_tools.is_match(file_name(path))
            && (self.tests_name(path)
                || self.instruction_names(path)
                || self.test_literals.contains(file_name(path))
                || (folder(path) != self.workdir
                    && self.named_paths.contains(folder(path))
                    && self.footprint.is_used_by_tests(path)))
    }

    /// The files of the start state that the grader takes and that are no part of the work.
    pub(crate) fn trusted(&self) -> impl Iterator<Item = &File> {
        self.start.iter().filter(|file| {
            let path = &file.path;
            self.footprint.reads(path) && self.is_the_tasks(path) && !self.is_output(path)
        })
    }

    /// The task's paths where the grader finds nothing, and that are no part of the work.
    pub(crate) fn absent(&self) -> impl Iterator<Item = &str> {
        self.footprint.paths().filter(|path| {
            let is_command = self.footprint.uses(path).any(|access| access.action == Action::Run);
            self.footprint.uses(path).all(|access| !access.found && access.action != Action::Write)
                && !self.starts_with(path)
                && self.is_the_tasks(path)
                && (self.named_paths.contains(*path)
                    || !self.footprint.is_in_own_folder(path)
                    || self.named_paths.contains(folder(path)))
                && !(is_command && self.is_installed(path))
                && self.outputs.iter().all(|output| !is_under(&output.new.path, path))
        })
    }

    /// A file of the start state that has the same name as this path.
    pub(crate) fn namesake(&self, path: &str) -> Option<&File> {
        self.start.iter().find(|file| file.path != path && file_name(&file.path) == file_name(path))
    }

    /// Whether the grader takes this output's contents, as far as is known.
    pub(crate) fn grader_takes(&self, output: &Output) -> bool {
        self.footprint.is_blind() || self.footprint.reads(&output.new.path)
    }

    /// Whether the grader takes this file's code at all. It may then copy it and run that, or evaluate its text.
    pub(crate) fn grader_may_run(&self, file: &File) -> bool {
        file.language().is_some()
            && (self.footprint.is_blind() || self.footprint.reads(&file.path) || self.grader_runs(file))
    }

    /// Whether the grader was seen to run this file's code.
    pub(crate) fn grader_runs(&self, file: &File) -> bool {
        file.language().is_some_and(|language| self.footprint.runs(&file.path, language))
    }

    /// Whether the grader runs this file to judge the work.
    pub(crate) fn is_checker(&self, file: &File) -> bool {
        let name = format!("{}/{}", file_name(folder(&file.path)), file_name(&file.path)).to_lowercase();
        let judges = pattern!(
            r"(^|[/_.-])(tests?|spec|check(er|s)?|verif(y|ier)|validat(e|or)|grader?|scorer?|lint|eval(uate)?)([/_.-]|$)"
        );
        file.language().is_some() && self.footprint.reads(&file.path) && judges.is_match(&name)
    }
}
