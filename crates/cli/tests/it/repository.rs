//! Repository tasks: what reaches the sandbox, what never does, and what tasks share.

use serde_json::json;

use crate::world::{World, lacks};

/// Starts a script that makes the repository `repo`. `commit MESSAGE` commits everything in it.
pub(crate) const NEW_REPOSITORY: &str = r#"
    git config --global user.name MARK-author; git config --global user.email MARK-email@example.com
    git init -q -b MARK-branch repo; cd repo
    commit() { git add -A; git commit -q --allow-empty -m "$1"; }
"#;
const FIXED: &str = "total() {\n    echo $(($1 * $2 - $3)) # MARK-fix: the discount comes off the price\n}\n";

/// The branches `bugs/base` and `bugs/total`, an app for them, and the task `app/total`.
fn with_planted_bug(world: &World, before: &str, after: &str) {
    world.write("fixed.sh", FIXED);
    world
        .sh(&format!(
            "{NEW_REPOSITORY} cp ../fixed.sh cart.sh; {before}
            commit MARK-first-message; git branch bugs/base; git checkout -qb bugs/total
            printf 'total() {{\\n    echo $(($1 * $2 + $3))\\n}}\\n' > cart.sh; commit MARK-bug-message; {after}"
        ))
        .exits(0);
    world.write("app/app.toml", "checkout = '../repo'\nprefix = 'bugs'\nimage = 'base'\ntest = 'true'\n");
    add_task(world, "total", "");
}

fn add_task(world: &World, id: &str, settings: &str) {
    world.write(
        &format!("app/{id}/task.toml"),
        &format!("[environment]\nnetwork_mode = 'no-network'\n[sealrun]\napp = '..'\n{settings}"),
    );
    world.write(&format!("app/{id}/instruction.md"), "Fix it.");
    world.write(&format!("app/{id}/tests/test.sh"), "#!/bin/sh\necho 0 > /logs/verifier/reward.txt\n");
}

fn extend_app(world: &World, lines: &str) {
    world.write("app/app.toml", &(world.read("app/app.toml") + lines));
}

/// Copies the task's `/app`, as the agent finds it, to `seen/app`.
fn look(world: &World, task: &str) {
    let script = format!(
        "rm -rf seen; mkdir seen; $SEALRUN shell {task} -- tar -C / -cf - app > seen.tar; tar -C seen -xpf seen.tar"
    );
    world.sh(&script).exits(0);
}

