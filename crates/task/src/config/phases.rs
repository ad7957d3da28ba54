//! `[agent]` and `[verifier]`, of the task or of one step.

use std::time::Duration;

use super::environment::{self, EnvironmentConfig};
use super::network::{self, NetworkSetting};
use super::tree::Table;
use super::value::Value;
use crate::diagnostic::Location;
use crate::model::{CollectHook, Env};

pub(crate) struct AgentConfig {
    pub(crate) timeout: Option<Duration>,
    pub(crate) user: Option<String>,
    pub(crate) network: Option<NetworkSetting>,
}

pub(crate) struct VerifierConfig {
    pub(crate) timeout: Duration,
    pub(crate) user: Option<String>,
    pub(crate) env: Env,
    pub(crate) network: Option<NetworkSetting>,
    /// `None` when the mode was refused, so that nothing else is judged by a guess at it.
    pub(crate) separate: Option<bool>,
    /// `environment_mode` or `environment` is there, so a step does not take its mode from the task.
    pub(crate) states_mode: bool,
    /// `environment_mode`, else the table's header.
    pub(crate) mode_place: Location,
    pub(crate) environment: Option<EnvironmentConfig>,
    pub(crate) collect: Vec<CollectHook>,
}

pub(super) fn agent(table: &Table<'_>) -> AgentConfig {
    AgentConfig {
        timeout: table.read("timeout_sec", Value::timeout),
        user: table.read("user", Value::user),
        network: network::phase(table),
    }
}

pub(super) fn verifier(table: &Table<'_>) -> VerifierConfig {
    let collect = table.tables("collect").iter().filter_map(hook).collect();
    let environment = table.read("environment", Value::table).map(|table| environment::read(&table));
    let mode = table.get("environment_mode");
    let mode_place = mode.as_ref().map_or_else(|| table.place(), Value::place);
    let mut separate = match &mode {
        Some(value) => value.choice(&["shared", "separate"]).map(|mode| mode == "separate"),
        None => Some(environment.is_some()),
    };
    if separate == Some(false) && environment.is_some() {
        let error = mode_place.error("conflicting-keys", "a shared grader cannot have its own [verifier.environment]");
        table.problems().add(error.hint("set `environment_mode = \"separate\"`, or remove that table"));
        separate = None;
    }
    VerifierConfig {
        timeout: table.read("timeout_sec", Value::timeout).unwrap_or(Duration::from_secs(600)),
        user: table.read("user", Value::user),
        env: table.read("env", Value::env).unwrap_or_default(),
        network: network::phase(table),
        separate,
        states_mode: mode.is_some() || environment.is_some(),
        mode_place,
        environment,
        collect,
    }
}

fn hook(table: &Table<'_>) -> Option<CollectHook> {
    let service = table.read("service", Value::text).filter(|service| service != "main");
    let timeout = table.read("timeout_sec", Value::timeout).unwrap_or(Duration::from_secs(60));
    let user = table.read("user", Value::user);
    Some(CollectHook { command: table.require("command", Value::text)?, service, timeout, user })
}
