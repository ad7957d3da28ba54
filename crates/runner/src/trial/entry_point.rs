//! The image's entry point: starting it, waiting until it has done its work, and noticing that it has ended.
//!
//! Harbor takes seconds to get from a container's start to its agent, and tasks rely on that without saying so. A trial
//! here takes milliseconds, so it watches the entry point's processes until they have nothing more to do.

use std::time::{Duration, Instant};

use sealrun_record::{Fault, FaultKind, NoteKind, Phase};
use sealrun_sandbox::{Command, Process};

use super::{Log, STARTED, TaskSandbox, Trial, process_record};
use crate::stop::{During, Stop};

/// What Harbor passes to the entry point in place of the image's command.
const ENDLESS_COMMAND: [&str; 3] = ["sh", "-c", "sleep infinity"];
/// The processes that it becomes. Some shells stay beside their one child.
const ENDLESS_PROCESSES: [&str; 2] = ["sh -c sleep infinity", "sleep infinity"];

const LOOK_EVERY: Duration = Duration::from_millis(15);
/// A look can miss a short process, so the processes are idle only after this many in a row have found them so.
const IDLE_LOOKS: u32 = 4;
/// How long the processes may be idle, in all, with no sign that they are ready.
const MAX_IDLE: Duration = Duration::from_secs(3);
/// After this much CPU time, in hundredths of a second, they are taken to be busy for good. It does not depend on load.
const MAX_CPU_TICKS: u64 = 500;
/// For how long, at most, an entry point is watched to see whether it ends with no agent.
const MAX_WATCH: Duration = Duration::from_secs(30);
const WATCH_MARGIN: Duration = Duration::from_secs(1);

/// Decides, from one look after another, when the entry point has started all that it is going to.
#[derive(Debug, Default)]
struct Startup {
    idle_looks: u32,
    idle_time: Duration,
}

impl Startup {
    /// Takes in one look, made `elapsed` after the one before. `is_serving` says whether a port is open.
    fn is_over(&mut self, processes: &[Process], is_serving: bool, elapsed: Duration) -> bool {
        if processes.iter().any(|process| process.is_busy) {
            self.idle_looks = 0;
            return processes.iter().map(|process| process.cpu_ticks).sum::<u64>() >= MAX_CPU_TICKS;
        }
        self.idle_looks += 1;
        self.idle_time += elapsed;
        // An entry point that is itself a server never runs its command.
        let has_arrived = is_serving || processes.iter().any(|process| ENDLESS_PROCESSES.contains(&&*process.command));
        let is_ready = has_arrived && !processes.iter().any(is_short_sleep);
        self.idle_looks >= IDLE_LOOKS && (is_ready || self.idle_time >= MAX_IDLE)
    }
}

/// Whether this is a pause in a script that will soon go on.
fn is_short_sleep(process: &Process) -> bool {
    let seconds = process.command.strip_prefix("sleep ").and_then(|time| time.trim_end_matches('s').parse().ok());
    seconds.is_some_and(|seconds: f64| seconds < MAX_IDLE.as_secs_f64())
}

