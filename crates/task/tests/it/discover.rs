use sealrun_task::{DiscoverError, discover};

use crate::fixture::Edit::{Link, Write};
use crate::fixture::Fixture;

#[test]
fn finds_each_task_once_and_skips_what_is_not_source() {
    let files = [
        "b/task.toml",
        "b/tests/inner/task.toml",
        "group/c/Task.toml",
        "group/d/instruction.md",
        "group/d/tests/test.sh",
        "old/task.yaml",
        "notes/instruction.md",
        ".hidden/x/task.toml",
        "target/x/task.toml",
        "node_modules/x/task.toml",
        "runs/a/run.json",
        "runs/a/x/task.toml",
    ];
    let tree =
        Fixture::empty().with(&files.map(|file| Write(file, ""))).with(&[Link("a", "b"), Link("group/up", "..")]);
    let found = discover(&[tree.dir.clone(), tree.dir.join("b/task.toml")]).unwrap();
    assert_eq!(found, ["b", "group/c", "group/d", "old"].map(|name| tree.dir.join(name)));
}

#[test]
fn a_path_without_tasks_is_an_error() {
    let deep = format!("deep/{}task.toml", "a/".repeat(40));
    let tree = Fixture::empty().with(&[Write("empty/a.txt", ""), Write(&deep, "")]);
    let error = |path: &str| discover(&[tree.dir.join(path)]).unwrap_err();
    assert!(matches!(error("absent"), DiscoverError::Missing { .. }));
    assert!(matches!(error("empty"), DiscoverError::NoTasks { .. }));
    assert!(matches!(error("empty/a.txt"), DiscoverError::NotAFolder { .. }));
    assert!(matches!(error("deep"), DiscoverError::TooDeep { .. }));
}
