//! `[sealrun.cluster]`, and what it implies for the grader and the network.

use std::collections::BTreeMap;
use std::path::{Component, PathBuf};

use super::Config;
use super::network::NetworkSetting;
use super::tree::Table;
use super::value::Value;
use crate::cluster::{Cluster, NEEDS, RUNGS, Rule, Scope, Service};
use crate::model::Network;

pub(super) const VERBS: [&str; 12] = [
    "get",
    "list",
    "watch",
    "create",
    "update",
    "patch",
    "delete",
    "deletecollection",
    "bind",
    "escalate",
    "impersonate",
    "*",
];
const READING: [&str; 3] = ["get", "list", "watch"];
/// Whoever writes one of these can take more rights, or lift the limits on the namespace's pods.
const KEYS_TO_MORE: [&str; 6] =
    ["*", "namespaces", "roles", "rolebindings", "serviceaccounts", "serviceaccounts/token"];

pub(super) fn read(table: &Table<'_>) -> Option<Cluster> {
    let scope = table.get("scope").map_or(Some("namespace"), |value| value.choice(&["namespace", "cluster"]));
    let is_confined = scope == Some("namespace");
    let wide = |key| {
        let value = table.get(key)?;
        if is_confined {
            let error = value.place().error("conflicting-keys", format!("`{key}` is only for a cluster-scoped task"));
            value.report(error.hint("set `scope = \"cluster\"`; the task then runs only on a throw-away cluster"));
        }
        Some(value)
    };
    let cluster = Cluster {
        rung: table.read("rung", |value| value.choice(&RUNGS)).unwrap_or("agent-ns"),
        scope: if scope == Some("cluster") { Scope::Cluster } else { Scope::Namespace },
        needs: table.read("needs", |value| value.list(|item| item.choice(&NEEDS).map(Into::into))).unwrap_or_default(),
        secrets: table.read("secrets", |value| value.list(name)).unwrap_or_default(),
        accounts: table.read("accounts", |value| value.list(account)).unwrap_or_default(),
        images: table.read("images", |value| value.list(super::environment::image_name)).unwrap_or_default(),
        rules: table.read("rules", |value| value.list(|item| rule(item, is_confined))).unwrap_or_default(),
        cluster_rules: wide("cluster_rules").and_then(|value| value.list(|item| rule(item, false))).unwrap_or_default(),
        services: wide("services").and_then(|value| value.list(service)).unwrap_or_default(),
        default_namespace: wide("default_namespace").and_then(|value| name(&value)),
        registries: wide("registries").and_then(|value| value.list(service)).unwrap_or_default(),
        builds: table.read("builds", builds).unwrap_or_default(),
        folder: None,
    };
    table.is_present().then_some(cluster)
}

fn is_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || "-.".contains(c))
}

fn name(value: &Value<'_>) -> Option<String> {
    let text = value.string()?.trim().to_ascii_lowercase();
    if is_name(&text) { Some(text) } else { value.refuse("a name of letters, digits, `-` and `.`") }
}

fn account(value: &Value<'_>) -> Option<String> {
    let name = name(value)?;
    if RUNGS.contains(&name.as_str()) {
        let message = format!("an agent whose pods may run as `{name}` has that rung's rights");
        value.report(
            value.place().error("rule-escalates", message).hint("set `rung`, or name an account of the task's own"),
        );
    }
    Some(name)
}

fn builds(value: &Value<'_>) -> Option<BTreeMap<String, PathBuf>> {
    let build = |(key, value): (&str, Value<'_>)| {
        if !is_name(key) || key.contains('.') || key.len() > 63 {
            let error = value.place().error("bad-value", format!("{} cannot name an image", crate::text::quote(key)));
            value.report(error.hint("use up to 63 lower-case letters, digits and `-`"));
            return None;
        }
        let written = PathBuf::from(value.text()?);
        let dir: PathBuf = written.components().filter(|part| *part != Component::CurDir).collect();
        if dir.as_os_str().is_empty() || !dir.components().all(|part| matches!(part, Component::Normal(_))) {
            return value.refuse("a folder within the task");
        }
        Some((key.to_owned(), dir))
    };
    Some(value.map()?.into_iter().filter_map(build).collect())
}

