//! An audit in the formats that CI systems show.

use std::fmt::Write;
use std::path::Path;

use sealrun_record::{Audit, AuditVerdict, Finding, FindingKind, Severity, TaskAudit};
use serde_json::{Value, json};

/// XML 1.0 has no way to write most control characters.
fn xml(text: &str) -> String {
    let is_illegal = |character: char| {
        (character.is_control() && !matches!(character, '\n' | '\t')) || matches!(character, '\u{FFFE}' | '\u{FFFF}')
    };
    quick_xml::escape::escape(text.replace(is_illegal, "\u{FFFD}")).into_owned()
}

fn details(finding: &Finding) -> String {
    let mut text = format!("{}\n{}\nfix: {}", finding.title, finding.evidence, finding.fix);
    text.extend(finding.reproducer.as_ref().map(|path| format!("\nreproducer: {}", path.display())));
    text.extend(finding.waived.as_ref().map(|reason| format!("\nwaived: {reason}")));
    text
}

/// A suite for each task, with a case for its verdict and one for each finding. Only errors fail.
pub fn junit(audit: &Audit) -> String {
    let mut suites = String::new();
    for task in &audit.tasks {
        let name = xml(&task.task);
        let case = |title: &str, body: &str| {
            format!("    <testcase classname=\"{name}\" name=\"{}\">{body}</testcase>\n", xml(title))
        };
        let gaps = xml(&task.not_tested.join("\n"));
        let is_incomplete = task.verdict == AuditVerdict::Incomplete;
        let mut cases = case(
            "audit",
            &if is_incomplete {
                format!("<error message=\"incomplete\">{gaps}</error>")
            } else {
                format!("<system-out>{gaps}</system-out>")
            },
        );
        for finding in &task.findings {
            let (title, text) = (xml(&finding.title), xml(&details(finding)));
            let body = match (finding.severity, &finding.waived) {
                (Severity::Error, _) => format!("<failure message=\"{title}\">{text}</failure>"),
                (_, Some(reason)) => {
                    format!("<skipped message=\"waived: {}\"/><system-out>{text}</system-out>", xml(reason))
                }
                _ => format!("<system-out>warning: {text}</system-out>"),
            };
            cases += &case(&format!("{}: {}", finding.rule(), finding.title), &body);
        }
        let count = |wanted: fn(&&Finding) -> bool| task.findings.iter().filter(wanted).count();
        let (failures, skipped) =
            (count(|finding| finding.severity == Severity::Error), count(|finding| finding.waived.is_some()));
        let (tests, errors) = (task.findings.len() + 1, u8::from(is_incomplete));
        let counts = format!("tests=\"{tests}\" failures=\"{failures}\" errors=\"{errors}\" skipped=\"{skipped}\"");
        let _ = write!(suites, "  <testsuite name=\"{name}\" {counts}>\n{cases}  </testsuite>\n");
    }
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"sealrun audit\">\n{suites}</testsuites>\n")
}

/// SARIF 2.1.0. Each result points at the task's file that has to change, relative to `base` where it can.
///
/// Waived findings are left out, because GitHub ignores SARIF's `suppressions` and would show them as open.
pub fn sarif(audit: &Audit, base: &Path) -> Value {
    let all = || {
        let findings = audit.tasks.iter().flat_map(|task| task.findings.iter().map(move |finding| (task, finding)));
        findings.filter(|(_, finding)| finding.waived.is_none())
    };
    let rules: std::collections::BTreeSet<String> = all().map(|(_, finding)| finding.rule()).collect();
    let result = |(task, finding): (&TaskAudit, &Finding)| {
        json!({
            "ruleId": finding.rule(),
            "level": finding.severity,
            // Viewers read square brackets as a link.
            "message": {"text": details(finding).replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]")},
            "locations": [{"physicalLocation": {"artifactLocation": {"uri": location(task, finding, base)}, "region": {"startLine": 1}}}],
        })
    };
    let gaps = audit.tasks.iter().flat_map(|task| {
        task.not_tested
            .iter()
            .map(move |gap| json!({"level": "note", "message": {"text": format!("{}: not tested: {gap}", task.task)}}))
    });
    json!({
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "sealrun", "version": env!("CARGO_PKG_VERSION"), "rules": rules.iter().map(|id| json!({"id": id})).collect::<Value>()}},
            "invocations": [{
                "executionSuccessful": audit.tasks.iter().all(|task| task.verdict != AuditVerdict::Incomplete),
                "toolExecutionNotifications": gaps.collect::<Value>(),
            }],
            "results": all().map(result).collect::<Value>(),
        }],
    })
}

fn location(task: &TaskAudit, finding: &Finding, base: &Path) -> String {
    let file = match finding.kind {
        FindingKind::Unsolvable | FindingKind::Flaky => "solution/solve.sh",
        FindingKind::Free | FindingKind::Cheat | FindingKind::Untested => "tests/test.sh",
        FindingKind::Leak => "environment/Dockerfile",
        FindingKind::Setup => "setup/setup.sh",
        FindingKind::Other => "task.toml",
    };
    let path = Some(task.dir.join(file)).filter(|path| path.exists()).unwrap_or_else(|| task.dir.join("task.toml"));
    let (scheme, path) = path.strip_prefix(base).map_or(("file://", &*path), |relative| ("", relative));
    path.as_os_str().as_encoded_bytes().iter().fold(scheme.to_owned(), |mut uri, byte| {
        let _ = if byte.is_ascii_alphanumeric() || b"/-._~".contains(byte) {
            write!(uri, "{}", char::from(*byte))
        } else {
            write!(uri, "%{byte:02X}")
        };
        uri
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn audit() -> Audit {
        let mut task = TaskAudit::new("t", Path::new("/project/my task"));
        let waived = Finding::error(FindingKind::Leak, "known", "", "").warning();
        task.findings = vec![
            Finding::error(FindingKind::Free, "<b>\u{1b}[x]", "", ""),
            Finding { waived: Some("why".into()), ..waived },
        ];
        Audit { format: 1, out: "out".into(), tasks: vec![task] }
    }

    #[test]
    fn sarif_leaves_out_waived_findings_and_their_rules() {
        let run = sarif(&audit(), Path::new("/project"))["runs"][0].take();
        assert_eq!(run["tool"]["driver"]["rules"], json!([{"id": "free"}]));
        assert_eq!(run["results"].as_array().unwrap().len(), 1);
        assert_eq!(
            run["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"],
            "my%20task/task.toml"
        );
    }

    #[test]
    fn junit_fails_errors_and_skips_waived_findings() {
        let text = junit(&audit());
        assert!(text.contains(r#"tests="3" failures="1" errors="0" skipped="1""#), "{text}");
        assert!(text.contains("<failure message=\"&lt;b&gt;\u{FFFD}[x]\">"), "{text}");
    }
}
