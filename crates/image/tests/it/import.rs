//! Importing archives, and naming images.

use std::fs;

use serde_json::json;

use crate::fixture::{Fixture, lacks, shell};
use crate::tars::{OciLayout, config, digest, docker_archive, layer};

fn compress(fixture: &Fixture, script: &str, bytes: &[u8]) -> Vec<u8> {
    fixture.write("plain", bytes);
    shell(&fixture.path(""), &format!("({script}) < plain > packed"));
    fs::read(fixture.path("packed")).unwrap()
}

#[test]
fn root_file_system_is_the_same_image_however_it_is_compressed() {
    if lacks(&["gzip", "xz", "zstd"]) {
        return;
    }
    let fixture = Fixture::new();
    let root = layer(&["etc/a", "manifest.json"]);
    let plain = fixture.import(&root, "x").unwrap();
    // The last has two frames, with a skippable one between them.
    let frames = r"head -c 700 plain | zstd; printf 'P*M\030\001\0\0\0x'; tail -c +701 plain | zstd";
    for script in ["gzip", "xz", "zstd", frames] {
        let packed = compress(&fixture, script, &root);
        assert_eq!(fixture.import(&packed, "x").unwrap(), plain, "{script}");
        assert!(fixture.import(&packed[..packed.len() - 9], "x").unwrap_err().is_bad_input(), "{script}");
    }
    assert_eq!(fixture.named("x").config.env[0].0, "PATH");
}

#[test]
fn docker_archive_keeps_its_id_and_settings() {
    let fixture = Fixture::new();
    let layers = [layer(&["a"]), layer(&["b"])];
    let image = fixture.stack(&layers).unwrap();
    assert_eq!(image.id, digest(config(&layers).as_bytes()));
    assert_eq!(image.config.env[1], ("A".into(), "b=c".into()));
    assert_eq!((image.config.user, image.config.workdir), (None, Some("/tmp".into())));
    assert_eq!(fixture.store.by_id(&image.id).unwrap().unwrap().layers, image.layers);
    assert!(fixture.store.by_id("../version").unwrap().is_none());
}

#[test]
fn multi_platform_index_yields_this_machines_image() {
    let fixture = Fixture::new();
    let mut layout = OciLayout::default();
    let images = ["unknown", "arm64", "amd64"].map(|architecture| {
        let plain = layer(&[architecture]);
        let mut image = layout.image(&plain, &compress(&fixture, "gzip", &plain));
        image["platform"] = json!({ "os": "linux", "architecture": architecture });
        image
    });
    let index = layout.blob("index.v1+json", json!({ "manifests": images }).to_string());
    fixture.import(&layout.archive(&[index]), "x").unwrap();
    assert!(fixture.named("x").layers[0].join(if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" }).exists());
}

#[test]
fn tag_chooses_among_several_images() {
    let fixture = Fixture::new();
    let mut layout = OciLayout::default();
    let images = ["one", "two"].map(|name| {
        let mut image = layout.image(&layer(&[name]), &layer(&[name]));
        image["annotations"] = json!({ "io.containerd.image.name": format!("docker.io/library/{name}:latest") });
        image
    });
    let archive = layout.archive(&images);
    assert!(fixture.import(&archive, "three").unwrap_err().to_string().contains("holds 2 images"));
    fixture.import(&archive, "two").unwrap();
    assert!(fixture.named("two").layers[0].join("two").exists());
}

#[test]
fn bad_file_is_named_and_leaves_the_old_image() {
    let fixture = Fixture::new();
    let good = fixture.import(&layer(&["good"]), "x").unwrap();
    let root = layer(&["a", "b"]);
    let mut forged = OciLayout::default();
    let image = forged.image(&root, &layer(&["other"]));
    let cases: [(&[u8], &str); 8] = [
        (b"", "empty"),
        (&[0; 1024], "empty"),
        (b"hello", "not a tar"),
        (&[b'x'; 4000], "not a tar"),
        (&root[..1540], "cut short"),
        (&root[..2048], "cut short"),
        (&forged.archive(&[image]), "does not match its digest"),
        (&docker_archive(&[vec![b'x'; 600]]), "not a tar"),
    ];
    for (bytes, reason) in cases {
        let error = fixture.import(bytes, "x").unwrap_err();
        let message = error.to_string();
        assert!(error.is_bad_input() && message.contains("input.bin") && message.contains(reason), "{message}");
    }
    assert!(fixture.store.import(&fixture.path("absent"), "x", false).unwrap_err().is_bad_input());
    assert_eq!(fixture.store.list().unwrap(), [good]);
}

#[test]
fn names_are_normalised_as_docker_does() {
    let fixture = Fixture::new();
    let root = layer(&["a"]);
    for (given, shown) in [
        ("ubuntu", "ubuntu:latest"),
        ("library/ubuntu:latest", "ubuntu:latest"),
        ("docker.io/library/ubuntu:24.04", "ubuntu:24.04"),
        ("docker.io/team/app", "team/app:latest"),
        ("localhost:5000/app", "localhost:5000/app:latest"),
    ] {
        assert_eq!(fixture.import(&root, given).unwrap().names, [shown]);
        fixture.store.remove(shown).unwrap();
    }
    for bad in ["", "Upper", "a b", "../x", "a//b", "a:", "a:b:c", "-x", "a@sha256:12"] {
        assert!(fixture.import(&root, bad).unwrap_err().is_bad_input(), "{bad}");
    }
}

#[test]
fn stand_in_cannot_pass_for_the_real_image() {
    let fixture = Fixture::new();
    let real = fixture.import(&layer(&["a"]), "real").unwrap();
    let stand_in = fixture.store.import(&fixture.path("input.bin"), "ubuntu:24.04", true).unwrap();
    assert!(stand_in.stand_in && !real.stand_in && stand_in.id != real.id);
    assert_eq!(fixture.store.by_id(&stand_in.id).unwrap().unwrap().stand_ins, ["ubuntu:24.04"]);
}
