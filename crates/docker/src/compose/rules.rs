//! What a Compose file may ask for. A key that is not listed here is refused.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::read::LOGS_ON_HOST;
use super::{MAIN, Project, items, members, strings};

const FOR_ALL: &str = "build cap_add command configs container_name cpus depends_on deploy entrypoint environment \
    extra_hosts healthcheck image links mem_limit network_mode networks secrets shm_size sysctls tmpfs ulimits user \
    volumes working_dir";
/// The agent's container is like that of any other task in these.
const FOR_SIDECARS: &str = "cap_drop domainname group_add hostname init pids_limit read_only restart security_opt tty";
/// They change nothing in a container that lasts one trial and is then killed.
const WITHOUT_EFFECT: &str = "annotations attach develop env_file expose labels logging mem_reservation memswap_limit \
    platform profiles pull_policy stdin_open stop_grace_period stop_signal";
const BUILD_KEYS: &str =
    "args cache_from context dockerfile dockerfile_inline labels network no_cache pull tags target";
const PRIVILEGES: &str = "cgroup cgroup_parent device_cgroup_rules devices gpus ipc pid privileged runtime \
    use_api_socket userns_mode uts";
/// What every container has anyway.
const CAPABILITIES: &str =
    "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";
/// Where sealrun puts things of its own in the agent's container.
const RESERVED: [&str; 5] = ["/dev", "/logs", "/proc", "/solution", "/tests"];
const MAX_SERVICES: usize = 32;

struct Review<'a> {
    project: &'a Project<'a>,
    problems: Vec<String>,
    notes: Vec<String>,
}

/// Returns what to tell the user, or else all the problems.
pub(super) fn check(model: &Value, project: &Project<'_>) -> Result<Vec<String>, Vec<String>> {
    let mut review = Review { project, problems: Vec::new(), notes: Vec::new() };
    if members(&model["services"]).count() > MAX_SERVICES {
        return Err(vec![format!("it has more than {MAX_SERVICES} services")]);
    }
    for (name, service) in members(&model["services"]) {
        for (key, value) in asked(service) {
            review.key(name, key, value, model);
        }
    }
    for (kind, driver, allowed) in [
        ("networks", "bridge", "attachable internal labels name"),
        ("volumes", "local", "labels name"),
        ("configs", "", "content file labels name"),
        ("secrets", "", "file labels name"),
    ] {
        for (name, settings) in members(&model[kind]) {
            for (key, value) in asked(settings).filter(|(key, _)| !lists(allowed, key)) {
                if key != "driver" || value != driver {
                    review
                        .problems
                        .push(format!("{kind}.{name}.{key}: each trial makes its own, with the default settings"));
                }
            }
        }
    }
    if review.problems.is_empty() { Ok(review.notes) } else { Err(review.problems) }
}

/// The keys that ask for something.
fn asked(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    fn is_empty(value: &Value) -> bool {
        match value {
            Value::Null | Value::Bool(false) => true,
            Value::Array(all) => all.is_empty(),
            Value::Object(all) => all.is_empty(),
            _ => false,
        }
    }
    members(object).filter(|(key, value)| !key.starts_with("x-") && !is_empty(value))
}

