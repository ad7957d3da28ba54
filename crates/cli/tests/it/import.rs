//! `sealrun import`. No cluster is started: the converted graders meet a script that answers as kubectl would.

use serde_json::{Value, json};

use crate::world::{World, assert_some_fits, lacks};

const BENCH: &str = "script:\n- prompt: Give the till two replicas.\nverifier: check.sh\n";
const PASSES: &str = "#!/bin/bash\nkubectl get deployment till\n";
const DOCKERFILE: &str = "FROM python:3.11-slim-bookworm\nWORKDIR /app\nCOPY . .\n";
const GRADER: &str = r#"from pathlib import Path

from arena.api.types import GradingResult
import sums


def grade(transcript: str) -> GradingResult:
    """The transcript is not needed."""
    if not Path("/app/total").exists():
        return GradingResult(score=0, subscores={"ran": 0}, weights={"ran": 1}, feedback="there is no total")
    total = int(Path("/app/total").read_text())
    subscores = {"exists": True, "near": abs(total - sums.of("/app/bills")) < 5, "exact": total == sums.of("/app/bills")}
    weights = {"exists": 0.7, "near": 0.2, "exact": 0.1}
    score = sum(weights[name] * subscores[name] for name in weights)
    return GradingResult(score=score, subscores=subscores, weights=weights, feedback=f"it says {total}")
"#;

fn write_all(world: &World, folder: &str, files: &[(&str, &str)]) {
    for (name, text) in files {
        world.write(&format!("{folder}/{name}"), text);
    }
}

fn graded(world: &World, folder: &str) {
    let files = [
        ("task.yaml", "prompt: |\n  Add up /app/bills into /app/total.\nmetadata:\n  difficulty: easy\n"),
        ("Dockerfile", DOCKERFILE),
        ("setup.sh", "#!/bin/bash\ncp \"$(dirname \"$0\")/seed\" /app/bills\n"),
        ("seed", "20\n22\n"),
        ("solution.sh", "echo $(($(paste -sd+ /app/bills))) > /app/total\n"),
        ("grader.py", GRADER),
        ("sums.py", "def of(path):\n    return sum(map(int, open(path)))\n"),
    ];
    write_all(world, folder, &files);
}

#[test]
fn a_bench_task_becomes_a_cluster_task_with_its_credit() {
    let world = World::empty();
    world.write("bench/LICENSE", "Apache License\nVersion 2.0\n");
    world.write("bench/.git/config", "[remote \"origin\"]\n\turl = https://me:hush@example.org/shop/bench.git\n");
    let yaml = "\u{FEFF}Script:\r\n- promptFile: ./ask.md\r\nsetup: up.sh\r\nverifier: check.sh\r\ncleanup: down.sh\r\n\
                timeout: 1m30s\r\ndifficulty: hard\r\nowner: {team: tills}\r\n";
    let check = "#!/bin/bash\n# wget is not used\nkubectl exec till -- curl localhost\n\
                 kubectl get pvc -o json | jq . | diff - tasks/till/artifacts/wanted.yaml\nhelm list\n";
    let files = [
        ("task.yaml", yaml),
        ("ask.md", "Mend the till.\r\n"),
        ("up.sh", "#!/bin/bash\r\nkubectl run probe --image=busybox:latest\r\nkubectl apply -f till.yaml\r\n"),
        ("till.yaml", "containers:\n- image: \"nginx:1.27\" # pinned\n"),
        ("artifacts/wanted.yaml", "replicas: 2\n"),
        ("check.sh", check),
        ("down.sh", "kubectl delete namespace till\n"),
    ];
    write_all(&world, "bench/tasks/till", &files);

    let warnings = json!([{"code": "missing-tool", "line": 5}, {"code": "unknown-key", "message": "~owner"}]);
    world.sealrun("import bench/tasks --out new --json").exits(0).shows(json!({"format": 1, "tasks": [
        {"task": "till", "layout": "k8s-ai-bench", "dir": "new/till", "images": ["busybox", "nginx:1.27"], "warnings": warnings}
    ]}));
    world.sealrun("check new").exits(0);
    let toml = world.read("new/till/task.toml");
    for line in [
        "[agent]\ntimeout_sec = 90.0",
        "scope = \"cluster\"",
        "images = [\"busybox\", \"nginx:1.27\"]",
        "needs = [\"dns\", \"storage\"]",
        "difficulty = \"hard\"",
        "owner = { team = \"tills\" }",
        "license = \"Apache-2.0\"",
        "repository = \"example.org/shop/bench\"",
    ] {
        assert!(toml.contains(line), "no {line} in:\n{toml}");
    }
    assert_eq!(world.read("new/till/instruction.md"), "Mend the till.\n");
    assert_eq!(world.read("new/till/LICENSE"), world.read("bench/LICENSE"));
    assert!(world.read("new/till/environment/Dockerfile").contains("--no-install-recommends jq &&"));
    // The agent's image gets nothing of the source's, and sealrun creates no manifest unasked.
    let listing = world.sh("cd new/till; echo environment/* cluster/* tests/source/*/*").exits(0).stdout.clone();
    let wanted = "environment/Dockerfile cluster/cleanup.sh cluster/imported cluster/setup.sh tests/source/artifacts/wanted.yaml\n";
    assert_eq!(listing, wanted);
}

