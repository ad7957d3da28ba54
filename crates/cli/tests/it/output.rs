//! What reaches stdout and stderr.

use std::process::Stdio;

use serde_json::json;

use crate::case::{Mode, task};
use crate::world::Said;

#[test]
fn json_is_one_document_for_every_command_and_exit_code() {
    let world = world!();
    task().write(&world, "good");
    task().wants("true").write(&world, "free");
    task().grader("echo noise").write(&world, "mute");
    task().set("sealrun.mistake = 1").write(&world, "bad");
    let commands = [
        (0, "init new"),
        (2, "init new"),
        (0, "check good"),
        (2, "check bad"),
        (2, "check absent"),
        (0, "build good"),
        (0, "build good --print"),
        (2, "build bad"),
        (0, "run good -a nop --out run"),
        (3, "run mute -a nop"),
        (2, "run bad -a nop"),
        (2, "run good -a unknown"),
        (2, "run good"),
        (2, "run good -a nop -n 0"),
        (0, "resume run"),
        (2, "resume good"),
        (0, "regrade run"),
        (2, "regrade absent"),
        (1, "audit free -n 1"),
        (2, "audit bad"),
        (0, "shell good -- echo noise"),
        (1, "shell good -- false"),
        (2, "shell bad"),
        (0, "doctor"),
        (0, "gc"),
        (0, "image list"),
        (0, "image import base.tar --tag other"),
        (2, "image import good/task.toml --tag other"),
        (2, "image import absent.tar --tag other"),
        (0, "image rm other"),
        (2, "image rm other"),
        (2, "image"),
        (2, "unknown"),
        (2, ""),
        (0, "--version"),
        (0, "run --help"),
    ];
    for (code, command) in commands {
        let said = world.sealrun(&format!("--json {command}"));
        said.exits(code).shows(json!({"format": 1}));
    }
}

#[test]
fn control_codes_from_a_sandbox_never_reach_the_terminal() {
    let world = world!("buildah");
    let codes = r"printf 'marker\033]0;title\007\033[2J\r\302\233\177\342\200\256'";
    task().setup(&format!("{codes}; false")).write(&world, "tasks/setup");
    task().grader(codes).write(&world, "tasks/log");
    task().grader(&format!("{codes} > reward.txt")).write(&world, "tasks/score");
    task().grader(r#"printf '%s' '{"marker\u001b[2J\u009b": 0}' > reward.json"#).write(&world, "tasks/check");
    task().modes(&[Mode::Separate]).agent(&format!("ln -s /etc \"/app/$({codes})\"")).write(&world, "tasks/name");
    task().file("environment/Dockerfile", &format!("FROM base\nRUN {codes}; false\n")).write(&world, "built");
    let commands = [
        "run tasks -a reference",
        "run tasks -a reference --json",
        "audit tasks/log -n 1",
        "shell tasks/setup",
        "build built",
    ];
    world.sealrun("run tasks/check -a nop --json").shows(json!({"trials": [{"checks": {"marker\u{1B}[2J\u{9B}": 0}}]}));
    for command in commands {
        let said = world.sealrun(command);
        let is_code = |character: char| character == '\u{202E}' || character.is_control() && character != '\n';
        assert!(!said.says("marker").stdout.contains(is_code) && !said.stderr.contains(is_code), "{command}: {said:?}");
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let world = world!();
    task().modes(&[Mode::Separate]).write(&world, "task");
    for command in ["--help", "check task", "run task -a nop", "run task -a nop --json", "image list"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let said = Said::from(world.command(command).stdout(Stdio::from(writer)).output().unwrap());
        assert_eq!(said.exits(0).stderr, "", "{command}");
    }
    let said = world.sh("timeout 120 sh -c '$SEALRUN shell task -- yes | head -n 1'");
    assert_eq!((said.exits(0).stdout.as_str(), said.stderr.as_str()), ("y\n", ""));
}

#[test]
fn the_table_keeps_errored_trials_apart_from_the_rate() {
    let world = world!();
    task().write(&world, "tasks/good");
    task().grader("echo last words").write(&world, "tasks/mute");
    let said = world.sealrun("run tasks -a reference -n 2 --out run");
    said.exits(3).says("  | last words").says("Results are in run");
    let rows: Vec<_> = said.stdout.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for row in ["good reference 2/2 100% (34% to 100%) 1.000 0", "mute reference 0/0 - - 2"] {
        assert!(rows.iter().any(|shown| shown == row), "{}", said.stdout);
    }
}
