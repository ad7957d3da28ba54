//! What a script needs, as far as reading it tells. What is missed here is caught when it runs, by `assets/watch.py`.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::credit;
use crate::source::{Location, Source};

/// Programs that the base image lacks, with their packages in Debian.
const PACKAGES: [(&str, &str); 11] = [
    ("bc", "bc"),
    ("curl", "curl"),
    ("dig", "bind9-dnsutils"),
    ("envsubst", "gettext-base"),
    ("git", "git"),
    ("jq", "jq"),
    ("make", "make"),
    ("nc", "netcat-openbsd"),
    ("nslookup", "bind9-dnsutils"),
    ("uuidgen", "uuid-runtime"),
    ("wget", "wget"),
];
/// Debian 12 has none of these, or another program of the name.
const UNPACKAGED: [&str; 11] =
    ["aws", "az", "docker", "gcloud", "go", "helm", "istioctl", "kind", "kustomize", "minikube", "yq"];

static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:^|[|;&`{]|[$<]\()\s*(?:(?:if|then|do|else|elif|while|until|time|xargs|!|timeout \S+)\s+)*([a-z]+)(?:\s|$|\))",
    )
});
static PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r"[A-Za-z0-9_./-]*/[A-Za-z0-9_./-]*"));

pub(crate) fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

pub(crate) fn is_script(file: &str) -> bool {
    Path::new(file)
        .extension()
        .is_some_and(|ending| ["sh", "bash", "py"].iter().any(|it| ending.eq_ignore_ascii_case(it)))
}

/// The text with its comment lines emptied.
pub(crate) fn code(text: &str) -> String {
    text.lines().map(|line| if line.trim_start().starts_with('#') { "" } else { line }).collect::<Vec<_>>().join("\n")
}

/// The Debian packages that a script needs.
pub(crate) fn packages(source: &Source, script: &str) -> BTreeSet<&'static str> {
    let mut packages = BTreeSet::new();
    for (index, line) in code(&source.text(script)).lines().enumerate() {
        for tool in COMMAND.captures_iter(line).map(|found| found.extract::<1>().1[0]) {
            packages.extend(PACKAGES.iter().find(|(name, _)| *name == tool).map(|(_, package)| *package));
            if UNPACKAGED.contains(&tool) {
                let message =
                    format!("{script} runs `{tool}`, which the image lacks; until it has it, trials are errored");
                let hint = "install it in the new task's environment/Dockerfile";
                source.warn("missing-tool", Location(script, Some(index + 1)), message, hint);
            }
        }
    }
    packages
}

/// Refuses a script that uses files of its repository that are not the task's own.
pub(crate) fn require_self_contained(source: &Source, script: &str) {
    let (top, place) = (credit::repository(source), credit::path_in_repository(source));
    let beside = source.real.join(script).parent().map(Path::to_owned).unwrap_or_default();
    let is_outside = |path: &Path| path.canonicalize().is_ok_and(|real| !real.starts_with(&source.real));
    let leaves = |path: &&str| match path.find("..") {
        Some(at) => path[..at].ends_with(['/', '.']) == (at > 0) && is_outside(&beside.join(&path[at..])),
        None if path.starts_with('/') || path.ends_with("./") || path.starts_with(&place) => false,
        None => !source.real.join(path).exists() && top.is_some_and(|top| is_outside(&top.join(path))),
    };
    for (index, line) in code(&source.text(script)).lines().enumerate() {
        let asks_git = line.contains("--show-toplevel").then_some("git rev-parse --show-toplevel");
        if let Some(path) = asks_git.or_else(|| PATH.find_iter(line).map(|found| found.as_str()).find(leaves)) {
            let message =
                format!("{script} uses `{}`, which is outside the task's folder", path.trim_start_matches('/'));
            let hint = "copy what it needs into the task's folder, and change the path";
            source.error("outside-task", Location(script, Some(index + 1)), message, hint);
        }
    }
}
