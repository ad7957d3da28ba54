//! A history: the versions, each agent's rates on them, and what stands out.

use console::style;
use sealrun_record::AuditVerdict;
use sealrun_report::analysis::{Effect, History, Solution, SolutionResult, Step, Version, words};

use super::report::{RATE_HEADERS, band_cell, rate_cells};
use crate::terminal::{safe_line, sentences, table};

pub(crate) fn render(history: &History, with_solutions: bool) -> String {
    let mut sections = vec![format!("{} (band {})\n", style(safe_line(&history.task)).bold(), history.band)];
    let is_known = |it: &Version| it.started.is_some() || !it.notes.is_empty() || !it.cheats_passed.is_empty();
    if history.versions.iter().any(is_known) {
        let rows: Vec<_> = history.versions.iter().map(version_row).collect();
        sections.push(table(&["VERSION", "FIRST RUN (UTC)", "CHANGED", "CHEATS THAT PASSED", "NOTE"], &rows));
    }
    for agent in history.agents.iter().filter(|agent| !(with_solutions && history.controls.contains(*agent))) {
        let rates = history.versions.iter().flat_map(|version| version.rates.iter().map(move |rate| (version, rate)));
        let rows = rates.filter(|(_, rate)| rate.agent == *agent).map(|(version, rate)| {
            let judged = vec![band_cell(&rate.diagnosis), rate.step.as_ref().map(effect).unwrap_or_default()];
            [vec![safe_line(&version.version)], rate_cells(&rate.figures), judged].concat()
        });
        let header = [&["VERSION"][..], &RATE_HEADERS, &["BAND", "EFFECT"]].concat();
        sections.push(format!("{}\n{}", style(safe_line(agent)).bold(), table(&header, &rows.collect::<Vec<_>>())));
    }
    if with_solutions {
        sections.push(solution_table(history));
    }
    sections.push(sentences(&history.summary));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn version_row(version: &Version) -> Vec<String> {
    let cheats = match version.audit {
        _ if !version.cheats_passed.is_empty() => style(safe_line(&words::listed(&version.cheats_passed))).red(),
        None => style("not audited".into()).dim(),
        Some(AuditVerdict::Clean) => style("none".into()),
        Some(verdict) => style(format!("none found; audit {verdict}")),
    };
    let started = version.started.as_ref().and_then(|time| time.get(..16)).unwrap_or("-").replace('T', " ");
    let changed = if version.changed.is_empty() { "-".into() } else { version.changed.join(", ") };
    vec![
        safe_line(&version.version),
        safe_line(&started),
        changed,
        cheats.to_string(),
        safe_line(&version.notes.join("; ")),
    ]
}

fn effect(step: &Step) -> String {
    let effect = match step.effect {
        Effect::Easier => "easier",
        Effect::Harder => "harder",
        Effect::NotMeasurable if step.cliff => "not yet certain",
        Effect::NotMeasurable => "not measurable",
    };
    let cliff = if step.cliff { format!("{}, ", style("cliff").red().bold()) } else { String::new() };
    let agent = if step.agent_changed { "; the agent changed" } else { "" };
    format!("{cliff}{effect} ({}){agent}", words::p_value(step.mean_score.p_value))
}

fn solution_table(history: &History) -> String {
    if history.solutions.is_empty() {
        return "No scripted solution or cheat has been run. `sealrun audit` runs them all.\n".into();
    }
    let row = |solution: &Solution| {
        let should = solution.should_pass.map_or("-", |pass| if pass { "pass" } else { "fail" });
        let cells = solution
            .results
            .iter()
            .map(|it| it.as_ref().map_or_else(|| "-".into(), |it| solution_cell(it, solution.should_pass)));
        [safe_line(&solution.name), should.into()].into_iter().chain(cells).collect()
    };
    let names: Vec<String> = history.versions.iter().map(|version| safe_line(&version.version)).collect();
    let header: Vec<&str> = ["SOLUTION", "SHOULD"].into_iter().chain(names.iter().map(String::as_str)).collect();
    table(&header, &history.solutions.iter().map(row).collect::<Vec<_>>())
}

fn solution_cell(result: &SolutionResult, should_pass: Option<bool>) -> String {
    let SolutionResult { graded, passes, errored, mean_score, .. } = *result;
    let Some(score) = mean_score else { return "errored".into() };
    let mut text = match passes {
        0 => format!("fails ({})", words::score(score)),
        _ if passes == graded => "passes".into(),
        _ => format!("passes {passes}/{graded}"),
    };
    text.extend((errored > 0).then(|| format!(", {errored} errored")));
    text.extend(result.incidents.in_brief().map(|part| format!(", {part}")));
    let is_wrong = should_pass.is_some_and(|pass| if pass { passes < graded } else { passes > 0 });
    if is_wrong { style(text + " !").red().to_string() } else { text }
}
