//! Whole conversions, from folder to folder.

use std::fs;
use std::path::Path;

use sealrun_task::Diagnostic;

use crate::{Conversion, Outcome, import};

const BENCH: &str = "script:\n- prompt: Give the till two replicas.\nverifier: check.sh\n";
const PASSES: &str = "#!/bin/bash\nkubectl get deployment till\n";

/// Writes the files under `root`. A later file replaces an earlier one of its name.
fn write(root: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        let path = root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}

/// Converts the one task under `root/old` into `root/new`.
fn convert(root: &Path) -> Conversion {
    import(&root.join("old"), &root.join("new")).unwrap().pop().unwrap()
}

fn codes(problems: &[Diagnostic]) -> Vec<&str> {
    problems.iter().map(|problem| problem.code).collect()
}

#[test]
fn every_problem_is_named_and_a_refused_task_leaves_nothing() {
    let expect = |items: &str| format!("script: [{{prompt: Why?}}]\nexpect: {items}\n");
    let talk = "script: [{prompt: a}, {prompt: b}]\nverifier: gone.sh\ntimeout: soon\n";
    let cases: &[(&str, &[&str])] = &[
        (talk, &["multi-turn", "missing-file", "bad-value"]),
        ("script: [{prompt: a}]\n", &["no-grader"]),
        ("script: [{promptFile: ../lib.sh}]\nverifier: check.sh\n", &["missing-file"]),
        ("script: [{prompt: a}]\nverifier: shares.sh\n", &["outside-task"]),
        ("script: [\n", &["yaml-syntax"]),
        ("script: []\nscript: []\n", &["yaml-syntax"]),
        (&format!("script: {}", "[".repeat(100_000)), &["yaml-syntax"]),
        ("instruction: Do it.\n", &["unknown-layout"]),
        ("prompt: Do it.\n", &["missing-file", "missing-file"]),
        (&expect("[{contains: '('}, {contains: '[[:alpha:]]'}]"), &["bad-pattern", "bad-pattern"]),
        (&expect("[{contains: a, equals: b}]"), &["unknown-key"]),
    ];
    for (number, (yaml, wanted)) in cases.iter().enumerate() {
        let root = tempfile::tempdir().unwrap();
        let shares = "#!/bin/bash\n. \"$(dirname \"$0\")/../lib.sh\"\n";
        write(&root.path().join("old/till"), &[("task.yaml", yaml), ("check.sh", PASSES), ("shares.sh", shares)]);
        write(root.path(), &[("old/lib.sh", "")]);
        let conversion = convert(root.path());
        assert_eq!(codes(&conversion.errors), *wanted, "case {number}");
        assert_eq!(conversion.outcome, Outcome::Refused);
        assert!(!root.path().join("new").exists());
    }
}

#[test]
fn a_link_out_of_the_task_and_a_folder_that_is_taken_are_refused() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    write(root, &[("old/till/task.yaml", BENCH), ("old/till/check.sh", PASSES), ("old/lib.sh", "")]);
    write(root, &[("new/till/mine", "kept")]);
    std::os::unix::fs::symlink("../lib.sh", root.join("old/till/lib.sh")).unwrap();
    assert_eq!(codes(&convert(root).errors), ["bad-link", "exists"]);
    assert_eq!(fs::read_dir(root.join("new/till")).unwrap().count(), 1);
}

#[test]
fn a_nested_task_is_named_by_its_path_and_a_script_that_never_runs_is_flagged() {
    let root = tempfile::tempdir().unwrap();
    write(&root.path().join("old/shop/till"), &[("task.yaml", BENCH), ("check.sh", PASSES), ("setup.sh", PASSES)]);
    let conversion = convert(root.path());
    assert_eq!(conversion.task, "shop-till");
    assert_eq!(codes(&conversion.warnings), ["unused-script", "no-licence"]);
    assert_eq!(fs::read_dir(root.path().join("new")).unwrap().count(), 1);
}

#[test]
fn what_a_killed_import_left_is_swept() {
    let root = tempfile::tempdir().unwrap();
    let left = "new/.sealrun-import-x1/task/task.toml";
    write(
        root.path(),
        &[("old/till/task.yaml", BENCH), ("old/till/check.sh", PASSES), (left, ""), ("new/.mine/a", "")],
    );
    assert_eq!(convert(root.path()).outcome, Outcome::Imported);
    assert!(!root.path().join(left).exists() && root.path().join("new/.mine/a").exists());
}

#[test]
fn a_setup_script_may_have_any_name() {
    let root = tempfile::tempdir().unwrap();
    let yaml = format!("{BENCH}setup: it's $up.sh\n");
    write(&root.path().join("old/till"), &[("task.yaml", &yaml), ("check.sh", PASSES), ("it's $up.sh", PASSES)]);
    assert_eq!(convert(root.path()).outcome, Outcome::Imported);
    let script = fs::read_to_string(root.path().join("new/till/cluster/setup.sh")).unwrap();
    assert_eq!(shlex::split(&script).unwrap().last().unwrap(), "it's $up.sh");
}

#[test]
fn what_a_grader_py_task_cannot_keep_is_flagged() {
    let reads = "def grade(said):\n    return Result(weights=dict.fromkeys(NAMES, 1), feedback=f'{said}')\n";
    let usual = [
        ("task.yaml", "prompt: Add up the bills.\n"),
        ("Dockerfile", "FROM base\n"),
        ("setup.sh", "touch /bills\n"),
        ("solution.sh", "echo 42 > /total\n"),
        ("grader.py", "def grade(said):\n    return {'score': 1}\n"),
    ];
    // The last two are a file of the converted task, and its text if it is there.
    let cases: [(_, _, &[&str], _, _); 4] = [
        ("grader.py", reads, &["answer-file", "computed-weights"], "tests/source/grader.py", Some(reads)),
        (
            "Dockerfile",
            "FROM base\nCOPY solution.sh /root/\n",
            &["answer-in-image"],
            "environment/solution.sh",
            Some(""),
        ),
        ("Dockerfile", "FROM base\nCOPY setup.sh /\nRUN bash /setup.sh\n", &["setup-in-image"], "setup/setup.sh", None),
        (
            "setup.sh",
            "kubectl get pods\n",
            &["own-cluster"],
            "cluster/imported/source/setup.sh",
            Some("kubectl get pods\n"),
        ),
    ];
    for (file, text, wanted, written, contents) in cases {
        let root = tempfile::tempdir().unwrap();
        write(&root.path().join("old/bills"), &[&usual[..], &[(file, text), ("LICENSE", "")]].concat());
        assert_eq!(codes(&convert(root.path()).warnings), wanted);
        assert_eq!(fs::read_to_string(root.path().join("new/bills").join(written)).ok().as_deref(), contents);
    }
}
