//! The commands around a run.

use serde_json::json;

use crate::case::task;
use crate::world::{World, assert_some_fits};

#[test]
fn check_reports_every_problem_with_its_line() {
    let world = World::empty();
    task().set("sealrun.pass_scor = 1").set("environment.cpus = 'many'").write(&world, "task");
    world.sealrun("check task").exits(2).says("task.toml:1:").says("`pass_score`").says("task.toml:2:");
    assert!(!world.path("home").exists());
}

#[test]
fn init_leaves_a_used_folder_alone() {
    let world = World::empty();
    world.write("used/task.toml", "mine");
    world.sealrun("init used").exits(2).says("not empty");
    assert_eq!(world.read("used/task.toml"), "mine");
}

#[test]
fn shell_shows_what_the_agent_would_see() {
    let world = world!();
    task()
        .set("agent.user = 'worker'")
        .set("environment.workdir = '/app'")
        .setup("echo set up > given")
        .write(&world, "task");
    let said = world.sh(
        "echo 'whoami; cat given; find /tests /solution -type f 2> /dev/null; touch new; exit 7' | $SEALRUN shell task",
    );
    assert_eq!(said.exits(7).stdout, "worker\nset up\n");
    assert_eq!(world.sealrun("shell task -- ls").exits(0).stdout, "given\nkept\nold\n");
    assert_eq!(world.sh("seq 100000 | $SEALRUN shell task -- cat | wc -l").stdout, "100000\n");
    world.sealrun("shell task -- absent").says("absent");
}

#[test]
fn doctor_starts_a_container_or_says_what_is_missing() {
    let world = world!();
    let ready = world.sealrun("doctor --json").exits(0).json();
    assert_some_fits(&ready["checks"], &json!({"name": "container", "status": "ok"}));
    world.sh("SEALRUN_RUNTIME=absent $SEALRUN doctor").exits(1).says("`absent` is not installed").says("fix:");
    world.sh("SEALRUN_RUNTIME=false $SEALRUN doctor").exits(1).says("cannot run trials");
}

#[test]
fn images_are_listed_removed_and_collected() {
    let world = world!();
    world.sealrun("image list --json").shows(json!({"images": [{"names": ["base:latest"], "stand_in": false}]}));
    world.sealrun("gc --all --json").exits(0).shows(json!({"freed": {"images": 0}}));
    world.sealrun("image rm base").exits(0);
    world.sealrun("image list --json").shows(json!({"images": []}));
    assert_eq!(world.sh("find home/images -type f -size +100k").stdout, "");
}

#[test]
fn results_say_when_the_image_is_a_stand_in() {
    let world = world!();
    world.sealrun("image import base.tar --tag real:1 --stand-in").exits(0);
    task().set("environment.docker_image = 'real:1'").write(&world, "task");
    world.sealrun("run task -a nop --out run").exits(0).says("Ran on a stand-in for real:1");
    assert_eq!(world.json("run/trials/task-1/result.json")["stand_ins"], json!(["real:1"]));
}

#[test]
fn build_prints_without_building_and_builds_once() {
    let world = world!("buildah");
    let dockerfile = "FROM base\nRUN touch /built\n";
    task().file("environment/Dockerfile", dockerfile).write(&world, "task");
    world.sealrun("build task --print").exits(0).says(dockerfile);
    for cached in [false, true] {
        world.sealrun("build task --json").exits(0).shows(json!({"images": [{"cached": cached}]}));
    }
    world.sealrun("gc --all --json").exits(0).shows(json!({"freed": {"images": 1}}));
}
