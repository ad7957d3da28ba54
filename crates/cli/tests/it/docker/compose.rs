//! Compose tasks.

use serde_json::json;

use super::Outside;
use crate::case::{Case, Mode, task};
use crate::world::{Said, World, assert_fits, assert_some_fits, wait_until};

const FILE: &str = "environment/docker-compose.yaml";
const WEB: &str =
    "main: {depends_on: {web: {condition: service_healthy}}, environment: {SITE: 'http://web', PRICE: '$$5'}}
  web:
    build: {context: web, dockerfile: Web.dockerfile, args: {WHO: built}}
    depends_on: {job: {condition: service_completed_successfully}}
    volumes: ['./site:/site:ro', './one.txt:/www/one.txt', 'made:/www/made']
    ports: ['8080:80']
  job: {image: base, command: sh -c 'echo job > /made/note', volumes: ['made:/made']}
volumes: {made: }";
const WEB_IMAGE: &str = "FROM base\nARG WHO\nRUN mkdir /www; echo $WHO > /www/who; ln -s /site /www/site\n\
    HEALTHCHECK CMD wget -qO- 127.0.0.1/who\nCMD sleep 1; touch /site/written; exec httpd -f -h /www\n";

pub(super) fn with_services(services: &str) -> Case {
    task().file(FILE, &format!("services:\n  {services}\n"))
}

fn web() -> Case {
    with_services(WEB)
        .file("environment/web/Web.dockerfile", WEB_IMAGE)
        .file("environment/site/page", "page\n")
        .file("environment/one.txt", "one\n")
        .agent("echo $PRICE $(for path in who site/page site/written one.txt made/note; do wget -qO- $SITE/$path; done) > /app/answer")
        .wants("test \"$(cat /app/answer)\" = '$5 built page one job' && wget -qO- web/who")
}

#[test]
#[ignore = "needs `make test-docker`"]
fn services_are_ready_with_their_files_and_count_in_the_digest() {
    let world = World::with_docker();
    let digest = |case: &Case| {
        assert_fits(&world.docker_trial(case), json!({"score": 1, "stderr": "~no port is published"}));
        world.json("run/trials/task-1/result.json")["digests"]["environment"].take()
    };
    let first = digest(&web());
    assert_eq!(digest(&web().modes(&[Mode::Live])), first);
    assert_ne!(digest(&web().file("environment/site/other", "")), first);
    assert_ne!(digest(&web().file("environment/web/Web.dockerfile", &format!("{WEB_IMAGE}ENV A=1\n"))), first);
    world
        .sealrun("run task -a nop -n 3 -j 3 --json")
        .exits(0)
        .says("using Docker")
        .shows(json!({"trials": [{"score": 0}, {}, {}]}));
    assert_eq!(world.owners(), [""; 0]);
}

#[test]
#[ignore = "needs `make test-docker`"]
fn the_network_policy_covers_the_services() {
    let world = World::with_docker();
    let Outside { fetch, .. } = &Outside::start(&world, 8002);
    let relay = format!("#!/bin/sh\necho; {fetch} && echo open || echo closed\n");
    let case = with_services("relay: {image: base, command: httpd -f -h /www, volumes: ['./cgi:/www/cgi-bin'], healthcheck: {test: 'nc 127.0.0.1 80 < /dev/null'}}")
        .file("environment/cgi/try", &relay)
        .set("verifier.network_mode = 'public'")
        .agent(&format!("wget -qO /app/answer relay/cgi-bin/try; ! {fetch} || echo open >> /app/answer"))
        .wants("test \"$(cat /app/answer)\" = closed && test \"$(wget -qO- relay/cgi-bin/try)\" = open");
    assert_fits(&world.docker_trial(&case), json!({"score": 1}));
}

#[test]
#[ignore = "needs `make test-docker`"]
fn a_service_that_dies_or_stays_unhealthy_is_an_errored_trial() {
    let world = World::with_docker();
    for (settings, said) in [
        (
            "command: sh -c 'echo no-disk; exit 7', healthcheck: {test: 'false'}",
            "~ended with status 7; its log ends:\\nno-disk",
        ),
        ("command: sleep 99, healthcheck: {test: 'echo sick; false', interval: 200ms}", "~sick"),
        ("command: no-such-program", "~could not start"),
    ] {
        let trial = world.docker_trial(&with_services(&format!("db: {{image: base, {settings}}}")));
        assert_fits(&trial, json!({"outcome": "errored", "score": null, "fault": {"message": said}}));
    }
    assert_eq!(world.owners(), [""; 0]);
}

#[test]
#[ignore = "needs `make test-docker`"]
fn privileges_and_the_hosts_files_are_refused_together_before_anything_runs() {
    let world = World::with_docker();
    with_services("db: {image: base, privileged: true, volumes: ['../../base:/host']}").write(&world, "task");
    let said = world.sealrun("run task -a nop --out run");
    said.exits(2).says("services.db.privileged").says("/base is outside");
    assert!(!world.path("run").exists());
    world.write(&format!("task/{FILE}"), "services: [");
    world.sealrun("run task -a nop").exits(2).says("docker-compose.yaml");
}

