//! An ordinary user, who is root only in a user namespace.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::child::{self, Resolved};
use crate::fixture::{Fixture, busybox, lacks, run, shell};

const NOBODY: u32 = 65534;
const RANGE: u32 = 200_000;

/// Runs the child as `nobody`, who has a range of ids only in the child's own mount namespace.
fn as_nobody(fixture: &Fixture, wrapper: &str) -> Command {
    fs::copy(std::env::current_exe().unwrap(), fixture.path("child")).unwrap();
    fixture.write("subid", format!("nobody:{RANGE}:65536\n"));
    shell(&fixture.path(""), &format!("mkdir -p own; chown {NOBODY}:{NOBODY} own; chmod a+rX . *"));
    let script = format!(
        "mount --bind subid /etc/subuid; mount --bind subid /etc/subgid
         exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups {wrapper} ./child \"$@\""
    );
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", &script, "sh"]).current_dir(fixture.path(""));
    command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("HOME", fixture.path("own"));
    child::resolving(&mut command, &fixture.path("own/home"), &fixture.path("a"));
    command
}

fn owner(image: &Resolved, path: &str) -> u32 {
    image.layers.iter().rev().find_map(|layer| fs::metadata(layer.join(path)).ok()).unwrap().uid()
}

#[test]
fn builds_with_a_range_of_ids_or_with_one_and_keeps_them_apart() {
    if lacks(&["buildah", "runc", "busybox", "newuidmap"]) {
        return;
    }
    let fixture = Fixture::new();
    let base = fixture.write("base.tar", busybox("1"));
    fixture.context("a", "FROM base\nRUN touch /made && chown 7 /made && rm /version\nUSER 7\nRUN touch /tmp/by-7");
    let ranged =
        child::result(as_nobody(&fixture, "unshare --mount --map-root-user --map-auto").env("CHILD_IMPORT", base));
    assert_eq!([owner(&ranged, "home/own"), owner(&ranged, "tmp/by-7")], [RANGE + 999, RANGE + 6]);

    fixture.context("a", "FROM base\nRUN touch /made");
    let single = child::result(&mut as_nobody(&fixture, "unshare --mount --map-root-user"));
    assert_eq!([owner(&single, "home/own"), owner(&single, "made")], [NOBODY, NOBODY]);
    assert_ne!(single.layers[0], ranged.layers[0]);
}

#[test]
fn a_user_with_no_namespace_can_fill_read_and_remove_a_layer() {
    if lacks(&["setpriv"]) {
        return;
    }
    let fixture = Fixture::new();
    shell(&fixture.path(""), "mkdir -p root/shut; echo kept > root/shut/file; tar -cf base.tar --mode 0 -C root .");
    run(as_nobody(&fixture, "").env("CHILD_IMPORT", fixture.path("base.tar")).env("CHILD_ONLY_IMPORT", "1"));
    let own = "cat own/home/images/l/*/*/shut/file; rm -r own/home";
    let script = format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups sh -ec '{own}'");
    assert_eq!(shell(&fixture.path(""), &script).trim(), "kept");
}

#[test]
#[ignore = "a second bootstrap takes a minute"]
fn bootstraps() {
    if lacks(&["buildah", "runc", "mmdebstrap", "newuidmap"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.context("a", &format!("FROM {}\n{}", sealrun_image::BASE_IMAGE, crate::bootstrap::INSTALLS));
    child::result(as_nobody(&fixture, "unshare --mount --map-root-user --map-auto").env("CHILD_BOOTSTRAP", "1"));
}
