//! From a service as Compose prints it to the settings of a container.

use std::collections::BTreeMap;
use std::time::Duration;

use sealrun_image::Image;
use sealrun_sandbox::Limits;
use serde_json::{Value, json};

use super::plan::{Condition, Service};
use super::{Health, MAIN, Main, members, strings};
use crate::engine::Engine;

/// Docker's defaults.
const HEALTH_INTERVAL: Duration = Duration::from_secs(30);
const HEALTH_RETRIES: u32 = 3;
const START_INTERVAL: Duration = Duration::from_millis(250);
/// The first API with `StartInterval`.
const START_INTERVAL_API: u32 = 44;

impl Engine {
    /// `image` is the image's name in the engine, and `inherited` its settings. Mounts are added by `files`.
    pub(super) fn service(&self, name: &str, model: &Value, image: &str, inherited: &Value) -> Service {
        let service = &model["services"][name];
        let mut host = json!({
            "ShmSize": number(&service["shm_size"]),
            "Sysctls": pairs(&service["sysctls"]),
            "Tmpfs": strings(&service["tmpfs"]).map(|at| at.split_once(':').unwrap_or((at, ""))).collect::<BTreeMap<_, _>>(),
            "ExtraHosts": strings(&service["extra_hosts"]).map(|entry| entry.replacen('=', ":", 1)).collect::<Vec<_>>(),
            "Ulimits": members(&service["ulimits"]).map(ulimit).collect::<Vec<_>>(),
        });
        let mut settings = json!({});
        if name != MAIN {
            settings = json!({
                "Image": image,
                "Env": pairs(&service["environment"]).iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>(),
                "Healthcheck": self.health(&service["healthcheck"], &inherited["Healthcheck"]),
            });
            let same = "Cmd=command Entrypoint=entrypoint User=user WorkingDir=working_dir Hostname=hostname \
                Domainname=domainname Tty=tty";
            copy(same, service, &mut settings);
            copy("GroupAdd=group_add Init=init ReadonlyRootfs=read_only SecurityOpt=security_opt", service, &mut host);
            host["CapDrop"] = strings(&service["cap_drop"]).chain(["MKNOD", "NET_RAW"]).collect();
            host["CapAdd"] = service["cap_add"].clone();
            host["LogConfig"] = json!({"Type": "json-file", "Config": {"max-size": "1m"}});
            // `always` would bring a killed run's service back whenever the engine starts.
            if let Some(policy) = service["restart"].as_str().filter(|policy| *policy != "no") {
                let most = policy.split_once(':').and_then(|(_, count)| count.parse::<u32>().ok());
                host["RestartPolicy"] = json!({"Name": "on-failure", "MaximumRetryCount": most});
            }
            self.limit(&mut host, &limits(service));
        }
        settings["HostConfig"] = host;

        // A link's second name is one more name for the service that it leads to.
        let links = members(&model["services"]).flat_map(|(_, other)| strings(&other["links"]));
        let linked = links.filter_map(|link| link.strip_prefix(name)?.strip_prefix(':'));
        let own = ["container_name", "hostname"].into_iter().filter_map(|key| service[key].as_str());
        let names: Vec<_> = [name].into_iter().chain(own).chain(linked).collect();
        let aliases = |settings| names.iter().copied().chain(strings(settings)).map(String::from).collect();
        let networks = members(&service["networks"]);
        Service {
            name: name.into(),
            settings,
            networks: networks.map(|(network, settings)| (network.into(), aliases(&settings["aliases"]))).collect(),
            outward: members(&service["networks"]).any(|(network, _)| model["networks"][network]["internal"] != true),
            network_of: service["network_mode"].as_str().and_then(|mode| mode.strip_prefix("service:")).map(Into::into),
            needs: members(&service["depends_on"])
                .filter(|(other, _)| !model["services"][other].is_null())
                .map(|(other, how)| (other.into(), Condition::named(how["condition"].as_str().unwrap_or_default())))
                .collect(),
            mounts: Vec::new(),
            files: None,
        }
    }

    /// The engine takes from the image whatever is left out.
    fn health(&self, check: &Value, inherited: &Value) -> Value {
        if check["disable"] == true {
            return json!({"Test": ["NONE"]});
        }
        if check["test"].is_null() && inherited["Test"].is_null() {
            return Value::Null;
        }
        let length = |key: &str, theirs: &str| {
            duration(&check[key])
                .or(inherited[theirs].as_u64().map(Duration::from_nanos))
                .filter(|time| !time.is_zero())
        };
        let (interval, mut start) = (length("interval", "Interval"), length("start_period", "StartPeriod"));
        let mut start_interval = None;
        // The first check would come only after an interval. Until then a failure counts for nothing, so ask often.
        if self.api.version >= START_INTERVAL_API {
            start = start.or(interval).or(Some(HEALTH_INTERVAL));
            start_interval = length("start_interval", "StartInterval").or(Some(START_INTERVAL));
        }
        let nanos = |time: Option<Duration>| time.and_then(|time| i64::try_from(time.as_nanos()).ok());
        json!({
            "Test": check["test"], "Retries": check["retries"], "Timeout": nanos(length("timeout", "Timeout")),
            "Interval": nanos(interval), "StartPeriod": nanos(start), "StartInterval": nanos(start_interval),
        })
    }
}

