//! Finding out what works on this machine, by trying it.

use std::path::Path;

use sealrun_host::{find_program, install_hint};
use sealrun_image::{BASE_IMAGE, Store};
use sealrun_sandbox::{Backend, Host, Joiner, Limits, Needs, Privilege, SandboxSpec};
use serde::Serialize;

use crate::Error;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    Ok,
    /// Trials run, but something is missing or not enforced.
    Warning,
    /// No trial can run.
    Error,
}

#[derive(Debug, Clone, Serialize)]
pub struct Diagnosis {
    pub name: String,
    pub status: Health,
    pub detail: String,
    pub fix: Option<String>,
}

impl Diagnosis {
    pub(crate) fn of(name: &str, failure: Health, result: Result<String, Error>) -> Self {
        match result {
            Ok(detail) => Self { name: name.into(), status: Health::Ok, detail, fix: None },
            Err(error) => Self { name: name.into(), status: failure, detail: error.to_string(), fix: error.hint() },
        }
    }
}

pub fn diagnose(host: Result<Host, sealrun_sandbox::Error>, home: &Path) -> Vec<Diagnosis> {
    let mut found = Vec::new();
    match host {
        Ok(host) => {
            let who = match host.privilege {
                Privilege::Root => "root".into(),
                Privilege::Mapped(1) => "an ordinary user with one id".into(),
                Privilege::Mapped(count) => format!("an ordinary user with {count} ids"),
            };
            found.push(Diagnosis::of("namespaces", Health::Error, Ok(format!("{who}, {}", host.cgroup_version()))));
            found.extend(try_sandbox(&host, home));
        }
        Err(error) => found.push(Diagnosis::of("namespaces", Health::Error, Err(error.into()))),
    }
    found.extend(look_in_store(home));
    for (program, purpose) in [("buildah", "builds and pulls images"), ("mmdebstrap", "serves `image bootstrap`")] {
        let missing = || Error::refused(format!("not installed; it {purpose}"), install_hint(program));
        found.push(Diagnosis::of(
            program,
            Health::Warning,
            find_program(program).map(|path| path.display().to_string()).ok_or_else(missing),
        ));
    }
    let has_local = found.iter().all(|diagnosis| diagnosis.status != Health::Error);
    match crate::backends::diagnose_docker(home) {
        Ok(on_docker) => {
            // Docker can take the place of all but the store.
            for diagnosis in found.iter_mut().filter(|it| it.status == Health::Error && it.name != "store") {
                diagnosis.status = Health::Warning;
                diagnosis.detail += "; `--backend docker` works";
            }
            found.extend(on_docker);
        }
        Err(error) if has_local => {
            found.push(Diagnosis::of("docker", Health::Warning, Ok(format!("only Compose tasks need it: {error}"))));
        }
        Err(error) => found.push(Diagnosis::of("docker", Health::Warning, Err(error))),
    }
    found.extend(look_for_models());
    found
}

/// Only agents that use a model need these, so a lack is no warning.
fn look_for_models() -> [Diagnosis; 2] {
    let has_value = |name: &&&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let keys: Vec<&str> = sealrun_gateway::KEY_VARIABLES.iter().filter(has_value).copied().collect();
    let keys = match &keys[..] {
        [] => "no provider's key is set; only agents that use a model need one".into(),
        _ => format!("set, and not tried: {}", keys.join(", ")),
    };
    let missing: Vec<&str> =
        ["npm", "node", "python3"].into_iter().filter(|name| find_program(name).is_none()).collect();
    let installers = match &missing[..] {
        [] => "npm, node and python3 are here to install agents' programs".into(),
        _ => format!("`shell` needs nothing; some other agents need {} to be installed", missing.join(" or ")),
    };
    [("keys", keys), ("agents", installers)].map(|(name, detail)| Diagnosis::of(name, Health::Warning, Ok(detail)))
}

/// A sandbox's first process needs no file, so an empty image will do.
fn try_sandbox(host: &Host, home: &Path) -> Vec<Diagnosis> {
    let limits = Limits { cpus: Some(1.0), memory_bytes: Some(256 << 20), ..Limits::default() };
    let start = || {
        let local = Backend::local(host, home)?;
        let mut sandbox = local.agent(&SandboxSpec { limits, joiner: Joiner::Shared, ..SandboxSpec::default() })?;
        sandbox.wait_until_up()?;
        Ok((sandbox, local))
    };
    let (mut sandbox, local) = match start() {
        Ok(started) => started,
        Err(error) => {
            return vec![Diagnosis {
                fix: container_fix(&error),
                ..Diagnosis::of("container", Health::Error, Err(Error::Sandbox(error)))
            }];
        }
    };
    let outbound = sandbox.set_outbound(true).map(|()| "outbound traffic through slirp4netns".into());
    let mut found = vec![
        Diagnosis::of(
            "container",
            Health::Error,
            Ok(format!("started with {}, on an overlay, with seccomp", local.runtime().display())),
        ),
        Diagnosis::of("network", Health::Warning, outbound.map_err(Error::from)),
    ];
    let gaps = local.gaps(&Needs { limits, shared_grader: true });
    if gaps.is_empty() {
        found.push(Diagnosis::of(
            "limits",
            Health::Warning,
            Ok("memory, CPU, processes and storage are enforced".into()),
        ));
    }
    found.extend(gaps.into_iter().map(|gap| Diagnosis {
        name: gap.protection,
        status: Health::Warning,
        detail: gap.reason,
        fix: Some(gap.fix),
    }));
    found
}

fn container_fix(error: &sealrun_sandbox::Error) -> Option<String> {
    match error {
        sealrun_sandbox::Error::Program { .. } => {
            // Installing the package `runc` would remove Docker's own packages, which bring a runc of their own.
            let fix = "upgrade the package that holds your runc (`runc`, or Docker's `containerd.io`) to get runc 1.1 or \
                       later, or name a runtime that works in SEALRUN_RUNTIME";
            Some(fix.into())
        }
        other => other.hint(),
    }
}

fn look_in_store(home: &Path) -> Vec<Diagnosis> {
    let images = match Store::open(home).and_then(|store| store.list()) {
        Ok(images) => images,
        Err(error) => return vec![Diagnosis::of("store", Health::Error, Err(error.into()))],
    };
    let base = match images.iter().find(|image| image.names.iter().any(|name| name.ends_with(BASE_IMAGE))) {
        Some(image) => format!("{BASE_IMAGE} is stored{}", if image.stand_in { ", as a stand-in" } else { "" }),
        None => format!("{BASE_IMAGE} will be pulled; with no registry, run `sealrun image bootstrap`"),
    };
    vec![
        Diagnosis::of("store", Health::Error, Ok(home.display().to_string())),
        Diagnosis::of("examples", Health::Warning, Ok(base)),
    ]
}