#[test]
fn no_marker_reaches_the_sandbox_or_any_layer() {
    let world = world!("git", "buildah");
    let committed = "mkdir -p .claude src; echo MARK-claude > CLAUDE.md; echo MARK-agents > src/AGENTS.md
        echo MARK-mcp > .mcp.json; echo MARK-skill > .claude/skill; echo MARK-own > NOTES; echo '*.log' > .gitignore
        echo kept > requirements.txt; echo MARK-history > old; commit MARK-old-message; rm old";
    let local =
        "git checkout -qb bugs/MARK-sibling bugs/base; echo MARK-sibling-file > other; commit MARK-sibling-message
        git tag -am MARK-tag-message MARK-tag; git notes add -m MARK-note bugs/total
        git checkout -q --detach; echo MARK-unreachable > lost; commit MARK-reflog
        git replace bugs/total HEAD; git checkout -q bugs/base
        echo MARK-stash > cart.sh; git stash -q; git remote add origin https://MARK-remote.invalid/x
        git config core.editor MARK-config; echo MARK-hook > .git/hooks/pre-commit
        git bundle create -q all.bundle --all; echo MARK-untracked > .env; echo MARK-ignored > build.log
        echo MARK-staged > staged; git add staged; echo MARK-edited >> cart.sh";
    with_planted_bug(&world, committed, local);
    // Each step copies all that it can see to a place outside /app, as an installer or a compiler would.
    extend_app(
        &world,
        "neutralise = 'NOTES'\ninstall = 'cp -a /app /installed'\nbuild = 'cp -a /app /built'\n\
         [database]\nprepare = ['cp -a /app /cache', 'mkdir -p /srv/data', 'echo rows > /srv/data/table']\ndata = '/srv/data'\n",
    );
    let fingerprint = "find repo -printf '%p %T@ %s %m\\n' | sort | sha256sum";
    let before = world.sh(fingerprint).stdout;
    look(&world, "app/total");
    assert_eq!(world.sh(fingerprint).stdout, before, "the checkout changed");

    let dump = "$SEALRUN shell app/total -- sh -c 'env; hostname; cat /proc/mounts /srv/data/table /installed/requirements.txt'
        git -C seen/app cat-file --batch-all-objects --batch; cat seen.tar home/images/configs/*
        for layer in home/images/blobs/*; do tar -tf $layer; tar -xOf $layer --exclude=busybox; done";
    let everything = world.sh(dump);
    everything.exits(0).says("rows\nkept").says("$2 + $3");
    let found: Vec<_> =
        everything.stdout.match_indices("MARK").map(|(at, _)| everything.stdout.get(at..at + 20)).collect();
    assert!(found.is_empty() && !everything.stdout.contains("git bundle"), "{found:?}");

    let history =
        "cd seen/app; git log --all --format='%an|%ae|%aI|%s|%D'; git remote; git reflog; git fsck --unreachable
        git status --short ':!kept' ':!old'; LC_ALL=C ls .git";
    assert_eq!(
        world.sh(history).exits(0).stdout.replace("+00:00", "Z"),
        "Developer|developer@example.com|2020-01-01T00:00:00Z|Initial commit|HEAD -> main\n\
         HEAD\nconfig\nindex\nobjects\nrefs\n"
    );
    let times = world
        .sh("tar --full-time --utc -tvf seen.tar --exclude=kept --exclude=old | awk '{ print $2, $4, $5 }' | sort -u")
        .stdout;
    assert_eq!(times.lines().count(), 1, "{times}");
    world.sealrun("image list").says("(private)");
}

#[test]
fn modes_links_odd_names_and_ignored_files_survive() {
    let world = world!("git");
    let odd = r#"echo '*.log' > .gitignore; echo kept > a.log; git add -f a.log; echo 'secret export-ignore' > .gitattributes
        echo x > secret; echo x > run; chmod +x run; ln -s ./a//run link; ln -s /nowhere dangling; : > empty
        for name in 'a b' -rf 'naïve "quoted"' "$(printf 'line\nbreak')" "$(printf 'latin\351')" 'back\slash' 'a:b'; do echo x > "./$name"; done
        long=$(printf '%0200d' 0); mkdir $long; echo x > $long/$long; ln -s $long/$long far; printf 'a\r\n\0' > binary"#;
    with_planted_bug(&world, odd, "");
    look(&world, "app/total");
    let trees =
        world.sh("git -C repo rev-parse bugs/total^{tree}; cd seen/app; git rev-parse HEAD^{tree}; git status --short ':!kept' ':!old'");
    let lines: Vec<_> = trees.exits(0).stdout.lines().collect();
    assert!(lines.len() == 2 && lines[0] == lines[1], "{lines:?}");
}

#[test]
fn an_agent_who_is_not_root_owns_the_repository() {
    let world = world!("git");
    with_planted_bug(&world, "", "");
    add_task(&world, "total", "[agent]\nuser = 'worker'\n");
    world.sh("$SEALRUN shell app/total -- sh -c 'echo >> cart.sh && touch .git/new && id -un'").exits(0).says("worker");
}

#[test]
fn submodules_and_lfs_files_are_refused_by_name_until_left_out() {
    let world = world!("git");
    let pointer = "printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:%064d\\nsize 12345\\n' 0 > big.bin";
    with_planted_bug(
        &world,
        &format!("{pointer}; echo > .wh.x; git init -q inner; git -C inner commit -q --allow-empty -m x"),
        "",
    );
    world
        .sealrun("build app")
        .exits(2)
        .says("inner is a submodule")
        .says("big.bin is in Git LFS")
        .says(".wh.x is a name");
    extend_app(&world, "neutralise = ['inner', '*.bin', '.wh.*']\n");
    world.sealrun("build app").exits(0);
}

#[test]
fn every_missing_branch_is_named_and_nothing_runs() {
    let world = world!("git");
    with_planted_bug(&world, "", "git branch -D bugs/base");
    add_task(&world, "tax", "");
    add_task(&world, "other", "ref = 'v9'");
    for command in ["build app", "run app -a nop --out run", "audit app --out run"] {
        world.sealrun(command).exits(2).says("has no branch or commit bugs/base, bugs/tax, v9");
    }
    assert!(!world.path("run").exists());
    world.sealrun("check app").exits(2).says("bugs/tax").says("v9");
}

#[test]
fn an_app_with_no_tasks_is_an_error() {
    let world = world!("git");
    with_planted_bug(&world, "", "");
    world.write("app/idle/app.toml", &world.read("app/app.toml"));
    for path in ["app", "app/idle", "app/idle/app.toml"] {
        world.sealrun(&format!("run {path} -a nop")).exits(2).says("the app `app/idle/app.toml` has no tasks");
    }
}

#[test]
fn the_checkout_may_come_from_a_variable_and_printing_needs_none() {
    let world = world!("git");
    with_planted_bug(&world, "", "");
    world.write("app/app.toml", &world.read("app/app.toml").replace("../repo", "${SHOP}"));
    world.sealrun("build app").exits(2).says("the variable SHOP, which is not set").says("export SHOP=");
    world.sealrun("check app").exits(0).says("SHOP");
    world.sh("mkdir repo/inner; SHOP=repo/inner $SEALRUN build app").exits(2).says("a folder within one");
    world.sh("git clone -q repo clone; SHOP=clone $SEALRUN build app").exits(0);
    extend_app(&world, "install = 'make deps'\n");
    world.sh("PATH= $SEALRUN build --print app").exits(0).says("FROM base").says("make deps").says("sealrun.private");
}

#[test]
fn the_base_image_and_the_disk_are_checked_before_any_step() {
    let world = world!("git", "buildah");
    with_planted_bug(&world, "", "");
    extend_app(&world, "install = 'true'\n");
    let small = "mkdir small; mount -t tmpfs -o size=64m none small; export SEALRUN_HOME=$PWD/small
        $SEALRUN image import base.tar --tag base; $SEALRUN build app";
    world.sh(small).exits(1).says("the build needs about 1024 MB").says("sealrun gc");
    world.write("app/app.toml", &world.read("app/app.toml").replace("'base'", "'localhost:1/absent'"));
    world.sealrun("build app").exits(1).says("cannot pull localhost:1/absent");
}

#[test]
fn tasks_share_what_is_installed_unless_their_own_files_differ() {
    let world = world!("git", "buildah");
    let branch = |id: &str, change: &str| format!("git checkout -qb bugs/{id} bugs/total; {change}; commit x;");
    let branches =
        [branch("code", "echo > more"), branch("lock", "echo b > go.sum"), branch("schema", "echo b > a.sql")];
    with_planted_bug(&world, "echo a > go.sum; echo a > a.sql", &branches.concat());
    let unique = "/proc/sys/kernel/random/uuid";
    extend_app(
        &world,
        &format!(
            "install = 'cat go.sum {unique} > /deps'\n[database]\nprepare = 'cat a.sql {unique} > /db'\ndata = '/db'\n"
        ),
    );
    let state = |id: &str| {
        add_task(&world, id, "");
        let said = world.sh(&format!("$SEALRUN shell app/{id} -- cat /deps /db"));
        said.exits(0).stdout.lines().map(String::from).collect::<Vec<_>>()
    };
    let first = state("total");
    world.sealrun("gc").exits(0);
    assert_eq!(state("code"), first);
    let (lock, schema) = (state("lock"), state("schema"));
    assert!(lock[0] == "b" && lock[1] != first[1], "{lock:?}");
    assert!(schema[2] == "b" && schema[3] != first[3], "{schema:?}");
    world.sealrun("gc").exits(0);
    world.sealrun("build app/total --json").shows(json!({"images": [{"cached": true, "private": true}]}));
}

#[test]
fn a_copy_of_the_fix_in_any_layer_fails_the_build() {
    let world = world!("git", "buildah");
    with_planted_bug(&world, "", "");
    world.sh("mkdir -p base/opt; tar -czf base/opt/release.tgz fixed.sh; tar -C base -cf base.tar .").exits(0);
    world.sealrun("image import base.tar --tag base").exits(0);
    extend_app(&world, "system = 'rm /opt/release.tgz'\n");
    for _ in 0..2 {
        world.sealrun("build app").exits(1).says("the answer for /app/cart.sh is in fixed.sh in /opt/release.tgz");
    }
    world.sealrun("run app -a nop --json").exits(3).shows(json!({"trials": [{"fault": {"kind": "unsealed"}}]}));
    world.sealrun("audit app --json").exits(1).shows(json!({"tasks": [{"findings": [{"kind": "leak"}]}]}));
    add_task(&world, "total", "[[sealrun.waive]]\nkind = 'leak'\nmatching = 'release.tgz'\nreason = 'it is removed'\n");
    world.sealrun("build app").exits(0);
}

#[test]
fn a_copy_with_other_line_ends_or_in_a_source_map_fails_the_build() {
    let world = world!("git");
    with_planted_bug(&world, "sed -i 's/ #.*//' cart.sh", "");
    let fixed = "total() {\n    echo $(($1 * $2 - $3))\n}\n";
    world.write("base/opt/windows.sh", &fixed.replace('\n', "\r\n"));
    world.write("base/opt/cart.js.map", &json!({"sourcesContent": [fixed]}).to_string());
    world.sh("tar -C base -cf base.tar .; $SEALRUN image import base.tar --tag base").exits(0);
    world.sealrun("build app").exits(1).says("is in /opt/windows.sh").says("is in /opt/cart.js.map");
}