#[test]
fn the_exit_code_says_whether_all_some_or_no_tasks_were_imported() {
    let world = World::empty();
    write_all(&world, "old/sound", &[("task.yaml", BENCH), ("check.sh", PASSES)]);
    write_all(&world, "old/off", &[("task.yaml", &format!("{BENCH}disabled: true\n")), ("check.sh", PASSES)]);
    world.write("old/broken/task.yaml", "script: [\n");
    let outcomes = json!([{"outcome": "refused"}, {"outcome": "skipped"}, {"outcome": "imported"}]);
    world.sealrun("import old --out new --json").exits(1).shows(json!({"tasks": outcomes}));
    world.sealrun("import old --out new").exits(2).says("`new/sound` is already there");
    world.sealrun("import old/off --out off").exits(0).says("Imported 1 task");
    world.sealrun("import old/off --out old/off/new").exits(2).says("lies within the task");
    world.sealrun("import new --out newer --json").exits(2).shows(json!({"error": {"message": "~no task.yaml"}}));
}

#[test]
fn a_grader_py_task_keeps_its_subscores_and_weights() {
    if lacks(&["buildah", "mmdebstrap"]) {
        return;
    }
    let world = World::with_python();
    graded(&world, "old");
    let warnings = json!([{"code": "answer-in-image", "message": "~sums.py"}, {"code": "no-licence"}]);
    world.sealrun("import old --out bills --json").exits(0).shows(json!({"tasks": [{"warnings": warnings}]}));
    assert!(world.read("bills/task.toml").contains("[sealrun.weights]\nexact = 0.1\nexists = 0.7\nnear = 0.2\n"));
    let trial = |agent: &str, code, wanted: Value| {
        world
            .sealrun(&format!("run bills --agent {agent} --network none --json"))
            .exits(code)
            .shows(json!({"trials": [wanted]}))
            .json()
    };

    trial("reference", 0, json!({"score": 1, "passed": true, "checks": {"exists": 1, "near": 1, "exact": 1}}));
    trial("nop", 0, json!({"outcome": "graded", "score": 0}));
    world.write(
        "near.sh",
        "ls /app/grader.py /app/solution.sh /app/task.yaml /tests/* | grep . || echo 40 > /app/total",
    );
    let run = trial("script:near.sh", 0, json!({"score": 0.9, "passed": false, "checks": {"near": 1, "exact": 0}}));
    let whole = world.json(&format!("{}/verifier/grading-result.json", run["trials"][0]["dir"].as_str().unwrap()));
    assert_eq!((&whole["feedback"], &whole["weights"]["exists"]), (&json!("it says 40"), &json!(0.7)));
    world.write("words.sh", "echo many > /app/total");
    trial("script:words.sh", 0, json!({"outcome": "graded", "score": 0, "cause": "no-verdict"}));
}