fn service(value: &Value<'_>) -> Option<Service> {
    let text = value.string()?.trim().to_ascii_lowercase();
    let parsed = text.rsplit_once(':').and_then(|(place, port)| {
        let (namespace, name) = place.split_once('/').map_or((None, place), |(first, name)| (Some(first), name));
        let port = port.parse().ok().filter(|port| *port > 0)?;
        (is_name(name) && namespace.is_none_or(is_name)).then(|| Service {
            namespace: namespace.map(Into::into),
            name: name.into(),
            port,
        })
    });
    parsed.or_else(|| value.refuse("of the form \"SERVICE:PORT\" or \"NAMESPACE/SERVICE:PORT\""))
}

fn rule(value: &Value<'_>, is_confined: bool) -> Option<Rule> {
    let table = value.table()?;
    let lower = |item: &Value<'_>| item.string().map(|text| text.trim().to_ascii_lowercase());
    let filled = |list: &Value<'_>, items: Vec<String>| {
        let is_empty = list.raw().as_array().is_some_and(|written| written.is_empty());
        if is_empty { list.refuse("a list with something in it") } else { Some(items) }
    };
    let api_groups = table.read("api_groups", |list| filled(list, list.list(lower)?));
    let resource_names = table.read("resource_names", Value::strings).unwrap_or_default();
    let resources = table.require("resources", |list| filled(list, list.list(lower)?));
    let verbs = table.require("verbs", |list| filled(list, list.list(|item| item.choice(&VERBS).map(Into::into))?));
    let api_groups = api_groups.unwrap_or_else(|| vec![String::new()]);
    let rule = Rule { api_groups, resources: resources?, verbs: verbs?, resource_names };

    let writes = rule.verbs.iter().any(|verb| !READING.contains(&verb.as_str()));
    let is_key = |resource: &&String| KEYS_TO_MORE.contains(&resource.as_str()) || resource.starts_with("*/");
    if let Some(resource) = rule.resources.iter().find(is_key).filter(|_| writes && is_confined) {
        let message = format!("an agent that may write `{resource}` can give itself more rights");
        let hint = "name other resources, or set `scope = \"cluster\"`, which runs only on a throw-away cluster";
        value.report(value.place().error("rule-escalates", message).hint(hint));
    }
    Some(rule)
}

/// The grader holds an identity that the agent must never get, and no phase may reach anything but the cluster.
pub(super) fn confine(config: &mut Config, root: &Table<'_>) {
    let problems = root.problems();
    let verifier = &mut config.verifier;
    if (verifier.states_mode && verifier.separate == Some(false)) || config.sealrun.live {
        let message = "the grader of a cluster task is always separate, so that the agent cannot take its identity";
        let error = verifier.mode_place.error("conflicting-keys", message);
        problems.add(error.hint("remove `environment_mode` from [verifier], and `live` from [sealrun]"));
    }
    verifier.separate = verifier.separate.map(|_| true);

    let close = |setting: &mut NetworkSetting| {
        if let Some(place) = setting.place.as_ref().filter(|_| setting.is_stated && setting.network != Network::None) {
            let error = place.error("conflicting-keys", "a cluster task reaches only its cluster and the gateway");
            problems.add(error.hint("remove this key, and install what the task needs in its image"));
        }
        setting.network = Network::None;
    };
    close(&mut config.environment.network);
    let own = verifier.environment.as_mut().map(|environment| &mut environment.network);
    [config.agent.network.as_mut(), verifier.network.as_mut(), own].into_iter().flatten().for_each(close);
}
