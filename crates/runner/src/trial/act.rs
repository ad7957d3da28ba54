//! The agent's turn: an agent at work, or single commands with an agent's rights.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use sealrun_record::{NoteKind, Phase, names};
use sealrun_sandbox::{Capture, Command, Ending, User};

use super::{STARTED, Trial, process_record};
use crate::blame::Turn;
use crate::stop::{During, Stop};
use crate::{Agent, Error};

pub(crate) const SOLUTION: &str = "/solution";

impl Trial<'_> {
    /// Has an agent do its work. However it ends, that is no error unless it had no fair turn.
    ///
    /// # Panics
    /// If the trial has been graded.
    pub fn act(&mut self, agent: &Agent) -> Result<Ending, Stop> {
        self.watch = agent.watch;
        let files = self.sandbox().files();
        if let Some(folder) = &agent.folder {
            files.upload(folder, SOLUTION).during(Phase::Setup)?;
        }
        agent.deprived_of.iter().try_for_each(|path| files.remove(path)).during(Phase::Setup)?;
        if self.baseline.is_none() {
            self.begin_turn()?;
        }
        let log = self.recording.log(names::AGENT_LOG, Phase::Agent)?;
        self.recording.agent_log = Some(log.clone());

        let place = self.agent.as_mut().expect(STARTED);
        if agent.folder.is_some() || agent.driver.is_some() {
            place.set_network(&self.task.agent.network, Phase::Agent).during(Phase::Agent)?;
        }
        let kills_before = place.sandbox.memory_kills();
        let away_before = place.sandbox.time_out_of_reach();
        let script = format!("{SOLUTION}/solve.sh");
        let argv = place.script_argv(place.sandbox.files(), &script, &script);
        let mut command = place.agent_command(self.task, argv).during(Phase::Agent)?;
        command.env.extend(agent.env.clone());
        let (ending, model) = if let Some(driver) = &agent.driver {
            driver.drive(place, command, self.task, &log, &mut self.recording, &mut self.spent)?
        } else if agent.folder.is_some() {
            let ending = place.sandbox.run(&command, &log.capture, place.cancel);
            self.progress.has_run_script = !matches!(ending, Err(sealrun_sandbox::Error::Launch { .. }));
            (ending.during(Phase::Agent)?, None)
        } else {
            (Ending::Exited(0), None)
        };

        let process = process_record(ending, place.sandbox.memory_kills() > kills_before);
        let out_of_reach = place.sandbox.time_out_of_reach().saturating_sub(away_before);
        let turn = Turn { process: &process, time_limit: self.task.agent.timeout, out_of_reach, model: model.as_ref() };
        if let Some(fault) = turn.fault() {
            return Err(log.explain(fault));
        }
        let notes = self.recording.notes();
        if out_of_reach >= Duration::from_secs(1) {
            let seconds = out_of_reach.as_secs_f64();
            notes.add(NoteKind::Sandbox, format!("the sandbox was out of reach for {seconds:.0} s"));
        }
        notes.add_all(NoteKind::Agent, process.trouble().map(|trouble| format!("the agent {trouble}")));
        self.recording.record.agent_process = Some(process);
        Ok(ending)
    }

    /// Runs a command as the agent would, with its output in the host's file `output`.
    ///
    /// # Panics
    /// If the trial has been graded.
    pub fn run(&mut self, argv: Vec<String>, timeout: Duration, output: &Path) -> Result<Ending, Error> {
        let place = self.agent.as_mut().expect(STARTED);
        let command = Command { timeout: Some(timeout), ..place.agent_command(self.task, argv)? };
        let capture = Capture::create(output)?;
        let ending = place.sandbox.run(&command, &capture, place.cancel)?;
        capture.finish()?;
        Ok(ending)
    }

    /// Runs a command as the agent's user on this process's input, or a shell if `argv` is empty. Returns its exit code.
    ///
    /// # Panics
    /// If the trial has been graded.
    pub fn shell(&mut self, argv: Vec<String>, screen: &mut dyn Write) -> Result<i32, Error> {
        let place = self.agent.as_mut().expect(STARTED);
        let argv = if argv.is_empty() { vec![place.shell_name().into()] } else { argv };
        let mut command = place.agent_command(self.task, argv)?;
        command.env.extend(std::env::var("TERM").map(|terminal| ("TERM".into(), terminal)));
        Ok(match place.sandbox.interact(&command, screen, place.cancel)? {
            Ending::Exited(code) => code,
            Ending::Signalled(signal) => 128 + signal,
            Ending::TimedOut | Ending::StorageFull | Ending::Stopped => 1,
        })
    }

    /// The user and the variables that the agent gets.
    ///
    /// # Panics
    /// If the trial has been graded.
    pub fn identity(&self) -> Result<(User, BTreeMap<String, String>), Error> {
        let command = self.agent.as_ref().expect(STARTED).agent_command(self.task, Vec::new())?;
        Ok((command.user, command.env))
    }

    /// Begins the turn for a caller that runs commands itself.
    pub(super) fn open_turn(&mut self) -> Result<(), Stop> {
        self.begin_turn()?;
        self.agent.as_mut().expect(STARTED).set_network(&self.task.agent.network, Phase::Agent).during(Phase::Setup)
    }

    /// From here on, what changes is the agent's work.
    fn begin_turn(&mut self) -> Result<(), Stop> {
        let place = self.agent.as_mut().expect(STARTED);
        let baseline = place.sandbox.baseline().during(Phase::Setup)?;
        self.recording.end_phase(Phase::Setup);
        if let Some(session) = &self.cluster {
            session.let_agent_in(place).during(Phase::Agent)?;
        }
        self.baseline = Some(baseline);
        Ok(())
    }

    /// Closes the agent's allowlist, and notes what that refused.
    pub(super) fn end_turn(&mut self) {
        let refused = self.agent.as_mut().and_then(|place| place.allowlist.finish("the agent"));
        self.recording.notes().add_all(NoteKind::Network, refused);
        self.recording.end_phase(Phase::Agent);
    }
}
