//! Real programs and real locks.

use std::cell::{Cell, RefCell};
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use sealrun_host::{Claim, Claims, Deadline, Error, Lock, LockMode, Program, find_program};

/// Tells a test that it is running as the child of itself.
const AS_CHILD: &str = "SEALRUN_HOST_TEST_CHILD";
/// Says `ready` once it has a child. Both hold stdout open for an hour.
const TREE: &str = "sleep 3600 & echo ready; wait";

fn sh(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    command
}

fn patient() -> Deadline<'static> {
    Deadline::after(Duration::from_secs(120))
}

fn this_test_again(name: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", name, "--nocapture"]).env(AS_CHILD, "1");
    command
}

fn read_until_ready(pipe: &mut impl BufRead) {
    assert!(pipe.lines().any(|line| line.unwrap().ends_with("ready")));
}

/// A pipe ends only when every process that could write to it is gone.
fn assert_ends(mut pipe: impl Read + Send + 'static) {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(pipe.read_to_end(&mut Vec::new()).is_ok()));
    assert_eq!(receiver.recv_timeout(Duration::from_secs(120)), Ok(true), "a process lives on");
}

#[test]
fn input_and_both_outputs_pass_whole_beyond_the_size_of_a_pipe() {
    let input: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
    let script = "head -c 1000000 /dev/zero >&2; echo last >&2; cat; exit 3";
    let output = Program::new(&mut sh(script)).input(&input).output(patient()).unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(output.stdout == input);
    assert_eq!(output.stderr.len(), 64 << 10);
    assert!(output.stderr.ends_with("last\n"));
}

#[test]
fn output_beyond_the_cap_is_an_error_and_not_a_shorter_answer() {
    let endless = Program::new(&mut Command::new("yes")).max_stdout(1 << 20).output(patient());
    assert_eq!(endless.unwrap_err().to_string(), "yes wrote more than 1 MiB");
    assert_eq!(Program::new(&mut sh("printf abc")).max_stdout(3).output(patient()).unwrap().stdout, b"abc");
    let just_over = Program::new(&mut sh("printf abcd")).max_stdout(3).output(patient());
    assert!(matches!(just_over, Err(Error::TooMuchOutput { .. })));
}

#[test]
fn a_log_is_in_order_printable_and_bounded() {
    let seen = RefCell::new(Vec::new());
    let script = r"seq 40; printf '\033[31mred\033[0m\r\n' >&2; printf '%05000d' 0; exit 1";
    let log = Program::new(&mut sh(script)).log(patient(), &|line| seen.borrow_mut().push(line.to_owned())).unwrap();
    let seen = seen.into_inner();
    assert!(!log.succeeded);
    assert_eq!(seen[39..], ["40".to_owned(), "red".to_owned(), "0".repeat(2000) + "…"]);
    assert_eq!(log.output, seen[12..].join("\n"));
}

#[test]
fn a_deadline_ends_a_program_that_is_silent_noisy_or_has_closed_its_output() {
    for script in ["sleep 3600", "yes >&2", "exec sleep 3600 >&- 2>&-"] {
        let ended = Program::new(&mut sh(script)).output(Deadline::after(Duration::from_millis(50)));
        assert!(matches!(ended, Err(Error::TimedOut { .. })), "{script}: {ended:?}");
    }
}

#[test]
fn cancelling_kills_the_whole_tree() {
    let (reader, writer) = std::io::pipe().unwrap();
    let mut reader = BufReader::new(reader);
    let mut process = Program::new(&mut sh(TREE)).stdout(writer).start().unwrap();
    read_until_ready(&mut reader);
    assert!(matches!(process.wait(patient().or_when(&|| true)), Err(Error::Cancelled)));
    assert_ends(reader);
}

#[test]
fn a_log_can_be_cancelled_by_what_it_says() {
    let is_ready = Cell::new(false);
    let ended = Program::new(&mut sh(TREE)).log(patient().or_when(&|| is_ready.get()), &|_| is_ready.set(true));
    assert!(matches!(ended, Err(Error::Cancelled)));
}

#[test]
fn a_process_outlives_the_thread_that_started_it_and_dies_when_dropped() {
    let start = || Program::new(&mut sh(&format!("read -r line; {TREE}"))).stdin(Stdio::piped()).start().unwrap();
    let mut process = std::thread::spawn(start).join().unwrap();
    process.take_stdin().unwrap().write_all(b"go\n").unwrap();
    let mut reader = BufReader::new(process.take_stdout().unwrap());
    read_until_ready(&mut reader);
    assert!(process.is_running());
    drop(process);
    assert_ends(reader);
}

