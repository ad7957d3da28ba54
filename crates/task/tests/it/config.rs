use std::time::Duration;

use sealrun_task::{Feature, GradingMode, Network, UnsetVariable};

use crate::fixture::Edit::{Append, Data, Replace, Write};
use crate::fixture::{Fixture, SOUND, assert_reports, utf16};

#[test]
fn sound_task_has_no_diagnostics() {
    assert_reports(&[], &[]);
    assert_reports(&[Append("gpus = 0\nmcp_servers = []\n[metadata]\nanything = { at = 1 }")], &[]);
}

#[test]
fn all_problems_come_at_once_with_their_places() {
    assert_reports(
        &[Append("cpus = -1\nmemory_mb = []\n[agent]\ntimout = 5\n[sealrun]\nlvie = true")],
        &[
            "Error bad-value task.toml:6:8 ~ `-1`",
            "Error wrong-type task.toml:7:13",
            "Error unknown-key task.toml:11:1 ~ did you mean `live`?",
            "Warning unknown-key task.toml:9:1 ~ did you mean `timeout_sec`?",
        ],
    );
    assert_reports(
        &[Append("cpus = two\nworkdir = \"/app\nmemory_mb = 0\n")],
        &["Error toml-syntax task.toml:6", "Error toml-syntax task.toml:7", "Error bad-value task.toml:8"],
    );
}

#[test]
fn one_mistake_gives_one_diagnostic() {
    for (text, expected) in [
        ("CPUs = 1", "Warning unknown-key ~ did you mean `cpus`?"),
        ("[sealrn]\nlive = true", "Warning unknown-key task.toml:6:2 ~ did you mean `sealrun`?"),
        ("pass_score = 1", "Warning unknown-key ~ `pass_score` in [sealrun]"),
        ("artifacts = []", "Warning unknown-key ~ above the first table"),
        ("[agent\ntimeout_sec = 1", "Error toml-syntax task.toml:6"),
        ("cpus = 1\ncpus = 2", "Error toml-syntax task.toml:7"),
        ("memory_mb = \"2048\"", "Warning lax-value ~ read as 2048"),
        ("memory_mb = 1.5", "Error bad-value"),
        ("memory = \"2GB\"", "Error bad-value"),
        ("memory = 2048", "Warning ignored-key"),
        ("memory = \"2G\"\nmemory_mb = 1024", "Error conflicting-keys"),
        ("allow_internet = true", "Warning ignored-key"),
        ("allowed_hosts = [\"example.com\"]", "Error conflicting-keys"),
        ("os = \"linx\"", "Error bad-value ~ did you mean \"linux\"?"),
        ("docker_image = \"--help\"", "Error bad-value"),
        ("env = { PORT = 80 }", "Error wrong-type ~ double quotes"),
        ("[environment.healthcheck]\nretries = 1", "Error missing-key ~ `command`"),
        ("[task]\nname = \"demo\"", "Error bad-value ~ org/name"),
        ("[sealrun]\nlive = \"yes\"", "Error wrong-type ~ write true"),
        ("[sealrun]\npass_score = 2", "Error bad-value ~ outside"),
        ("[sealrun]\nscore_range = [1, 0]", "Error bad-value"),
        ("[sealrun]\nscore_range = [2, 5]", "Error bad-value ~ `pass_score` is 1"),
        ("[sealrun.weights]\na = 0", "Error bad-value ~ every weight is zero"),
        ("[sealrun.weights]\na = -1", "Error bad-value"),
        ("[sealrun.weights]\na.b.c = 1", "Error wrong-type ~ \"a.b.c\" = 1"),
    ] {
        assert_reports(&[Append(text)], &[expected]);
    }
}

#[test]
fn senseless_numbers_are_refused() {
    for key in
        ["cpus", "memory_mb", "storage_mb", "build_timeout_sec", "[agent]\ntimeout_sec", "[sealrun]\nmax_processes"]
    {
        for value in ["nan", "inf", "-inf", "-1", "0", "1e-300", "1e300", "1e400", "99999999999999999999999"] {
            assert_reports(&[Append(&format!("{key} = {value}"))], &[&format!("Error bad-value ~ `{value}`")]);
        }
    }
}

#[test]
fn live_needs_a_separate_grader() {
    let live = Append("[sealrun]\nlive = true");
    assert_reports(&[live, Replace("[\"/app\"]", "[]")], &[]);
    assert_reports(&[live, Replace("separate", "shared")], &["Error live-needs-separate task.toml:7"]);
    assert_reports(&[live, Replace("environment_mode = \"separate\"", "")], &["Error live-needs-separate"]);
    assert_reports(&[live, Replace("separate", "seperate")], &["Error bad-value ~ did you mean"]);
}

