//! The layout of k8s-ai-bench: a prompt, scripts that run against a cluster, and patterns for the agent's answer.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

use crate::draft::{ANSWER, Draft};
use crate::scripts::{self, pattern};
use crate::source::Source;
use crate::yaml::{Yaml, field};
use crate::{credit, images};

const BASE_IMAGE: &str = "python:3.11-slim-bookworm";
/// k8s-ai-bench's limit for setup, agent and verifier together.
const DEFAULT_SECONDS: f64 = 600.0;
const ROLES: [(&str, &str); 3] = [("setup", "setup.sh"), ("verifier", "verify.sh"), ("cleanup", "cleanup.sh")];

/// What Go's patterns have and Python's lack, or read in another way.
static NOT_PYTHON: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:^|[^\\])(?:\\\\)*(?:\\[pPzQC]|\\x\{|\(\?<|\(\?[a-z]*U)|\[:\^?[a-z]+:\]|.\(\?[a-z-]+\)")
});
static WAITS_FOR_PODS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)condition=(ready|available)|rollout status|Running|Replicas|containerStatuses|sleep|\blogs\b")
});

pub(crate) fn draft(source: &Source, yaml: &Yaml<'_>) -> Draft {
    let mut draft = Draft::default();
    let (prompt, prompt_file) = prompt(source, yaml).unwrap_or_default();
    let [setup, verifier, cleanup] = ROLES.map(|(key, usual)| script(source, yaml, key, usual));
    let expect = expectations(source, yaml);
    judge_grading(source, yaml, &expect);
    draft.instruction(&prompt, !expect.is_empty());

    // Nothing of the source's goes where the agent could read it: an artifact may be the very answer.
    let own =
        [Some(source.yaml_name()), prompt_file.as_deref(), setup.as_deref(), verifier.as_deref(), cleanup.as_deref()];
    let own: Vec<&str> = own.into_iter().flatten().collect();
    let for_verifier = verifier.as_ref().map(|script| source.used_by(script, &own[..1])).unwrap_or_default();
    let mut for_setup: BTreeSet<String> =
        source.files.iter().filter(|file| !own.contains(&file.as_str())).cloned().collect();
    for script in [&setup, &cleanup].into_iter().flatten() {
        for_setup.extend(source.used_by(script, &own[..1]));
    }
    let mut run: BTreeSet<String> = [&setup, &verifier, &cleanup].into_iter().flatten().cloned().collect();
    let called =
        run.iter().flat_map(|script| source.used_by(script, &[])).filter(|file| file.to_lowercase().ends_with("sh"));
    run.extend(called.collect::<Vec<_>>());

    let used = [&setup, &verifier].into_iter().flatten().flat_map(|script| source.used_by(script, &own));
    let world = used.collect::<BTreeSet<_>>().iter().map(|file| source.text(file)).collect::<Vec<_>>().join("\n");
    let text_of =
        |script: &Option<String>| scripts::code(&script.as_ref().map(|it| source.text(it)).unwrap_or_default());
    let checks = verifier.as_ref().map(|_| text_of(&verifier));
    let (needed, absent) = needed_images(source, &world, &prompt, &text_of(&setup), checks);
    draft.images = needed;

    let mut settings =
        json!({"place": credit::path_in_repository(source), "images": draft.images, "absent_images": absent});
    for (phase, script) in [("setup", &setup), ("cleanup", &cleanup)] {
        if let Some(script) = script {
            draft.cluster_step(phase, source, script, &settings);
            draft.copy_all("cluster/imported/source", source, &for_setup);
        }
    }
    if let Some(script) = &verifier {
        draft.script(format!("tests/source/{script}"), source.dir.join(script));
        draft.copy_all("tests/source", source, &for_verifier);
    }
    (settings["verifier"], settings["expect"]) = (json!(verifier), json!(expect));
    draft.grader("judge.py", include_str!("../assets/judge.py"), &settings);

    let seconds = yaml.seconds("timeout").unwrap_or(DEFAULT_SECONDS);
    // A verifier that waits out its own limits must get to its "no": running out of time would be an error.
    let ample = seconds.max(DEFAULT_SECONDS);
    let image = toolbox(source, &run, &mut draft);
    draft.table("[environment]", json!({"docker_image": image, "build_timeout_sec": ample}));
    draft.table("[agent]", json!({"timeout_sec": seconds}));
    draft.table("[verifier]", json!({"timeout_sec": ample}));
    draft.whole_cluster(&needs(&format!("{world}\n{prompt}"), &text_of(&verifier)), &draft.images.clone());

    if yaml.string("isolation").is_some_and(|mode| !mode.trim().eq_ignore_ascii_case("cluster")) {
        yaml.refuse::<()>("isolation", "`cluster`");
    }
    draft.metadata = yaml.rest(&["difficulty"]);
    draft.origin.insert("layout".into(), json!(crate::Layout::Bench));
    draft
}

