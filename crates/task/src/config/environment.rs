//! `[environment]`, and `[verifier.environment]`, which has the same keys.

use std::path::PathBuf;
use std::time::Duration;

use super::mcp;
use super::network::{self, NetworkSetting};
use super::tree::Table;
use super::value::Value;
use crate::mcp::McpServer;
use crate::model::{Env, Environment, Feature, Healthcheck, ImageSource, Resources};

/// 64 TiB: past any machine, and far from overflow when turned into bytes.
pub(super) const MAX_MEGABYTES: u32 = 1 << 26;

pub(crate) struct EnvironmentConfig {
    pub(crate) docker_image: Option<String>,
    /// `docker_image` is there, even if its value was refused.
    pub(crate) names_image: bool,
    pub(crate) windows: bool,
    pub(crate) network: NetworkSetting,
    pub(crate) workdir: Option<String>,
    pub(crate) mcp_servers: Vec<McpServer>,
    pub(crate) skills_dir: Option<String>,
    build_timeout: Duration,
    resources: Resources,
    env: Env,
    healthcheck: Option<Healthcheck>,
}

impl EnvironmentConfig {
    pub(crate) fn with_image(
        &self,
        image: ImageSource,
        upload: Option<PathBuf>,
        processes: Option<u64>,
    ) -> Environment {
        Environment {
            image,
            compose: None,
            upload,
            build_timeout: self.build_timeout,
            resources: Resources { processes, ..self.resources },
            network: self.network.network.clone(),
            env: self.env.clone(),
            workdir: self.workdir.clone(),
            healthcheck: self.healthcheck.clone(),
        }
    }
}

pub(super) fn read(table: &Table<'_>) -> EnvironmentConfig {
    accelerators(table);
    let windows = table
        .read("os", |value| (value.choice(&["linux", "windows"])? == "windows").then(|| value.needs(Feature::Windows)));
    EnvironmentConfig {
        docker_image: table.read("docker_image", image_name),
        names_image: table.get("docker_image").is_some(),
        windows: windows.is_some(),
        network: network::baseline(table),
        workdir: table.read("workdir", workdir),
        mcp_servers: mcp::read(table),
        skills_dir: table.read("skills_dir", Value::text),
        build_timeout: table.read("build_timeout_sec", Value::timeout).unwrap_or(Duration::from_secs(600)),
        resources: Resources {
            cpus: table.read("cpus", |value| value.number_in(0.001..=4096.0)),
            memory_mb: size(table, "memory_mb", "memory"),
            storage_mb: size(table, "storage_mb", "storage"),
            processes: None,
        },
        env: table.read("env", Value::env).unwrap_or_default(),
        healthcheck: healthcheck(&table.table("healthcheck")),
    }
}

pub(super) fn image_name(value: &Value<'_>) -> Option<String> {
    let name = value.text()?.trim().to_owned();
    // The name becomes an argument of a builder, where a leading dash would make it an option.
    if name.starts_with('-') || name.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return value.refuse("an image name such as \"debian:13\"");
    }
    Some(name)
}

fn workdir(value: &Value<'_>) -> Option<String> {
    let path = value.text()?;
    let has_drive = path.as_bytes().get(1) == Some(&b':');
    if path.starts_with('/') || has_drive { Some(path) } else { value.refuse("an absolute path such as \"/app\"") }
}

fn accelerators(table: &Table<'_>) {
    table.read("gpus", |value| (value.whole(0, 4096)? > 0).then(|| value.needs(Feature::Gpus)));
    table.read("gpu_types", Value::strings);
    let tpu = table.table("tpu");
    tpu.require("type", Value::text);
    tpu.require("topology", |value| {
        let text = value.string()?.trim();
        let is_size = |part: &str| part.parse::<u32>().is_ok_and(|size| size > 0);
        if text.contains('x') && text.split('x').all(is_size) {
            Some(())
        } else {
            value.refuse("a shape such as \"2x4\"")
        }
    });
    if tpu.is_present() {
        table.problems().needs(Feature::Tpu, &tpu.place());
    }
}

/// Megabytes, from the present key or from the old one that took a unit.
fn size(table: &Table<'_>, key: &'static str, old_key: &'static str) -> Option<u64> {
    let new = table.read(key, |value| value.whole(1, MAX_MEGABYTES)).map(u64::from);
    let Some(value) = table.get(old_key) else { return new };
    let Some(text) = value.raw().as_str() else {
        let message = format!("`{old_key}` is ignored, because it is not a string such as \"2G\"");
        value.report(value.place().warning("ignored-key", message).hint(format!("use `{key}`, in megabytes")));
        return new;
    };
    let Some(old) = megabytes(text) else {
        let expected = "a size from 1M to 65536G that ends in G, M or K";
        return value.refuse_with(expected, format!("write \"2G\", or `{key} = 2048`"));
    };
    if let Some(new) = new.filter(|&new| new != old) {
        let message = format!("`{old_key}` is {old} MB but `{key}` is {new}");
        value.report(value.place().error("conflicting-keys", message).hint(format!("remove `{old_key}`")));
    }
    Some(old)
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "Harbor truncates; the range is checked")]
fn megabytes(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_uppercase();
    let units = [('G', 1024.0), ('M', 1.0), ('K', 1.0 / 1024.0)];
    let (digits, factor) = units.iter().find_map(|&(unit, factor)| Some((text.strip_suffix(unit)?, factor)))?;
    let size = digits.trim().parse::<f64>().ok()? * factor;
    (1.0..=f64::from(MAX_MEGABYTES)).contains(&size).then_some(size as u64)
}

pub(super) fn healthcheck(table: &Table<'_>) -> Option<Healthcheck> {
    let pause = |key, seconds| table.read(key, Value::pause).unwrap_or(Duration::from_secs(seconds));
    let interval = pause("interval_sec", 5);
    let start_period = pause("start_period_sec", 0);
    let start_interval = pause("start_interval_sec", 5);
    let timeout = table.read("timeout_sec", Value::timeout).unwrap_or(Duration::from_secs(30));
    let retries = table.read("retries", |value| value.whole(0, 1_000_000)).unwrap_or(3);
    let command = table.require("command", Value::text)?;
    Some(Healthcheck { command, interval, timeout, start_period, start_interval, retries })
}
