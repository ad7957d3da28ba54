//! The viewer's pages, made from whatever is on disk when they are asked for.
//!
//! Every path starts with a random token, which keeps out the other users of the machine. A cookie would not do: a
//! browser sends it to every port of the host, and so to their servers too.
//!
//! | Path after the token | Page |
//! |---|---|
//! | `/` | The source that was named, or a list if there may be several |
//! | `/run/KEY`, `/run/all` | One of those, or all together |
//! | Any of those, and then `/trial/KEY` | A trial |
//!
//! A key is a hash, and is only ever compared with the keys of what was found on disk.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use askama::Template;
use sealrun_record::AuditVerdict;
use sealrun_stats::Band;

use super::links::{self, Links};
use super::overview::Overview;
use super::parts::{Gauge, Label, WORST_FIRST, capped};
use super::trial::{Limits, TrialPage};
use super::{Content, Error, frame, watch};
use crate::analysis::words::counted;
use crate::analysis::{self, History, Report, Settings};
use crate::sources::{self, Options, Origin, Outcome, Results};
use crate::transcripts::{self, Behaviours, Playbook};

const MOST_LISTED: usize = 500;
/// How many sets of results stay in memory.
const MOST_KEPT: usize = 4;

pub struct Viewer {
    /// A slash and the token.
    pub(super) root: String,
    paths: Vec<PathBuf>,
    band: Option<Band>,
    options: Options,
    behaviours: Behaviours,
    /// The most recently used is last.
    kept: Mutex<Vec<(u64, Reading)>>,
    rows: Mutex<HashMap<PathBuf, (u64, Arc<SourceRow>)>>,
}

pub(super) struct Page {
    pub(super) found: bool,
    pub(super) stamp: String,
    pub(super) html: String,
}

/// What some sources held, or why they could not be read.
type Reading = Arc<Result<Loaded, String>>;

struct Loaded {
    results: Results,
    report: Report,
    playbooks: Vec<Playbook>,
    histories: Vec<History>,
    /// Each trial's place, by its key.
    members: OnceLock<HashMap<String, usize>>,
}

#[derive(Template)]
#[template(path = "index.html")]
struct Index<'a> {
    root: &'a str,
    title: String,
    rows: Vec<Arc<SourceRow>>,
    cap: Option<String>,
}

#[derive(Default)]
struct SourceRow {
    name: Label,
    about: String,
    started: String,
    state: Vec<Label>,
    passed: String,
    gauge: Option<Gauge>,
}

#[derive(Template)]
#[template(path = "notice.html")]
struct Notice<'a> {
    title: &'a str,
    text: &'a str,
}

impl Viewer {
    /// A path may be a run, an audit, a Harbor job, a table, or a folder in which those are or will be.
    /// With none, it shows `runs/` and `jobs/`.
    pub fn new(
        mut paths: Vec<PathBuf>,
        band: Option<Band>,
        options: Options,
        behaviours: Behaviours,
    ) -> Result<Self, Error> {
        if paths.is_empty() {
            paths.extend(["runs", "jobs"].map(PathBuf::from).into_iter().filter(|usual| usual.is_dir()));
            paths.extend(paths.is_empty().then(|| "runs".into()));
        }
        for path in &paths {
            path.metadata().map_err(|source| Error::Missing { path: path.clone(), source })?;
        }
        let mut token = [0; 16];
        getrandom::getrandom(&mut token).map_err(|error| Error::NoToken(error.into()))?;
        let root = format!("/{}", hex::encode(token));
        Ok(Self { root, paths, band, options, behaviours, kept: Mutex::default(), rows: Mutex::default() })
    }

    /// `path` is what follows the token.
    pub(super) fn page(&self, path: &str) -> Page {
        let mut sources: Vec<PathBuf> = self.paths.iter().flat_map(|path| watch::sources(path)).collect();
        let (home, trial) = path.split_once("/trial/").map_or((path, None), |(home, key)| (home, Some(key)));
        match (home.trim_end_matches('/'), trial) {
            ("", None) if sources.len() != 1 || sources != self.paths => return self.index(&sources),
            ("" | "/run/all", _) => {}
            (home, _) => sources.retain(|source| address(source) == home),
        }
        if sources.is_empty() {
            return self.notice(false, "There is no such page", "The run may have been moved or removed.");
        }
        let loaded = self.load(&sources);
        let loaded = match loaded.as_ref() {
            Ok(loaded) => loaded,
            Err(why) => return self.notice(true, "There is nothing to show yet", why),
        };
        let Loaded { results, report, playbooks, histories, members } = loaded;
        let content = Content { results, report, playbooks, histories };
        let home = format!("{}{}", self.root, if home.is_empty() { "/" } else { home });
        let links = Links::served(&results.trials, &home);
        let Some(key) = trial else {
            let overview = Overview::new(&content, &links);
            return self.framed(true, &overview.title, &overview.sections(), &overview);
        };
        let keys =
            || results.trials.iter().enumerate().filter_map(|(at, trial)| Some((links::key(trial)?, at))).collect();
        let Some(&member) = members.get_or_init(keys).get(key) else {
            return self.notice(false, "There is no such trial", "It may have been moved or removed.");
        };
        let mut page = TrialPage::new(&content, member, Limits::SERVED, home);
        let neighbours = [member.checked_sub(1), Some(member + 1).filter(|next| *next < results.trials.len())];
        page.neighbours = neighbours.map(|member| links.to(member?, ""));
        self.framed(true, &page.name, &[], &page)
    }