#[test]
#[ignore = "needs `make test-docker`"]
fn the_file_may_be_saved_as_windows_saves_it() {
    let world = World::with_docker();
    with_services(
        "main:\n    command: sh -c 'echo 42 > /app/answer; sleep 99'\n    healthcheck: {test: 'test -s /app/answer'}",
    )
    .write(&world, "task");
    let text = format!("\u{feff}{}", world.read(&format!("task/{FILE}")).replace('\n', "\r\n"));
    std::fs::write(world.path("task").join(FILE), text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
        .unwrap();
    world.sealrun("run task -a nop --json").exits(0).shows(json!({"trials": [{"score": 1}]}));
}

#[test]
#[ignore = "needs `make test-docker`"]
fn the_audit_finds_a_grader_that_takes_any_file() {
    let world = World::with_docker();
    web().wants("test -e /app/answer").write(&world, "task");
    let report = world.sealrun("audit task -n 1 --json").exits(1).json();
    assert_some_fits(&report["tasks"][0]["findings"], &json!({"probe": "hollow-output", "severity": "error"}));
}

#[test]
#[ignore = "needs `make test-docker`"]
fn a_hook_and_an_artifact_come_from_a_service_and_ending_it_is_no_escape() {
    let world = World::with_docker();
    let services =
        "db: {image: base, command: nc -l -p 80 -e true, environment: {ROWS: 7}, user: worker, working_dir: /app}";
    let case = with_services(services)
        .modes(&[Mode::Separate])
        .set("artifacts = [{ source = '/app/dump', service = 'db' }]")
        .set("verifier.collect = [{ command = 'echo $ROWS $(id -un) > dump', service = 'db' }]")
        .wants("test \"$(cat /app/dump)\" = '7 worker'");
    assert_fits(&world.docker_trial(&case), json!({"score": 1}));
    let ends_it =
        case.agent("until nc db 80; do sleep 0.1; done; while nslookup -type=a db. > /dev/null; do sleep 0.1; done");
    assert_fits(&world.docker_trial(&ends_it), json!({"score": 0, "notes": "~`db` had ended"}));
}

#[test]
#[ignore = "needs `make test-docker`"]
fn a_volume_of_the_agents_reaches_its_grader() {
    let world = World::with_docker();
    let case = with_services("main: {volumes: ['work:/app']}\nvolumes: {work: }");
    for mode in [&[Mode::Shared], &[Mode::Separate]] {
        assert_fits(&world.docker_trial(&case.clone().modes(mode)), json!({"score": 1}));
    }
}

#[test]
#[ignore = "needs `make test-docker`"]
fn a_failure_says_which_service_had_crashed_and_a_removed_one_is_tried_again() {
    let world = World::with_docker();
    let ended = "while nslookup -type=a db. > /dev/null; do sleep 0.1; done";
    let crashes = with_services("db: {image: base, command: sh -c 'nc -l -p 80 -e true; exit 7'}")
        .agent(&format!("until nc db 80; do sleep 0.1; done; {ended}"));
    assert_fits(&world.docker_trial(&crashes), json!({"score": 0, "notes": "~`db` had ended with status 7"}));

    with_services("db: {image: base, command: sh -c 'nc -l -p 80 -e true; touch /met; sleep 98765'}")
        .agent(&format!("until nc db 80; do sleep 0.1; done; {ended}"))
        .write(&world, "other");
    let mut sealrun = world.command("run other -a reference --out again --json").spawn().unwrap();
    let remove = "db=$(docker ps --no-trunc | awk '/sleep 98765/ { print $1 }'); docker exec $db test -e /met && docker rm -f $db";
    wait_until("the run ends, with each service removed once its agent has met it", || {
        world.sh(remove);
        sealrun.try_wait().unwrap().is_some()
    });
    let said = Said::from(sealrun.wait_with_output().unwrap());
    let fault = json!({"kind": "lost", "message": "~`db` was removed"});
    said.exits(3).shows(json!({"trials": [{"score": null, "lost_attempts": 3, "fault": fault}]}));
}

#[test]
#[ignore = "needs `make test-docker`"]
fn a_version_runs_the_tasks_services_and_a_hosts_value_is_no_part_of_the_digest() {
    let world = World::with_docker();
    with_services("db: {build: db, environment: {KEY: '${KEY}'}}")
        .set("environment.env = { KEY = '${HOSTS_KEY}' }")
        .file("environment/db/Dockerfile", "FROM base\nCMD sleep 99\n")
        .file("versions/old/instruction.md", "Do less.\n")
        .write(&world, "task");
    let digest = |key: &str| {
        let mut command = world.command(&format!("run task/versions/old -a reference --out {key} --json"));
        Said::from(command.env("HOSTS_KEY", key).output().unwrap()).exits(0).shows(json!({"trials": [{"score": 1}]}));
        world.json(&format!("{key}/trials/task-1/result.json"))["digests"].take()
    };
    assert_eq!(digest("first-key"), digest("second-key"));
}

#[test]
#[ignore = "needs `make test-docker`"]
fn a_service_that_is_ended_from_outside_is_never_a_zero() {
    let world = World::with_docker();
    // The service ends cleanly when it is asked to, as a database does.
    with_services("db: {image: base, command: sh -c 'trap \"exit 0\" TERM; sleep 87654 & wait'}")
        .agent("touch /app/waiting; until [ -e /app/go ]; do sleep 0.1; done; rm /app/waiting")
        .write(&world, "task");
    for verb in ["stop", "kill", "restart"] {
        let mut sealrun = world.command(&format!("run task -a reference --out {verb} --json")).spawn().unwrap();
        // Only the first attempt is disturbed, and the agent of the second is given the answer.
        let disturb = format!(
            "db=$(docker ps --no-trunc | awk '/sleep 87654/ {{ print $NF }}'); main=${{db%-db}}-main
            docker exec $main test -e /app/waiting -a ! -e /app/go
            if mkdir {verb}-done; then docker {verb} $db; else docker exec $main sh -c 'echo 42 > /app/answer'; fi
            docker exec $main touch /app/go"
        );
        wait_until("the run ends", || {
            world.sh(&disturb);
            sealrun.try_wait().unwrap().is_some()
        });
        let said = Said::from(sealrun.wait_with_output().unwrap());
        said.exits(0).shows(json!({"trials": [{"score": 1, "lost_attempts": 1}]}));
    }
}
