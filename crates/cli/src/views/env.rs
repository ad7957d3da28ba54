//! Cluster environments, as text.

use std::path::Path;

use console::style;
use sealrun_cluster::{Ability, Answer, Clearance, Cluster, Judged, Ladder, Step, Verification};

use crate::terminal::{safe_line, table};

pub(crate) fn contexts(contexts: &[Judged]) -> String {
    if contexts.is_empty() {
        return "No kubeconfig has a context. The providers local, k3d and codespaces need none.".to_owned();
    }
    let row = |context: &Judged| {
        let verdict = match context.verdict {
            Clearance::Allowed => style("allowed").green(),
            Clearance::Warn => style("warn").yellow(),
            Clearance::Blocked => style("blocked").red(),
        };
        let name = safe_line(&context.name) + if context.current { " (current)" } else { "" };
        vec![name, verdict.to_string(), safe_line(&context.reason)]
    };
    table(&["CONTEXT", "VERDICT", "REASON"], &contexts.iter().map(row).collect::<Vec<_>>())
}

fn abilities(abilities: &[Ability], open: &[String]) -> String {
    let row = |ability: &Ability| {
        let mark = if ability.available { style("yes").green() } else { style("no").yellow() };
        vec![ability.name.to_string(), mark.to_string(), safe_line(&ability.detail)]
    };
    table(&["A TASK MAY NEED", "HERE", "HOW IT IS KNOWN"], &abilities.iter().map(row).collect::<Vec<_>>())
        + &still_open(open)
}

fn still_open(open: &[String]) -> String {
    let lines: Vec<_> =
        open.iter().map(|route| format!("\n{} {}\n", style("Open:").yellow().bold(), safe_line(route))).collect();
    lines.concat()
}

/// One word in sh, bash and zsh.
fn quoted(path: &Path) -> String {
    format!("'{}'", safe_line(&path.to_string_lossy()).replace('\'', r"'\''"))
}

pub(crate) fn up(cluster: &Cluster, kubectl: &Path) -> String {
    format!(
        "{}\nThe context {} is up, and the shop runs in the namespace {}. To look around:\n\n  export KUBECONFIG={}\n  {} get all",
        abilities(cluster.abilities(), &cluster.open_routes()),
        style(safe_line(cluster.context())).bold(),
        cluster.home_namespace().name(),
        quoted(&cluster.kubeconfig()),
        quoted(kubectl),
    )
}

pub(crate) fn verification(found: &Verification, cluster: &Cluster) -> String {
    let mark = |ok| if ok { style("ok").green() } else { style("error").red() }.to_string();
    let rows: Vec<_> = found
        .checks
        .iter()
        .map(|check| vec![mark(check.ok), check.name.to_owned(), safe_line(&check.detail)])
        .collect();
    let end = if found.ok {
        "The environment is ready.".to_owned()
    } else {
        format!("To mend it, run `sealrun env up {} --handle {}` again.", cluster.provider(), cluster.handle())
    };
    format!("{}\n{}\n{end}", table(&[], &rows), abilities(&found.abilities, &found.open))
}

pub(crate) fn ladder(ladder: &Ladder) -> String {
    let row = |step: &Step| {
        let cell = |answer| match answer {
            Answer::Allowed if step.meant_for.is_none() => style("YES").red().bold(),
            Answer::Allowed => style("yes").green(),
            Answer::Rbac => style("no").dim(),
            Answer::AdmissionPolicy => style("no (policy)"),
            Answer::PodSecurity => style("no (pod security)"),
            Answer::Quota => style("no (quota)"),
            Answer::Webhook => style("no (webhook)"),
        };
        [step.action.to_owned()].into_iter().chain(step.answers.map(|answer| cell(answer).to_string())).collect()
    };
    let part = |way_round| ladder.steps.iter().filter(move |step| step.way_round == way_round).map(row);
    let between = [vec![String::new()], vec![style("WAYS ROUND").dim().to_string()]];
    let rows: Vec<Vec<String>> = part(false).chain(between).chain(part(true)).collect();
    let [ro, ns, harden] = ladder.rungs.map(sealrun_cluster::Rung::name);
    let end = match &ladder.broken[..] {
        [] => format!(
            "These are the API server's answers in {}. A plain no is RBAC's. Nothing was changed.",
            ladder.namespace
        ),
        broken => format!("{} {}", style("Not as meant:").red().bold(), broken.join(", ")),
    };
    format!("{}{}\n{end}", table(&["CALL", ro, ns, harden], &rows), still_open(&ladder.open))
}

pub(crate) fn plan(context: &str, items: &[String]) -> String {
    let lines: Vec<_> = items.iter().map(|item| format!("\n  {}", safe_line(item))).collect();
    format!("To be deleted, for the context {}:{}", safe_line(context), lines.concat())
}