impl TaskSandbox<'_> {
    pub(crate) fn has_entry_point(&self) -> bool {
        !self.setting.image.config.entrypoint.is_empty() || self.setting.own_command().is_some()
    }

    /// A command as the container's own would run: as the image's user, in the image's working directory.
    pub(super) fn image_command(
        &self,
        argv: Vec<String>,
        timeout: Option<Duration>,
    ) -> Result<Command, sealrun_sandbox::Error> {
        let mut command = self.command(argv, self.user(None)?, timeout);
        // The image of a repository task is made for the task's folder, and need not name it.
        if !matches!(self.setting.environment.image, sealrun_task::ImageSource::Repository(_)) {
            command.workdir = self.setting.image.config.workdir.clone().unwrap_or_else(|| "/".into());
            self.sandbox.files().make_dir(&command.workdir)?;
            command.env.insert("PWD".into(), command.workdir.clone());
        }
        Ok(command)
    }

    /// Starts the entry point, if there is one, and waits until it has done its work.
    pub(super) fn start_entry_point(&mut self, log: &Log, phase: Phase) -> Result<(), Stop> {
        if !self.has_entry_point() {
            return Ok(());
        }
        let mut argv = self.setting.image.config.entrypoint.clone();
        match self.setting.own_command() {
            Some(own) => argv.extend_from_slice(own),
            None => argv.extend(ENDLESS_COMMAND.map(String::from)),
        }
        let command = self.image_command(argv, None).during(phase)?;
        self.sandbox.start_entry_point(&command, &log.capture).during(phase)?;

        let started = Instant::now();
        let mut startup = Startup::default();
        while started.elapsed() < self.setting.environment.build_timeout {
            let looked = Instant::now();
            self.pause(LOOK_EVERY).during(phase)?;
            self.require_entry_point(log, phase)?;
            let processes = self.sandbox.process_list().during(phase)?;
            let is_serving = !self.sandbox.listening_ports().during(phase)?.is_empty();
            if startup.is_over(&processes, is_serving, looked.elapsed()) {
                break;
            }
        }
        Ok(())
    }

    /// Fails if the entry point has ended. In Harbor the container ends with it.
    pub(super) fn require_entry_point(&mut self, log: &Log, phase: Phase) -> Result<(), Stop> {
        let Some(how) = self.entry_point_ending().during(phase)? else { return Ok(()) };
        let hint = "mend the image's ENTRYPOINT; it must keep running, as it does when it ends with `exec \"$@\"`";
        Err(log.explain(Fault::new(phase, FaultKind::Setup, format!("the image's entry point {how}"), hint)))
    }

    /// How the entry point ended, if it has.
    fn entry_point_ending(&mut self) -> Result<Option<String>, sealrun_sandbox::Error> {
        let Some(ending) = self.sandbox.entry_point_ending()? else { return Ok(None) };
        let trouble = process_record(ending, self.sandbox.ran_out_of_memory()).trouble();
        Ok(Some(trouble.unwrap_or_else(|| "ended".into())))
    }

    /// How many processes are running, beside those that stand in for the image's command.
    pub(crate) fn processes(&mut self) -> Result<usize, sealrun_sandbox::Error> {
        let all = self.sandbox.processes()?;
        if all == 0 || !self.has_entry_point() {
            return Ok(all);
        }
        let running = self.sandbox.process_list()?;
        let is_running = |command: &&str| running.iter().any(|process| process.command == *command);
        Ok(all.saturating_sub(ENDLESS_PROCESSES.into_iter().filter(is_running).count()))
    }
}

impl Trial<'_> {
    /// For work that has not passed: fails if the entry point has ended, and also ends when there is no agent.
    pub(super) fn check_entry_point(&mut self, phase: Phase) -> Result<(), Stop> {
        let Some(place) = self.agent.as_mut() else { return Ok(()) };
        let Some(ready) = place.entry_point_ready else { return Ok(()) };
        // A sandbox that is gone cannot say, and is judged for being gone.
        let Ok(Some(how)) = place.entry_point_ending() else { return Ok(()) };
        place.entry_point_ready = None;
        // A second trial would wait for the cluster that this one holds.
        if self.task.cluster.is_none() {
            let watch_for = ready.elapsed().min(MAX_WATCH) + WATCH_MARGIN;
            let mut untouched = self.engine.unstarted(self.preparation)?;
            untouched.set_up_afresh()?;
            let log = untouched.recording.setup_log.clone().expect(STARTED);
            let place = untouched.agent.as_mut().expect(STARTED);
            let started = Instant::now();
            while started.elapsed() < watch_for {
                place.pause(LOOK_EVERY).during(phase)?;
                place.require_entry_point(&log, Phase::Setup)?;
            }
        }
        self.recording.notes().add(NoteKind::Sandbox, format!("after the agent had started, the entry point {how}"));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn idle(command: &str) -> Process {
        Process { command: command.into(), is_busy: false, cpu_ticks: 1 }
    }

    fn busy(cpu_ticks: u64) -> Process {
        Process { command: "server".into(), is_busy: true, cpu_ticks }
    }

    /// After how many looks at these processes, 100 ms apart, the wait is over.
    fn looks_needed(processes: &[Process], is_serving: bool) -> Option<u32> {
        let mut startup = Startup::default();
        (1..1000).find(|_| startup.is_over(processes, is_serving, Duration::from_millis(100)))
    }

    #[test]
    fn idle_processes_are_ready_once_the_command_runs_or_a_port_is_open() {
        assert_eq!(looks_needed(&[idle("sleep infinity"), idle("sleep 3600")], false), Some(IDLE_LOOKS));
        assert_eq!(looks_needed(&[idle("server")], true), Some(IDLE_LOOKS));
        assert_eq!(looks_needed(&[idle("server")], false), Some(30));
    }

    #[test]
    fn a_short_sleep_is_waited_for_but_not_for_ever() {
        assert_eq!(looks_needed(&[idle("sleep infinity"), idle("sleep 0.5")], true), Some(30));
    }

    #[test]
    fn a_busy_process_is_waited_for_however_slow_the_machine_until_it_has_had_its_cpu_time() {
        assert_eq!(looks_needed(&[idle("sleep infinity"), busy(20)], true), None);
        assert_eq!(looks_needed(&[idle("sleep infinity"), busy(MAX_CPU_TICKS)], true), Some(1));
    }
}
