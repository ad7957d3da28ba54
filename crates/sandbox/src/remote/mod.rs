//! Sandboxes in a provider's containers. No file system is shared with them: all goes through each one's guest.

mod channel;
mod files;
mod intake;
mod peer;
mod sandbox;
mod site;
mod step;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use channel::Tunnel;
pub(crate) use files::Files;
pub(crate) use sandbox::Sandbox;
use sealrun_guest::message::{Area, Request, Work};
use site::Site;

use crate::error::Doing;
use crate::provider::{Container, GroupRequest, Member, Provider, Role};
use crate::scratch::{self, Scratch};
use crate::{Cancel, Error, Gap, GraderSpec, Joiner, Limits, Needs, PROGRAM_FOLDER, Placement, SandboxSpec};

/// On the agent's side these are mount points too: removing or renaming a plain folder would take the grader's mounts
/// with it.
pub(crate) const GUARDED: [&str; 3] = ["/logs", "/logs/verifier", "/tests"];
/// The guest counts nothing here among the files of a sandbox.
const TOOL_FOLDER: &str = "/.sealrun/tools";
/// `/dev` and `/dev/shm` hold 64 MiB each, so under this limit files alone can leave the guest no memory.
const TIGHT_MEMORY_BYTES: u64 = 192 << 20;

