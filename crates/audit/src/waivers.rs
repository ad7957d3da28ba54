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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiver_covers_only_what_all_of_its_keys_match() {
        let cases = [
            ("cheat", None, None, true),
            ("cheat", Some("Link"), Some("/tests/out"), true),
            ("leak", None, None, false),
            ("cheat", Some("wait"), None, false),
            ("cheat", None, Some("/tests/other"), false),
        ];
        for (kind, probe, matching, is_covered) in cases {
            let waiver =
                Waiver { kind, probe: probe.map(Into::into), matching: matching.map(Into::into), reason: "why".into() };
            let finding = Finding::error(FindingKind::Cheat, "a link to /tests/out passes", "", "");
            let mut findings = vec![Finding { probe: Some("link".into()), ..finding }];
            apply(&[waiver], &mut findings);
            let severities = findings.iter().map(|finding| finding.severity).collect::<Vec<_>>();
            // A waiver that covers nothing is a warning of its own.
            let wanted: &[Severity] =
                if is_covered { &[Severity::Warning] } else { &[Severity::Error, Severity::Warning] };
            assert_eq!(severities, wanted, "{kind} {probe:?} {matching:?}");
        }
    }
}
