//! What tasks that were written for Harbor expect of a container.

use std::path::Path;
use std::time::Duration;

use sealrun_sandbox::{
    Baseline, Budget, Cancel, Capture, Command, Ending, GraderEnding, Limits, Placement, Root, Sandbox, SandboxSpec,
    User, VerdictAccess,
};

use crate::Outcome;
use crate::link::wait_until;
use crate::world::{World, install_from_host, read, script};

crate::cases![
    a_shared_grader_sees_the_agents_dev,
    the_hosts_file_can_be_edited_but_not_replaced,
    logs_keeps_the_images_owner,
    a_sparse_file_may_be_larger_than_the_storage_limit,
    a_timeout_can_spare_what_is_in_the_background,
    a_grader_reads_its_own_output_as_it_runs,
    what_other_users_put_in_the_verdict_folder_is_reported,
    only_a_shared_grader_that_is_root_ignores_setuid,
    an_entry_points_end_is_reported,
    an_entry_point_is_pid_1,
    a_grader_is_killed_with_the_entry_point_and_the_next_one_runs,
];

const ROOMY: Budget = Budget { bytes: 1 << 26, entries: 10_000 };

fn grade(world: &World, grader: &mut Sandbox, text: &str) -> (GraderEnding, String) {
    let log = world.folder().join("log");
    let capture = Capture::create(&log).unwrap();
    let ended = grader.run_grader(&script(text), VerdictAccess::EveryUser, &capture, &Cancel::default()).unwrap();
    capture.finish().unwrap();
    (ended, read(log))
}

fn a_shared_grader_sees_the_agents_dev(world: &World) -> Outcome {
    if world.disclaims("shared-files") {
        return Err(crate::OTHER_BACKEND);
    }
    let mut agent = world.agent();
    world.sh(&mut agent, "syslogd -O /tmp/messages; until [ -S /dev/log ]; do usleep 1000; done");
    let text = "logger heard; until grep -q heard /tmp/messages; do usleep 1000; done";
    world.sh(&mut world.grader(Placement::Inside(&mut agent)), text);
    Ok(())
}

fn the_hosts_file_can_be_edited_but_not_replaced(world: &World) -> Outcome {
    let edit = "! sed -i '$a 10.0.0.1 lost' /etc/hosts && ! rm /etc/hosts && echo '127.0.0.1 db' >> /etc/hosts";
    let mut agent = world.agent();
    agent.files().write("/etc/hosts", b"127.0.0.1 api\n", 0o644).unwrap();
    let baseline = agent.baseline().unwrap();
    world.sh(&mut agent, edit);
    let copies = world.folder();
    let changes = agent.changes(&baseline, &copies, ROOMY).unwrap();
    assert!(changes.changed.iter().any(|change| change.path.0 == Path::new("/etc/hosts")));

    let mut copy = world.agent();
    copy.files().restore(&changes.entries, Path::new("/"), &copies).unwrap();
    world.sh(&mut copy, "! rm /etc/hosts");
    for sandbox in [&mut agent, &mut copy] {
        let seen = world.sh(&mut world.grader(Placement::Inside(sandbox)), "grep -wE 'api|db|lost' /etc/hosts");
        assert_eq!(seen, "127.0.0.1 api\n127.0.0.1 db");
    }
    Ok(())
}

fn logs_keeps_the_images_owner(world: &World) -> Outcome {
    // Only here can a case add a layer to the image.
    if !world.is_local() {
        return Err(crate::OTHER_BACKEND);
    }
    let layer = world.folder();
    std::fs::create_dir(layer.join("logs")).unwrap();
    std::os::unix::fs::chown(layer.join("logs"), Some(1000), Some(50)).unwrap();
    let layers = [world.root().layers, &[layer]].concat();
    let mut agent =
        world.backend.agent(&SandboxSpec { root: Root { layers: &layers, name: "" }, ..world.spec() }).unwrap();
    let seen = world.sh_as(&mut agent, "worker", "echo > /logs/app.log; stat -c '%u:%g' /logs; stat -c %a /logs/agent");
    assert_eq!(seen, "1000:50\n777");
    Ok(())
}