#[test]
fn the_whole_tree_dies_with_a_killed_parent() {
    if std::env::var_os(AS_CHILD).is_some() {
        Program::new(&mut sh(TREE)).stdout(Stdio::inherit()).output(patient()).unwrap();
        return;
    }
    let mut parent =
        this_test_again("the_whole_tree_dies_with_a_killed_parent").stdout(Stdio::piped()).spawn().unwrap();
    let mut reader = BufReader::new(parent.stdout.take().unwrap());
    read_until_ready(&mut reader);
    parent.kill().unwrap();
    parent.wait().unwrap();
    assert_ends(reader);
}

#[test]
fn a_child_that_is_left_behind_does_not_hold_up_the_answer() {
    // The child keeps stdout open until this test closes the pipe that it reads.
    let (reader, _writer) = std::io::pipe().unwrap();
    let output = Program::new(&mut sh("exec 3<&0; cat <&3 & echo done")).stdin(reader).output(patient()).unwrap();
    assert_eq!(output.stdout_text(), "done\n");
}

#[test]
fn a_missing_program_is_told_from_a_missing_folder() {
    let missing = Program::new(&mut Command::new("no-such-program")).output(patient());
    assert_eq!(missing.unwrap_err().to_string(), "`no-such-program` is not installed");
    let homeless = Program::new(sh("true").current_dir("/no/such/folder")).output(patient());
    assert!(matches!(homeless, Err(Error::Io { .. })));
}

#[test]
fn the_search_passes_over_relative_folders_and_files_that_cannot_run() {
    if std::env::var_os(AS_CHILD).is_some() {
        assert!(find_program("tool").unwrap().ends_with("right/tool"));
        assert_eq!(find_program("absent"), None);
        return;
    }
    let top = tempfile::tempdir().unwrap();
    for (folder, mode) in [(".", 0o755), ("relative", 0o755), ("text", 0o644), ("right", 0o755)] {
        let file = top.path().join(folder).join("tool");
        fs::create_dir_all(top.path().join(folder)).unwrap();
        fs::write(&file, "").unwrap();
        fs::set_permissions(&file, PermissionsExt::from_mode(mode)).unwrap();
    }
    let mut child = this_test_again("the_search_passes_over_relative_folders_and_files_that_cannot_run");
    child.current_dir(top.path()).env("PATH", format!(":.:relative:{0}/text:{0}/right", top.path().display()));
    let output = Program::new(&mut child).output(patient()).unwrap();
    assert!(output.stdout_text().contains("1 passed"), "{}", output.stderr);
}

#[test]
fn locks_on_files_and_folders_exclude_each_other_until_dropped() {
    let top = tempfile::tempdir().unwrap();
    for path in [top.path(), &top.path().join("new")] {
        let shared = [(); 2].map(|()| Lock::attempt(path, LockMode::Shared).unwrap().unwrap());
        let wait = |deadline| Lock::wait(path, LockMode::Exclusive, deadline);
        assert!(matches!(wait(Deadline::after(Duration::ZERO)), Err(Error::TimedOut { .. })));
        assert!(matches!(wait(patient().or_when(&|| true)), Err(Error::Cancelled)));
        drop(shared);
        let _alone = wait(patient()).unwrap();
        assert!(Lock::attempt(path, LockMode::Shared).unwrap().is_none());
    }
}

#[test]
fn a_sweep_gets_only_the_claims_that_nobody_holds() {
    let top = tempfile::tempdir().unwrap();
    let folder = top.path().join("claims");
    let claims = Claims::in_folder(&folder);
    assert!(claims.abandoned().is_empty());
    assert!(!folder.exists());

    let _live = [claims.add_file("live", b"").unwrap(), claims.add_folder("live-folder").unwrap()];
    drop([claims.add_file("dead", b"note").unwrap(), claims.add_folder("dead-folder").unwrap()]);
    std::os::unix::fs::symlink(top.path(), folder.join("link")).unwrap();
    let found = claims.abandoned();
    assert_eq!(found.iter().map(Claim::name).collect::<Vec<_>>(), ["dead", "dead-folder"]);
    assert_eq!(fs::read(found[0].path()).unwrap(), b"note");
    assert!(claims.abandoned().is_empty(), "two sweeps got one claim");
    assert!(claims.add_file("live", b"").is_err());

    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&folder), mode(found[0].path())), (0o700, 0o600));
}

#[test]
fn a_sweep_never_takes_a_claim_that_is_being_added_or_removed() {
    let top = tempfile::tempdir().unwrap();
    let claims = Claims::in_folder(top.path());
    std::thread::scope(|scope| {
        let owner = scope.spawn(|| {
            for number in 0..100 {
                fs::remove_file(claims.add_file(&number.to_string(), b"").unwrap().path()).unwrap();
            }
        });
        while !owner.is_finished() {
            assert!(claims.abandoned().is_empty());
            std::thread::sleep(Duration::from_micros(200));
        }
    });
}
