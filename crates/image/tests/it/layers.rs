//! What a container sees, once the layers are unpacked and mounted.

use std::fs;
use std::os::unix::fs::MetadataExt;

use tar::EntryType;

use crate::fixture::{Fixture, inspect, lacks, shell};
use crate::tars::{Item, layer, tar};

const LIST: &str = r"find . -mindepth 1 -type d -printf '%P/\n' -o -type l -printf '%P -> %l\n' -o -printf '%P\n'";

fn assert_flattens(layers: &[&[&str]], expected: &[&str]) {
    if lacks(&[]) {
        return;
    }
    let fixture = Fixture::new();
    let image = fixture.stack(&layers.iter().map(|items| layer(items)).collect::<Vec<_>>()).unwrap();
    assert_eq!(inspect(&image.layers, &format!("{LIST} | sort")), expected.join("\n"), "{layers:?}");
}

fn assert_shows(layers: &[&[Item]], script: &str, expected: &str) {
    if lacks(&[]) {
        return;
    }
    let fixture = Fixture::new();
    let image = fixture.stack(&layers.iter().map(|items| tar(items)).collect::<Vec<_>>()).unwrap();
    assert_eq!(inspect(&image.layers, script), expected);
}

#[test]
fn whiteout_hides_only_what_is_below() {
    assert_flattens(&[&["etc/a", "etc/b"], &["etc/.wh.a"]], &["etc/", "etc/b"]);
    assert_flattens(&[&["d/a"], &[".wh.d", "d/.wh.a"]], &[]);
    assert_flattens(&[&["a"], &["a", ".wh.a"]], &["a"]);
    assert_flattens(&[&["a"], &["new/", "new/.wh.nothing"]], &["a", "new/"]);
}

#[test]
fn directory_that_is_deleted_and_made_again_starts_empty() {
    assert_flattens(&[&["d/old"], &[".wh.d", "d/", "d/new"]], &["d/", "d/new"]);
    assert_flattens(&[&["d/old"], &["d/", "d/new", ".wh.d"]], &["d/", "d/new"]);
    assert_flattens(&[&["d/old"], &[".wh.d"], &["d/new"]], &["d/", "d/new"]);
    assert_flattens(&[&["d/old"], &["d", "d/", "d/new"]], &["d/", "d/new"]);
}

#[test]
fn opaque_directory_hides_what_is_below() {
    assert_flattens(&[&["d/e/old", "x"], &["d/e/new", "d/.wh..wh..opq"]], &["d/", "d/e/", "d/e/new", "x"]);
    assert_flattens(&[&["d/old", "x"], &[".wh..wh..opq", "d/new"], &["y"]], &["d/", "d/new", "y"]);
}

#[test]
fn link_below_is_followed_unless_the_layer_replaces_it() {
    let base: &[&str] = &["usr/bin/a", "bin -> usr/bin"];
    assert_flattens(&[base, &["bin/b", "bin/.wh.a"]], &["bin -> usr/bin", "usr/", "usr/bin/", "usr/bin/b"]);
    assert_flattens(
        &[base, &["bin/", "bin/.wh..wh..opq", "bin/b"]],
        &["bin/", "bin/b", "usr/", "usr/bin/", "usr/bin/a"],
    );
}

#[test]
fn a_layer_may_repeat_and_an_image_may_have_none() {
    assert_flattens(&[&["a"], &[".wh.a"], &["a"]], &["a"]);
    assert_flattens(&[], &[]);
}

#[test]
fn parent_that_is_not_listed_keeps_its_attributes() {
    let lower = [Item::folder("tmp").mode(0o1777).owner(7).pax("mtime", "55")];
    assert_shows(&[&lower, &[Item::file("tmp/a/b", "")]], "stat -c '%a %u %Y' tmp tmp/a", "1777 7 55\n755 0 0");
}

#[test]
fn owners_modes_times_and_kinds_are_kept() {
    let items = [
        Item::folder("d").mode(0o2750).owner(5).pax("mtime", "77.25"),
        Item::file("d/s", "").mode(0o6755).owner(3_000_000),
        Item::symlink("d/l", "s").owner(9),
        Item::new(EntryType::Fifo, "d/p").mode(0o620),
        Item::new(EntryType::Char, "d/device"),
    ];
    let expected = "d 2750 5 5 77.25 directory\nd/l 777 9 9 1000.00 symbolic link\nd/p 620 0 0 1000.00 fifo\n\
                    d/s 6755 3000000 3000000 1000.00 regular empty file";
    assert_shows(&[&items], "stat -c '%n %a %u %g %.2Y %F' d d/*", expected);
}

