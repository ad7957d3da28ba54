//! Findings that the author accepts. They stay in the report, as warnings with the author's reason.

use sealrun_record::{Finding, FindingKind, Severity};
use sealrun_task::Waiver;

pub(crate) fn apply(waivers: &[Waiver], findings: &mut Vec<Finding>) {
    let mut unused = Vec::new();
    for waiver in waivers {
        let mut covered = findings.iter_mut().filter(|finding| covers(waiver, finding)).peekable();
        if covered.peek().is_none() {
            let title = format!("a waiver for `{}` matches no finding", waiver.kind);
            let fix = "remove it from task.toml, or it may hide a later finding";
            unused.push(Finding {
                cause: "unused-waiver".into(),
                ..Finding::error(FindingKind::Setup, title, format!("its reason is: {}", waiver.reason), fix).warning()
            });
        }
        for finding in covered {
            (finding.severity, finding.waived) = (Severity::Warning, Some(waiver.reason.clone()));
        }
    }
    findings.extend(unused);
}

fn covers(waiver: &Waiver, finding: &Finding) -> bool {
    waiver.kind == finding.kind.to_string()
        && waiver
            .probe
            .as_ref()
            .is_none_or(|probe| finding.probe.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(probe)))
        && waiver.matching.as_ref().is_none_or(|text| finding.title.contains(text))
}
