use std::time::Duration;

use sealrun_task::{Loaded, discover, load, stage, task_of_version};

use crate::fixture::Edit::{Append, Data, Link, Write};
use crate::fixture::{Edit, Fixture, SCRIPT, utf16};

const OLD: &str = "versions/old";
const SETTINGS: &str = "versions/old/task.toml";

fn version(edits: &[Edit<'_>]) -> (Fixture, Loaded) {
    let fixture = Fixture::new(&[Write("versions/old/instruction.md", "Do less.\n")]).with(edits);
    let loaded = load(&fixture.dir.join(OLD));
    (fixture, loaded)
}

#[test]
fn a_version_is_its_task_but_for_what_it_holds() {
    let (fixture, loaded) = version(&[
        Write("cheats/idle/solve.sh", SCRIPT),
        Write("tests/shared.py", "shared"),
        Write("tests/strict.py", "strict"),
        Write("versions/old/tests/test.sh", SCRIPT),
        Link("versions/old/tests/shared.py", "../../../tests/shared.py"),
    ]);
    assert_eq!(loaded.diagnostics, []);
    let (old, now) = (loaded.task.unwrap(), fixture.task());
    assert_eq!((old.name.as_str(), old.instruction.as_str(), &old.dir), ("demo", "Do less.\n", &fixture.dir.join(OLD)));
    assert_eq!((&old.environment, &old.reference, &old.cheats), (&now.environment, &now.reference, &now.cheats));
    assert_eq!((task_of_version(&old.dir), task_of_version(&now.dir)), (Some(now.dir), None));

    let staged = fixture.scratch.path().join("staged");
    stage(&old.grader.tests.unwrap(), &staged).unwrap();
    assert_eq!(std::fs::read_to_string(staged.join("shared.py")).unwrap(), "shared");
    assert!(!staged.join("shared.py").is_symlink() && !staged.join("strict.py").exists());
}

#[test]
fn versions_are_found_only_when_named() {
    let (fixture, _) = version(&[]);
    assert_eq!(
        discover(&[fixture.scratch.path().canonicalize().unwrap()]).unwrap(),
        std::slice::from_ref(&fixture.dir)
    );
    assert_eq!(discover(&[fixture.dir.join("versions")]).unwrap(), [fixture.dir.join(OLD)]);
}

#[test]
fn settings_are_laid_over_the_tasks_key_by_key() {
    let shared = Append("# é\n[agent]\ntimeout_sec = 5\nuser = \"ada\"\n[sealrun.axes]\nreal = [\"up\"]");
    let own = "[agent]\r\ntimeout_sec = 7\r\n[sealrun]\r\naxes = {}\r\n";
    for bytes in [own.into(), utf16(own)] {
        let task = version(&[shared, Data(SETTINGS, &bytes)]).1.task.unwrap();
        assert_eq!((task.agent.timeout, task.agent.user.as_deref()), (Some(Duration::from_secs(7)), Some("ada")));
        assert!(task.scoring.axes.is_empty() && task.scoring.weights.is_empty());
    }
}

#[test]
fn a_problem_names_the_file_that_has_it() {
    let problems = |edits: &[Edit<'_>]| {
        let (fixture, loaded) = version(edits);
        let place = |found: &sealrun_task::Diagnostic| {
            let file = found.file.strip_prefix(fixture.dir.join(OLD)).unwrap().display();
            format!("{} {file}:{}", found.code, found.line.unwrap_or(0))
        };
        loaded.diagnostics.iter().map(place).collect::<Vec<_>>()
    };
    let (bad, own) =
        (Append("[sealrun]\nlive = 3\npass_score = 1"), Write(SETTINGS, "\n[sealrun]\npass_score = \"x\""));
    assert_eq!(problems(&[bad]), ["wrong-type ../../task.toml:7"]);
    assert_eq!(problems(&[bad, own]), ["wrong-type ../../task.toml:7", "wrong-type task.toml:3"]);
    assert_eq!(problems(&[Append("a = "), Write(SETTINGS, "")]), ["toml-syntax ../../task.toml:6"]);
    assert_eq!(problems(&[Write(SETTINGS, "\na = ")]), ["toml-syntax task.toml:2"]);
    assert_eq!(problems(&[Write("versions/old/cheats/a/solve.sh", SCRIPT)]), ["shared-by-versions :0"]);
    let escaping = [Write("versions/old/tests/test.sh", SCRIPT), Link("versions/old/tests/out", "../../../..")];
    assert_eq!(problems(&escaping), ["link-leaves-task tests/out:0"]);
}

#[test]
fn a_version_with_steps_of_its_own_keeps_the_tasks_cheats_for_them() {
    let edits = [
        Write("versions/old/task.toml", "[[steps]]\nname = \"a\"\n"),
        Write("steps/a/cheats/idle/solve.sh", SCRIPT),
        Write("versions/old/steps/a/instruction.md", "Do less.\n"),
    ];
    let (fixture, loaded) = version(&edits);
    assert_eq!(loaded.task.unwrap().steps[0].cheats.len(), 1);
    let fixture = fixture.with(&[Write("versions/old/steps/a/cheats/own/solve.sh", SCRIPT)]);
    assert!(load(&fixture.dir.join(OLD)).diagnostics.iter().any(|problem| problem.code == "shared-by-versions"));
}
