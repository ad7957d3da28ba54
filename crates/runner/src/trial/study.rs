//! What the grader did, in a trial whose agent asks for it to be [watched](Watch).

use std::path::Path;

use sealrun_guest::trace;
use sealrun_record::{GradingStudy, Trace, names};
use sealrun_sandbox::{Baseline, Budget, Command, Sandbox, Tap};

use crate::{Error, Watch};

const BUDGET: Budget = Budget { bytes: 32 << 20, entries: 20_000 };
/// What goes through a cluster's API server is encrypted, so the cluster helper is made to write it down.
const RECORDER: &[u8] = include_bytes!("../../assets/record_proxied.py");
const HELPER: &str = "/.sealrun-cluster/sealrun_cluster.py";
const PROXIED: &str = "/.sealrun-cluster/proxied.jsonl";
const MAX_BYTES: u64 = 16 << 20;
/// These two are in `/tests`, which on every back end is the grader's alone and may hold programs.
const TRACER: &str = ".sealrun/tracer";
const TRACE: &str = ".sealrun/trace";
const MAX_TRACE_BYTES: u64 = 256 << 20;

pub(crate) struct Watcher {
    effects: Option<(Baseline, Tap)>,
    /// An error says why the tracer could not be put in place.
    tracing: Option<Result<(), String>>,
}

impl Watcher {
    /// `command` runs the grader's script, and gets the tracer in front. `None` if nothing is to be watched.
    pub(crate) fn start(grader: &mut Sandbox, watch: Watch, command: &mut Command) -> Result<Option<Self>, Error> {
        let mut watcher = Self { effects: None, tracing: None };
        if watch.paths {
            watcher.tracing = Some(add_tracer(grader, command).map_err(|error| error.to_string()));
        }
        if watch.effects {
            if let Some(helper) = grader.files().read(HELPER, MAX_BYTES) {
                grader.files().write(HELPER, &[&helper[..], b"\n", RECORDER].concat(), 0o644)?;
            }
            watcher.effects = Some((grader.baseline()?, grader.tap()?));
        }
        Ok((watch != Watch::default()).then_some(watcher))
    }

    pub(crate) fn finish(self, grader: &Sandbox, dir: &Path) -> Result<(), Error> {
        let recorded = || grader.tests().and_then(|tests| tests.read(TRACE, MAX_TRACE_BYTES)).unwrap_or_default();
        let trace = self.tracing.map(|added| added.map_or_else(Trace::refused, |()| Trace::parse(&recorded())));
        let mut study = GradingStudy { trace, ..GradingStudy::default() };
        if let Some((baseline, tap)) = self.effects {
            let heard = tap.exchanges()?;
            study.unheard = heard.is_none();
            study.exchanges = heard.unwrap_or_default();
            if let Some(lines) = grader.files().read(PROXIED, MAX_BYTES) {
                let lines = lines.split(|byte| *byte == b'\n');
                study.exchanges.extend(lines.filter_map(|line| serde_json::from_slice(line).ok()));
                grader.files().remove(PROXIED)?;
            }
            study.changes = grader.changes(&baseline, &dir.join(names::STUDY), BUDGET)?;
        }
        Ok(study.write(dir)?)
    }
}

fn add_tracer(grader: &Sandbox, command: &mut Command) -> Result<(), sealrun_sandbox::Error> {
    let tests = grader.tests().expect("a grader's sandbox has /tests");
    // Every image is for this machine's architecture.
    tests.write(TRACER, &sealrun_sandbox::guest_program(std::env::consts::ARCH)?, 0o755)?;
    tests.write(TRACE, &[], 0o666)?;
    command.argv.splice(..0, [format!("/tests/{TRACER}"), trace::COMMAND.into(), format!("/tests/{TRACE}")]);
    Ok(())
}
