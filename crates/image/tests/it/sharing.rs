//! Threads and processes that use one store at once, or die while using it.

use std::fs;
use std::process::Stdio;
use std::thread;

use crate::child;
use crate::fixture::{BUILDER, Fixture, is_running, lacks, wait_until};
use crate::tars::layer;

#[test]
fn two_processes_build_once() {
    if lacks(BUILDER) {
        return;
    }
    let fixture = Fixture::with_base();
    fixture.context("a", "FROM base\nRUN cat /proc/sys/kernel/random/uuid > /random");
    fixture.context("b", "FROM base\nRUN touch /other");
    let resolve =
        |name| child::result(child::resolving(&mut child::command(), &fixture.path("home"), &fixture.path(name)));
    let [one, two, other] = thread::scope(|scope| {
        ["a", "a", "b"].map(|name| scope.spawn(move || resolve(name))).map(|thread| thread.join().unwrap())
    });
    assert_eq!((&one.id, &one.layers), (&two.id, &two.layers));
    assert!(one.cached != two.cached && !other.cached);
}

#[test]
fn collecting_never_breaks_imports_in_other_threads() {
    let fixture = Fixture::new();
    let file = fixture.write("root.tar", layer(&["a"]));
    thread::scope(|scope| {
        for name in ["one", "two"] {
            let (fixture, file) = (&fixture, &file);
            scope.spawn(move || {
                for _ in 0..5 {
                    fixture.store.import(file, name, false).unwrap();
                    let image = fixture.named(name);
                    fixture.store.remove(name).unwrap();
                    fixture.store.gc(true).unwrap();
                    assert!(image.layers[0].join("a").exists());
                }
            });
        }
    });
}

#[test]
fn killed_process_leaves_nothing_running_and_gc_sweeps_its_files() {
    if lacks(BUILDER) {
        return;
    }
    let fixture = Fixture::with_base();
    let sleep = format!("sleep 72{}", std::process::id());
    fixture.context("a", &format!("FROM base\nRUN {sleep}"));
    let mut command = child::command();
    child::resolving(&mut command, &fixture.path("home"), &fixture.path("a"));
    let mut process = command.stdout(Stdio::null()).spawn().unwrap();
    wait_until("the step runs", || is_running(&sleep));
    let during = fixture.store.gc(true).unwrap();
    process.kill().unwrap();
    process.wait().unwrap();
    assert!(during.skipped_in_use && during.bytes == 0);

    wait_until("the step is gone", || !is_running(&sleep));
    assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains(fixture.path("home").to_str().unwrap()));
    assert!(fixture.count("tmp") > 0);
    fixture.store.gc(false).unwrap();
    assert_eq!(fixture.count("tmp"), 0);
    assert!(!fixture.build("a", "FROM base\nRUN touch /a").cached);
}

#[test]
fn many_live_images_share_one_descriptor() {
    let fixture = Fixture::new();
    fixture.import(&layer(&["a"]), "x").unwrap();
    let _images: Vec<_> = (0..300).map(|_| fixture.named("x")).collect();
    let targets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
    assert_eq!(targets.filter(|target| target.starts_with(fixture.path("home"))).count(), 1);
}