fn lists(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

impl Review<'_> {
    fn key(&mut self, name: &str, key: &str, value: &Value, model: &Value) {
        let place = format!("services.{name}.{key}");
        let mut problems = Vec::new();
        let mut refuse = |why: String| problems.push(format!("{place}: {why}"));
        match key {
            "ports" => {
                self.notes.push(format!("{place}: no port is published on the host; services still reach it by name"));
            }
            "init" | "restart" | "tty" if name == MAIN => {}
            "hostname" if name == MAIN => self.notes.push(format!("{place}: it is only a name on the network")),
            "build" => {
                asked(value).filter(|(key, _)| !lists(BUILD_KEYS, key)).for_each(|(key, _)| refuse(unsupported(key)));
                let context = Path::new(value["context"].as_str().unwrap_or_default());
                let paths = [context.into(), context.join(value["dockerfile"].as_str().unwrap_or("."))];
                paths.iter().find_map(|path| outside(path, self.project.task_folder)).into_iter().for_each(refuse);
            }
            "cap_add" => strings(value)
                .filter(|added| !lists(CAPABILITIES, added.to_uppercase().trim_start_matches("CAP_")))
                .for_each(|added| refuse(format!("{added} is a privilege that no task is given"))),
            "security_opt" if name != MAIN => strings(value)
                .filter(|option| !option.starts_with("no-new-privileges"))
                .for_each(|option| refuse(format!("{option} is a privilege that no task is given"))),
            "network_mode" => match value.as_str().unwrap_or_default() {
                "none" => {}
                mode if mode.starts_with("service:") && name != MAIN => {}
                mode => refuse(format!("`{mode}` would put it outside the task's network policy")),
            },
            "networks" => members(value)
                .flat_map(|(_, settings)| asked(settings))
                .filter(|(key, _)| !lists("aliases priority", key))
                .for_each(|(key, _)| refuse(format!("`{key}` is not supported, since trials run side by side"))),
            "deploy" => {
                let others =
                    asked(value).filter(|(key, value)| *key != "resources" && !(*key == "replicas" && *value == 1));
                let devices = asked(&value["resources"]["reservations"]).filter(|(key, _)| !lists("cpus memory", key));
                others.chain(devices).for_each(|(key, _)| refuse(unsupported(key)));
            }
            "volumes" => items(value).filter_map(|mount| self.mount(name, mount)).for_each(refuse),
            "configs" | "secrets" => items(value)
                .filter_map(|used| model[key][used["source"].as_str()?]["file"].as_str())
                .filter_map(|file| self.source(name, Path::new(file)))
                .for_each(refuse),
            _ if lists(FOR_ALL, key) || lists(WITHOUT_EFFECT, key) => {}
            _ if lists(FOR_SIDECARS, key) && name != MAIN => {}
            _ if lists(FOR_SIDECARS, key) => refuse("it is not supported for the agent's service".into()),
            _ if lists(PRIVILEGES, key) => refuse("that is a privilege that no task is given".into()),
            _ => refuse(unsupported(key)),
        }
        self.problems.append(&mut problems);
    }

    fn mount(&self, name: &str, mount: &Value) -> Option<String> {
        let [kind, source, target] = ["type", "source", "target"].map(|key| mount[key].as_str().unwrap_or_default());
        if source.starts_with(LOGS_ON_HOST) {
            let is_usual = name == MAIN && target == source.replace(LOGS_ON_HOST, "/logs");
            return (!is_usual).then(|| "the trial's log folders cannot be mounted elsewhere".into());
        }
        let is_reserved = |reserved: &&str| Path::new(target).starts_with(reserved);
        if let Some(reserved) = RESERVED.into_iter().find(is_reserved).filter(|_| name == MAIN) {
            return Some(format!("{reserved} is not the task's to mount on"));
        }
        match kind {
            "bind" if source.ends_with("/docker.sock") => Some("the Docker socket would give the task the host".into()),
            "bind" => self.source(name, Path::new(source)),
            "volume" if !mount["volume"]["subpath"].is_null() => Some(unsupported("subpath")),
            "volume" | "tmpfs" => None,
            _ => Some(unsupported(kind)),
        }
    }

    /// The agent gets nothing from beside the Compose file's folder, where the tests and the solution are.
    fn source(&self, name: &str, path: &Path) -> Option<String> {
        let own = self.project.file.parent().filter(|_| name == MAIN);
        outside(path, own.unwrap_or(self.project.task_folder))
    }
}

fn unsupported(key: &str) -> String {
    format!("`{key}` is not supported")
}