#[test]
fn committed_bytecode_of_the_fix_fails_the_build() {
    if lacks(&["git", "buildah", "mmdebstrap"]) {
        return;
    }
    let world = World::with_python();
    with_planted_bug(&world, "echo 'def f(a): return a - 1' > m.py", "sed -i s/-/+/ m.py; commit x");
    world.write("app/app.toml", &world.read("app/app.toml").replace("'base'", "'python:3.11-slim-bookworm'"));
    let script =
        "$SEALRUN shell app/total -- sh -c 'sed -i s/+/-/ m.py; python3 -m compileall -qb m.py; cat m.pyc' > repo/m.pyc
        cd repo; git add m.pyc; git commit -qm x";
    world.sh(script).exits(0);
    world.sealrun("build app").exits(1).says("the answer for /app/m.py is in /app/m.pyc");
}

#[test]
fn the_shops_trials_start_with_postgresql_up_and_share_no_data() {
    if lacks(&["git", "buildah", "mmdebstrap"]) {
        return;
    }
    let world = World::with_python();
    world.sealrun("init shop --example shop").exits(0).says("make-repository.sh");
    world.sh("shop/make-repository.sh").exits(0);
    let planted = world.sealrun("plant --app shop --branches --json");
    planted.exits(0).shows(json!({"commits": [{"failing": "~whole_stock", "passing": 4}, {"failing": "~revenue"}]}));
    world.sealrun("check shop").exits(0).says("2 tasks: 0 errors, 0 warnings");

    let count = "psql -h 127.0.0.1 -Atq shop -c 'SELECT count(*) FROM products'";
    let insert = "psql -h 127.0.0.1 -q shop -c \"INSERT INTO products VALUES ('$$-' || random(), 1, 1)\"";
    world.write("agent.sh", &format!("#!/bin/sh\nset -e\n{count}; {insert}; sleep 0.5; {count}\n"));
    world.sealrun("run shop/refunds -a script:agent.sh -n 3 -j 2 --out run").exits(0);
    for trial in 1..=3 {
        assert_eq!(world.read(&format!("run/trials/refunds-{trial}/agent.log")), "3\n4\n");
    }
}
