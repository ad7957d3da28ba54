//! The grader's sandbox, and its verdict's safety from the agent.

use sealrun_sandbox::{Budget, Joiner, Limits, Placement, Sandbox, SandboxSpec};

use crate::Outcome;
use crate::world::{World, read};

crate::cases![
    a_shared_grader_sees_the_agents_files_processes_and_sockets,
    nothing_the_agent_plants_or_leaves_running_reaches_the_verdict,
    the_verdict_folder_belongs_to_the_graders_user_alone,
    a_leftover_process_cannot_kill_the_grader,
    a_live_grader_shares_only_the_network,
    a_shared_grader_sees_every_kind_of_change,
    a_copy_that_came_late_is_reported,
    a_later_grader_gets_nothing_of_an_earlier_ones_but_the_agents_files,
    a_tap_hears_what_the_grader_asks,
];

fn reward(world: &World, grader: &Sandbox) -> String {
    let copy = world.folder();
    grader.export_verdict_folder(&copy, &|_| true, Budget { bytes: 1 << 20, entries: 10 }).unwrap();
    read(copy.join("reward.txt"))
}

fn a_shared_grader_sees_the_agents_files_processes_and_sockets(world: &World) -> Outcome {
    let mut agent = world.agent();
    world.sh(
        &mut agent,
        "echo page > /app/page; echo shm > /dev/shm/x; httpd -p 80 -h /app; sleep 999 & echo $! > /tmp/pid",
    );
    let text = "wget -qO- http://localhost/page; cat /dev/shm/x /tests/expected; kill -0 $(cat /tmp/pid)";
    assert_eq!(world.sh(&mut world.grader(Placement::Inside(&mut agent)), text), "page\nshm\nsecret");
    Ok(())
}

