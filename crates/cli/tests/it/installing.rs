//! What a new user meets first: the packages that we ask for, and commands that must do what their flags say.

use serde_json::json;

use crate::case::task;
use crate::world::{World, repository, skipped};

/// The packages of a machine with Docker's own engine, with the relations that Docker gives them.
const WITH_DOCKER: &str = "Package: containerd.io\nStatus: install ok installed\nArchitecture: all\nVersion: 1.7.27-1
Provides: containerd, runc\nConflicts: containerd, runc\nReplaces: containerd, runc\n
Package: docker-ce\nStatus: install ok installed\nArchitecture: all\nVersion: 28.2.2-1\nDepends: containerd.io\n";
/// apt, with no sources and no state but the files `Packages` and `status`. It only says what it would do.
const APT: &str = "mkdir -p etc/apt.conf.d etc/preferences.d etc/sources.list.d lists
    echo \"Dir::Etc \\\"$PWD/etc\\\"; Dir::Cache \\\"$PWD\\\"; Dir::State \\\"$PWD\\\"; Dir::State::status \\\"$PWD/status\\\";\" > apt.conf
    apt() { APT_CONFIG=apt.conf /usr/bin/apt-get --simulate --with-source ./Packages \"$@\"; }";

#[test]
fn no_way_of_installing_removes_dockers_packages() {
    if !std::path::Path::new("/usr/bin/apt-get").exists() {
        return skipped("apt-get");
    }
    let read = |file| std::fs::read_to_string(repository(file)).unwrap();
    let control = read("packaging/control");
    let depends = control.lines().find_map(|line| line.strip_prefix("Depends: @LIBRARIES@, ")).unwrap();
    let offered = |name: &str| format!("Package: {name}\nArchitecture: all\nVersion: 1.1.5\nFilename: none\nSize: 1\n");
    let packages: Vec<_> = depends.split(", ").map(|need| offered(need.split(' ').next().unwrap())).collect();
    let world = World::empty();
    world.write("Packages", &format!("{}\n{}Depends: {depends}\n", packages.join("\n"), offered("sealrun")));

    let mut scripts = vec!["apt install sealrun".to_owned()];
    for file in ["docs/install.md", "packaging/audit-tasks.yml"] {
        let text = read(file);
        let installs = text.lines().filter(|line| line.contains("sudo apt-get install") && !line.contains(".deb"));
        scripts.push(installs.map(|line| line.replace("sudo apt-get", "apt")).collect::<Vec<_>>().join("\n"));
    }
    world.write("with-docker/runc", "#!/bin/sh\n");
    for script in scripts {
        world.write("status", WITH_DOCKER);
        let said = world.sh(&format!("{APT}\nPATH=$PWD/with-docker:/usr/bin\n{script}"));
        assert!(!said.exits(0).says("Inst buildah").stdout.contains("Remv"), "{script}\n{}", said.stdout);

        // A machine with no runc gets one.
        world.write("status", "");
        world.sh(&format!("{APT}\ncommand() {{ false; }}\n{script}")).exits(0).says("Inst runc");
    }
}

#[test]
fn image_rm_says_whether_a_name_went_or_the_image() {
    let world = world!();
    for name in ["second", "third"] {
        world.sealrun(&format!("image import base.tar --tag {name}")).exits(0);
    }
    let removed = json!({"image": {"names": ["third:latest"]}, "kept": {"names": ["base:latest", "second:latest"]}});
    world.sealrun("image rm third --json").exits(0).shows(removed);
    world.sealrun("image rm second").exits(0).says("Removed the name second:latest.").says("stays, as base:latest");
    world.sealrun("image rm base").exits(0).says("Removed base:latest").says("Freed");
}

#[test]
fn a_named_back_end_is_used_or_refused() {
    let world = world!();
    task().write(&world, "task");
    for command in ["env agent --agent nop", "build task"] {
        world.sealrun(&format!("{command} --backend docker")).exits(2).says("no-docker.sock");
        world.sealrun(&format!("{command} --backend kubernetes")).exits(2).says("needs a namespace");
        world.sealrun(&format!("{command} --namespace trials")).exits(2).says("add `--backend kubernetes`");
    }
}