/// The image, asking to be run as the service is.
pub(super) fn configured(service: &Value, mut image: Image) -> Image {
    let text = |key: &str| service[key].as_str().map(String::from);
    if service["healthcheck"]["disable"] == true || service["healthcheck"]["test"][0] == "NONE" {
        image.health_check = None;
    }
    let config = &mut image.config;
    config.env.extend(pairs(&service["environment"]));
    config.user = text("user").or(config.user.take());
    config.workdir = text("working_dir").or(config.workdir.take());
    if service["entrypoint"].is_array() {
        config.entrypoint = strings(&service["entrypoint"]).map(String::from).collect();
    }
    image
}

/// sealrun runs the agent's commands itself, so what the file says about them goes to the caller.
pub(super) fn main(service: &Value, image: Image) -> Main {
    let Limits { cpus, memory_bytes, .. } = limits(service);
    let command =
        Some(strings(&service["command"]).map(String::from).collect::<Vec<_>>()).filter(|all| !all.is_empty());
    Main { image, command, health: health_of_main(&service["healthcheck"]), cpus, memory_bytes }
}

fn health_of_main(check: &Value) -> Option<Health> {
    let command = match strings(&check["test"]).collect::<Vec<_>>()[..] {
        ["CMD-SHELL", command] => command.into(),
        ["CMD", ref words @ ..] => shlex::try_join(words.iter().copied()).ok()?,
        _ => return None,
    };
    let [interval, timeout] = ["interval", "timeout"].map(|key| duration(&check[key]).unwrap_or(HEALTH_INTERVAL));
    let retries = check["retries"].as_u64().and_then(|count| count.try_into().ok()).unwrap_or(HEALTH_RETRIES);
    let start_period = duration(&check["start_period"]).unwrap_or(interval);
    (check["disable"] != true).then_some(Health { command, interval, timeout, start_period, retries })
}

fn limits(service: &Value) -> Limits {
    let (deploy, default) = (&service["deploy"]["resources"]["limits"], Limits::default());
    let cpus = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|cpus| *cpus > 0.0);
    Limits {
        cpus: cpus(&deploy["cpus"]).or(cpus(&service["cpus"])),
        memory_bytes: number(&deploy["memory"]).or(number(&service["mem_limit"])),
        processes: number(&deploy["pids"]).or(number(&service["pids_limit"])).unwrap_or(default.processes),
        ..default
    }
}

/// `keys` lists `TO=FROM`.
fn copy(keys: &str, from: &Value, to: &mut Value) {
    for (theirs, ours) in keys.split_whitespace().filter_map(|pair| pair.split_once('=')) {
        to[theirs] = from[ours].clone();
    }
}

fn ulimit((name, limit): (&str, &Value)) -> Value {
    let side = |side: &str| limit.get(side).unwrap_or(limit).as_i64();
    json!({"Name": name, "Soft": side("soft"), "Hard": side("hard")})
}

/// Compose prints sizes as strings. Zero means none.
pub(super) fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok()).filter(|number| *number > 0)
}

/// Those with a value.
pub(super) fn pairs(object: &Value) -> BTreeMap<String, String> {
    members(object).filter_map(|(name, value)| Some((name.into(), value.as_str()?.into()))).collect()
}

/// As Go prints one: `1m30s`, `1.5s`, `500ms`.
fn duration(value: &Value) -> Option<Duration> {
    let (mut rest, mut seconds) = (value.as_str()?, 0.0);
    let is_digit = |c: char| c.is_ascii_digit() || c == '.';
    while !rest.is_empty() {
        let (count, tail) = rest.split_at(rest.find(|c| !is_digit(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_digit).unwrap_or(tail.len()));
        let units = [("h", 3600.0), ("m", 60.0), ("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)];
        seconds += count.parse::<f64>().ok()? * units.iter().find(|(name, _)| *name == unit)?.1;
        rest = tail;
    }
    Duration::try_from_secs_f64(seconds).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_health_check_keeps_its_words_and_its_times() {
        let check = json!({"test": ["CMD", "test", "it's"], "interval": "1m30.5s", "timeout": "500ms"});
        let health = health_of_main(&check).unwrap();
        assert_eq!(shlex::split(&health.command).unwrap(), ["test", "it's"]);
        assert_eq!((health.interval.as_millis(), health.timeout.as_millis()), (90_500, 500));
        assert_eq!(health_of_main(&json!({"test": ["NONE"]})), None);
    }
}
