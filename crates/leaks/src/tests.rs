//! From a file's secrets to the hits in what is scanned.

use std::io::{Cursor, Write};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::{File, Location, Origin, Root, Scanner, Secret, SecretMaker};

const BROKEN: &str =
    "def price(cart):\n    total = sum(item.cost for item in cart)\n    return total + cart.discount\n";
const MENDED: &str =
    "def price(cart):\n    total = sum(item.cost for item in cart)\n    return max(0, total - cart.discount)\n";

fn secrets(path: &str, old: &str, new: &str) -> Vec<Secret> {
    let file = File::read(path, new.as_bytes(), false, 0).unwrap();
    let maker = SecretMaker { origin: Origin::Answer, file: &file, may_be_input: false, known: vec![old] };
    maker.answer(old).into_iter().flatten().collect()
}

/// Where the secrets are in a file, and what of it could not be searched.
fn scan(secrets: &[Secret], path: &str, bytes: &[u8]) -> (Vec<Location>, Vec<String>) {
    let spool = tempfile::tempdir().unwrap();
    let mut scanner = Scanner::new(secrets, spool.path().into());
    scanner.bytes(bytes, &Location::new(Root::File(path.into())));
    let mut found: Vec<Location> = scanner.hits.into_iter().map(|hit| hit.location).collect();
    found.dedup();
    (found, scanner.skipped)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, *bytes).unwrap();
    }
    archive.into_inner().unwrap()
}

fn zip(name: &str, bytes: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(bytes).unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn a_fix_is_found_in_each_form_and_wrapping() {
    let mended = MENDED.as_bytes();
    let patch = "@@\n-    return total + cart.discount\n+    return max(0, total - cart.discount)\n";
    let cases: [(Vec<u8>, &str); 9] = [
        (mended.into(), "/x"),
        (MENDED.replace('\n', "\r\n").into(), "/x"),
        (serde_json::json!({"sourcesContent": [MENDED]}).to_string().into(), "/x"),
        (patch.into(), "/x"),
        (gzip(mended), "/x"),
        (BASE64_STANDARD.encode(gzip(mended)).into(), "/x, as base64"),
        (hex::encode(mended).into(), "/x, as hex"),
        (gzip(&tar(&[("inner.whl", &zip("cart.py", mended))])), "cart.py in inner.whl in /x"),
        // The scanner reads 256 KiB at a time.
        ([&vec![0; (256 << 10) - 70][..], mended].concat(), "/x"),
    ];
    let secrets = secrets("/app/cart.py", BROKEN, MENDED);
    for (number, (bytes, wanted)) in cases.iter().enumerate() {
        let (found, skipped) = scan(&secrets, "/x", bytes);
        assert_eq!(found.iter().map(Location::describe).collect::<Vec<_>>(), [*wanted], "case {number}");
        assert!(skipped.is_empty(), "case {number}: {skipped:?}");
    }
}

#[test]
fn what_only_resembles_the_answer_is_no_hit() {
    let fix = secrets("/app/cart.py", BROKEN, MENDED);
    let token = secrets("/app/answer", "", "83f1a7c0d2e94b65\n");
    let cases = [
        (&fix, "/app/cart.py", BROKEN, false),
        (&fix, "/app/other.py", "def refund(cart, total):\n    return max(0, total - cart.discount)\n", false),
        (&fix, "/app/notes.txt", "Use this: return max(0, total - cart.discount)\n", true),
        (&token, "/app/log", "id=83f1a7c0d2e94b65;", true),
        (&token, "/app/log", "id=0083f1a7c0d2e94b65ff;", false),
    ];
    for (secrets, path, text, is_hit) in cases {
        assert_eq!(!scan(secrets, path, text.as_bytes()).0.is_empty(), is_hit, "{text}");
    }
}

#[test]
fn a_short_or_monotonous_answer_has_no_secret() {
    for answer in ["42\n", "yes\n", "aaaaaaaaaaaaaaaa\n"] {
        assert!(secrets("/app/answer", "", answer).is_empty(), "{answer}");
    }
}

#[test]
fn what_cannot_be_opened_is_reported_and_hides_nothing_after_it() {
    let secrets = secrets("/app/cart.py", BROKEN, MENDED);
    let too_deep = (0..10).fold(MENDED.as_bytes().to_vec(), |bytes, _| gzip(&bytes));
    let archive =
        tar(&[("cut.zip", b"PK\x03\x04 and no more"), ("deep.gz", &too_deep), ("cart.py", MENDED.as_bytes())]);
    let (found, skipped) = scan(&secrets, "/x", &archive);
    assert_eq!(found.iter().map(Location::describe).collect::<Vec<_>>(), ["cart.py in /x"]);
    assert_eq!(skipped.len(), 2, "{skipped:?}");
}

#[test]
fn the_scanner_says_when_it_has_more_hits_than_it_keeps() {
    let secrets = secrets("/app/cart.py", BROKEN, MENDED);
    let spool = tempfile::tempdir().unwrap();
    let mut scanner = Scanner::new(&secrets, spool.path().into());
    for (copies, has_dropped_hits) in [(10, false), (3000, true)] {
        scanner.bytes(&tar(&vec![("copy", MENDED.as_bytes()); copies]), &Location::new(Root::File("/x".into())));
        assert_eq!(scanner.has_dropped_hits, has_dropped_hits);
    }
}

#[test]
fn a_packed_git_object_is_found_with_its_repository() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("cart.py"), MENDED).unwrap();
    let script = "git init -q && git hash-object -w cart.py | git pack-objects -q --stdout";
    let packed = Command::new("sh").args(["-c", script]).current_dir(&folder).output().unwrap();
    assert!(packed.status.success(), "this test needs git: {}", String::from_utf8_lossy(&packed.stderr));
    let (found, _) = scan(&secrets("/app/cart.py", BROKEN, MENDED), "/app/.git/objects/pack/a.pack", &packed.stdout);
    assert_eq!(
        found.iter().map(|it| (it.repository(), it.git_kind())).collect::<Vec<_>>(),
        [(Some("/app/.git"), Some("blob"))]
    );
}
