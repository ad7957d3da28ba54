//! Files going into and coming out of a sandbox.

use std::path::{Path, PathBuf};

use sealrun_sandbox::{Budget, ChangeKind, Changes, Export, Exported, Sandbox};

use crate::Outcome;
use crate::world::{World, read};

crate::cases![
    changes_since_the_baseline_are_listed,
    what_the_host_wrote_before_the_baseline_is_no_change,
    stored_changes_restore_the_same_files,
    changes_past_the_budget_are_marked_incomplete,
    an_export_follows_the_images_links_but_never_the_agents,
    writing_into_a_sandbox_never_follows_a_link_out,
    a_very_deep_tree_is_removed,
];

const ROOMY: Budget = Budget { bytes: 1 << 26, entries: 10_000 };

fn export(world: &World, sandbox: &Sandbox, source: &str) -> (Exported, PathBuf) {
    let copy = world.folder().join("copy");
    let exclude = |path: &Path| path.ends_with("excluded");
    let request = Export { source: Path::new(source), copy: &copy, exclude: &exclude, link_targets: &[source.into()] };
    (sandbox.export(&request, &mut { ROOMY }).unwrap(), copy)
}

fn changes_since_the_baseline_are_listed(world: &World) -> Outcome {
    let mut sandbox = world.agent();
    world.sh(&mut sandbox, "cd /app; echo 1 > untouched; echo 1 > edited; echo 1 > dropped");
    let baseline = sandbox.baseline().unwrap();
    world.sh(&mut sandbox, "cd /app; echo 2 > edited; echo > new; rm -r dropped old /bin/vi; mkdir old; chmod +x kept");
    let changes = sandbox.changes(&baseline, &world.folder(), ROOMY).unwrap();
    let listed: Vec<_> =
        changes.changed.iter().map(|change| (change.path.0.to_str().unwrap(), change.change)).collect();
    let (added, modified, deleted) = (ChangeKind::Added, ChangeKind::Modified, ChangeKind::Deleted);
    let expected = [
        ("/app/dropped", deleted),
        ("/app/edited", modified),
        ("/app/kept", modified),
        ("/app/new", added),
        ("/app/old/a", deleted),
        ("/bin/vi", deleted),
    ];
    assert_eq!(listed, expected);
    Ok(())
}

fn what_the_host_wrote_before_the_baseline_is_no_change(world: &World) -> Outcome {
    for path in ["/solution/deep/solve.sh", "/project/new", "/app/old"] {
        let mut sandbox = world.agent();
        sandbox.files().write(path, b"text", 0o644).unwrap();
        let baseline = sandbox.baseline().unwrap();
        world.sh(&mut world.grader(sealrun_sandbox::Placement::Inside(&mut sandbox)), "true");
        assert_eq!(sandbox.changes(&baseline, &world.folder(), ROOMY).unwrap().changed, [], "{path}");
    }
    Ok(())
}

fn stored_changes_restore_the_same_files(world: &World) -> Outcome {
    let mut first = world.agent();
    let text = r#"cd /app; rm -r old kept; mkdir -m 700 old kept; echo x > old/b; chmod 4711 old/b; ln old/b twin; mkfifo fifo
        ln -s /etc/passwd link; echo odd > "$(printf 'a\377\nb')"; truncate -s 5G sparse; chown 7:8 sparse || true"#;
    world.sh(&mut first, text);
    let copies = world.folder();
    let stored =
        serde_json::to_string(&first.changes(&sealrun_sandbox::Baseline::default(), &copies, ROOMY).unwrap()).unwrap();
    let changes: Changes = serde_json::from_str(&stored).unwrap();
    assert!(changes.complete);
    assert!(!copies.join("app/link").exists());

    let mut second = world.agent();
    second.files().restore(&changes.entries, Path::new("/"), &copies).unwrap();
    let describe =
        "find /app -exec stat -c '%N %F %a %u:%g %y' {} + | sort; stat -c '%h %s' /app/twin /app/sparse; cat /app/a*";
    assert_eq!(world.sh(&mut second, describe), world.sh(&mut first, describe));
    Ok(())
}

fn changes_past_the_budget_are_marked_incomplete(world: &World) -> Outcome {
    let mut sandbox = world.agent();
    world.sh(&mut sandbox, "seq 100000 > /app/big; echo small > /app/small");
    let copies = world.folder();
    let changes =
        sandbox.changes(&sealrun_sandbox::Baseline::default(), &copies, Budget { bytes: 100_000, ..ROOMY }).unwrap();
    assert_eq!((changes.complete, changes.changed.len()), (false, 2));
    assert_eq!(read(copies.join("app/small")), "small");
    Ok(())
}

fn an_export_follows_the_images_links_but_never_the_agents(world: &World) -> Outcome {
    let mut sandbox = world.agent();
    let text =
        "cd /app; ln -s kept near; ln -s /etc/passwd far; ln -s ../etc up; ln -s .. old/top; ln -s old/top/../etc sly
        mkfifo fifo; echo > excluded";
    world.sh(&mut sandbox, text);
    let (exported, _) = export(world, &sandbox, "/app");
    let skipped: Vec<_> = exported.skipped.iter().map(|skip| skip.path.0.to_str().unwrap()).collect();
    assert_eq!(skipped, ["/app/far", "/app/fifo", "/app/sly", "/app/up"]);
    let taken: Vec<_> = exported.entries.iter().map(|entry| entry.path.0.to_str().unwrap()).collect();
    assert_eq!(taken, ["/app", "/app/kept", "/app/near", "/app/old", "/app/old/a", "/app/old/top"]);

    for source in ["/app/far", "/app/up/passwd", "/project/up/passwd"] {
        let (exported, copy) = export(world, &sandbox, source);
        assert_eq!((exported.entries.len(), exported.skipped.len(), copy.exists()), (0, 1, false), "{source}");
    }
    assert_eq!(read(export(world, &sandbox, "/project/kept").1), "kept");
    Ok(())
}

fn writing_into_a_sandbox_never_follows_a_link_out(world: &World) -> Outcome {
    let outside = world.folder();
    let mut sandbox = world.agent();
    world.sh(&mut sandbox, &format!("mkdir -p {0}; ln -s ../../../../../../../..{0} /app/out", outside.display()));
    sandbox.files().write("/app/out/file", b"inside", 0o644).unwrap();
    assert_eq!(world.sh(&mut sandbox, "cat /app/out/file"), "inside");
    assert_eq!(std::fs::read_dir(outside).unwrap().count(), 0);
    Ok(())
}

fn a_very_deep_tree_is_removed(world: &World) -> Outcome {
    let mut sandbox = world.agent();
    let deep = "d/".repeat(500);
    world.sh(
        &mut sandbox,
        &format!("cd /tmp; mkdir top; for i in $(seq 12); do mkdir -p n/{deep}; mv top n/{deep}; mv n top; done"),
    );
    assert!(!sandbox.changes(&sealrun_sandbox::Baseline::default(), &world.folder(), ROOMY).unwrap().complete);
    sandbox.files().remove("/tmp/top").unwrap();
    assert_eq!(world.sh(&mut sandbox, "ls /tmp"), "");
    Ok(())
}
