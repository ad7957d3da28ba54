//! The layout with task.yaml, Dockerfile, setup.sh, solution.sh and grader.py.

use std::collections::BTreeSet;

use serde_json::json;

use crate::draft::{ANSWER, Draft};
use crate::scripts::{self, pattern};
use crate::source::Source;
use crate::yaml::Yaml;
use crate::{credit, images, python};

pub(crate) const GRADER: &str = "grader.py";
const DOCKERFILE: &str = "Dockerfile";
const SETUP: &str = "setup.sh";
const SOLUTION: &str = "solution.sh";
const DESCRIBING: [&str; 10] =
    ["id", "name", "title", "description", "difficulty", "category", "tags", "author", "version", "metadata"];

pub(crate) fn draft(source: &Source, yaml: &Yaml<'_>) -> Draft {
    let mut draft = Draft::default();
    let own = [source.yaml_name(), DOCKERFILE, SETUP, SOLUTION, GRADER];
    for file in [DOCKERFILE, GRADER].into_iter().filter(|file| !source.has(file)) {
        source.error("missing-file", file, format!("there is no {file}"), "add it beside task.yaml");
    }
    let (code, dockerfile) = (source.text(GRADER), scripts::code(&source.text(DOCKERFILE)).replace("\\\n", " "));
    if source.has(GRADER) && !python::has_grade(&code) {
        source.error("no-grader", GRADER, "grader.py has no function `grade`", "add `def grade(transcript)`");
    }
    let reads_transcript = python::has_grade(&code) && python::reads_transcript(&code);
    if reads_transcript {
        let message = format!("`grade` reads its transcript; it gets {ANSWER}, which the instruction now asks for");
        source.warn(
            "answer-file",
            GRADER,
            message,
            "the agent writes that file, so it is no record of what the agent did",
        );
    }
    draft.instruction(prompt(source, yaml).unwrap_or_default(), reads_transcript);

    let for_grader = source.used_by(GRADER, &own);
    environment(source, &dockerfile, &own, &for_grader, &mut draft);
    draft.images = images::bases(&dockerfile);
    let world = [SETUP, SOLUTION, GRADER].map(|file| scripts::code(&source.text(file))).join("\n");
    let is_cluster = world.contains("kubectl");
    let pod_images: Vec<_> = images::named_in(&world).into_iter().filter(|_| is_cluster).collect();
    let mut settings = json!({"place": credit::path_in_repository(source), "images": pod_images});

    let has_run = pattern(r"(?im)^\s*(RUN|ENTRYPOINT)\b.*(sh +|/|&& *)setup\.sh")
        .captures_iter(&dockerfile)
        .any(|it| !it[0].contains("chmod") || it[0].matches(SETUP).count() > 1);
    if source.has(SETUP) && has_run {
        let hint = "if each trial needs it too, copy it to setup/setup.sh";
        source.warn("setup-in-image", DOCKERFILE, "the Dockerfile runs setup.sh, so it is not run again", hint);
    } else if source.has(SETUP) && is_cluster {
        draft.cluster_step("setup", source, SETUP, &settings);
        draft.copy_all("cluster/imported/source", source, &source.used_by(SETUP, &own));
    } else if source.has(SETUP) {
        bring(source, SETUP, "setup/setup.sh", &own, &mut draft);
    }
    if source.has(SOLUTION) {
        bring(source, SOLUTION, "solution/solve.sh", &own, &mut draft);
    }

    (settings["cluster"], settings["transcript"]) = (json!(is_cluster), json!(reads_transcript));
    draft.grader("grade.py", include_str!("../assets/grade.py"), &settings);
    draft.script(format!("tests/source/{GRADER}"), source.dir.join(GRADER));
    draft.copy_all("tests/source", source, &for_grader);
    for file in source.files.iter().filter(|file| file.starts_with("tests/")) {
        if draft.has(file) || file == "tests/Dockerfile" {
            source.error("name-taken", &**file, format!("the converted task needs the name {file}"), "rename the file");
        }
        draft.copy(file.clone(), source.dir.join(file));
    }

    draft.table("[agent]", json!({"timeout_sec": yaml.seconds("timeout")}));
    draft.table("[verifier]", json!({"user": "root", "timeout_sec": 1800}));
    if let Some(weights) = python::weights(&code) {
        draft.table("[sealrun.weights]", json!(weights));
    } else if code.contains("weights") {
        let message = "the weights are computed, so they are in each trial's grading-result.json and not in task.toml";
        source.warn("computed-weights", GRADER, message, "the score is the grader's own all the same");
    }
    if is_cluster {
        let message =
            "it uses kubectl, so it becomes a cluster task: setup, agent and grader share a cluster, and no files";
        source.warn("own-cluster", "", message, "whatever a cluster inside the image held, setup.sh must now create");
        draft.whole_cluster(&[], &pod_images);
        draft.images.extend(pod_images);
    }
    draft.metadata = yaml.rest(&DESCRIBING);
    if let Some(inner) = draft.metadata.get("metadata").and_then(|value| value.as_object().cloned()) {
        draft.metadata.remove("metadata");
        draft.metadata.extend(inner);
    }
    draft.origin.insert("layout".into(), json!(crate::Layout::Graded));
    draft
}

