//! The commands that can be read off each agent's tool calls.

use sealrun_transcript::{Commands, Error, Operation, Trajectory};
use serde_json::{Value, json};

fn with_call(name: &str, arguments: &Value) -> Trajectory {
    let step = json!({"source": "agent", "tool_calls": [{"function_name": name, "arguments": arguments}]});
    Trajectory::parse(json!({"steps": [step]}).to_string().as_bytes()).unwrap()
}

fn read_call(name: &str, arguments: &Value) -> Commands {
    with_call(name, arguments).commands()
}

fn commands(read: &Commands) -> Vec<&str> {
    read.commands.iter().map(|command| command.command.as_str()).collect()
}

#[test]
fn each_agents_shell_tool_is_read() {
    for (name, arguments, command, workdir, background) in [
        ("Bash", json!({"command": "a", "run_in_background": true}), "a", None, true),
        ("bash", json!({"command": "a", "workdir": "/w"}), "a", Some("/w"), false),
        ("exec_command", json!({"cmd": "a", "workdir": ""}), "a", None, false),
        ("run_shell_command", json!({"command": "a", "dir_path": "d", "is_background": true}), "a", Some("d"), true),
        ("shell", json!({"command": ["sh", "-c", "echo 'a'"]}), r#"sh -c "echo 'a'""#, None, false),
    ] {
        let read = read_call(name, &arguments).commands.remove(0);
        assert_eq!((read.command.as_str(), read.workdir.as_deref(), read.background), (command, workdir, background));
    }
    assert_eq!(read_call("Read", &json!({})), Commands::default());
    assert!(read_call("Write", &json!({"file_path": "/a"})).skipped[0].starts_with("Write"));
}

#[test]
fn codexs_javascript_is_read_or_reported() {
    let cases: [(&str, &[&str], usize); 11] = [
        (r#"text(await tools.exec_command({"cmd":"a\n\"b\" \u00e9\ud83d\ude00"}))"#, &["a\n\"b\" é😀"], 0),
        (
            "// tools.exec_command({cmd: 'no'})\nawait tools.exec_command({ cmd: 'a', yield_time_ms: 10_000, });",
            &["a"],
            0,
        ),
        (
            "await Promise.all([tools.exec_command({cmd: `a \\${b}`}), tools.exec_command({cmd: 'c'})])",
            &["a ${b}", "c"],
            0,
        ),
        ("const cmd = `a`;\nconst r = await tools.exec_command({cmd});\nif (r) text(`${r.output}`)", &["a"], 0),
        (r"await tools.exec_command({cmd: String.raw`printf 'a\n'`})", &[r"printf 'a\n'"], 0),
        ("let cmd = 'a'; cmd += 'b'; await tools.exec_command({cmd})", &[], 1),
        ("const cmd = 'a' + b; await tools.exec_command({cmd})", &[], 1),
        ("await tools.exec_command({cmd: `a ${b}`})", &[], 1),
        ("for (const n of [1, 2]) await tools.exec_command({cmd: 'a'})", &["a"], 1),
        ("await tools.apply_patch('*** Begin Patch')", &[], 1),
        ("tools.exec_command({cmd: 'é\\u{", &[], 1),
    ];
    for (source, expected, skipped) in cases {
        let transcript = read_call("exec", &json!({"input": source}));
        assert_eq!((commands(&transcript).as_slice(), transcript.skipped.len()), (expected, skipped), "{source}");
    }
}

#[test]
fn a_command_that_the_code_works_out_is_a_guess() {
    for (source, expected) in [
        ("for (const cmd of ['a', 'b']) await tools.exec_command({cmd})", &["a", "b"][..]),
        ("await tools.exec_command({cmd: `cat ${file}`, yield_time_ms: 2 * 1000})", &["cat ${file}"]),
    ] {
        let operations = with_call("exec", &json!({"input": source})).steps[0].calls[0].operations();
        let guesses = operations.iter().filter_map(|operation| match operation {
            Operation::Shell(shell) if shell.is_guess => Some(shell.script.as_str()),
            _ => None,
        });
        assert_eq!(guesses.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn another_kind_of_file_is_named_as_such() {
    assert!(matches!(Trajectory::parse(b"[]"), Err(Error::NoSteps)));
}
