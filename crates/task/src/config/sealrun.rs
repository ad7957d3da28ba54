//! `[sealrun]`, our own keys. To add one, add a field and read it in [`read`]; that also makes it a known key.

use std::collections::BTreeMap;

use super::tree::Table;
use super::value::Value;
use crate::cluster::Cluster;
use crate::diagnostic::Location;
use crate::model::{Scoring, Waiver};
use crate::text::{excerpt, quote};

/// Keeps every weighted sum finite.
pub(super) const MAX_MAGNITUDE: f64 = 1e15;

/// Linux's `PID_MAX_LIMIT`.
pub(super) const MAX_PROCESSES: u32 = 1 << 22;

pub(crate) struct SealrunConfig {
    pub(crate) live: bool,
    pub(crate) allow_web: bool,
    pub(crate) max_processes: Option<u64>,
    pub(crate) scoring: Scoring,
    pub(crate) waivers: Vec<Waiver>,
    /// The path of an app, and where it is written.
    pub(crate) app: Option<(String, Location)>,
    /// `app` is there, even if its value was refused.
    pub(crate) names_app: bool,
    pub(crate) start: Option<String>,
    pub(crate) fix: Option<String>,
    pub(crate) defect_files: Vec<String>,
    pub(crate) cluster: Option<Cluster>,
}

pub(super) fn read(table: &Table<'_>, separate: Option<bool>) -> SealrunConfig {
    SealrunConfig {
        live: table.read("live", |value| live(value, separate)).unwrap_or(false),
        allow_web: table.read("allow_web", Value::boolean).unwrap_or(false),
        max_processes: table.read("max_processes", |value| value.whole(1, MAX_PROCESSES)).map(u64::from),
        scoring: scoring(table),
        waivers: table.read("waive", |value| value.list(super::waivers::read)).unwrap_or_default(),
        app: table.read("app", |value| Some((value.text()?, value.place()))),
        cluster: super::cluster::read(&table.table("cluster")),
        names_app: table.get("app").is_some(),
        defect_files: table.read("defect_files", Value::strings).unwrap_or_default(),
        start: table.read("ref", |value| revision_of_app(table, value)),
        fix: table.read("fix", |value| revision_of_app(table, value)),
    }
}

fn revision_of_app(table: &Table<'_>, value: &Value<'_>) -> Option<String> {
    if table.get("app").is_none() {
        let error = value.place().error("missing-key", "this names a commit, and [sealrun] names no app");
        value.report(error.hint("add `app`, with the path of an app.toml"));
    }
    super::app::revision(value)
}

fn live(value: &Value<'_>, separate: Option<bool>) -> Option<bool> {
    let live = value.boolean()?;
    if live && separate == Some(false) {
        let error =
            value.place().error("live-needs-separate", "`live = true` needs a separate grader, and this one is shared");
        value.report(error.hint("set `environment_mode = \"separate\"` in [verifier]"));
    }
    Some(live)
}

fn scoring(table: &Table<'_>) -> Scoring {
    let default = Scoring::default();
    let (range_value, pass_value) = (table.get("score_range"), table.get("pass_score"));
    let range = range_value.as_ref().map_or(Some(default.range), score_range);
    let pass_score = pass_value.as_ref().map_or(Some(default.pass_score), Value::number);
    if let (Some((low, high)), Some(pass_score)) = (range, pass_score)
        && !(low..=high).contains(&pass_score)
        && let Some(value) = pass_value.or(range_value)
    {
        let message = format!("`pass_score` is {pass_score}, outside the `score_range` of {low} to {high}");
        value.report(
            value.place().error("bad-value", message).hint("set `pass_score` within the range, or widen `score_range`"),
        );
    }
    let axes = table.read("axes", axes).unwrap_or_default();
    Scoring {
        pass_score: pass_score.unwrap_or(default.pass_score),
        range: range.unwrap_or(default.range),
        weights: weights(table, axes.keys().chain(axes.values().flatten())),
        axes,
    }
}

fn axes(value: &Value<'_>) -> Option<BTreeMap<String, Vec<String>>> {
    let entries = value.map()?;
    let gated = |item: &Value<'_>| {
        let name = check_name(item.string()?, item)?;
        if entries.iter().any(|(axis, _)| *axis == name) {
            return item.refuse_with("a check that is no axis", "each axis must be able to fail on its own");
        }
        Some(name)
    };
    let axis = |(name, list): &(&str, Value<'_>)| Some((check_name(name, list)?, list.list(gated)?));
    Some(entries.iter().filter_map(axis).collect())
}

fn score_range(value: &Value<'_>) -> Option<(f64, f64)> {
    let ends = value.list(|end| Some(end.number_in(-MAX_MAGNITUDE..=MAX_MAGNITUDE)))?;
    match ends[..] {
        [Some(low), Some(high)] if low < high => Some((low, high)),
        [None, _] | [_, None] => None,
        _ => value.refuse_with("two numbers, the lower first", "write `score_range = [0, 1]`"),
    }
}

fn weights<'a>(table: &Table<'_>, of_axes: impl Iterator<Item = &'a String>) -> BTreeMap<String, f64> {
    let names = table.read("checks", |value| value.list(|item| check_name(item.string()?, item))).unwrap_or_default();
    let mut weights: BTreeMap<_, _> = names.into_iter().chain(of_axes.cloned()).map(|name| (name, 1.0)).collect();
    let Some(declared) = table.get("weights") else { return weights };
    for (name, value) in declared.map().unwrap_or_default() {
        if let Some(name) = check_name(name, &value) {
            let weight = weight(&name, &value).unwrap_or(1.0);
            weights.insert(name, weight);
        }
    }
    if !weights.is_empty() && weights.values().all(|&weight| weight == 0.0) {
        let error = declared.place().error("bad-value", "every weight is zero");
        declared.report(error.hint("give at least one check a weight above zero"));
    }
    weights
}

fn check_name(name: &str, value: &Value<'_>) -> Option<String> {
    if name.trim().is_empty() || name == "reward" {
        let error = value.place().error("bad-value", format!("{} cannot name a check", quote(name)));
        value.report(error.hint("use a test's name, or a key of reward.json other than `reward`, which is the score"));
        return None;
    }
    Some(name.to_owned())
}

fn weight(name: &str, value: &Value<'_>) -> Option<f64> {
    if !value.raw().is_table() {
        return value.number_in(0.0..=MAX_MAGNITUDE);
    }
    let (mut dotted, mut node) = (name.to_owned(), value.raw());
    while let Some((key, inner)) = node.as_table().and_then(|table| table.iter().next()) {
        dotted = format!("{dotted}.{}", key.get_ref());
        node = inner.get_ref();
    }
    value.wrong_type("a number", Some(format!("a name with dots needs quotes: \"{}\" = 1", excerpt(&dotted))))
}
