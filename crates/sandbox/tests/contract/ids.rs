//! A sandbox's user and group ids: never the host's root, and the same in all that goes in or comes out.

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use sealrun_sandbox::{
    Baseline, Budget, Entry, EntryKind, Export, PROGRAM_FOLDER, Placement, RawPath, Root, SandboxSpec, Seen,
};

use crate::world::World;
use crate::{OTHER_BACKEND, Outcome};

crate::cases![
    a_sandboxs_root_is_never_the_hosts,
    the_owners_and_capabilities_in_a_layer_hold_inside,
    what_the_host_makes_belongs_to_the_sandboxs_root,
    owners_acls_and_capabilities_are_stored_as_the_sandbox_sees_them,
    a_survey_goes_by_the_sandboxs_ids,
    a_program_that_only_its_owner_may_read_runs,
];

const ROOMY: Budget = Budget { bytes: 1 << 26, entries: 10_000 };
/// `cap_chown=ep`, as `setcap` writes it.
const MAY_CHOWN: [u8; 20] = [1, 0, 0, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

fn a_sandboxs_root_is_never_the_hosts(world: &World) -> Outcome {
    if !world.is_local() {
        return Err(OTHER_BACKEND);
    }
    if world
        .backend
        .gaps(&sealrun_sandbox::Needs { limits: sealrun_sandbox::Limits::default(), shared_grader: false })
        .iter()
        .any(|gap| gap.protection == "user-namespace")
    {
        return Err("id-mapped mounts");
    }
    // The kernel's own files belong to the host's root, who must be a stranger inside.
    let text =
        "stat -c %u:%g /proc/version /dev/null | uniq; cat /proc/self/uid_map /proc/self/gid_map | awk '$2 == 0'";
    let mut agent = world.agent();
    assert_eq!(world.sh(&mut agent, text), "65534:65534");
    assert_eq!(world.sh(&mut world.grader(Placement::Inside(&mut agent)), text), "65534:65534");
    let apart = Placement::Apart { root: world.root(), network_of: None };
    assert_eq!(world.sh(&mut world.grader(apart), text), "65534:65534");
    Ok(())
}

fn the_owners_and_capabilities_in_a_layer_hold_inside(world: &World) -> Outcome {
    if !world.is_local() {
        return Err(OTHER_BACKEND);
    }
    let layer = world.folder();
    let grep = layer.join("grep");
    std::fs::create_dir(layer.join("home")).unwrap();
    std::os::unix::fs::chown(layer.join("home"), Some(1000), Some(50)).unwrap();
    std::fs::copy("/bin/busybox", &grep).unwrap();
    rustix::fs::setxattr(&grep, "security.capability", &MAY_CHOWN, rustix::fs::XattrFlags::empty()).unwrap();
    let layers = [world.root().layers, &[layer]].concat();
    let root = Root { layers: &layers, ..world.root() };
    let mut sandbox = world.backend.agent(&SandboxSpec { root, ..world.spec() }).unwrap();

    let text = "touch /home/new; stat -c %u:%g / /grep /home /home/new; /grep CapEff /proc/self/status";
    assert_eq!(world.sh_as(&mut sandbox, "worker", text), "0:0\n0:0\n1000:50\n1000:1000\nCapEff:\t0000000000000001");
    // A folder that is only copied up has not changed.
    world.sh(&mut sandbox, "touch /grep");
    let changes = sandbox.changes(&Baseline::default(), &world.folder(), ROOMY).unwrap();
    let changed: Vec<_> = changes.changed.iter().map(|change| change.path.0.to_str().unwrap()).collect();
    assert_eq!(changed, ["/grep", "/home/new"]);
    assert_eq!(find(&changes.entries, "/grep").xattrs["security.capability"], MAY_CHOWN);
    Ok(())
}

fn what_the_host_makes_belongs_to_the_sandboxs_root(world: &World) -> Outcome {
    let mut sandbox = world.agent();
    world.sh(&mut sandbox, "mkdir /team; chown 0:50 /team; chmod 2775 /team");
    let source = world.folder();
    std::fs::write(source.join("file"), "").unwrap();
    std::os::unix::fs::symlink("file", source.join("link")).unwrap();
    let files = sandbox.files();
    files.upload(&source, "/new/up").unwrap();
    files.write("/new/setuid", b"", 0o4755).unwrap();
    files.write("/new/given", b"", 0o644).unwrap();
    files.give("/new/given", &sandbox.user("worker").unwrap()).unwrap();
    files.write("/team/file", b"", 0o644).unwrap();

    let text = "stat -c %u:%g /new /new/up /new/up/* /dev/shm /etc/hosts | uniq; stat -c '%u:%g %a' /new/setuid /new/given /team/file
        cat /dev/stdin > /dev/stderr";
    assert_eq!(world.sh(&mut sandbox, text), "0:0\n0:0 4755\n1000:1000 644\n0:50 644");
    Ok(())
}

fn owners_acls_and_capabilities_are_stored_as_the_sandbox_sees_them(world: &World) -> Outcome {
    // The owner may do all, and user 1000 alone among the others may read and run it.
    let acl = [
        &[2, 0, 0, 0][..],
        &[0x01, 0, 7, 0, 255, 255, 255, 255],
        &[0x02, 0, 5, 0, 0xE8, 0x03, 0, 0],
        &[0x04, 0, 0, 0, 255, 255, 255, 255],
        &[0x10, 0, 5, 0, 255, 255, 255, 255],
        &[0x20, 0, 0, 0, 255, 255, 255, 255],
    ];
    let xattrs = [("system.posix_acl_access".into(), acl.concat()), ("security.capability".into(), MAY_CHOWN.into())];
    let copies = world.folder();
    let size = std::fs::copy("/bin/busybox", copies.join("grep")).unwrap();
    let entry = Entry {
        path: RawPath("/app/grep".into()),
        kind: EntryKind::File { size },
        mode: 0o750,
        uid: 7,
        gid: 8,
        mtime: (1, 0),
        xattrs: BTreeMap::from(xattrs),
    };
    // In a pod, a file gives its capabilities only where setuid is asked for.
    let mut sandbox = world.backend.agent(&SandboxSpec { needs_setuid: true, ..world.spec() }).unwrap();
    sandbox.files().restore(std::slice::from_ref(&entry), Path::new("/app"), &copies).unwrap();
    let text = "stat -c %u:%g /app/grep; /app/grep CapEff /proc/self/status";
    assert_eq!(world.sh_as(&mut sandbox, "worker", text), "7:8\nCapEff:\t0000000000000001");

    world.sh(&mut sandbox, "rm /app/kept");
    let stored = world.folder();
    let changes = sandbox.changes(&Baseline::default(), &stored, ROOMY).unwrap();
    assert_eq!(find(&changes.entries, "/app/grep"), &entry);
    for path in ["/app", "/app/kept"] {
        let entry = find(&changes.entries, path);
        assert_eq!((entry.uid, entry.gid), (0, 0), "{path}");
    }
    assert_eq!(stored.join("app/grep").metadata().unwrap().uid(), rustix::process::geteuid().as_raw());

    let request = Export { source: Path::new("/app"), copy: &world.folder(), exclude: &|_| false, link_targets: &[] };
    let exported = sandbox.export(&request, &mut { ROOMY }).unwrap();
    let mut disarmed = entry;
    disarmed.xattrs.remove("security.capability");
    assert_eq!(find(&exported.entries, "/app/grep"), &disarmed);
    Ok(())
}

fn a_survey_goes_by_the_sandboxs_ids(world: &World) -> Outcome {
    let mut sandbox = world.agent();
    let text = "umask 027; for dir in /tmp /dev/shm; do cd $dir; touch own.txt group.txt closed.txt
        chown 1000 own.txt; chgrp 50 group.txt; done";
    world.sh(&mut sandbox, text);
    let mut readable = Vec::new();
    let mut visit = |seen: &Seen<'_>| {
        if seen.path().extension().is_some_and(|extension| extension == "txt") && seen.open().is_some() {
            readable.push(seen.path().display().to_string());
        }
        true
    };
    sandbox.survey(&sandbox.user("worker").unwrap(), &mut visit).unwrap();
    assert_eq!(readable, ["/tmp/group.txt", "/tmp/own.txt", "/dev/shm/group.txt", "/dev/shm/own.txt"]);
    Ok(())
}

fn a_program_that_only_its_owner_may_read_runs(world: &World) -> Outcome {
    let program = world.folder();
    let tool = world.folder().join("tool");
    for file in [&program.join("echo"), &tool] {
        std::fs::copy("/bin/busybox", file).unwrap();
        std::fs::set_permissions(file, PermissionsExt::from_mode(0o700)).unwrap();
    }
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o700)).unwrap();
    let backend = world.backend.with_tool(&tool, "/usr/local/bin/echo");
    let mut sandbox = backend.agent(&SandboxSpec { program: Some(&program), ..world.spec() }).unwrap();
    let text = format!("{PROGRAM_FOLDER}/echo program; /usr/local/bin/echo tool");
    assert_eq!(world.sh(&mut sandbox, &text), "program\ntool");
    Ok(())
}

fn find<'a>(entries: &'a [Entry], path: &str) -> &'a Entry {
    entries.iter().find(|entry| entry.path.0 == Path::new(path)).unwrap_or_else(|| panic!("no entry for {path}"))
}