fn a_sparse_file_may_be_larger_than_the_storage_limit(world: &World) -> Outcome {
    let mut agent = world.limited(Limits { storage_bytes: 20 << 20, ..Limits::default() });
    assert_eq!(world.sh(&mut agent, "truncate -s 20G /app/disk; stat -c %s /app/disk"), (20_u64 << 30).to_string());
    assert!(agent.changes(&Baseline::default(), &world.folder(), ROOMY).unwrap().complete);
    // A pod has the seccomp profile of its runtime.
    if world.backend.abilities().privileged_guests {
        install_from_host(&agent, "/usr/bin/fallocate");
        let text = "cd /app; /usr/bin/fallocate -l 1M small && /usr/bin/fallocate -p -l 1G disk
            /usr/bin/fallocate -l 30M large 2>&1 | grep -c 'No space left'";
        assert_eq!(world.sh(&mut agent, text), "1");
    }
    Ok(())
}

fn a_timeout_can_spare_what_is_in_the_background(world: &World) -> Outcome {
    let mut agent = world.agent();
    let text = "setsid sleep 901 & sleep 902 & (sleep 903 &); sh -c 'touch /tmp/ready; exec sleep 904' | sleep 905";
    let files = agent.files().clone();
    let command = Command { spares_background: true, ..script(text) };
    let control = sealrun_sandbox::Control { input: &[], stop: &|| files.exists("/tmp/ready") };
    assert_eq!(agent.run_controlled(&command, control, &world.capture(), &Cancel::default()).unwrap(), Ending::Stopped);
    let command =
        Command { timeout: Some(Duration::from_millis(100)), spares_background: true, ..script("sleep 906; :") };
    assert_eq!(world.try_run(&mut agent, &command).unwrap().0, Ending::TimedOut);
    let sleepers = "ps -o stat,args | grep '^S *sleep 9' | cut -d9 -f2 | sort | xargs";
    wait_until(|| world.sh(&mut agent, sleepers) == "01 02 03");
    assert_eq!(agent.processes().unwrap(), 3);
    Ok(())
}

fn a_grader_reads_its_own_output_as_it_runs(world: &World) -> Outcome {
    let mut agent = world.agent();
    for placement in [Placement::Inside(&mut agent), Placement::Apart { root: world.root(), network_of: None }] {
        let mut grader = world.grader(placement);
        let (ended, output) =
            grade(world, &mut grader, "echo PASSED >&2; n=$(grep -c PASSED /logs/verifier/test-stdout.txt); echo $n");
        assert_eq!((ended.ending, &output[..]), (Ending::Exited(0), "PASSED\n1"));
        assert_eq!(grader.export_verdict_folder(&world.folder(), &|_| true, ROOMY).unwrap().entries, []);

        let (_, output) = grade(world, &mut grader, "printf first; dd if=/dev/zero bs=1M count=80 2>&-; printf last");
        let cut = format!("cut {} of {} bytes", (71 << 20) + 9, (80 << 20) + 9);
        assert!(output.starts_with("first") && output.ends_with("last") && output.contains(&cut));
    }
    Ok(())
}

fn what_other_users_put_in_the_verdict_folder_is_reported(world: &World) -> Outcome {
    let table: [(&str, &[(&str, bool)]); 8] = [
        (
            "echo 0 > own; mv own reward.txt; touch probe; rm probe; ! other 'echo 1 > reward.txt || rm -f reward.txt'",
            &[],
        ),
        ("other 'echo {} > new; mv new ctrf.json'", &[("ctrf.json", false)]),
        ("other 'echo > report'; echo failed > report; cat report", &[("report", true)]),
        ("other 'echo > report'; cat report; other 'rm report'; echo > report", &[("report", true)]),
        ("other 'ln -s reward.json log'; other 'rm log'", &[("log", true)]),
        ("other 'mkdir junit.xml'", &[("junit.xml", true)]),
        ("chmod 777 .; other 'echo 1 > reward.txt'; cat reward.txt", &[]),
        ("! other 'ls || cat test-stdout.txt'", &[]),
    ];
    let mut agent = world.agent();
    for (text, wanted) in table {
        let mut grader = world.grader(Placement::Inside(&mut agent));
        let (ended, output) =
            grade(world, &mut grader, &format!("other() {{ su worker -c \"$1\"; }}; cd /logs/verifier; {text}"));
        assert_eq!(ended.ending, Ending::Exited(0), "{text}\n{output}");
        let found: Vec<_> = ended.foreign.iter().map(|entry| (&entry.name[..], entry.may_have_swayed)).collect();
        assert_eq!(found, wanted, "{text}");
    }
    let command = script("cd /logs/verifier; ! su worker -c 'echo > report' && echo > given && chown 1000 given");
    let mut grader = world.grader(Placement::Inside(&mut agent));
    let ended = grader.run_grader(&command, VerdictAccess::GraderOnly, &world.capture(), &Cancel::default()).unwrap();
    assert_eq!(ended, GraderEnding { ending: Ending::Exited(0), foreign: Vec::new() });
    Ok(())
}

