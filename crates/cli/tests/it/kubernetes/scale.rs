//! A large run under fire: `make test-kubernetes-scale`.

use std::collections::BTreeSet;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Lab, kill, small};
use crate::case::Mode;

/// It is graded only if it ran from start to end, once, in a fresh sandbox.
const AGENT: &str = "echo 4 >> /app/answer; sleep 3; echo 2 >> /app/answer";
const STALL: Duration = Duration::from_secs(400);

fn setting(name: &str, usual: usize) -> usize {
    std::env::var(name).ok().and_then(|value| value.parse().ok()).unwrap_or(usual)
}

impl Lab {
    fn results(&self) -> Vec<Value> {
        let trials = std::fs::read_dir(self.world.path("run/trials")).into_iter().flatten().flatten();
        let results = trials
            .filter_map(|trial| serde_json::from_slice(&std::fs::read(trial.path().join("result.json")).ok()?).ok());
        results.filter(|result: &Value| result["outcome"] == "graded").collect()
    }

    fn await_results(&self, wanted: usize, sealrun: &mut Child) {
        let mut last = (0, Instant::now());
        while last.0 < wanted {
            std::thread::sleep(Duration::from_millis(500));
            let (has_ended, count) = (sealrun.try_wait().unwrap().is_some(), self.results().len());
            assert!(count >= wanted || !has_ended, "{}", self.world.read("log"));
            if last.1.elapsed() > STALL {
                sealrun.kill().unwrap();
                panic!("no trial has finished for a long time, after {count}");
            }
            last = if count > last.0 { (count, Instant::now()) } else { last };
        }
    }

    /// The newest, since the oldest are about to finish.
    fn delete_running_pods(&self, count: usize) {
        let arguments =
            "get pods --field-selector=status.phase=Running --sort-by=.metadata.creationTimestamp --output=name";
        for pod in self.kubectl(arguments).lines().rev().take(count) {
            self.kubectl(&format!("delete {pod} --wait=false --ignore-not-found"));
        }
    }

    fn leg(&self, arguments: &str) -> Child {
        let file = |name| Stdio::from(std::fs::File::create(self.world.path(name)).unwrap());
        let mut command = self.command(&format!("{arguments} --overcommit 50 --json"));
        command.stdout(file("out.json")).stderr(file("log")).spawn().unwrap()
    }
}

#[test]
#[ignore = "needs a cluster, and takes minutes"]
fn no_trial_is_lost_or_counted_twice() {
    let Some(lab) = Lab::new() else { return };
    let (total, jobs) = (setting("TRIALS", 200), setting("JOBS", 20));
    let case = small().agent(AGENT).wants("test \"$(tr -d '\\n' < /app/answer)\" = 42");
    case.write(&lab.world, "tasks/shared");
    case.modes(&[Mode::Separate]).write(&lab.world, "tasks/separate");

    let mut sealrun = lab.leg(&format!("run tasks --agent reference -n {} -j {jobs} --out run", total / 2));
    let mut before_the_kill = Vec::new();
    for tenth in 1..=8 {
        lab.await_results(total * tenth / 10, &mut sealrun);
        match tenth {
            2 | 7 => lab.cluster.restart_api_server(5).unwrap(),
            4 => {
                kill(sealrun);
                before_the_kill = lab.results();
                sealrun = lab.leg("resume run");
            }
            _ => lab.delete_running_pods(jobs.div_ceil(4)),
        }
    }
    lab.await_results(total, &mut sealrun);
    assert!(sealrun.wait().unwrap().success(), "{}\n{}", lab.world.read("log"), lab.world.read("out.json"));

    let (summary, results) = (lab.world.json("out.json"), lab.results());
    let trials = summary["trials"].as_array().unwrap();
    let ids: BTreeSet<_> =
        trials.iter().filter(|trial| trial["score"] == 1.0).map(|trial| trial["id"].as_str()).collect();
    assert_eq!((trials.len(), ids.len(), results.len()), (total, total, total), "{summary:#}");
    assert!(before_the_kill.iter().all(|result| results.contains(result)), "a finished trial was run again");
    lab.world.sealrun("report run --json").shows(json!({"groups": [{"trials": total, "errored": 0, "pass_rate": 1}]}));
    let lost: u64 = trials.iter().filter_map(|trial| trial["lost_attempts"].as_u64()).sum();
    assert!(lost > 0, "no deletion hit a trial");
    lab.await_no_remains();
    let _ = std::io::Write::write_all(
        &mut std::io::stderr(),
        format!("{total} trials passed, after {lost} lost attempts\n").as_bytes(),
    );
}
