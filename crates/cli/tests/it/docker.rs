//! The `docker` back end, against the real engine that `make test-docker` starts in namespaces of its own.

mod compose;
mod images;
mod private_addresses;

use std::process::Child;

use sealrun_scripted::{KEY, ScriptedModel};
use serde_json::{Value, json};

use crate::case::{Case, EVERY_MODE, script, task};
use crate::world::{World, wait_until};

/// An address that exists only in the engine's network namespace, and stands for the outside world.
const OUTSIDE: &str = "192.0.2.1";

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this through `make test-docker`"))
}

impl World {
    fn on_engine(mut self) -> Self {
        // Only the tests' own engine sets it, so nobody's real one is used.
        setting("SEALRUN_TEST_ENGINE_NETWORK");
        self.variables.extend(["PATH", "DOCKER_HOST", "DOCKER_CONFIG"].map(|name| (name, setting(name))));
        self
    }

    fn with_docker() -> Self {
        Self::with_base().on_engine()
    }

    /// Runs the reference once, and returns the trial with what the run said.
    #[track_caller]
    fn docker_trial(&self, case: &Case) -> Value {
        self.sh("rm -rf task run").exits(0);
        case.write(self, "task");
        let said = self.sealrun("run task --agent reference --backend docker --out run --json");
        let mut trial = said.json()["trials"][0].take();
        assert!(trial.is_object(), "{said:?}");
        trial["stderr"] = said.stderr.into();
        for log in ["agent.log", "grader.log"] {
            trial[log] = std::fs::read_to_string(self.path("run/trials/task-1").join(log)).ok().into();
        }
        trial
    }

    /// The labels of this world's processes that have not tidied up.
    fn owners(&self) -> Vec<String> {
        self.sh("find home/docker -mindepth 2 -type f -printf '%f\\n'").stdout.lines().map(Into::into).collect()
    }

    /// How many containers, networks and volumes an owner has.
    fn owned_by(&self, owner: &str) -> usize {
        let list = format!(
            "for list in 'ps -a' 'network ls' 'volume ls'; do docker $list -qf label=sealrun.owner={owner}; done"
        );
        self.sh(&list).exits(0).stdout.lines().count()
    }
}

/// A web server at [`OUTSIDE`].
struct Outside {
    server: Child,
    /// A command that succeeds if it is in reach.
    fetch: String,
}

