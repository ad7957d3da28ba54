//! Getting the agent's sandbox ready for a step.

use std::path::Path;

use sealrun_sandbox::{Entry, EntryKind, RawPath};
use sealrun_task::Task;

use crate::fault::{During, Stop};
use crate::trial::SOLUTION;
use crate::workplace::{Log, Workplace};
use crate::{Fault, FaultKind, Phase, Prepared, StepRecord};

/// What an earlier step left in these is in that step's results, and Harbor empties them too.
const EMPTIED: [&str; 2] = ["/logs/agent", "/logs/artifacts"];

impl Workplace<'_> {
    /// Uploads the step's `workdir/`, runs its `setup.sh` and checks its health. It does nothing for a whole task.
    pub(crate) fn begin_step(&mut self, task: &Task, prepared: &Prepared, log: &Log) -> Result<(), Stop> {
        let Some(step) = &task.step else { return Ok(()) };
        if std::mem::replace(&mut self.has_begun, true) {
            self.clear_last_step().during(Phase::Setup)?;
        }
        let workdir = self.setting.workdir();
        let mut script = None;
        if let Some(files) = &prepared.step_files {
            // An earlier step's agent can make this fail, as it can the script.
            self.sandbox.files().upload(&files.dir, workdir).during(Phase::Setup).map_err(|stop| match stop {
                Stop::Fault(fault) if fault.kind == FaultKind::Sandbox => {
                    Fault { kind: FaultKind::Setup, ..*fault }.into()
                }
                other => other,
            })?;
            script = files.dir.join("setup.sh").is_file().then(|| Path::new(workdir).join("setup.sh"));
        }
        let has_work = script.is_some() || step.healthcheck.is_some();
        let network = if has_work { &task.environment.network } else { &task.agent.network };
        self.set_network(network, Phase::Setup).during(Phase::Setup)?;
        let user = task.agent.user.as_ref();
        if let Some(script) = script {
            let argv = vec![self.shell_name().into(), script.to_string_lossy().into_owned()];
            let user = self.sandbox.user(self.setting.user(user)).during(Phase::Setup)?;
            let mut command = self.command(argv, user, Some(task.environment.build_timeout));
            command.env.insert("SEALRUN_STEP".into(), step.name.clone());
            let trouble = match self.sandbox.run(&command, &log.capture, self.cancel) {
                Err(error @ sealrun_sandbox::Error::Launch { .. }) => Some(format!("did not start: {error}")),
                ending => StepRecord::new(ending.during(Phase::Setup)?, false).trouble(),
            };
            if let Some(trouble) = trouble {
                let hint = "mend the script; it runs as the agent's user, and must exit with 0";
                let fault = Fault::new(Phase::Setup, FaultKind::Setup, format!("workdir/setup.sh {trouble}"), hint);
                return Err(log.explain(fault));
            }
        }
        step.healthcheck.as_ref().map_or(Ok(()), |check| self.await_health(check, user, log, Phase::Setup))
    }

    fn clear_last_step(&self) -> Result<(), sealrun_sandbox::Error> {
        let files = self.sandbox.files();
        files.remove(SOLUTION)?;
        let empty = |path: &str| Entry {
            path: RawPath(path.into()),
            kind: EntryKind::Directory { replaces: true },
            mode: 0o777,
            uid: 0,
            gid: 0,
            mtime: (jiff::Timestamp::now().as_second(), 0),
            xattrs: std::collections::BTreeMap::new(),
        };
        // They hold nothing secret, and an agent that makes this fail must not be spared the next grade.
        let _ = files.restore(&EMPTIED.map(empty), Path::new("/"), Path::new("/"));
        Ok(())
    }
}
