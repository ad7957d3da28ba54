//! The stand-in base. It takes a minute to make, so all crates' tests share one store, in which nothing is removed.

use std::path::Path;

use sealrun_image::{BASE_IMAGE, Options, Source, Store};

use crate::fixture::{Fixture, inspect, lacks, options};

pub(crate) const INSTALLS: &str = "RUN pip install six && python -c 'import six'\n\
    RUN apt-get update && apt-get install -y --reinstall ca-certificates && rm -r /var/lib/apt/lists/*\n";

#[test]
fn stand_in_behaves_like_the_real_base() {
    if lacks(&["buildah", "runc", "mmdebstrap"]) {
        return;
    }
    let store = Store::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/test-home")).unwrap();
    let summary = store.bootstrap(&options()).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(store.bootstrap(&Options { progress: &|line| panic!("{line}"), ..options() }).unwrap().id, summary.id);

    let base = store.resolve(&Source::Named(BASE_IMAGE.into()), &options()).unwrap();
    let script =
        "chroot . /usr/local/bin/python -c 'import ensurepip, sqlite3, ssl, sys, venv; print(sys.version_info[:2])'
        test -x bin/bash; test -x usr/sbin/policy-rc.d; test ! -e usr/bin/git; test ! -e usr/bin/pytest
        cat etc/hostname etc/resolv.conf; find usr/share/man -type f";
    assert_eq!(inspect(&base.layers, script), "(3, 11)");

    let fixture = Fixture::new();
    let source = fixture.context("a", &format!("FROM {BASE_IMAGE}\n{INSTALLS}"));
    let built = store.resolve(&source, &options()).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(built.stand_ins, [BASE_IMAGE]);
    assert_eq!(built.config.env, base.config.env);
}