#[test]
fn values_reach_the_task() {
    let task = Fixture::new(&[
        Replace("network_mode = \"no-network\"", "allow_internet = false"),
        Replace("\"/app\"", "\"/app/./out/\", \"/logs/artifacts\""),
        Append(
            "memory = \"1.5g\"\nstorage_mb = 2048.0\n[agent]\ntimeout_sec = 90\nuser = 1000\n[task]\nname = \"a/b\"\n\
             [sealrun]\nchecks = [\"x\", \"y\"]\nmax_processes = 64\nweights = { y = 3 }",
        ),
    ])
    .task();
    let resources = task.environment.resources;
    assert_eq!((resources.memory_mb, resources.storage_mb, resources.processes), (Some(1536), Some(2048), Some(64)));
    assert_eq!((task.agent.timeout, task.agent.user), (Some(Duration::from_secs(90)), Some("1000".into())));
    assert_eq!((task.agent.network, task.grader.network), (Network::None, Network::None));
    assert_eq!(task.scoring.weights, [("x".into(), 1.0), ("y".into(), 3.0)].into());
    assert_eq!(task.artifacts.iter().map(|it| &it.source).collect::<Vec<_>>(), ["/app/out"]);
    assert_eq!(task.name, "a/b");
}

#[test]
fn grader_environment_replaces_the_agents_whole() {
    let task = Fixture::new(&[Append("cpus = 4\n[verifier.environment]\nmemory_mb = 64")]).task();
    let GradingMode::Separate { environment, .. } = task.grader.mode else { panic!("shared") };
    assert_eq!((environment.resources.cpus, task.grader.network), (None, Network::Public));
}

#[test]
fn features_load_with_a_warning() {
    for (edit, feature) in
        [(Append("gpus = 1"), Feature::Gpus), (Append("tpu = { type = \"v5\", topology = \"2x4\" }"), Feature::Tpu)]
    {
        assert_reports(&[edit], &[&format!("Warning unsupported-feature ~ {feature}")]);
        assert_eq!(Fixture::new(&[edit]).task().features, [feature]);
    }
}

#[test]
fn a_compose_file_belongs_to_the_environment() {
    let edits = [Write("environment/docker-compose.yaml", "")];
    assert_reports(&edits, &[]);
    assert!(Fixture::new(&edits).task().environment.compose.unwrap().ends_with("environment/docker-compose.yaml"));
}

#[test]
fn an_allowlist_loads_with_its_hosts() {
    let edit = Replace("\"no-network\"", "\"allowlist\"\nallowed_hosts = [\"*.A.org\", \"10.0.0.0/8\"]");
    assert_reports(&[edit], &[]);
    let hosts = vec!["*.a.org".into(), "10.0.0.0/8".into()];
    assert_eq!(Fixture::new(&[edit]).task().agent.network, sealrun_task::Network::Allowlist(hosts));
}

#[test]
fn how_a_file_was_saved_changes_nothing() {
    let fixture = Fixture::new(&[]);
    let clean = fixture.load();
    let prompt = "<!-- CANARY 1 -->\n# canary 2\n\nDo it.\n";
    let savers: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| utf16(&text.replace('\n', "\r\n")),
        |text| text.replace("separate", "Separate").replace("no-network", "NO-NETWORK").into(),
    ];
    savers.iter().fold(fixture, |fixture, save| {
        let fixture = fixture.with(&[Data("task.toml", &save(SOUND)), Data("instruction.md", &save(prompt))]);
        assert_eq!(fixture.load(), clean);
        fixture
    });
}

#[test]
fn limits_are_refused() {
    assert_reports(&[Append(&"#".repeat(1 << 20))], &["Error too-large task.toml"]);
    assert_reports(&[Data("task.toml", b"\n# caf\xE9")], &["Error bad-encoding task.toml:2:6"]);
    for deep in [
        format!("a = {}", "[".repeat(100_000)),
        format!("a = {}", "{a=".repeat(100_000)),
        "a.".repeat(100_000) + "a = 1",
    ] {
        assert!(Fixture::new(&[Append(&deep)]).load().task.is_none());
    }
}

#[test]
fn variables_come_from_the_host_only_when_resolved() {
    let text = "env = { A = \"${X}\", B = \"${Y:-b}\", C = \"c${X}\", D = \"${X:-d}\" }";
    let env = Fixture::new(&[Append(text)]).task().environment.env;
    let resolved = env.resolve(|name| (name == "X").then(String::new)).unwrap();
    assert_eq!(resolved.values().collect::<Vec<_>>(), ["", "b", "c${X}", ""]);
    assert_eq!(env.resolve(|_| None), Err(UnsetVariable { key: "A".into(), name: "X".into() }));
}