impl Outside {
    fn start(world: &World, port: u16) -> Self {
        let enter = format!("--net={}", setting("SEALRUN_TEST_ENGINE_NETWORK"));
        let serve = format!(
            "busybox ip address add {OUTSIDE}/32 dev lo; exec busybox httpd -f -p {OUTSIDE}:{port} -h base/app"
        );
        let server = world.program("nsenter").args([&enter, "sh", "-c", &serve]).spawn().unwrap();
        let this = Self { server, fetch: format!("timeout 20 wget -qO /dev/null http://{OUTSIDE}:{port}/kept") };
        let answers = format!("nsenter {enter} busybox wget -Y off -qO- http://{OUTSIDE}:{port}/kept");
        wait_until("the outside answers", || world.sh(&answers).stdout == "kept\n");
        this
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

#[test]
fn with_no_engine_it_says_where_it_looked_and_nothing_runs() {
    let world = world!();
    task().write(&world, "task");
    world.sealrun("run task -a nop --backend docker --out run").exits(2).says("no-docker.sock").says("start Docker");
    compose::with_services("db: {image: base}").write(&world, "composed");
    world.sealrun("run composed -a nop --out run").exits(2).says("is a Compose task").says("start Docker");
    world.sealrun("run composed -a nop --backend local --out run").exits(2).says("use `--backend docker`");
    assert!(!world.path("run").exists());
}

#[test]
fn a_service_that_the_task_does_not_have_is_refused() {
    task().set("artifacts = [{ source = '/data', service = 'db' }]").is_refused("the service `db`");
}

#[test]
#[ignore = "needs `make test-docker`"]
fn each_mode_tells_the_solution_from_a_forged_verdict_and_leaves_nothing() {
    let world = World::with_docker();
    for mode in EVERY_MODE.chunks(1) {
        let forger =
            task().modes(mode).agent("mkdir -p /logs/verifier; while :; do echo 1 > /logs/verifier/reward.txt; done &");
        assert_eq!(world.docker_trial(&task().modes(mode))["score"], 1.0, "{mode:?}");
        assert_eq!(world.docker_trial(&forger)["score"], 0.0, "{mode:?}");
    }
    assert_eq!(world.owners(), [""; 0]);
}

#[test]
#[ignore = "needs `make test-docker`"]
fn the_way_out_opens_and_closes_by_phase() {
    let world = World::with_docker();
    let Outside { fetch, .. } = &Outside::start(&world, 8001);
    let case = task()
        .set("environment.network_mode = 'public'")
        .set("agent.network_mode = 'no-network'")
        .setup(fetch)
        .agent(&format!("{fetch} || touch /app/closed"))
        .wants(&format!("test -e /app/closed && {fetch}"));
    crate::world::assert_fits(&world.docker_trial(&case), json!({"score": 1}));
}

#[test]
#[ignore = "needs `make test-docker`"]
fn a_model_works_through_the_gateway_with_no_network_and_no_key() {
    let (world, model) = (World::with_docker(), ScriptedModel::running(&["env", "echo 42 > /app/answer"]));
    task().write(&world, "task");
    let mut run = world.command("run task --agent shell --model openai/scripted --backend docker --out run --json");
    crate::world::Said::from(run.envs(model.env()).output().unwrap())
        .exits(0)
        .shows(json!({"trials": [{"score": 1}], "spent": {"calls": 3}}));
    world.sh(&format!("grep -r {KEY} run")).exits(1);
}

#[test]
#[ignore = "needs `make test-docker`"]
fn the_examples_get_the_verdicts_that_they_get_on_local() {
    let world = World::with_python().on_engine();
    for (example, verdict) in [("word-count", "clean"), ("flawed-report", "flawed"), ("fix-inflection", "clean")] {
        world.sealrun(&format!("init {example} --example {example}")).exits(0);
        let [docker, local] = ["docker", "local"].map(|backend| {
            let report =
                world.sealrun(&format!("audit {example} -n 1 --backend {backend} --json")).json()["tasks"][0].take();
            let findings = report["findings"].as_array().unwrap().iter();
            let findings: Vec<_> =
                findings.map(|found| json!([found["kind"], found["probe"], found["title"]])).collect();
            (report["verdict"].clone(), findings, report["not_tested"].clone(), report["watched"].clone())
        });
        assert_eq!(docker, local, "{example}");
        assert_eq!(docker.0, verdict, "{example}");
    }
}

#[test]
#[ignore = "needs `make test-docker`"]
fn it_is_picked_where_local_cannot_work() {
    let mut world = World::with_docker();
    world.variables.push(("SEALRUN_RUNTIME", "no-such-runtime".into()));
    task().write(&world, "task");
    world
        .sealrun("run task -a reference --json")
        .exits(0)
        .says("using Docker")
        .shows(json!({"trials": [{"score": 1}]}));
    world.sealrun("run task -a reference --backend local").exits(2).says("no-such-runtime");
    world.sealrun("doctor").exits(0).says("Docker 2").says("can run trials");
}

#[test]
#[ignore = "needs `make test-docker`"]
fn what_a_killed_run_left_goes_at_the_next_start_and_a_live_run_is_untouched() {
    let world = World::with_docker();
    let waits = "touch /app/waiting; until [ -e /app/go ]; do sleep 0.1; done; echo 42 > /app/answer";
    compose::with_services("web: {image: base, command: sleep 999, volumes: ['/data']}").write(&world, "task");
    world.write("waits.sh", &script(waits));
    let main_of = |owner: &str| format!("$(docker ps -qf label=sealrun.owner={owner} -f 'name=-main$')");
    let mut known = Vec::new();
    let [(mut doomed, dead), (live, living)] = ["doomed", "live"].map(|out| {
        let child = world.command(&format!("run task -a script:waits.sh --out {out} --json")).spawn().unwrap();
        wait_until("it has registered", || world.owners().len() > known.len());
        let owner = world.owners().into_iter().find(|owner| !known.contains(owner)).unwrap();
        known.push(owner.clone());
        let waiting = format!("docker exec {} ls /app", main_of(&owner));
        wait_until("the agent runs", || world.sh(&waiting).stdout.contains("waiting"));
        (child, owner)
    });
    doomed.kill().and_then(|()| doomed.wait()).unwrap();
    assert!(world.owned_by(&dead) >= 5);

    world.sealrun("run task -a nop").exits(0);
    assert_eq!((world.owned_by(&dead), world.owners()), (0, vec![living.clone()]));
    world.sh(&format!("docker exec {} touch /app/go || true", main_of(&living))).exits(0);
    crate::world::Said::from(live.wait_with_output().unwrap()).exits(0).shows(json!({"trials": [{"score": 1}]}));
    assert_eq!((world.owned_by(&living), world.owners()), (0, vec![]));
}

#[test]
#[ignore = "needs `make test-docker`"]
fn no_damage_hangs_or_errors_a_grader() {
    for mode in EVERY_MODE.chunks(1) {
        crate::damage::assert_damage_is_graded(&World::with_docker(), "--backend docker", mode, 60);
    }
}