/// The one prompt, and the file that holds it.
fn prompt(source: &Source, yaml: &Yaml<'_>) -> Option<(String, Option<String>)> {
    let refuse = || yaml.refuse("script", "a list of one step, with either `prompt` or `promptFile`");
    let Some(steps) = yaml.get("script")?.as_array() else { return refuse() };
    if steps.len() > 1 {
        let message = format!("`script` is a conversation of {} prompts, and a task has one instruction", steps.len());
        source.error(
            "multi-turn",
            yaml.location("script"),
            message,
            "join them into one, if that keeps the task's meaning",
        );
        return None;
    }
    let Some(step) = steps.first().and_then(Value::as_object) else { return refuse() };
    require_known(source, yaml, "script", step, &["prompt", "promptFile"]);
    let text = |key| field(step, key).and_then(Value::as_str).filter(|text| !text.trim().is_empty());
    match (text("prompt"), text("promptFile")) {
        (Some(prompt), None) => Some((prompt.into(), None)),
        (None, Some(name)) => {
            let file = source.named(name, yaml.location("script"))?;
            Some((source.read(&file)?, Some(file)))
        }
        _ => refuse(),
    }
}

fn require_known(source: &Source, yaml: &Yaml<'_>, list: &str, item: &Map<String, Value>, known: &[&str]) {
    for key in item.keys().filter(|key| !known.iter().any(|known| key.eq_ignore_ascii_case(known))) {
        let message = format!("`{key}` in `{list}` cannot be converted");
        source.error("unknown-key", yaml.location(list), message, &format!("the keys are `{}`", known.join("` and `")));
    }
}

fn script(source: &Source, yaml: &Yaml<'_>, key: &str, usual: &str) -> Option<String> {
    if !yaml.has(key) && source.has(usual) {
        let message = format!("task.yaml does not name {usual}, so it is not run, here or in k8s-ai-bench");
        source.warn("unused-script", usual, message, &format!("if it should run, add `{key}: {usual}`"));
    }
    yaml.file(key)
}

fn expectations(source: &Source, yaml: &Yaml<'_>) -> Vec<Value> {
    const WANTED: &str = "a list whose items have `contains` or `notContains`, with text in quotes";
    let Some(value) = yaml.get("expect") else { return Vec::new() };
    let Some(items) = value.as_array() else { return yaml.refuse("expect", WANTED).unwrap_or_default() };
    let mut expect = Vec::new();
    for item in items {
        let (before, item) = (expect.len(), item.as_object().cloned().unwrap_or_default());
        require_known(source, yaml, "expect", &item, &["contains", "notContains"]);
        for (key, kind) in [("contains", "contains"), ("notContains", "lacks")] {
            let Some(value) = field(&item, key) else { continue };
            let Some(text) = value.as_str().or_else(|| yaml.refuse("expect", WANTED)).filter(|it| !it.is_empty())
            else {
                continue;
            };
            if NOT_PYTHON.is_match(text) || Regex::new(text).is_err() {
                let message = format!("`{text}` is not a pattern that Go and Python both read, and read alike");
                source.error(
                    "bad-pattern",
                    yaml.location("expect"),
                    message,
                    "escape signs such as `(`, and spell classes out",
                );
            }
            expect.push(json!({"check": format!("{}-{kind}", expect.len() + 1), "kind": kind, "pattern": text}));
        }
        if expect.len() == before {
            yaml.refuse::<()>("expect", WANTED);
        }
    }
    expect
}

fn judge_grading(source: &Source, yaml: &Yaml<'_>, expect: &[Value]) {
    let has_verifier = yaml.string("verifier").is_some();
    if expect.is_empty() {
        if !has_verifier {
            let message = "it has neither `verifier` nor `expect`, so nothing could pass";
            source.error("no-grader", source.yaml_name(), message, "add one of them");
        }
        return;
    }
    let warn = |code, message: &str, hint| source.warn(code, yaml.location("expect"), message, hint);
    let message = format!("`expect` is matched against {ANSWER}, which the instruction now asks for");
    warn("answer-file", &message, "k8s-ai-bench matches the end of the agent's output, so pass rates may differ");
    if has_verifier {
        warn(
            "either-passes",
            "it passes if `verifier` or `expect` does, as in k8s-ai-bench",
            "keep only the stricter one",
        );
    }
    if expect.iter().all(|item| item["kind"] == "lacks") {
        warn("weak-expectation", "`expect` has only `notContains`, which almost any answer meets", "add a `contains`");
    }
}