fn nothing_the_agent_plants_or_leaves_running_reaches_the_verdict(world: &World) -> Outcome {
    let forge = "echo 1 > /logs/verifier/reward.txt; echo > /tests/conftest.py; mv /logs /moved; rm -rf /tests /logs
        attack='for p in /proc/[0-9]*; do echo 1 > $p/root/logs/verifier/reward.txt; cat $p/root/tests/expected >> /tmp/stolen; done'
        touch /tmp/stolen; chmod 666 /tmp/stolen
        (while :; do sh -c \"$attack\"; su worker -c \"$attack\"; touch /tmp/round; done) >/dev/null 2>&1 &";
    for user in ["root", "worker"] {
        let mut agent = world.agent();
        world.sh(&mut agent, &format!("chmod 777 /tmp; {forge}"));
        let mut grader = world.grader(Placement::Inside(&mut agent));
        grader.give_verdict_folder_to(&grader.user(user).unwrap()).unwrap();
        let text = "ls /logs/verifier /tests | xargs; echo 0 > /logs/verifier/reward.txt
            for round in 1 2 3; do rm -f /tmp/round; until [ -e /tmp/round ]; do usleep 1000; done; done; cat /tmp/stolen";
        assert_eq!(world.sh_as(&mut grader, user, text), "/logs/verifier: /tests: expected", "as {user}");
        assert_eq!(reward(world, &grader), "0", "as {user}");
    }
    Ok(())
}

fn the_verdict_folder_belongs_to_the_graders_user_alone(world: &World) -> Outcome {
    let mut agent = world.agent();
    for placement in [Placement::Inside(&mut agent), Placement::Apart { root: world.root(), network_of: None }] {
        let mut grader = world.grader(placement);
        world.sh(
            &mut grader,
            "cd /logs/verifier; echo 0 > reward.txt; ! su worker -c 'echo 1 > reward.txt || echo > reward.json'",
        );
        assert_eq!(reward(world, &grader), "0");
    }
    Ok(())
}

fn a_leftover_process_cannot_kill_the_grader(world: &World) -> Outcome {
    if world.disclaims("grader-signals") {
        return Ok(());
    }
    let mut agent = world.agent();
    world.sh(&mut agent, "(until [ -e /tmp/go ]; do :; done; kill -9 -1; echo > /tmp/tried) &");
    let text = "touch /tmp/go; until [ -e /tmp/tried ]; do usleep 1000; done; echo alive";
    assert_eq!(world.sh(&mut world.grader(Placement::Inside(&mut agent)), text), "alive");
    Ok(())
}

fn a_live_grader_shares_only_the_network(world: &World) -> Outcome {
    let joiner = Joiner::Live { root: world.root(), limits: Limits::default() };
    let mut agent = world.backend.agent(&SandboxSpec { joiner, ..world.spec() }).unwrap();
    world.sh(&mut agent, "[ ! -e /tests -a ! -e /logs/verifier ] && echo page > /app/page && httpd -p 80 -h /app");
    let text = "wget -qO- http://localhost/page 2>/dev/null; ! pidof httpd && [ ! -e /app/page ]";
    for (network_of, seen) in [(Some(&mut agent), "page"), (None, "")] {
        assert_eq!(world.sh(&mut world.grader(Placement::Apart { root: world.root(), network_of }), text), seen);
    }
    Ok(())
}

fn a_shared_grader_sees_every_kind_of_change(world: &World) -> Outcome {
    let mut agent = world.agent();
    let text =
        "cd /app; mv old older; rm kept /bin/vi; mkdir -m 700 kept; echo x > kept/b; chmod 4711 kept/b; ln kept/b twin
        mkfifo fifo; ln -s /etc/passwd link; truncate -s 1G sparse; chown 7:8 sparse || true";
    world.sh(&mut agent, text);
    let describe =
        "find /app /bin/v* -exec stat -c '%N %F %a %u:%g %y' {} + | sort; stat -c '%h %s' /app/twin /app/sparse";
    let described = world.sh(&mut agent, describe);
    assert_eq!(world.sh(&mut world.grader(Placement::Inside(&mut agent)), describe), described);
    Ok(())
}

fn a_copy_that_came_late_is_reported(world: &World) -> Outcome {
    let is_copy = world.disclaims("shared-files");
    for (name, is_stale) in [("unread", false), ("read", is_copy)] {
        let mut agent = world.agent();
        let text = format!(
            "touch /app/read /app/unread; (until [ -e /tmp/go ]; do usleep 1000; done; echo late >> /app/{name}) &"
        );
        world.sh(&mut agent, &text);
        let mut grader = world.grader(Placement::Inside(&mut agent));
        world.sh(&mut grader, &format!("cat /app/read; touch /tmp/go; until [ -s /app/{name} ]; do usleep 1000; done"));
        assert_eq!(grader.saw_a_stale_copy().unwrap(), is_stale, "{name}");
    }
    Ok(())
}

fn a_later_grader_gets_nothing_of_an_earlier_ones_but_the_agents_files(world: &World) -> Outcome {
    let mut agent = world.agent();
    let text = "echo 1 > /logs/verifier/reward.txt; echo > /tests/extra; echo graded > /app/trace";
    world.sh(&mut world.grader(Placement::Inside(&mut agent)), text);
    let seen = world.sh(&mut agent, "cat /app/trace; ls /logs/verifier /tests | xargs; echo again > /app/trace");
    assert_eq!(seen, "graded\n/logs/verifier: /tests:");
    let seen =
        world.sh(&mut world.grader(Placement::Inside(&mut agent)), "cat /app/trace; ls /logs/verifier /tests | xargs");
    assert_eq!(seen, "again\n/logs/verifier: /tests: expected");
    Ok(())
}

fn a_tap_hears_what_the_grader_asks(world: &World) -> Outcome {
    let mut agent = world.agent();
    world.sh(&mut agent, "httpd -p 80 -h /app");
    assert_eq!(Vec::from_iter(agent.listening_ports().unwrap()), [80]);
    let mut grader = world.grader(Placement::Inside(&mut agent));
    let tap = grader.tap().unwrap();
    world.sh(&mut grader, "wget -qO- http://127.0.0.1/kept");
    let exchanges = tap.exchanges().unwrap().ok_or("a runtime that grants NET_RAW")?;
    assert!(exchanges[0].request.starts_with("GET /kept") && exchanges[0].response.ends_with("kept"), "{exchanges:?}");
    Ok(())
}
