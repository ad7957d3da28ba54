use std::fs;
use std::os::unix::fs::PermissionsExt;

use sealrun_task::{StageError, clean_script, stage};

use crate::fixture::Edit::{Data, Link, Pipe, Write};
use crate::fixture::{Edit, Fixture, SCRIPT, utf16};

fn digest(edits: &[Edit<'_>]) -> Result<String, StageError> {
    let fixture = Fixture::new(edits);
    stage(&fixture.dir.join("tests"), &fixture.scratch.path().join("out"))
}

#[test]
fn copies_the_folder_as_a_sandbox_should_see_it() {
    let fixture = Fixture::new(&[
        Data("tests/test.sh", b"\xEF\xBB\xBFtrue\r\n"),
        Data("tests/bin/tool", b"#!/usr/bin/env python3\r\npass\r\n"),
        Data("tests/data.csv", b"\xEF\xBB\xBFa\r\n"),
        Data("tests/lib.rs", b"#![no_std]\r\n"),
        Data("lib/common.txt", b"shared"),
        Link("tests/inside", "data.csv"),
        Link("tests/roundabout", "../tests/data.csv"),
        Link("tests/lib", "../lib"),
        Write("tests/__pycache__/a.pyc", ""),
        Write("tests/debug.log", ""),
        Write("tests/notes/a", ""),
        Write(".harborignore", "*.log\r\n/tests/notes/\r\n"),
    ]);
    let out = fixture.scratch.path().join("out");
    stage(&fixture.dir.join("tests"), &out).unwrap();
    for (file, text, mode) in [
        ("test.sh", "true\n", 0o755),
        ("bin/tool", "#!/usr/bin/env python3\npass\n", 0o755),
        ("data.csv", "\u{feff}a\r\n", 0o644),
        ("lib.rs", "#![no_std]\r\n", 0o644),
        ("lib/common.txt", "shared", 0o644),
        ("roundabout", "\u{feff}a\r\n", 0o644),
    ] {
        let path = out.join(file);
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o7777, mode, "{file}");
    }
    assert!(out.join("inside").is_symlink() && !out.join("lib").is_symlink());
    assert!(["__pycache__", "debug.log", "notes"].iter().all(|file| !out.join(file).exists()));
    assert!(matches!(stage(&fixture.dir.join("tests"), &out), Err(StageError::Write { .. })));
}

#[test]
fn digest_follows_what_was_written() {
    let clean = digest(&[]).unwrap();
    assert_eq!(clean.strip_prefix("sha256:").unwrap().len(), 64);
    assert_eq!(digest(&[Data("tests/test.sh", &utf16(&SCRIPT.replace('\n', "\r\n")))]).unwrap(), clean);
    let changes = [
        Data("tests/a", b"x"),
        Data("tests/a", b"y"),
        Data("tests/b", b"x"),
        Write("tests/a", "x"),
        Link("tests/a", "x"),
    ];
    let all: std::collections::BTreeSet<_> =
        changes.iter().map(|edit| digest(&[*edit]).unwrap()).chain([clean]).collect();
    assert_eq!(all.len(), changes.len() + 1);
}

#[test]
fn refuses_what_load_refuses() {
    for edit in [Link("tests/out", "../.."), Link("tests", ".."), Pipe("tests/a"), Write(".harborignore", "tests/")] {
        assert!(matches!(digest(&[edit]), Err(StageError::Invalid(_))), "{edit:?}");
    }
}

#[test]
fn embedded_carriage_returns_survive() {
    let script = b"#!/bin/sh\ncat <<END\na\r\nEND\n";
    assert_eq!(&*clean_script(script), script);
}

#[test]
fn a_harborignore_inside_a_folder_withholds_files_as_in_harbor() {
    let fixture = Fixture::new(&[
        Write("tests/.harborignore", "*.log\n/venv/\n"),
        Write("tests/debug.log", ""),
        Link("tests/venv/python", "/usr/bin/python3"),
        Write("tests/data/.harborignore", "!kept.log\n"),
        Write("tests/data/kept.log", ""),
        Write("tests/data/other.log", ""),
        Write("tests/data/venv/kept", ""),
    ]);
    assert_eq!(fixture.load().diagnostics, []);
    let out = fixture.scratch.path().join("out");
    stage(&fixture.dir.join("tests"), &out).unwrap();
    for kept in ["test.sh", "data/kept.log", "data/venv/kept"] {
        assert!(out.join(kept).exists(), "{kept}");
    }
    for withheld in [".harborignore", "debug.log", "venv", "data/.harborignore", "data/other.log"] {
        assert!(!out.join(withheld).exists(), "{withheld}");
    }
    let fixture = fixture.with(&[Write("tests/.harborignore", "*.sh\nvenv")]);
    assert_eq!(fixture.load().diagnostics[0].code, "bad-ignore");
}
