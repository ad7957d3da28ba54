//! What a step inherits, and how the steps' verdicts are combined.

use std::collections::BTreeMap;
use std::time::Duration;

use sealrun_task::{EnvValue, GradingMode, Network, Scoring, Strategy, Transport, Verdict};

use crate::fixture::Edit::{Append, Replace, Write};
use crate::fixture::{Fixture, SCRIPT, assert_reports};

const ONE_STEP: [crate::fixture::Edit<'_>; 2] =
    [Append("[[steps]]\nname = 'a'\n"), Write("steps/a/instruction.md", "A.")];

#[test]
fn a_step_inherits_what_it_does_not_set() {
    let settings = "[agent]\ntimeout_sec = 7\nuser = 'ann'\n[sealrun]\nchecks = ['all', 'b/own', 'tests/t.py::x']\n\
        [[steps]]\nname = 'a'\n[[steps]]\nname = 'b'\nartifacts = ['/app', '/out']\nmin_reward = 0.5\n\
        agent = { user = 'bob', network_mode = 'public' }\n\
        verifier = { environment_mode = 'shared', env = { B = 'step' }, collect = [{ command = 'second' }] }";
    let verifier = "[verifier]\ntimeout_sec = 9\nenv = { A = 'task', B = 'task' }\ncollect = [{ command = 'first' }]";
    let fixture = Fixture::new(&[
        Replace("[verifier]", verifier),
        Append(settings),
        Write("steps/a/instruction.md", "A."),
        Write("steps/b/instruction.md", "B."),
        Write("steps/b/tests/test.sh", SCRIPT),
        Write("steps/b/solution/solve.sh", SCRIPT),
    ]);
    let (task, path) = (fixture.task(), |name: &str| Some(fixture.dir.join(name)));
    let [a, b] = &task.steps[..] else { panic!("{:?}", task.steps) };
    assert_eq!((&a.grader.tests, &a.grader.common_tests, &a.reference), (&path("tests"), &None, &path("solution")));
    assert_eq!((&b.grader.tests, &b.grader.common_tests), (&path("steps/b/tests"), &path("tests")));
    assert_eq!((a.agent.user.as_deref(), &a.agent.network), (Some("ann"), &Network::None));
    assert_eq!((b.agent.user.as_deref(), &b.agent.network), (Some("bob"), &Network::Public));
    assert_eq!((b.agent.timeout, b.grader.timeout), (Some(Duration::from_secs(7)), Duration::from_secs(600)));
    assert!(a.grader.mode != GradingMode::Shared && b.grader.mode == GradingMode::Shared && a.has_shared_grader());
    assert!(b.grader.env.0.values().eq(&["task", "step"].map(|text| EnvValue::Literal(text.into()))));
    assert!(b.grader.collect.iter().map(|hook| &hook.command).eq(["first", "second"]));
    assert!(b.artifacts.iter().map(|artifact| &artifact.source).eq(["/app", "/out"]));
    assert!(a.scoring.weights.keys().eq(["all", "tests/t.py::x"]));
    assert!(b.scoring.weights.keys().eq(["all", "own", "tests/t.py::x"]));
}

#[test]
fn a_steps_own_settings_are_linted() {
    let with = |edit| [ONE_STEP[0], ONE_STEP[1], edit];
    assert_reports(&ONE_STEP, &[]);
    assert_reports(&with(Append("verifier.environment_mode = 'shared'")), &["Warning shared-grader task.toml:8"]);
    assert_reports(&with(Append("agent.network_mode = 'public'")), &["Warning open-network ~ [steps.agent]"]);
    assert_reports(&with(Write("steps/a/cheats/x/run.sh", SCRIPT)), &["Error missing-script steps/a/cheats/x"]);
    assert_reports(&with(Append("[sealrun.cluster]")), &["Error conflicting-keys ~ cannot have steps"]);
    let hidden = [ONE_STEP[0], ONE_STEP[1], Write("tests/Dockerfile", ""), Write("steps/a/tests/test.sh", SCRIPT)];
    assert_reports(&hidden, &["Warning ignored-file steps/a/tests"]);
}

#[test]
fn a_gate_that_can_leave_a_passing_score_is_warned_of() {
    for (gate, pass_score, is_warned) in
        [("1", 1.0, false), ("{ lint = 1 }", 1.0, true), ("0.5", 0.6, true), ("0.5", 0.8, false)]
    {
        let steps =
            format!("[[steps]]\nname = 'b'\nmin_reward = {gate}\n[[steps]]\nname = 'c'\nmin_reward = {{ x = 1 }}\n");
        let steps = format!("{steps}[sealrun]\npass_score = {pass_score}");
        let [b, c] = [Write("steps/b/instruction.md", "B."), Write("steps/c/instruction.md", "C.")];
        let expected = is_warned.then_some("Warning stopping-pays task.toml:8");
        assert_reports(&[ONE_STEP[0], ONE_STEP[1], Append(&steps), b, c], expected.as_slice());
    }
}

fn verdicts(scores: &[f64], scoring: &Scoring) -> Vec<Verdict> {
    let verdict =
        |&score| Verdict { score, passed: score >= scoring.pass_score, checks: BTreeMap::new(), notes: Vec::new() };
    scores.iter().map(verdict).collect()
}

#[test]
fn only_a_whole_trial_passes_or_has_the_score_of_a_pass() {
    for (strategy, pass_score, scores, expected) in [
        (Strategy::Mean, 1.0, &[1.0, 1.0, 1.0][..], (1.0, true)),
        (Strategy::Mean, 1.0, &[1.0, 0.0, 0.5], (0.5, false)),
        (Strategy::Mean, 1.0, &[1.0, 0.0], (0.5, false)),
        (Strategy::Mean, 1.0, &[1.0], (1.0 / 3.0, false)),
        (Strategy::Mean, 0.4, &[0.7, 0.4, 0.1], (0.4, true)),
        // Their sum is just under 2.1.
        (Strategy::Mean, 0.7, &[0.7, 0.7, 0.7], (0.7, true)),
        (Strategy::Final, 1.0, &[0.0, 0.0, 1.0], (1.0, true)),
        (Strategy::Final, 1.0, &[0.0, 1.0], (0.0, false)),
        (Strategy::Final, 1.0, &[0.0, 0.5], (0.5, false)),
    ] {
        let scoring = Scoring { pass_score, ..Scoring::default() };
        let whole = strategy.combine(&["a", "b", "c"], &verdicts(scores, &scoring), &scoring);
        assert_eq!((whole.score, whole.passed), expected, "{strategy:?} of {scores:?}");
        assert_eq!(whole.notes.is_empty(), scores.len() == 3);
    }
}

#[test]
fn rounding_does_not_miss_min_reward() {
    let task = Fixture::new(&[ONE_STEP[0], ONE_STEP[1], Append("min_reward = 0.8")]).task();
    let shortfall = |score| task.steps[0].step.as_ref().unwrap().shortfall(&verdicts(&[score], &task.scoring)[0]);
    assert_eq!(shortfall(0.7 + 0.1), None);
    assert!(shortfall(0.79).is_some());
}

#[test]
fn a_trial_is_lost_only_when_no_later_score_could_save_it() {
    let is_lost = |strategy: Strategy, pass_score, scores: &[f64]| {
        let scoring = Scoring { pass_score, ..Scoring::default() };
        strategy.is_lost(2, &verdicts(scores, &scoring), &scoring)
    };
    assert!(is_lost(Strategy::Mean, 1.0, &[0.9]));
    assert!(!is_lost(Strategy::Mean, 1.0, &[1.0]) && !is_lost(Strategy::Mean, 0.5, &[0.0]));
    assert!(!is_lost(Strategy::Final, 1.0, &[0.0]));
}

#[test]
fn a_servers_headers_take_values_from_the_host() {
    let server = "{ name = 'a', transport = 'http', url = 'http://a', headers = { X = 'é ${A}-${B:-b} $C ${' } }";
    let task = Fixture::new(&[Append(&format!("mcp_servers = [{server}]"))]).task();
    let loaded = &task.agent.mcp_servers[0];
    assert_eq!((loaded.transport, loaded.target.as_str()), (Transport::StreamableHttp, "http://a"));
    assert_eq!(loaded.resolve_headers(|name| (name == "A").then(|| "${B}".into())).unwrap()["X"], "é ${B}-b $C ${");
    assert_eq!(loaded.resolve_headers(|_| None).unwrap_err().name, "A");
    assert_reports(&[Append(&format!("mcp_servers = [{server}, {server}]"))], &["Error bad-value ~ other servers"]);
}

#[test]
fn a_step_that_can_never_run_is_warned_of() {
    let with = |edit| [ONE_STEP[0], ONE_STEP[1], edit];
    assert_reports(&with(Write("steps/b/instruction.md", "B.")), &["Warning ignored-file steps/b"]);
    assert_reports(&with(Append("min_reward = 100")), &["Warning unreachable-step ~ score_range"]);
}