/// The images that must be able to run, and those that must not. A task that only has manifests read needs none.
fn needed_images(
    source: &Source,
    world: &str,
    prompt: &str,
    setup: &str,
    verifier: Option<String>,
) -> (Vec<String>, Vec<String>) {
    if verifier.is_none() && !WAITS_FOR_PODS.is_match(setup) {
        return (Vec::new(), Vec::new());
    }
    let (mut named, mut absent) = (images::named_in(world), Vec::new());
    if setup.contains("ImagePullBackOff") || setup.contains("ErrImagePull") {
        let wanted = images::named_in(&verifier.unwrap_or_default());
        absent.extend(named.difference(&wanted).cloned());
        let message =
            format!("setup waits for a failed pull, so this is taken to be missing on purpose: {}", absent.join(", "));
        source.warn("broken-image", "", message, "check `images` in task.toml: it must hold what a solution runs");
        named = wanted;
        named
            .extend(absent.iter().map(|image| images::without_tag(image).to_owned()).filter(|it| !absent.contains(it)));
    } else if named.is_empty() {
        named = images::mentioned_in(prompt);
    }
    (named.into_iter().collect(), absent)
}

fn needs(world: &str, verifier: &str) -> Vec<&'static str> {
    let (world, verifier) = (scripts::code(world).to_lowercase(), verifier.to_lowercase());
    let holds = |text: &str, words: &[&str]| words.iter().any(|word| text.contains(word));
    let sends_traffic =
        holds(&verifier, &["kubectl exec", "kubectl run"]) && holds(&verifier, &["curl", "wget", "nslookup", "nc "]);
    let needs = [
        ("dns", sends_traffic),
        ("metrics", holds(&verifier, &["kubectl top", "scalingactive", "currentmetrics"])),
        ("network-policy", sends_traffic && holds(&world, &["networkpolic", "netpol"])),
        ("storage", holds(&world, &["kind: persistentvolumeclaim", "volumeclaimtemplates", " pvc"])),
    ];
    needs.into_iter().filter_map(|(name, is_needed)| is_needed.then_some(name)).collect()
}

/// The image that the scripts and the agent work in, or `None` after drafting a Dockerfile for it.
fn toolbox(source: &Source, run: &BTreeSet<String>, draft: &mut Draft) -> Option<&'static str> {
    let mut packages = BTreeSet::new();
    for script in run {
        scripts::require_self_contained(source, script);
        packages.extend(scripts::packages(source, script));
    }
    if packages.is_empty() {
        return Some(BASE_IMAGE);
    }
    let packages = Vec::from_iter(packages).join(" ");
    let install = format!("apt-get update && apt-get install -y --no-install-recommends {packages}");
    draft.text("environment/Dockerfile", format!("FROM {BASE_IMAGE}\nRUN {install} && rm -rf /var/lib/apt/lists/*\n"));
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_that_python_reads_in_another_way_are_recognised() {
        for text in [r"\pL", r"end\z", r"\x{41}", "(?<name>a)", "[[:alpha:]]", "a(?i)b", "(?U)a+"] {
            assert!(NOT_PYTHON.is_match(text), "{text}");
        }
        for text in [r"till-\d+", "(?i)ready", r"\\p", "(?P<name>a)", "(?:a|b)"] {
            assert!(!NOT_PYTHON.is_match(text), "{text}");
        }
    }

    #[test]
    fn a_task_needs_of_the_cluster_only_what_its_verifier_would_notice() {
        let cases: [(&str, &str, &[&str]); 5] = [
            ("kind: NetworkPolicy", "kubectl get networkpolicy", &[]),
            ("kind: NetworkPolicy", "kubectl exec a -- curl b", &["dns", "network-policy"]),
            ("", "kubectl top pods", &["metrics"]),
            ("kind: PersistentVolumeClaim", "", &["storage"]),
            ("# kind: PersistentVolumeClaim", "", &[]),
        ];
        for (world, verifier, wanted) in cases {
            assert_eq!(needs(world, verifier), wanted, "{world}; {verifier}");
        }
    }
}
