//! The library in real sandboxes: plans whose trials differ, stopping them from outside, and driving a trial by hand.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use libtest_mimic::{Arguments, Completion, Trial};
use sealrun_host::find_program;
use sealrun_record::{Outcome, Overrides, TrialSummary};
use sealrun_runner::{AgentSpec, Engine, Plan, PlannedTrial, Resume, RunResult};
use sealrun_sandbox::{Cancel, Host};
use sealrun_task::Task;
use serde_json::json;

/// The reference passes only if its instruction has a hint.
const FILES: &str = r#"mkdir -p base/bin task/solution task/tests; cp /bin/busybox base/bin
for name in sh grep cat; do ln -s busybox base/bin/$name; done; tar -cf base.tar -C base .; cd task
printf '[environment]\ndocker_image = "base"\nnetwork_mode = "no-network"\n' > task.toml; echo Guess. > instruction.md
printf '#!/bin/sh\necho "$SEALRUN_INSTRUCTION" | grep -c hint > /answer\n' > solution/solve.sh
printf '#!/bin/sh\n{ cat /answer || echo 0; } > /logs/verifier/reward.txt\n' > tests/test.sh"#;

type Case = fn(&Engine, &Task, &Path);

fn main() -> ExitCode {
    let (arguments, host) = (Arguments::from_args(), Host::enter().ok());
    let cases: [(&str, Case); 3] = [
        ("each_trial_has_its_own_arm_and_keeps_it_when_resumed", arms_are_kept),
        ("a_steered_run_stops_and_stays_stopped_but_fills_its_holes", steering_stops),
        ("any_number_of_trials_start_or_are_graded_from_saved_work", saved_work_is_copied),
    ];
    let trial = |(name, case): (&str, Case)| {
        let host = host.clone().filter(|_| ["runc", "busybox"].into_iter().all(|name| find_program(name).is_some()));
        Trial::ignorable_test(name, move || {
            let Some(host) = host else {
                let reason = "cannot run without namespaces, runc and busybox";
                let is_ci = std::env::var("CI").is_ok_and(|value| value == "true");
                return if is_ci { Err(reason.into()) } else { Ok(Completion::ignored_with(reason)) };
            };
            let folder = tempfile::tempdir_in("/var/tmp")?;
            let [home, tar, task, run] = ["home", "base.tar", "task", "run"].map(|name| folder.path().join(name));
            assert!(Command::new("sh").args(["-ec", FILES]).current_dir(&folder).status()?.success());
            sealrun_image::Store::open(&home)?.import(&tar, "base", false)?;
            case(&Engine::open(&host, &home, Cancel::default())?, &sealrun_task::load(&task).task.unwrap(), &run);
            Ok(Completion::Completed)
        })
    };
    libtest_mimic::run(&arguments, cases.map(trial).into()).exit_code()
}

fn rows(result: &RunResult) -> Vec<String> {
    let row = |trial: &TrialSummary| format!("{} {:?} {:?}", trial.id, trial.condition, trial.passed());
    result.trials.iter().map(row).collect()
}

fn arms_are_kept(engine: &Engine, task: &Task, run: &Path) {
    let plain = PlannedTrial::new(task, AgentSpec::Reference);
    let hinted =
        PlannedTrial { condition: Some("hinted".into()), instruction: Some("A hint.".into()), ..plain.clone() };
    let idle = PlannedTrial { agent: AgentSpec::Nop, ..hinted.clone() };
    let trials = vec![hinted.clone(), plain, idle, hinted];
    let plan = Plan { out: Some(run), extra: json!({"seed": 7}), ..Plan::new(trials, NonZeroUsize::new(2).unwrap()) };
    let expected = [
        r#"task-hinted-reference-1 Some("hinted") Some(true)"#,
        "task-reference-1 None Some(false)",
        r#"task-hinted-nop-1 Some("hinted") Some(false)"#,
        r#"task-hinted-reference-2 Some("hinted") Some(true)"#,
    ];
    let result = engine.run_plan(&plan, &|_| {}, None).unwrap();
    assert_eq!(rows(&result), expected);
    let [with, without] = [0, 1].map(|at| result.trials[at].record().unwrap().digests.instruction);
    assert_ne!(with, without);

    std::fs::remove_dir_all(run.join("trials")).unwrap();
    assert_eq!(rows(&engine.resume_plan(run, &Resume::default(), &|_| {}, None).unwrap()), expected);
    assert_eq!(rows(&engine.regrade(run, None, None, &|_| {}).unwrap()), expected);
    assert_eq!(sealrun_record::Manifest::read(run).unwrap().extra, json!({"seed": 7}));
}

fn steering_stops(engine: &Engine, task: &Task, run: &Path) {
    let trials = vec![PlannedTrial { times: 9, ..PlannedTrial::new(task, AgentSpec::Nop) }];
    let plan = Plan { out: Some(run), ..Plan::new(trials, NonZeroUsize::MIN) };
    let until = |enough: usize, is_new: bool| {
        let mut seen = Vec::new();
        let mut steer = |position, _: &TrialSummary| {
            seen.push(position);
            if seen.len() < enough { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let result = if is_new {
            engine.run_plan(&plan, &|_| {}, Some(&mut steer))
        } else {
            engine.resume_plan(run, &Resume::default(), &|_| {}, Some(&mut steer))
        };
        assert_eq!(result.unwrap().trials.len(), seen.len());
        seen
    };
    assert_eq!(until(3, true), [0, 1, 2]);
    assert_eq!(engine.resume_plan(run, &Resume::default(), &|_| {}, None).unwrap().trials.len(), 3);
    std::fs::remove_dir_all(run.join("trials/task-2")).unwrap();
    assert_eq!(until(1, false), [0, 2, 1]);
    assert_eq!(until(5, false), [0, 1, 2, 3, 4]);
}

fn saved_work_is_copied(engine: &Engine, task: &Task, _: &Path) {
    let preparation = engine.prepare(task, Overrides::default(), &|_| {}).unwrap();
    let run = |trial: &mut sealrun_runner::Trial<'_>, script: &str| {
        let output = engine.temporary();
        trial.run(["sh", "-c", script].map(String::from).into(), Duration::from_secs(60), &output).unwrap();
        std::fs::read_to_string(output).unwrap()
    };
    let score = |outcome: Outcome| outcome.grade().unwrap_or_else(|| panic!("{outcome:?}")).score.to_string();

    let mut trial = engine.start(&preparation).unwrap();
    run(&mut trial, "echo 0.5 > /answer");
    let saved = trial.save().unwrap();
    run(&mut trial, "echo 0.25 > /answer");
    let mut copies = [(); 2].map(|()| engine.start_from(&preparation, &saved).unwrap());
    assert_eq!(run(&mut copies[0], "cat /answer; echo 1 > /answer"), "0.5\n");
    assert_eq!(copies.map(|mut copy| score(copy.grade())), ["1", "0.5"]);
    assert_eq!(score(trial.grade()), "0.25");
    assert_eq!([(); 2].map(|()| score(engine.grade_saved(&preparation, &saved))), ["0.5", "0.5"]);
}
