//! Building with Docker.

use serde_json::json;

use crate::case::task;
use crate::world::{World, assert_fits};

#[test]
#[ignore = "needs `make test-docker`"]
fn a_build_has_heredocs_and_the_hosts_settings_and_keeps_none_of_them() {
    let mut world = World::with_docker();
    world.write("bundle.crt", "the-authority\n");
    world.variables.push(("SEALRUN_CA_BUNDLE", world.path("bundle.crt").display().to_string()));
    world.variables.push(("PIP_INDEX_URL", "http://the-index.invalid".into()));
    let dockerfile = "# syntax=docker/dockerfile:1\r\nFROM base\r\nVOLUME /app\r\nCOPY . /context\r\nRUN <<END\r\n\
        set -e; grep -q 'the-auth.rity' $PIP_CERT; echo $PIP_INDEX_URL | grep -q 'the-ind.x'\r\necho built > /built\r\nEND\r\n";
    let case = task()
        .file("environment/Dockerfile", dockerfile)
        .file("environment/.dockerignore", "Dockerfile\n.dockerignore\n")
        .file("environment/data", "1")
        .wants("test -e /built && test \"$(ls -A /context)\" = data && test -z \"$PIP_CERT$PIP_INDEX_URL\"");
    assert_fits(&world.docker_trial(&case), json!({"score": 1, "stderr": "~building"}));
    assert_eq!(world.read("run/trials/task-1/changes/app/answer"), "42\n");
    world.sh("grep -rE 'the-authority|the-index' home/images/blobs home/images/configs").exits(1);

    // With no `docker` program, a warm run could not even start the builder.
    world.variables.push(("PATH", world.path("nothing").display().to_string()));
    world.sealrun("run task -a reference --backend docker --json").exits(0).shows(json!({"trials": [{"score": 1}]}));
}

#[test]
#[ignore = "needs `make test-docker`"]
fn a_failed_build_is_an_errored_trial_that_quotes_the_step() {
    let case = task().file("environment/Dockerfile", "FROM base\nRUN echo it-$((6 * 7)); exit 3\n");
    let fault = json!({"phase": "image", "message": "~it-42"});
    assert_fits(&World::with_docker().docker_trial(&case), json!({"outcome": "errored", "fault": fault}));
}

#[test]
#[ignore = "needs `make test-docker`"]
fn an_image_that_only_the_engine_has_is_taken_from_there() {
    let world = World::with_docker();
    world.sh("docker import -c 'ENV ORIGIN=engine' base.tar localhost/only-in-engine:1").exits(0);
    let case = task().set("environment.docker_image = 'localhost/only-in-engine:1'").wants("test $ORIGIN = engine");
    assert_fits(&world.docker_trial(&case), json!({"score": 1}));
}

#[test]
#[ignore = "needs `make test-docker`"]
fn docker_builds_for_the_local_back_end_what_buildah_does_not_know() {
    let world = World::with_docker();
    let dockerfile =
        "FROM base\nARG V=data.old\nCOPY --link ${V%.*} /\nRUN --network=none <<END\ncp /data /built\nEND\n";
    let case = task().file("environment/Dockerfile", dockerfile).file("environment/data", "1").wants("test -e /built");
    case.write(&world, "task");
    world.sealrun("run task -a reference --backend local --json").exits(0).shows(json!({"trials": [{"score": 1}]}));

    // A Docker that is too old as well is named too.
    world.write("task/environment/Dockerfile", "FROM base\nCOPY --parents data /\n");
    let said = world.sealrun("build task");
    if said.stdout.is_empty() {
        said.says("this Docker does not know `COPY --parents`").says("a COPY of its own");
    } else {
        said.exits(0);
    }
}
