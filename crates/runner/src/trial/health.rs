//! Waiting until a sandbox is healthy, by its image's `HEALTHCHECK` or by a check of the task's.

use std::time::{Duration, Instant};

use sealrun_record::{Fault, FaultKind, Phase};
use sealrun_sandbox::{Command, Ending};
use sealrun_task::{Healthcheck, ImageSource};

use super::{Log, TaskSandbox};
use crate::stop::{During, Stop};

const TASK_HINT: &str = "mend the service, or give it longer with `retries` or `start_period_sec`";
const IMAGE_HINT: &str = "the image's CMD does not run: start the service in its ENTRYPOINT, or add `HEALTHCHECK NONE`";

impl TaskSandbox<'_> {
    /// Waits for the check that Docker would run: the one in the Compose file, or else the image's.
    pub(super) fn await_container_health(&mut self, log: &Log, phase: Phase) -> Result<(), Stop> {
        if let Some(check) = self.setting.compose_healthcheck() {
            return self.await_health(&check, None, log, phase);
        }
        // The base of a repository task only lends its files, and was never meant to serve.
        let is_lent = matches!(self.setting.environment.image, ImageSource::Repository(_));
        let Some(own) = self.setting.image.health_check.as_ref().filter(|_| !is_lent) else { return Ok(()) };
        let check = Healthcheck {
            command: own.argv.join(" "),
            interval: own.interval,
            timeout: own.timeout,
            // Docker makes its first try only after an interval.
            start_period: own.start_period + own.interval,
            start_interval: own.interval,
            retries: own.retries,
        };
        let command = self.image_command(own.argv.clone(), Some(own.timeout)).during(phase)?;
        self.repeat_until_healthy(&command, &check, IMAGE_HINT, log, phase)
    }

    /// Waits for a check of the task's, which runs as `user` or else as the image's.
    pub(super) fn await_health(
        &mut self,
        check: &Healthcheck,
        user: Option<&String>,
        log: &Log,
        phase: Phase,
    ) -> Result<(), Stop> {
        let argv = vec![self.shell_name().into(), "-c".into(), check.command.clone()];
        let command = self.command(argv, self.user(user).during(phase)?, Some(check.timeout));
        self.repeat_until_healthy(&command, check, TASK_HINT, log, phase)
    }

    fn repeat_until_healthy(
        &mut self,
        command: &Command,
        check: &Healthcheck,
        hint: &str,
        log: &Log,
        phase: Phase,
    ) -> Result<(), Stop> {
        let started = Instant::now();
        let mut failures = 0;
        loop {
            let is_starting = started.elapsed() < check.start_period;
            if self.passes(command, log, phase)? {
                return Ok(());
            }
            if !is_starting {
                failures += 1;
                if failures >= check.retries {
                    let message = format!("the health check `{}` failed {failures} times", check.command);
                    return Err(log.explain(Fault::new(phase, FaultKind::Healthcheck, message, hint)));
                }
            }
            let interval = if is_starting { check.start_interval } else { check.interval };
            if self.passes_within(command, interval, log, phase)? {
                return Ok(());
            }
        }
    }

    /// Waits out an interval with extra tries that count for nothing, so a quick service does not cost all of it.
    fn passes_within(&mut self, command: &Command, interval: Duration, log: &Log, phase: Phase) -> Result<bool, Stop> {
        let started = Instant::now();
        let mut gap = Duration::from_millis(20);
        while started.elapsed() + gap < interval {
            self.pause(gap).during(phase)?;
            if self.passes(command, log, phase)? {
                return Ok(true);
            }
            gap += gap / 2;
        }
        self.pause(interval.saturating_sub(started.elapsed())).during(phase)?;
        Ok(false)
    }

    fn passes(&mut self, command: &Command, log: &Log, phase: Phase) -> Result<bool, Stop> {
        let ending = self.sandbox.run(command, &log.capture, self.cancel).during(phase)?;
        Ok(ending == Ending::Exited(0))
    }
}