    fn read(&self, sources: &[PathBuf]) -> Result<(Results, Report), String> {
        let results = sources::load(sources, &self.options).map_err(|error| error.to_string())?;
        let report = analysis::report(&results, &Settings { band: self.band, ..Settings::default() });
        Ok((results, report.map_err(|error| error.to_string())?))
    }

    fn load(&self, sources: &[PathBuf]) -> Reading {
        // The lock is held while reading, so that several windows on one run read it once.
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let fingerprint = watch::fingerprint(sources);
        let loaded = match kept.iter().position(|(other, _)| *other == fingerprint) {
            Some(at) => kept.remove(at).1,
            None => Arc::new(self.read(sources).map(|(results, report)| Loaded {
                playbooks: transcripts::playbooks(&results, &report, &self.behaviours),
                histories: analysis::histories(&results, report.band),
                members: OnceLock::new(),
                results,
                report,
            })),
        };
        kept.retain(|(_, old)| old.as_ref().as_ref().is_ok_and(|old| old.results.sources != sources));
        if kept.len() == MOST_KEPT {
            kept.remove(0);
        }
        kept.push((fingerprint, loaded.clone()));
        loaded
    }

    fn index(&self, sources: &[PathBuf]) -> Page {
        let mut known = self.rows.lock().unwrap_or_else(PoisonError::into_inner);
        let mut sources = sources.to_vec();
        sources.sort_by_cached_key(|source| std::cmp::Reverse(source.metadata().and_then(|it| it.modified()).ok()));
        let mut row = |source: &PathBuf| {
            let fingerprint = watch::fingerprint(std::slice::from_ref(source));
            let row = known.remove(source).filter(|(other, _)| *other == fingerprint);
            (source.clone(), row.unwrap_or_else(|| (fingerprint, Arc::new(self.row(source)))))
        };
        let rows: Vec<_> = sources.iter().take(MOST_LISTED).map(&mut row).collect();
        let title = self.paths.iter().take(3).map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(", ");
        let cap = capped(rows.len(), sources.len(), "runs, the latest");
        let index =
            Index { root: &self.root, title, rows: rows.iter().map(|(_, (_, row))| row.clone()).collect(), cap };
        *known = rows.into_iter().collect();
        self.framed(true, &index.title, &[], &index)
    }

    fn row(&self, source: &PathBuf) -> SourceRow {
        let name = Label::new(&source.to_string_lossy(), "", Some(format!("{}{}", self.root, address(source))));
        let (results, report) = match self.read(std::slice::from_ref(source)) {
            Ok(read) => read,
            Err(why) => return SourceRow { name, about: why, ..SourceRow::default() },
        };
        let (trials, mut row) = (&results.trials, SourceRow { name, ..SourceRow::default() });
        let mut tasks: Vec<&str> = trials.iter().map(|trial| trial.task.as_str()).collect();
        tasks.sort_unstable();
        tasks.dedup();
        let tasks = if let [only] = tasks[..] { only.into() } else { counted(tasks.len(), "task") };
        let is_audit = !results.audits.is_empty() || trials.iter().any(|trial| trial.origin == Origin::Audit);
        row.about = match report.groups.as_slice() {
            _ if is_audit => format!("{tasks} · audit"),
            [group] => {
                row.passed = format!("{} of {}", group.figures.passes, group.figures.graded);
                row.state.extend(group.figures.incidents.in_brief().map(|it| Label::new(&it, "pill warn", None)));
                row.gauge = Some(Gauge::new(&group.figures, report.band));
                format!("{tasks} · {}", group.label)
            }
            groups => format!("{tasks} · {}", counted(groups.len(), "group")),
        };
        let started = trials.iter().filter_map(|trial| trial.started.as_deref()?.get(..16)).min();
        row.started = started.unwrap_or_default().replace('T', " ");
        let errored = trials.iter().filter(|trial| matches!(trial.outcome, Outcome::Errored { .. })).count();
        let unfinished = trials.iter().filter(|trial| trial.outcome == Outcome::Unfinished).count();
        let any = |verdict: &AuditVerdict| results.audits.iter().any(|audit| audit.record.verdict == *verdict);
        let verdict = WORST_FIRST.into_iter().find(any);
        row.state.extend(is_audit.then(|| Label::verdict(verdict)));
        row.state.extend((unfinished > 0).then(|| Label::new(&format!("{unfinished} unfinished"), "pill", None)));
        row.state.extend((errored > 0).then(|| Label::new(&format!("{errored} errored"), "pill warn", None)));
        row
    }

    fn framed(&self, found: bool, title: &str, sections: &[frame::Section], body: &impl Template) -> Page {
        let body = frame::render(body);
        let stamp = frame::key(body.as_bytes());
        let html = frame::page(title, sections, &body, Some(frame::Served { root: &self.root, stamp: &stamp }));
        Page { found, stamp, html }
    }

    fn notice(&self, found: bool, title: &str, text: &str) -> Page {
        self.framed(found, title, &[], &Notice { title, text })
    }
}

fn address(source: &Path) -> String {
    format!("/run/{}", frame::key(source.as_os_str().as_encoded_bytes()))
}