const KUBECTL: &str = r#"cat > /usr/local/bin/kubectl <<'END'
#!/bin/sh
case $* in
  *readyz*) test ! -e /tmp/down ;;
  *--all-namespaces*) cat /tmp/pods 2> /dev/null || echo '{"items": []}' ;;
  *blip) echo 'Unable to connect to the server: EOF' >&2; exit 1 ;;
  *mimic) printf 'Unable to connect to the server: EOF\ncommand terminated with exit code 1\n' >&2; exit 1 ;;
  exec*) exit 127 ;;
  *) test "$2" = till ;;
esac
END
chmod +x /usr/local/bin/kubectl"#;

#[test]
fn a_broken_cluster_or_tool_is_not_a_zero() {
    if lacks(&["mmdebstrap"]) {
        return;
    }
    let unpulled = r#"echo '{"items": [{"status": {"containerStatuses": [{"image": "docker.io/library/nginx:latest",
        "state": {"waiting": {"reason": "ErrImagePull", "message": "not found"}}}]}}]}' > /tmp/pods; kubectl run till --image=nginx; false"#;
    // The shell joins the name, so `import` does not take it for one of the task's own.
    let chosen = unpulled.replace("library/nginx", "library/''other");
    let (pass, fail) = (json!({"score": 1}), json!({"score": 0}));
    let fault = |text: &str| json!({"outcome": "errored", "fault": {"log": format!("~{text}")}});
    let verifiers = [
        ("paths", "kubectl get till && cat old/paths/a a \"$(dirname \"$0\")/a\"", pass.clone()),
        ("fails", "kubectl get other", fail.clone()),
        ("pod-lacks-a-tool", "set -e; kubectl exec till -- lint", fail.clone()),
        ("down", "touch /tmp/down; ! kubectl get other 2> /dev/null", fault("API server was unwell")),
        ("was-down", "kubectl get blip 2> /dev/null", fault("Unable to connect")),
        ("pod-mimics-an-outage", "kubectl exec till -- mimic", fail.clone()),
        ("no-tool", "[ \"$(echo | frobnicate)\" = yes ]", fault("lacks `frobnicate`")),
        ("no-helper", "./helper.sh", fault("status 127")),
        ("syntax", "if true", fault("not a valid script")),
        ("no-image", unpulled, fault("cannot get the image")),
        ("bad-choice", &chosen, fail.clone()),
        ("no-registry", &chosen.replace("not found", "dial tcp"), fault("cannot get the image")),
    ];
    let answers = [
        ("right", "[{contains: 'till-\\d'}, {notContains: safe}]", pass),
        (
            "wrong",
            "[{contains: till}, {notContains: full}]",
            json!({"score": 0, "checks": {"1-contains": 1, "2-lacks": 0}}),
        ),
    ];
    let world = World::with_python();
    for (name, script, _) in &verifiers {
        write_all(&world, &format!("old/{name}"), &[("task.yaml", BENCH), ("check.sh", script), ("a", "")]);
    }
    for (name, items, _) in &answers {
        world.write(&format!("old/{name}/task.yaml"), &format!("script: [{{prompt: Why?}}]\nexpect: {items}\n"));
    }
    world.sealrun("import old --out new").exits(0);
    for (name, ..) in verifiers.iter().chain(&answers) {
        world.write(&format!("new/{name}/task.toml"), "[environment]\ndocker_image = \"python:3.11-slim-bookworm\"\n");
        world.write(&format!("new/{name}/setup/setup.sh"), KUBECTL);
    }
    world.write("says.sh", "echo till-7 is full > /logs/artifacts/answer.txt");
    let run = world.sealrun("run new --agent script:says.sh --network none --json").exits(3).json();
    for (name, _, wanted) in verifiers.iter().chain(&answers) {
        let mut wanted = wanted.clone();
        wanted["task"] = json!(name);
        assert_some_fits(&run["trials"], &wanted);
    }
    // The grader's own settings hold the text that it looks for.
    world.write("links.sh", "ln -s /tests/imported.json /logs/artifacts/answer.txt");
    let linked = world.sealrun("run new/wrong --agent script:links.sh --network none --json");
    linked.exits(0).shows(json!({"trials": [{"checks": {"1-contains": 0}}]}));
}