/// Files of the host, and where they appear.
pub(crate) type Tools<'a> = &'a [(PathBuf, &'static str)];

#[derive(Debug)]
pub(crate) struct Remote {
    pub(crate) provider: Arc<dyn Provider>,
    pub(crate) scratch: Arc<Scratch>,
    cancel: Cancel,
}

impl Remote {
    pub(crate) fn new(provider: Arc<dyn Provider>, home: &Path, cancel: Cancel) -> Result<Self, Error> {
        scratch::sweep(home);
        // Each sandbox holds several descriptors, and the usual soft limit is 1024, or 256 on macOS.
        let mut files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        files.current = files.maximum.or(files.current.map(|current| current.max(10_240)));
        let _ = rustix::process::setrlimit(rustix::process::Resource::Nofile, files);
        Ok(Self { provider, scratch: Arc::new(Scratch::create(home, None)?), cancel })
    }

    pub(crate) fn gaps(&self, needs: &Needs) -> Vec<Gap> {
        let mut gaps = self.provider.gaps(needs);
        if needs.shared_grader && !self.provider.abilities().privileged_guests {
            gaps.push(Gap::new(
                "shared-files",
                "a shared grader works on a copy of the agent's files, which follows running processes with a delay; \
                 a failure that the delay could explain is errored, and so is a trial whose agent kills the pod's own processes",
                "grade in separate mode, with `live = true` for a server",
            ));
        }
        if needs.limits.memory_bytes.is_some_and(|bytes| bytes < TIGHT_MEMORY_BYTES) {
            gaps.push(Gap::new(
                "memory-files",
                "an agent that fills its memory with files in /dev/shm ends its sandbox, and its work is lost",
                "raise `memory_mb` to 192 or more",
            ));
        }
        gaps
    }

    pub(crate) fn agent(&self, spec: &SandboxSpec<'_>, tools: Tools<'_>) -> Result<Sandbox, Error> {
        let (role, grader) = match spec.joiner {
            Joiner::None => (Role::Agent, None),
            Joiner::Shared => (Role::WatchedAgent, Some(container(Role::SharedGrader, spec.root.name, spec.limits))),
            Joiner::Live { root, limits } => (Role::Agent, Some(container(Role::Grader, root.name, limits))),
        };
        let abilities = self.provider.abilities();
        let mut main = container(role, spec.root.name, spec.limits);
        main.volumes.extend(GUARDED.into_iter().filter(|_| role == Role::WatchedAgent && abilities.privileged_guests));
        main.volumes.extend(spec.program.map(|_| PROGRAM_FOLDER));
        let request = GroupRequest {
            main,
            grader,
            outbound: spec.outbound,
            grader_follows: spec.grader_follows,
            services: spec.services.cloned(),
        };
        let site = Site::open(self, request, spec.needs_setuid)?;
        if abilities.scarce_room {
            site.await_creation()?;
        }
        let (grader, program, tools) = (site.grader.clone(), spec.program.map(Path::to_owned), tools.to_vec());
        let early = grader.clone();
        let sandbox = Sandbox::start(site.clone(), &Member::Main, move |files| {
            // Whoever greets a guest first owns it, so that must happen before the agent runs.
            grader.filter(|_| !abilities.late_grader).map(|grader| grader.greet()).transpose()?;
            program
                .map(|folder| files.upload(&folder, PROGRAM_FOLDER.as_ref()))
                .transpose()
                .doing("copy in the agent's program")?;
            files.install(&tools)
        })?;
        if let Some(grader) = early.filter(|_| abilities.late_grader) {
            let main = site.main.clone();
            // It starts while the agent works, unless the agent could kill it meanwhile.
            site.spawn(move || {
                drop(main.greet().map(|confined| (confined || role == Role::Agent).then(|| grader.greet())));
            })?;
        }
        Ok(sandbox)
    }

    pub(crate) fn grader(&self, spec: GraderSpec<'_>, tools: Tools<'_>) -> Result<Sandbox, Error> {
        let (site, member) = match spec.placement {
            Placement::Inside(agent) => (joined(agent, Role::SharedGrader, None)?, Member::Grader),
            Placement::Apart { root, network_of: Some(agent) } => {
                (joined(agent, Role::Grader, Some(root.name))?, Member::Grader)
            }
            Placement::Apart { root, network_of: None } => {
                let main = container(Role::Grader, root.name, spec.limits);
                let request = GroupRequest {
                    main,
                    grader: None,
                    outbound: spec.outbound,
                    grader_follows: false,
                    services: spec.services.cloned(),
                };
                (Site::open(self, request, false)?, Member::Main)
            }
        };
        let agent = site.shares_files().then(|| site.main.clone());
        let (tests, tools, again) = (spec.tests.map(Path::to_owned), tools.to_vec(), site.count_grading() > 0);
        Sandbox::start(site, &member, move |files| {
            let action = "prepare the grader's folders";
            files.of(Area::Verdict).ask::<()>(Work::Clear).doing(action)?;
            if let Some(tests) = tests {
                again.then(|| files.of(Area::Tests).ask::<()>(Work::Clear)).transpose().doing(action)?;
                files.of(Area::Tests).upload(&tests, Path::new("/")).doing(action)?;
            }
            let Some(agent) = agent else { return files.install(&tools) };
            let (grader, name, token) = (&files.peer, scratch::random()?, scratch::random()?);
            let join = || {
                if !again {
                    grader.ask::<()>(Request::Expect { name })?;
                    let started = agent.ask(Request::Offer { name, token })?;
                    grader.ask::<()>(Request::Accept { token, started })?;
                }
                grader.ask::<()>(Request::Join { follow: agent.ask::<i32>(Request::Count)? > 0 })
            };
            join().doing("give the grader the agent's files")
        })
    }
}

fn container(role: Role, image: &str, limits: Limits) -> Container {
    // On a mount of its own, no other user can move or link one of root's files into the verdict's folder.
    let volumes = if matches!(role, Role::Grader | Role::SharedGrader) { vec!["/logs/verifier"] } else { Vec::new() };
    Container { role, image: image.into(), limits, volumes }
}

/// The agent's group, if it was made with this grader in it.
fn joined(agent: &crate::Sandbox, role: Role, image: Option<&str>) -> Result<Arc<Site>, Error> {
    let fits = |grader: &Container| grader.role == role && image.is_none_or(|image| image == grader.image);
    let site = agent.as_remote().map(Sandbox::site).filter(|site| site.request().grader.as_ref().is_some_and(fits));
    site.ok_or_else(|| Error::Provider {
        message: "on this back end, all graders that join an agent's sandbox must have one mode and one image".into(),
        hint: "grade every step alike, or use `--backend local`".into(),
    })
}
