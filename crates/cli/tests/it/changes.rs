//! `--changed-since`, on real repositories.

use serde_json::{Value, json};

use crate::case::task;
use crate::world::{World, lacks};

/// Shell functions: `new DIR` writes a task, and `save` commits everything.
const TOOLS: &str = r#"
    export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@localhost GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@localhost
    new() {
      mkdir -p "$1/tests" "$1/environment"; echo Work > "$1/instruction.md"; : > "$1/task.toml"
      echo 'FROM base' > "$1/environment/Dockerfile"; echo '#!/bin/sh' > "$1/tests/test.sh"
    }
    save() { git add -A; git commit -qm change --allow-empty; }
    of_app() { new "$1"; rm -r "$1/environment"; printf '[sealrun]\napp = ".."\nref = "main"\n' > "$1/task.toml"; }
    mkdir -p repo; cd repo
"#;

/// `before` makes the branch main, and `after` works on a branch off it.
fn repository(before: &str, after: &str) -> World {
    let world = World::empty();
    let start = "git init -qb main; new tasks/a; new tasks/a-b; new tasks/group/c";
    world.sh(&format!("{TOOLS}\n{start}\n{before}\nsave; git checkout -qb work\n{after}")).exits(0);
    world
}

fn changes(world: &World, arguments: &str) -> Value {
    let document = world.sealrun(&format!("check --json {arguments}")).json();
    let dirs = |list: &Value| list.as_array().expect("a list").iter().map(|it| it["dir"].clone()).collect::<Vec<_>>();
    assert_eq!(dirs(&document["tasks"]), dirs(&document["changes"]["changed"]), "{document}");
    document["changes"].clone()
}

#[track_caller]
fn assert_takes(before: &str, after: &str, wanted: &[&str]) {
    let found = changes(&repository(before, after), "repo/tasks --changed-since main");
    let taken: Vec<_> = found["changed"].as_array().unwrap().iter().map(|it| it["dir"].as_str().unwrap()).collect();
    assert_eq!(taken, wanted.iter().map(|dir| format!("repo/tasks/{dir}")).collect::<Vec<_>>(), "{after}\n{found}");
}

#[test]
fn every_kind_of_edit_takes_its_task_alone() {
    assert_takes("", "echo x > README; echo x > tasks/group/notes; save", &[]);
    assert_takes("", "echo x >> tasks/a/instruction.md; save", &["a"]);
    assert_takes("", "echo x >> tasks/a-b/instruction.md", &["a-b"]);
    assert_takes("", "echo x > tasks/group/c/tests/new", &["group/c"]);
    assert_takes("", "chmod +x tasks/a/tests/test.sh; git add -A", &["a"]);
    assert_takes("", "rm tasks/a/task.toml; save", &["a"]);
    assert_takes("", "new 'tasks/é \"*'; save", &["é \"*"]);
    assert_takes("seq 99 > tasks/a/data", "git mv tasks/a/data tasks/a-b; save", &["a", "a-b"]);
    assert_takes("echo made > .gitignore", "new tasks/made", &["made"]);
}

#[test]
fn work_on_the_other_branch_is_no_change() {
    let both = "echo x >> tasks/a/instruction.md; save; git checkout -q main; echo x > tasks/a-b/x; save; git checkout -q work";
    assert_takes("", both, &["a"]);
    let world = repository("", both);
    world.sh("git clone -q --depth 1 --branch work file://$PWD/repo shallow").exits(0);
    world.sealrun("check shallow --changed-since origin/main").exits(2).says("shallow; fetch");
    world.sh("git -C shallow fetch -q --depth 1 origin main:main").exits(0);
    world.sealrun("check shallow --changed-since main").exits(0).says("2 of 3 tasks").says("count too");
    world.sh("git -C shallow fetch -q --unshallow origin main work").exits(0);
    world
        .sealrun("check shallow --changed-since main")
        .exits(0)
        .says("1 of 3 tasks")
        .says("tasks/a/instruction.md changed");
}

#[test]
fn a_pull_request_needs_two_commits_of_history() {
    let merge =
        "echo x > tasks/a/x; save; save; git checkout -q main; echo x > tasks/a-b/x; save; git merge -q --no-edit work";
    let world = repository("", merge);
    world.sh("git clone -q --depth 2 file://$PWD/repo ci").exits(0);
    world.sealrun("check ci --changed-since HEAD^1 --json").shows(json!({"tasks": [{"task": "a"}]}));
}

#[test]
fn renamed_and_deleted_tasks_are_told_apart() {
    let world = repository("", "git mv tasks/a tasks/z; git rm -qr tasks/group; save");
    let found = changes(&world, "repo/tasks --changed-since main");
    let wanted = json!({"changed": [{"dir": "repo/tasks/z"}], "removed": ["tasks/a", "tasks/group/c"], "unchanged": 1});
    crate::world::assert_fits(&found, wanted);
    world.sealrun("check repo/tasks/group --changed-since main").exits(0).says("tasks/group/c: removed");
    world.sealrun("check repo/tasks/gruop --changed-since main").exits(2).says("does not exist");
}

