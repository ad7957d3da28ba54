//! The result of a trial or a step, while it is being made: its record, its folder and its logs.

use std::path::{Path, PathBuf};
use std::time::Instant;

use sealrun_record::{FORMAT, Fault, NoteKind, Notes, Outcome, Phase, TrialRecord, TrialSummary};
use sealrun_record::{create_private_dir, log_tail, names};
use sealrun_sandbox::Capture;

use crate::secrets::Secrets;
use crate::stop::{During, Stop};
use crate::{Engine, Error, Preparation, copy};

pub(crate) struct Recording {
    pub(crate) record: TrialRecord,
    /// Where its files are written. With no secrets, that is the result's own folder. With any, it is a temporary one,
    /// from which the files move only once they are masked, so that not even a kill leaves a secret in a result.
    pub(crate) dir: PathBuf,
    secrets: Secrets,
    /// They stay open to the end, since what setup and the agent leave running goes on writing.
    pub(super) setup_log: Option<Log>,
    pub(super) agent_log: Option<Log>,
    started: Instant,
    lap: Instant,
}

/// A capture that knows its file, for quoting in a fault.
#[derive(Clone)]
pub(crate) struct Log {
    pub(crate) capture: Capture,
    pub(crate) path: PathBuf,
}

impl Log {
    pub(crate) fn create(path: &Path) -> Result<Self, Error> {
        let capture = Capture::create(path).map_err(|error| match error {
            // The file is this machine's, and no fault of a sandbox.
            sealrun_sandbox::Error::Io { source, .. } => Error::io("write", path)(source),
            other => other.into(),
        })?;
        Ok(Self { capture, path: path.into() })
    }

    /// Ends the log, and adds its last lines to the fault.
    pub(crate) fn explain(&self, fault: Fault) -> Stop {
        let _ = self.capture.finish();
        Fault { log: log_tail(&self.path), ..fault }.into()
    }
}

impl Recording {
    pub(crate) fn new(engine: &Engine, summary: TrialSummary, preparation: &Preparation, secrets: &Secrets) -> Self {
        let task = &preparation.task;
        let mut random = [0; 8];
        getrandom::getrandom(&mut random).expect("getrandom fills eight bytes");
        let dir = if secrets.is_empty() { summary.dir.clone() } else { engine.temporary() };
        let record = TrialRecord {
            format: FORMAT,
            summary,
            task_dir: task.dir.clone(),
            started: jiff::Timestamp::now().to_string(),
            digests: preparation.digests.clone(),
            grading: crate::digests::grading_kind(task),
            score_range: Some(task.scoring.range),
            axes: crate::steps::axes(task),
            // 53 bits, which every JSON reader holds exactly.
            seed: u64::from_ne_bytes(random) >> 11,
            stand_ins: preparation.ready.as_ref().map(crate::Prepared::stand_ins).unwrap_or_default(),
            unenforced: preparation.gaps.clone(),
            backend: Some(engine.backend.name().into()),
            step: task.step_name().map(String::from),
            ..TrialRecord::default()
        };
        let now = Instant::now();
        Self { record, dir, secrets: secrets.clone(), setup_log: None, agent_log: None, started: now, lap: now }
    }

    /// A recording in a folder that goes with the engine.
    pub(crate) fn temporary(engine: &Engine, preparation: &Preparation) -> Self {
        let name = &preparation.task.name;
        let summary =
            TrialSummary { id: name.clone(), task: name.clone(), dir: engine.temporary(), ..Default::default() };
        Self::new(engine, summary, preparation, &Secrets::default())
    }

    pub(crate) fn make_folders(&self) -> Result<(), Stop> {
        [&self.record.summary.dir, &self.dir]
            .into_iter()
            .try_for_each(|dir| create_private_dir(dir))
            .during(Phase::Start)
    }

    pub(crate) fn notes(&mut self) -> &mut Notes {
        &mut self.record.summary.notes
    }

    pub(crate) fn log(&self, name: &str, phase: Phase) -> Result<Log, Stop> {
        Log::create(&self.dir.join(name)).during(phase)
    }

    /// Takes over those of these files and folders that another trial has. That trial's own are never written to.
    pub(crate) fn adopt(&self, from: &Path, names: &[&str]) -> Result<(), Error> {
        // Masking writes into files, so it must not meet one that the other trial also has a name for.
        let adopt = if self.secrets.is_empty() { copy::link_tree } else { copy::copy_tree };
        for name in names.iter().filter(|name| from.join(name).exists()) {
            adopt(&from.join(name), &self.dir.join(name)).map_err(Error::io("copy", &from.join(name)))?;
        }
        Ok(())
    }

    /// Counts the time since the last call towards this phase.
    pub(crate) fn end_phase(&mut self, phase: Phase) {
        let elapsed = std::mem::replace(&mut self.lap, Instant::now()).elapsed();
        self.add_seconds(phase, elapsed.as_secs_f64());
    }

    pub(crate) fn add_seconds(&mut self, phase: Phase, seconds: f64) {
        let sum = self.record.phase_seconds.entry(phase).or_default();
        *sum = rounded(*sum + seconds);
    }

    /// Writes the result. One that is not on disk would be lost to `resume`, so it is then errored.
    pub(crate) fn close(mut self, outcome: Outcome) -> TrialRecord {
        let finished = self.finish_logs().during(Phase::Record);
        self.record.summary.outcome = finished.map_or_else(Outcome::from, |()| outcome);
        self.record.summary.seconds = rounded(self.started.elapsed().as_secs_f64());
        if let Err(stop) = self.write().during(Phase::Record) {
            self.record.summary.outcome = stop.into();
            self.secrets.mask_record(&mut self.record);
        }
        self.record
    }

    fn finish_logs(&mut self) -> Result<(), sealrun_sandbox::Error> {
        self.setup_log.take().map(|log| log.capture.finish()).transpose()?;
        let Some(output) = self.agent_log.take().map(|log| log.capture.finish()).transpose()? else { return Ok(()) };
        if output.cut_bytes > 0 {
            let (bytes, cut, log) = (output.bytes, output.cut_bytes, names::AGENT_LOG);
            self.notes().add(NoteKind::Collect, format!("the agent wrote {bytes} bytes; {log} lacks {cut} of them"));
        }
        if let Some(process) = &mut self.record.agent_process {
            process.output = output;
        }
        Ok(())
    }

    fn write(&mut self) -> Result<(), Error> {
        if self.dir != self.record.summary.dir && self.dir.exists() {
            let altered_work = self.secrets.mask_folder(&self.dir)?;
            if let Some(left) = &mut self.record.left {
                left.scrubbed |= altered_work;
            }
            let own = &self.record.summary.dir;
            copy::move_contents(&self.dir, own).map_err(Error::io("write", own))?;
        }
        self.secrets.mask_record(&mut self.record);
        Ok(self.record.write()?)
    }
}

/// To a tenth of a millisecond.
fn rounded(seconds: f64) -> f64 {
    (seconds * 1e4).round() / 1e4
}