#[test]
fn hard_links_share_a_file_even_across_layers() {
    let lower = [Item::file("a", "text").owner(4), Item::hard_link("b", "./a")];
    assert_shows(&[&lower], "test a -ef b; stat -c %h a", "2");
    assert_shows(&[&lower, &[Item::hard_link("d/c", "a")]], "test a -ef d/c; stat -c %u d/c; cat d/c", "4\ntext");
}

#[test]
fn capabilities_and_user_xattrs_are_kept_but_overlay_ones_are_not() {
    if lacks(&[]) {
        return;
    }
    // The 0x0a is CAP_DAC_OVERRIDE with CAP_FOWNER, and also a newline.
    let capability = [&[1, 0, 0, 2, 0x0a][..], &[0; 15]].concat();
    let file = Item::file("d/f", "").owner(1).pax("SCHILY.xattr.security.capability", &capability);
    let folder = Item::folder("d").pax("SCHILY.xattr.user.overlay.opaque", "y");
    let upper = [folder.pax("SCHILY.xattr.trusted.overlay.opaque", "y"), file.pax("SCHILY.xattr.user.note", "a\nb")];
    let fixture = Fixture::new();
    let image = fixture.stack(&[layer(&["d/old"]), tar(&upper)]).unwrap();
    let xattr = |path: &str, name: &str| {
        let mut value = [0; 64];
        rustix::fs::getxattr(image.layers[1].join(path), name, &mut value[..]).ok().map(|size| value[..size].to_vec())
    };
    assert_eq!(xattr("d/f", "security.capability"), Some(capability));
    assert_eq!(xattr("d/f", "user.note"), Some(b"a\nb".to_vec()));
    assert_eq!(xattr("d", "trusted.overlay.opaque"), None);
    assert_eq!(inspect(&image.layers, "ls d"), "f\nold");
}

#[test]
fn long_names_and_sparse_files_survive_every_format_of_gnu_tar() {
    let fixture = Fixture::new();
    let long = format!("{0}/{0}", "n".repeat(150));
    fixture.write(&format!("root/{long}"), "long");
    let holes =
        "for n in 1 2 3 4 5 6 7; do echo $n | dd of=holes bs=1M seek=$n status=none; done; truncate -s 9M holes";
    shell(&fixture.path("root"), &format!("ln -s {long} link; {holes}"));
    for format in ["gnu", "pax --sparse-version=0.0", "pax --sparse-version=0.1", "pax --sparse-version=1.0"] {
        shell(&fixture.path("root"), &format!("tar --sparse --format={format} -cf ../root.tar ."));
        fixture.store.import(&fixture.path("root.tar"), "x", false).unwrap();
        let root = fixture.named("x").layers.remove(0);
        assert_eq!(fs::read_to_string(root.join("link")).unwrap(), "long", "{format}");
        assert!(fs::read(root.join("holes")).unwrap() == fs::read(fixture.path("root/holes")).unwrap(), "{format}");
        assert!(fs::metadata(root.join("holes")).unwrap().blocks() < 1000, "{format}");
    }
}

#[test]
fn nothing_is_written_outside_the_layer() {
    let fixture = Fixture::new();
    let secret = fixture.write("outside/secret", "kept");
    let outside = fixture.path("outside").display().to_string();
    let climb = format!("{}{}", "../".repeat(12), &outside[1..]);
    let cases: &[(bool, &[&[&str]])] = &[
        (false, &[&[&format!("{climb}/new")]]),
        (true, &[&[&format!("{outside}/new")]]),
        (true, &[&[&format!("l -> {outside}"), "l/new", "l/secret"]]),
        (true, &[&[&format!("l -> {climb}")], &["l/new", "l/.wh.secret", "l/.wh..wh..opq"]]),
        (true, &[&[&format!("l -> {outside}/secret"), "l"]]),
        (true, &[&[&format!("l -> {outside}"), "l/", "l/new"]]),
        (false, &[&[&format!("h => {outside}/secret")]]),
        (false, &[&[&format!("h => {climb}/secret")]]),
        (false, &[&[&format!("l -> {outside}"), "h => l/secret"]]),
        (false, &[&["a -> b", "b -> a", "a/new"]]),
        (false, &[&["d/", "d/.wh..."]]),
        (false, &[&[&format!(". -> {outside}")]]),
    ];
    for (accepted, layers) in cases {
        match fixture.stack(&layers.iter().map(|items| layer(items)).collect::<Vec<_>>()) {
            Ok(_) => assert!(accepted, "{layers:?}"),
            Err(error) => assert!(!accepted && error.is_bad_input(), "{layers:?}: {error}"),
        }
        assert_eq!(shell(outside.as_ref(), "ls -A; cat secret"), "secret\nkept", "{layers:?}");
        assert_eq!(fs::metadata(&secret).unwrap().nlink(), 1, "{layers:?}");
    }
    assert_eq!(fixture.count("tmp"), 0);
}
