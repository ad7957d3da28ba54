//! What `gc` and `remove` free, and what they keep.

use std::fs;

use sealrun_image::Store;

use crate::fixture::{BUILDER, Fixture, lacks};
use crate::tars::layer;

#[test]
fn gc_keeps_the_latest_build_of_each_living_folder() {
    if lacks(BUILDER) {
        return;
    }
    let fixture = Fixture::with_base();
    let step = |name: &str| format!("FROM base\nRUN touch /{name}");
    for (folder, name) in [("a", "old"), ("a", "new"), ("gone", "gone"), ("first", "twin"), ("second", "twin")] {
        fixture.build(folder, &step(name));
    }
    fs::remove_dir_all(fixture.path("gone")).unwrap();
    fs::remove_dir_all(fixture.path("first")).unwrap();

    let freed = fixture.store.gc(false).unwrap();
    assert_eq!((freed.images, freed.layers, freed.skipped_in_use), (2, 2, false));
    assert!(freed.bytes > 0 && fixture.count("builder") == 0);
    assert!(fixture.build("second", &step("twin")).cached);

    let live = fixture.build("a", &step("new"));
    let freed = fixture.store.gc(true).unwrap();
    assert!(live.cached && freed.skipped_in_use && freed.images == 1 && live.layers[1].exists());
    drop(live);
    assert_eq!(fixture.store.gc(true).unwrap().images, 1);
    assert_eq!((fixture.store.list().unwrap().len(), fixture.count("blobs")), (1, 1));
}

#[test]
fn removed_image_lasts_until_its_last_clone_is_dropped() {
    let fixture = Fixture::new();
    fixture.import(&layer(&["a"]), "x").unwrap();
    let image = fixture.named("x");
    let (clone, root) = (image.clone(), image.layers[0].clone());
    drop(image);
    let other = Store::open(&fixture.path("home")).unwrap();
    other.remove("x").unwrap();
    assert!(other.gc(true).unwrap().skipped_in_use && root.exists() && other.list().unwrap().is_empty());
    drop(clone);
    assert_eq!(other.gc(false).unwrap().layers, 1);
    assert!(!root.exists());
}

#[test]
fn remove_takes_one_name_or_a_whole_image() {
    let fixture = Fixture::new();
    let [id, ..] = ["x", "y", "z"].map(|name| fixture.import(&layer(&["a"]), name).unwrap().id);
    let removed = fixture.store.remove("x").unwrap();
    assert_eq!(removed.image.names, ["x:latest"]);
    assert_eq!(removed.kept.unwrap().names, ["y:latest", "z:latest"]);
    assert_eq!(fixture.store.list().unwrap()[0].names, ["y:latest", "z:latest"]);
    for unknown in ["x", "", "sha256:", &id[7..9]] {
        assert!(fixture.store.remove(unknown).unwrap_err().is_bad_input(), "{unknown}");
    }
    let removed = fixture.store.remove(&id[7..19]).unwrap();
    assert_eq!((removed.image.names.len(), removed.kept, removed.freed.images), (2, None, 1));
    assert_eq!((fixture.count("configs"), fixture.count("blobs")), (0, 0));
}
