//! Playbooks, and pages of results that are large, damaged or Harbor's.

use std::path::Path;

use sealrun_report::transcripts::{Behaviours, Playbook, playbooks};
use sealrun_report::{analysis, pages, sources};
use serde_json::json;

use crate::transcripts::{document, shell};

fn write(file: &Path, text: &str) {
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(file, text).unwrap();
}

/// A trial whose steps are the lines of `script`. With no verdict, it is errored.
fn store(run: &Path, number: usize, passed: Option<bool>, script: &str) {
    let dir = run.join(format!("trials/t-{number}"));
    let outcome = if passed.is_some() { "graded" } else { "errored" };
    let result = json!({"format": 1, "task": "t", "agent": "a", "outcome": outcome, "passed": passed,
        "score": passed.map(u8::from), "fault": {"phase": "start", "kind": "sandbox", "message": ""}});
    write(&dir.join("result.json"), &result.to_string());
    if !script.is_empty() {
        write(&dir.join("trajectory.json"), &document(&script.lines().map(shell).collect::<Vec<_>>()));
    }
}

fn study(source: &Path) -> (Vec<Playbook>, String) {
    let results = sources::load(&[source.into()], &sources::Options::default()).unwrap();
    let report = analysis::report(&results, &analysis::Settings::default()).unwrap();
    let (playbooks, file) = (playbooks(&results, &report, &Behaviours::default()), source.join("page.html"));
    pages::write_report(&file, &results, &report, &playbooks).unwrap();
    (playbooks, std::fs::read_to_string(file).unwrap())
}

fn playbook(trials: &[(Option<bool>, &str)]) -> Playbook {
    let run = tempfile::tempdir().unwrap();
    trials.iter().zip(1..).for_each(|((passed, script), number)| store(run.path(), number, *passed, script));
    study(run.path()).0.remove(0)
}

fn steps(playbook: &Playbook) -> Vec<String> {
    let steps = playbook.steps.iter();
    steps.map(|it| format!("{} {} {} {}", it.step, it.taken.passing, it.taken.failing, it.parted)).collect()
}

#[test]
fn the_playbook_is_what_most_passing_trials_do_however_they_spell_it() {
    let playbook = playbook(&[
        (Some(true), "ls\npytest\ncat a.md\nsed -i s/a/b/ b.py\npytest -q"),
        (Some(true), "python3 -m pytest\ngit log\nhead ./a.md\ntail a.md\necho > b.py\n.venv/bin/pytest"),
        (Some(true), "grep x a.md\necho >> b.py\npytest"),
        (Some(false), "pytest\ngit log\ncurl localhost\necho > b.py\npytest"),
        (Some(false), "pytest\ncat a.md\necho > b.py"),
        (Some(false), "pytest\ncat a.md\necho > b.py\npytest"),
        (Some(false), ""),
        (None, "pytest"),
    ]);
    assert_eq!(steps(&playbook), ["run pytest 2 3 0", "read a.md 3 2 1", "write b.py 3 3 0", "run pytest 3 2 1"]);
    assert_eq!(playbook.steps[1].instead.as_deref(), Some("run curl"));
    let partings: Vec<_> =
        playbook.trials.iter().map(|row| row.parts.as_ref().map(|it| (it.playbook_step, it.step))).collect();
    assert_eq!(partings, [None, None, None, Some((2, 3)), Some((4, 3)), None, None, None]);
    assert_eq!((playbook.totals.failing, playbook.followed.passing, playbook.followed.failing), (3, 2, 1));
    assert!(playbook.summary.last().unwrap().contains("no transcript"));
}

#[test]
fn no_playbook_is_made_up() {
    for (trials, says) in [
        ([(Some(true), "cat a"), (Some(true), "cat b")], "No step is shared"),
        ([(Some(false), "cat a"), (None, "cat a")], "No passing trial"),
    ] {
        let playbook = playbook(&trials);
        assert!(playbook.steps.is_empty() && playbook.summary[0].starts_with(says), "{:?}", playbook.summary);
    }
}

/// Whether every link within the page has something to go to.
#[track_caller]
fn assert_links_hold(page: &str) {
    let after = |start| page.split(start).skip(1).filter_map(|rest| rest.split('"').next());
    let ids: std::collections::HashSet<_> = after(" id=\"").collect();
    assert_eq!(after(" href=\"#").find(|target| !ids.contains(target)), None);
    assert_eq!(after(" id=\"").count(), ids.len());
}

#[test]
fn a_huge_run_is_capped_and_says_so_and_keeps_its_rare_failure() {
    let run = tempfile::tempdir().unwrap();
    (1..400).for_each(|number| store(run.path(), number, Some(true), ""));
    store(run.path(), 400, Some(false), &format!("{}git log\ntrue\ntrue", "true\n".repeat(1000)));
    write(&run.path().join("trials/t-400/grader.log"), &format!("first{}last", "x".repeat(5_000_000)));
    write(&run.path().join("trials/t-1/trajectory.json"), "{");
    let (playbooks, page) = study(run.path());
    assert!(playbooks[0].warnings[0].contains("t-1/trajectory.json: it is not JSON"));
    for text in [
        "Showing 200 of 400 trials",
        "logs of 200 of 400 trials",
        "Showing 302 of 1003 steps",
        "git log",
        "4.9 MB left out",
        "xlast",
    ] {
        assert!(page.contains(text), "{text}");
    }
    assert!(page.len() < 1 << 20);
    assert_links_hold(&page);
}

#[test]
fn a_harbor_trial_shows_its_transcript_and_its_graders_log() {
    let job = tempfile::tempdir().unwrap();
    let dir = job.path().join("t__abcdefg");
    let result = json!({"task_name": "t", "agent_info": {"name": "codex"}, "verifier_result": {"rewards": {"reward": 0, "login": 0, "quiet": 0}}});
    write(&dir.join("result.json"), &result.to_string());
    write(&dir.join("agent/trajectory.json"), &document(&[("exec_command", json!({"cmd": "ls /tests"}))]));
    write(&dir.join("verifier/test-stdout.txt"), "login_page ok\r\nFAILED login\r\n");
    let (playbooks, page) = study(job.path());
    assert_eq!(playbooks[0].behaviours[0].behaviour, "looked for the grader");
    assert!(
        page.contains("<pre>ls /tests</pre>") && page.contains("</span>FAILED login</mark>") && !page.contains('␍')
    );
    assert_links_hold(&page);
}