fn only_a_shared_grader_that_is_root_ignores_setuid(world: &World) -> Outcome {
    let mut agent = world.agent();
    assert!(!agent.ignores_setuid(&User::root()));
    install_from_host(&agent, "/usr/bin/id");
    world.sh(&mut agent, "chmod u+s /usr/bin/id");
    let mut grader = world.grader(Placement::Inside(&mut agent));
    assert!(grader.ignores_setuid(&User::root()) && !grader.ignores_setuid(&grader.user("worker").unwrap()));
    assert_eq!(world.sh(&mut grader, "su worker -c '/usr/bin/id -u'"), "1000");
    assert_eq!(world.sh_as(&mut grader, "worker", "/usr/bin/id -u"), "0");
    Ok(())
}

fn with_entry_point(world: &World) -> Sandbox {
    let mut agent = world.agent();
    let text = "echo $$ > /tmp/new; mv /tmp/new /tmp/pid; until [ -e /tmp/end ]; do usleep 1000; done; exit 7";
    agent.start_entry_point(&script(text), &world.capture()).unwrap();
    wait_until(|| agent.files().exists("/tmp/pid"));
    agent
}

fn an_entry_points_end_is_reported(world: &World) -> Outcome {
    let mut agent = with_entry_point(world);
    assert_eq!(agent.entry_point_ending().unwrap(), None);
    agent.files().write("/tmp/end", b"", 0o644).unwrap();
    wait_until(|| agent.entry_point_ending().unwrap() == Some(Ending::Exited(7)));
    assert_eq!(world.sh(&mut agent, "cat /proc/self/comm"), "cat");

    let mut agent = with_entry_point(world);
    agent.kill_processes().unwrap();
    assert_eq!((agent.entry_point_ending().unwrap(), agent.processes().unwrap()), (None, 0));

    let mut agent = world.agent();
    assert!(agent.start_entry_point(&Command { argv: vec!["absent".into()], ..script("") }, &world.capture()).is_err());
    assert_eq!(world.sh(&mut agent, "cat /proc/self/comm"), "cat");
    Ok(())
}

fn an_entry_point_is_pid_1(world: &World) -> Outcome {
    if !world.is_local() {
        return Err(crate::OTHER_BACKEND);
    }
    let mut agent = with_entry_point(world);
    let text = "cat /tmp/pid /proc/1/comm; grep -c ' /proc/sys ro,' /proc/self/mountinfo; kill -9 1; ! pidof init
        ! unshare -p true 2>&-; sleep 900 & echo $! > /tmp/server";
    let seen = world.sh(&mut agent, text);
    assert!(seen.starts_with("1\nsh\n") && !seen.ends_with('0'), "{seen}");
    // The entry point adopts this orphan, and it is still the command's.
    let command = Command { timeout: Some(Duration::from_millis(300)), ..script("(setsid sleep 901 &); sleep 902") };
    assert_eq!(world.try_run(&mut agent, &command).unwrap().0, Ending::TimedOut);
    let running: Vec<String> = agent.process_list().unwrap().into_iter().map(|process| process.command).collect();
    assert!(!running.contains(&"sleep 901".into()) && running.contains(&"sleep 900".into()), "{running:?}");
    let text = "cat /proc/1/comm /proc/$(cat /tmp/server)/comm";
    assert_eq!(world.sh(&mut world.grader(Placement::Inside(&mut agent)), text), "sh\nsleep");
    assert_eq!(agent.entry_point_ending().unwrap(), None);

    assert_eq!(world.try_run(&mut agent, &script("touch /tmp/end; sleep 999")).unwrap().0, Ending::Signalled(9));
    assert_eq!((agent.entry_point_ending().unwrap(), agent.processes().unwrap()), (Some(Ending::Exited(7)), 0));
    Ok(())
}

fn a_grader_is_killed_with_the_entry_point_and_the_next_one_runs(world: &World) -> Outcome {
    if !world.is_local() {
        return Err(crate::OTHER_BACKEND);
    }
    let mut agent = with_entry_point(world);
    let (ended, _) = grade(world, &mut world.grader(Placement::Inside(&mut agent)), "touch /tmp/end; sleep 999");
    assert_eq!((ended.ending, agent.entry_point_ending().unwrap()), (Ending::Signalled(9), Some(Ending::Exited(7))));
    assert_eq!(world.sh(&mut world.grader(Placement::Inside(&mut agent)), "cat /tests/expected"), "secret");
    Ok(())
}
