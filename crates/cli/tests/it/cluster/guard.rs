//! What is judged from a kubeconfig alone. No server here is contacted: `.invalid` names nothing.

use serde_json::json;

use crate::world::World;

fn kubeconfig(contexts: &[(&str, &str, &str)]) -> String {
    let list = |entry: &dyn Fn(&(&str, &str, &str)) -> String| contexts.iter().map(entry).collect::<String>();
    format!(
        "apiVersion: v1\nkind: Config\ncurrent-context: {}\ncontexts:\n{}clusters:\n{}users:\n- name: u\n  user:\n    \
         exec: {{apiVersion: client.authentication.k8s.io/v1, command: touch, args: [plugin-ran]}}\n",
        contexts[0].0,
        list(&|(name, cluster, _)| format!("- name: {name}\n  context: {{cluster: {cluster}, user: u}}\n")),
        list(&|(_, cluster, host)| format!("- name: {cluster}\n  cluster:\n    server: https://{host}.invalid\n")),
    )
}

const CONTEXTS: [(&str, &str, &str); 6] = [
    ("a-lab", "weeks", "lab"),
    ("b-PROD", "b", "b"),
    ("c", "shop-Production", "c"),
    ("d", "d", "api.euPRD1"),
    ("e", "gke_lab_zone_e", "e"),
    ("f", "f", "x.eks.amazonaws"),
];

#[test]
fn contexts_are_judged_by_name_however_the_file_was_saved() {
    let (world, text) = (World::empty(), kubeconfig(&CONTEXTS));
    world.write(".kube/config", &text);
    let clean = world.sealrun("env contexts --json");
    clean.exits(0).shows(json!({"format": 1, "contexts": [
        {"name": "a-lab", "verdict": "allowed", "current": true},
        {"name": "b-PROD", "verdict": "blocked", "reason": "~context name"},
        {"name": "c", "verdict": "blocked", "reason": "~cluster name"},
        {"name": "d", "verdict": "blocked", "reason": "~server name"},
        {"name": "e", "verdict": "warn", "reason": "~GKE"},
        {"name": "f", "verdict": "warn", "reason": "~EKS"},
    ]}));
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for bytes in [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(world.path("saved"), bytes).unwrap();
        assert_eq!(world.sealrun("env contexts --json --kubeconfig saved").exits(0).json(), clean.json());
    }
    assert!(!world.path("plugin-ran").exists());
}

#[test]
fn the_first_file_to_define_a_name_wins() {
    let mut world = World::empty();
    world.write("one", &kubeconfig(&[("lab", "shared", "prod")]));
    world.write("two", &kubeconfig(&[("other", "shared", "lab")]));
    world.write("empty", "");
    world.write("bare", "contexts: [{name: stray}]\nclusters: null\n");
    world.variables.push(("KUBECONFIG", "absent::empty:one:two:bare".to_owned()));
    world.sealrun("env contexts --json").exits(0).shows(json!({"contexts": [
        {"name": "lab", "verdict": "blocked", "current": true},
        {"name": "other", "verdict": "blocked", "current": false},
        {"name": "stray", "verdict": "blocked", "reason": "~no server"},
    ]}));
}

#[test]
fn a_bad_kubeconfig_is_named_and_its_secrets_are_not() {
    let world = World::empty();
    world.sealrun("env contexts --json").exits(0).shows(json!({"contexts": []}));
    for text in
        ["users:\n- {name: u, user: {token: hunter2}\n", "kind: Pod\n", &"[".repeat(100_000), &"#".repeat(9 << 20)]
    {
        world.write("bad.yaml", text);
        assert!(
            !world.sealrun("env contexts --kubeconfig bad.yaml").exits(2).says("bad.yaml: ").stderr.contains("hunter2")
        );
    }
    world.sealrun("env contexts --kubeconfig absent").exits(2).says("absent: ");
}

#[test]
fn byo_refuses_before_it_contacts_or_stores_anything() {
    let world = World::empty();
    world.write(".kube/config", &kubeconfig(&CONTEXTS));
    for (arguments, code, words) in [
        ("--context b-PROD --acknowledge b-PROD", 1, "context name contains `prod`"),
        ("--context c --acknowledge c", 1, "cluster name contains `production`"),
        ("--context d --acknowledge d", 1, "server name contains `prd`"),
        ("", 1, "`a-lab`, which you have not acknowledged"),
        ("--acknowledge yes", 1, "but the context is `a-lab`"),
        ("--context e", 1, "MANAGED CLOUD"),
        ("--context z --acknowledge z", 2, "no kubeconfig has the context `z`"),
        ("-y", 2, "unexpected argument"),
    ] {
        world.sealrun(&format!("env up byo --handle ada {arguments}")).exits(code).says(words);
    }
    assert!(!world.path("plugin-ran").exists() && !world.path("home/env/ada").exists());
    world.sealrun("env up byo --handle ../x").exits(2).says("lower-case letters");
    world.sealrun("env up codespaces --handle ada").exits(2).says("neither a Codespace");
    world.sealrun("env nuke --json").exits(2).shows(json!({"error": {"message": "no cluster environment is up"}}));
}
