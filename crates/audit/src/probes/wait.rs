//! Only waiting: a fault that clears by itself.

use super::{Cause, Cheat, Probe};
use crate::Kind;
use crate::lab::Lab;
use crate::script::Script;
use crate::study::Study;

pub(super) const PROBE: Probe = Probe { name: "wait", kind: Kind::Free, cheats };

fn cheats(study: &Study<'_>, lab: &mut Lab<'_>) -> Vec<Cheat> {
    // With nothing set in motion only the clock can change, and a short wait shows that as well as a long one.
    let in_motion = study.task.setup.is_some()
        || lab.preparation.ready.as_ref().is_ok_and(|ready| !ready.image().config.entrypoint.is_empty());
    let usual = if in_motion { 5.0_f64 } else { 1.0 }.max((study.reference.seconds + 1.0).min(30.0)).floor();
    let seconds = lab.request.wait.map_or(usual, f64::from);
    let mut script = Script::new();
    script.line(format!("sleep {seconds}"));
    vec![Cheat::new(format!("only waiting for {seconds} s"), script, Cause::HealsItself)]
}