#[test]
fn a_task_within_a_task_is_part_of_it() {
    assert_takes("new tasks/a/tests/inner", "echo x > tasks/a/tests/inner/x", &["a"]);
    assert_takes(
        "new tasks/a/inner",
        "cd tasks/a; git rm -qr task.toml instruction.md tests environment",
        &["a/inner"],
    );
}

#[test]
fn links_and_compose_files_lead_to_shared_files() {
    let linked = "mv tasks/a/environment one; cp -r one two; ln -s one now; ln -s ../../now tasks/a/environment";
    assert_takes(linked, "echo >> one/Dockerfile", &["a"]);
    assert_takes(linked, "echo >> two/Dockerfile", &[]);
    assert_takes(linked, "ln -sfn two now", &["a"]);
    assert_takes(linked, "rm -r one", &["a"]);
    assert_takes("new elsewhere; ln -s ../elsewhere tasks/l", "echo x > elsewhere/x", &["l"]);
    assert_takes("ln -s loop tasks/a/loop; ln -s / tasks/a-b/environment/root", "", &[]);
    let compose = "mkdir db; echo 'services: {db: {build: ../../../db}}' > tasks/a/environment/docker-compose.yaml";
    assert_takes(compose, "echo x > db/Dockerfile", &["a"]);
}

#[test]
fn an_app_is_shared_by_its_tasks() {
    let app = "of_app tasks/app/x; of_app tasks/app/y
        printf 'checkout = \"../..\"\nimage = \"base\"\ntest = \"true\"\n' > tasks/app/app.toml";
    assert_takes(app, "echo >> tasks/app/x/instruction.md", &["app/x"]);
    assert_takes(app, "echo 'broken' >> tasks/app/app.toml", &["app/x", "app/y"]);
    assert_takes(app, "rm tasks/app/app.toml", &["app/x", "app/y"]);
}

#[test]
fn a_named_shared_path_takes_every_task() {
    let world = repository("mkdir base other; echo 1 | tee base/x > other/x", "echo 2 > base/x");
    assert_eq!(changes(&world, "repo/tasks --changed-since main --shared repo/other")["unchanged"], 3);
    assert_eq!(changes(&world, "repo/tasks --changed-since main --shared repo/base")["unchanged"], 0);
    world.sealrun("check repo/tasks --changed-since main --shared repo/bsae").exits(2).says("bsae");
}

#[test]
fn submodules_count_even_when_git_is_told_to_ignore_them() {
    let inner = "(mkdir ../inner; cd ../inner; git init -q; new s; new t; save)
        git -c protocol.file.allow=always submodule -q add $PWD/../inner tasks/sub
        git config -f .gitmodules submodule.tasks/sub.ignore all";
    assert_takes(inner, "", &[]);
    assert_takes(inner, "echo x > tasks/sub/s/x", &["sub/s"]);
    let moved = "(cd tasks/sub; save); git update-index --add tasks/sub; git commit -qm moved --allow-empty";
    assert_takes(inner, moved, &["sub/s", "sub/t"]);
}

#[test]
fn the_repository_is_only_read() {
    let filter = "git config filter.f.clean 'touch ../ran; cat'; git config filter.f.required true; touch -d 2001-01-01 tasks/a/instruction.md";
    let world = repository("echo '* filter=f' > .gitattributes", &format!("{filter}; cp .git/index ../index"));
    world.sealrun("check repo --changed-since main").exits(0).says("0 of 3 tasks");
    world.sh("[ ! -e ran ]; cmp index repo/.git/index").exits(0);
}

#[test]
fn a_wrong_commit_or_folder_is_refused() {
    let world = repository("", "new ../loose");
    world.sealrun("check repo --changed-since mian").exits(2).says("no commit `mian`");
    world.sealrun("check repo --changed-since=--all").exits(2).says("no commit `--all`");
    world.sealrun("check repo --changed-since=").exits(2).says("no commit");
    world.sealrun("check loose --changed-since main").exits(2).says("not in a git work tree");
    world.sealrun("check repo loose --changed-since main").exits(0).says("loose: git does not track it");
}

#[test]
fn an_audit_takes_only_what_changed() {
    if lacks(&["git"]) {
        return;
    }
    let world = World::with_base();
    task().set("sealrun.mistake = 1").write(&world, "repo/broken");
    world.sh(&format!("{TOOLS} git init -qb main; save")).exits(0);
    let nothing = world.sealrun("audit repo --changed-since main --junit junit.xml --out none --json");
    nothing.exits(0).shows(json!({"format": 1, "tasks": [], "changes": {"unchanged": 1}}));
    assert!(world.read("junit.xml").contains("<testsuites") && world.path("none/audit.json").exists());

    task().wants("true").write(&world, "repo/free");
    let said = world.sealrun("audit repo --changed-since main -n 1 --json");
    said.exits(1).shows(json!({"tasks": [{"task": "free", "verdict": "flawed"}]}));
}

#[test]
fn a_version_changes_with_its_task() {
    let world = repository(
        "mkdir -p tasks/a/versions/old; : > tasks/a/versions/old/task.toml",
        "echo >> tasks/a/tests/test.sh",
    );
    assert_eq!(changes(&world, "repo/tasks/a/versions --changed-since main")["unchanged"], 0);
}