pub(super) fn outside(path: &Path, folder: &Path) -> Option<String> {
    let is_inside = real(path).zip(folder.canonicalize().ok()).is_some_and(|(path, folder)| path.starts_with(folder));
    (!is_inside).then(|| format!("{} is outside {}", path.display(), folder.display()))
}

/// With links followed, also for a path whose end does not exist.
fn real(path: &Path) -> Option<PathBuf> {
    let (found, rest) = path.ancestors().find_map(|up| Some((up.canonicalize().ok()?, path.strip_prefix(up).ok()?)))?;
    let is_plain = rest.components().all(|part| matches!(part, Component::Normal(_)));
    (path.is_absolute() && is_plain).then(|| found.join(rest))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `TASK` in the model stands for the task's folder.
    fn judge(model: &Value) -> Result<Vec<String>, Vec<String>> {
        let task = tempfile::tempdir().unwrap();
        std::fs::create_dir(task.path().join("environment")).unwrap();
        std::os::unix::fs::symlink("../..", task.path().join("environment/out")).unwrap();
        let project = Project {
            file: &task.path().join("environment/docker-compose.yaml"),
            task_folder: task.path(),
            image: None,
            variables: &std::collections::BTreeMap::new(),
            borrowed: &[],
            limits: sealrun_sandbox::Limits::default(),
            starts_open: false,
            scratch: task.path(),
        };
        check(&model.to_string().replace("TASK", task.path().to_str().unwrap()).parse().unwrap(), &project)
    }

    fn bind(source: &str, target: &str) -> Value {
        json!({"volumes": [{"type": "bind", "source": source, "target": target}]})
    }

    #[test]
    fn nothing_of_the_hosts_is_granted() {
        for (name, service, said) in [
            ("db", json!({"privileged": true}), "services.db.privileged: that is a privilege"),
            ("db", json!({"pid": "host"}), "privilege"),
            ("db", json!({"cap_add": ["CHOWN", "sys_admin"]}), "sys_admin is a privilege"),
            ("db", json!({"security_opt": ["seccomp=unconfined"]}), "privilege"),
            ("db", json!({"network_mode": "host"}), "outside the task's network policy"),
            ("db", json!({"a_future_key": 1}), "`a_future_key` is not supported"),
            ("db", json!({"build": {"context": "TASK/.."}}), "is outside"),
            ("db", json!({"build": {"context": "TASK", "ssh": ["default"]}}), "`ssh`"),
            ("db", json!({"deploy": {"resources": {"reservations": {"devices": [{}]}}}}), "`devices`"),
            ("db", bind("TASK/docker.sock", "/s"), "Docker socket"),
            ("db", bind("TASK/environment/out/other", "/s"), "is outside"),
            ("db", bind("TASK/absent/../..", "/s"), "is outside"),
            ("db", bind("/sealrun-logs/verifier", "/logs/verifier"), "log folders"),
            ("main", bind("TASK/tests", "/s"), "is outside"),
            ("main", bind("TASK/environment", "/logs/verifier"), "/logs is not the task's"),
        ] {
            let problems = judge(&json!({"services": {name: service}})).unwrap_err();
            assert!(problems.len() == 1 && problems[0].contains(said), "{service}: {problems:?}");
        }
        let shared = json!({"networks": {"n": {"external": true}}, "volumes": {"v": {"driver_opts": {"o": "bind"}}}});
        assert_eq!(judge(&shared).unwrap_err().len(), 2);
    }

    #[test]
    fn the_usual_passes_and_a_published_port_is_said() {
        let mut db = bind("TASK/data", "/data");
        (db["ports"], db["privileged"], db["x-own"]) = (json!([{"target": 80}]), json!(false), json!(1));
        let services = json!({"db": db, "main": bind("/sealrun-logs/agent", "/logs/agent")});
        let notes = judge(&json!({"services": services, "networks": {"default": {"name": "x", "ipam": {}}}})).unwrap();
        assert!(notes.len() == 1 && notes[0].starts_with("services.db.ports"), "{notes:?}");
    }
}
