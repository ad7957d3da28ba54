use sealrun_task::{GradingMode, ImageSource};

use crate::fixture::Edit::{Append, Link, Pipe, Remove, Replace, Write};
use crate::fixture::{Edit, Fixture, SCRIPT, SOUND, assert_reports};

#[test]
fn missing_and_misplaced_files_are_named() {
    let cases: &[(&[Edit<'_>], &str)] = &[
        (&[Remove("tests")], "Error missing-tests tests/test.sh"),
        (&[Remove("tests"), Write("Tests/Test.sh", SCRIPT)], "Error missing-tests ~ rename `Tests/Test.sh`"),
        (&[Remove("task.toml"), Write("Task.toml", SOUND)], "Error missing-task-file ~ rename `Task.toml`"),
        (&[Remove("task.toml"), Write("task.yaml", "")], "Error old-format"),
        (&[Remove("instruction.md")], "Error missing-instruction"),
        (&[Write("instruction.md", "\n")], "Warning empty-instruction"),
        (&[Remove("environment")], "Error missing-image"),
        (&[Remove("solution")], "Warning no-solution"),
        (&[Write("setup/start.sh", SCRIPT)], "Error missing-script setup/setup.sh"),
        (&[Write("cheats/a/Solve.sh", SCRIPT)], "Error missing-script ~ rename `cheats/a/Solve.sh`"),
        (&[Write("solutions/a.sh", SCRIPT)], "Error loose-script ~ solutions/a/solve.sh"),
        (&[Write("Cheats/a/solve.sh", SCRIPT)], "Warning ignored-file"),
        (&[Write("environment/docker-compose.yml", "")], "Warning ignored-file"),
        (&[Link("tests/out", "../..")], "Error link-leaves-task tests/out"),
        (&[Link("tests/lib", "../lib"), Link("lib/out", "../..")], "Error link-leaves-task tests/lib/out"),
        (&[Link("tests/up", "..")], "Error link-loop"),
        (&[Write(".harborignore", "*.sh\n!solve.sh")], "Error bad-ignore tests/test.sh"),
        (&[Pipe("task.toml")], "Error missing-task-file ~ not a regular file"),
        (&[Pipe("instruction.md")], "Error missing-instruction"),
        (&[Pipe(".harborignore")], "Error unreadable"),
        (&[Pipe("tests/other.sh")], "Error special-file"),
    ];
    for (edits, expected) in cases {
        assert_reports(edits, &[expected]);
    }
}

#[test]
fn a_prior_session_is_the_tasks_or_its_first_steps() {
    let session = Write("trajectory.json", "{}");
    assert_reports(&[session], &["Warning unsupported-feature trajectory.json"]);
    let task = Fixture::new(&[session]).task();
    assert_eq!(task.prior_session, Some(task.dir.join("trajectory.json")));

    let mut steps = vec![Append("[[steps]]\nname = \"a\"\n[[steps]]\nname = \"b\""), session];
    let files = ["steps/a/instruction.md", "steps/b/instruction.md", "steps/b/trajectory.json"];
    steps.extend(files.map(|file| Write(file, "{}")));
    assert_reports(&steps, &["Warning ignored-file steps/b/trajectory.json", "Warning ignored-file trajectory.json"]);
    let fixture = Fixture::new(&steps);
    assert_eq!(fixture.task().prior_session, None);
    let task = fixture.with(&[Write("steps/a/trajectory.json", "{}")]).task();
    assert_eq!(task.prior_session, Some(task.dir.join("steps/a/trajectory.json")));
}

#[test]
fn extra_folders_are_listed_by_name() {
    let files = ["cheats/b/solve.sh", "cheats/a/solve.sh", "cheats/README.md", "setup/setup.sh"];
    let task = Fixture::new(&files.map(|file| Write(file, SCRIPT))).task();
    assert_eq!(task.cheats.iter().map(|cheat| &cheat.name).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(task.setup, Some(task.dir.join("setup")));
}

#[test]
fn named_image_takes_an_upload_only_without_a_dockerfile() {
    let fixture = Fixture::new(&[Append("docker_image = \"base\""), Write("environment/data", "")]);
    let environment = fixture.task().environment;
    assert_eq!((environment.image, environment.upload), (ImageSource::Named("base".into()), None));
    let task = fixture.with(&[Remove("environment/Dockerfile")]).task();
    assert_eq!(task.environment.upload, Some(task.dir.join("environment")));
}

#[test]
fn grader_image_follows_harbors_order() {
    let grader = |fixture: &Fixture| match fixture.task().grader {
        sealrun_task::Grader { mode: GradingMode::Separate { environment, .. }, tests, .. } => {
            (environment.image, tests)
        }
        _ => panic!("shared"),
    };
    let fixture = Fixture::new(&[]);
    let dir = fixture.dir.clone();
    assert_eq!(grader(&fixture), (ImageSource::Dockerfile(dir.join("environment")), Some(dir.join("tests"))));
    let fixture = fixture.with(&[Write("tests/Dockerfile", ""), Remove("tests/test.sh")]);
    assert_eq!(grader(&fixture), (ImageSource::Dockerfile(dir.join("tests")), None));
    let fixture = fixture.with(&[Append("[verifier.environment]\ndocker_image = \"judge\"")]);
    assert_eq!(grader(&fixture), (ImageSource::Named("judge".into()), None));
    let shared = [Write("tests/Dockerfile", ""), Remove("tests/test.sh"), Replace("separate", "shared")];
    assert_reports(&shared, &["Error missing-tests", "Warning shared-grader"]);
}

#[test]
fn steps_need_their_own_instructions() {
    let steps = "[[steps]]\nname = \"a\"\n[[steps]]\nname = \"b\"\n[[steps]]\nname = \"A\"";
    assert_reports(
        &[Append(steps), Remove("instruction.md"), Write("steps/a/instruction.md", "Go.")],
        &["Error missing-instruction steps/b/", "Error bad-value task.toml:11"],
    );
}
