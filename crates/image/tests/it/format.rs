//! The store is a released format. `tests/store-v1` was written by version 1 and must never be regenerated.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sealrun_image::Store;

use crate::fixture::{Fixture, shell};

fn sample() -> Fixture {
    let fixture = Fixture::new();
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/store-v1");
    shell(&sample, &format!("cp -r . '{}'", fixture.path("home/images").display()));
    fixture
}

#[test]
fn store_of_version_1_is_read() {
    let fixture = sample();
    let store = Store::open(&fixture.path("home")).unwrap();
    let listed = store.list().unwrap();
    assert_eq!(listed[0].names, ["sample:1"]);
    assert_eq!(listed[1].built_from.as_deref(), Some(Path::new("/tmp/sample-task")));
    assert_eq!(fixture.named("sample:1").stand_ins, ["sample:1"]);

    // The same inputs still have the same key.
    shell(&fixture.path(""), "mkdir a; touch a/Dockerfile; chmod 644 a/Dockerfile");
    let built = fixture.build("a", "FROM sample:1\nENV A=b\n");
    assert!(built.cached && built.id == listed[1].id);
    assert_eq!(fs::read_to_string(built.layers[0].join("hello")).unwrap(), "hello\n");
    assert_eq!(store.gc(false).unwrap().images, 0);
}

#[test]
fn damaged_blob_is_never_unpacked() {
    let fixture = sample();
    shell(&fixture.path("home/images/blobs"), "sed -i s/hello/jello/ *");
    let id = &fixture.store.list().unwrap()[0].id;
    assert!(fixture.store.by_id(id).unwrap_err().to_string().contains("does not match its digest"));
}

#[test]
fn newer_store_is_refused() {
    let fixture = Fixture::new();
    assert_eq!(fs::metadata(fixture.path("home/images")).unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(fs::read_to_string(fixture.path("home/images/version")).unwrap(), "1\n");
    fixture.write("home/images/version", "2\n");
    let error = Store::open(&fixture.path("home")).unwrap_err();
    assert!(error.to_string().contains("version 2") && error.hint().unwrap().contains("upgrade"), "{error}");
}