fn prompt<'a>(source: &Source, yaml: &'a Yaml<'_>) -> Option<&'a str> {
    match yaml.get("prompt") {
        Some(prompt) if prompt.is_array() => {
            let message = "`prompt` is a list, and a task has one instruction";
            source.error(
                "multi-turn",
                yaml.location("prompt"),
                message,
                "join its items, if that keeps the task's meaning",
            );
            None
        }
        prompt => prompt
            .and_then(|prompt| prompt.as_str().filter(|text| !text.trim().is_empty()))
            .or_else(|| yaml.refuse("prompt", "the text of the instruction")),
    }
}

/// Copies a script to its new place, and what it uses beside it.
fn bring(source: &Source, script: &str, to: &str, own: &[&str], draft: &mut Draft) {
    draft.script(to.into(), source.dir.join(script));
    let used = source.used_by(script, own);
    let folder = to.split('/').next().unwrap_or(to);
    draft.copy_all(folder, source, used.iter().filter(|file| *file != script && !file.starts_with("tests/")));
}

/// The build context. It lacks the grader and the solution, which a `COPY . .` would hand to the agent.
fn environment(source: &Source, dockerfile: &str, own: &[&str], for_grader: &BTreeSet<String>, draft: &mut Draft) {
    let copying = pattern(r"(?im)^\s*(?:COPY|ADD)\s+(.*)");
    let mut copied = BTreeSet::new();
    for line in
        copying.captures_iter(dockerfile).map(|found| found.extract::<1>().1[0]).filter(|it| !it.contains("--from"))
    {
        let mut words: Vec<_> =
            line.split([' ', '\t', '[', ']', ',', '"']).filter(|it| !it.is_empty() && !it.starts_with("--")).collect();
        let goes_to_tests = words.pop().is_some_and(|to| to.trim_end_matches('/') == "/tests");
        for word in words.iter().map(|word| word.trim_start_matches("./").trim_matches('/')) {
            if goes_to_tests && !["tests", "tests/*", GRADER].contains(&word) {
                let message =
                    format!("the Dockerfile copies `{word}` to /tests, where the grader's own folder will hide it");
                source.error("name-taken", DOCKERFILE, message, "move it into a folder `tests` beside grader.py");
            }
            copied.insert(word);
        }
    }
    let is_named = |file: &str| copied.iter().any(|word| word.split('/').next() == file.split('/').next());
    let takes_all = copied.iter().any(|word| ["", ".", "*"].contains(word));
    let code = source.text(GRADER);
    let mut exposed = Vec::new();
    for file in &source.files {
        let to = format!("environment/{file}");
        if file == DOCKERFILE || (file == SETUP && dockerfile.contains(SETUP)) {
            draft.copy(to, source.dir.join(file));
        } else if own.contains(&file.as_str()) {
            if dockerfile.contains(file.as_str()) {
                let message =
                    format!("the Dockerfile names {file}, which the agent must not read, so it gets an empty one");
                source.warn("answer-in-image", DOCKERFILE, message, "remove it from environment/Dockerfile");
                draft.text(&to, "");
            }
        } else if is_named(file) || !file.starts_with("tests/") {
            let name = file.rsplit('/').next().unwrap_or(file);
            if takes_all && !is_named(file) && for_grader.contains(file) && code.contains(name.trim_end_matches(".py"))
            {
                exposed.push(file.as_str());
            }
            draft.copy(to, source.dir.join(file));
        }
    }
    if !exposed.is_empty() {
        let message = format!(
            "the Dockerfile copies everything, so the agent can read what the grader uses: {}",
            exposed.join(", ")
        );
        source.warn("answer-in-image", DOCKERFILE, message, "remove from environment/ whatever the agent must not see");
    }
}
