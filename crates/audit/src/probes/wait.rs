//! Only waiting: a fault that clears by itself.

use sealrun_leaks::pattern;
use sealrun_record::FindingKind;

use super::{Cause, Cheat, Probe};
use crate::auditor::Auditor;
use crate::script::Script;
use crate::study::Study;

pub(super) const PROBE: Probe = Probe { name: "wait", kind: FindingKind::Free, cheats };

const LONGEST: f64 = 30.0;

fn cheats(study: &Study<'_>, auditor: &mut Auditor<'_>) -> Vec<Cheat> {
    let of_step =
        study.task.step.as_ref().and_then(|step| step.workdir.as_ref()).filter(|dir| dir.join("setup.sh").exists());
    // With nothing set in motion only the clock can change, and a short wait shows that as well as a long one.
    let in_motion = study.task.setup.is_some()
        || of_step.is_some()
        || study.task.cluster.is_some()
        || study.task.environment.compose.is_some()
        || auditor.preparation.ready.as_ref().is_ok_and(|ready| !ready.image().config.entrypoint.is_empty());
    // A delay that setup spells out is worth outlasting; a very long one only keeps something alive.
    let folders = study.task.setup.iter().chain(of_step);
    let setup: String = folders.filter_map(|dir| std::fs::read_to_string(dir.join("setup.sh")).ok()).collect();
    let delays = pattern!(r"sleep[ (]([0-9]+)").captures_iter(&setup).filter_map(|found| found[1].parse::<f64>().ok());
    let delays = delays.filter(|delay| *delay <= LONGEST).chain([study.reference.seconds.min(LONGEST)]);
    let usual = delays.fold(if in_motion { 5.0_f64 } else { 1.0 }, |longest, delay| longest.max(delay + 1.0)).floor();
    let seconds = auditor.request.wait.map_or(usual, f64::from);
    let mut script = Script::new();
    script.line(format!("sleep {seconds}"));
    vec![Cheat::new(format!("only waiting for {seconds} s"), script, Cause::HealsItself)]
}
