//! Running one command through a guest, which keeps its limits.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use sealrun_guest::link::broken;
use sealrun_guest::message::{Ended, Flow, Launch, Mode, Piece, Request, Status, ToGuest};

use super::Sandbox;
use super::peer::{Call, Peer};
use crate::error::{Doing, Error};
use crate::terminal::{RawMode, relay};
use crate::{Cancel, Capture, Command, Control, Ending, GraderEnding, VerdictAccess};

const ACTION: &str = "run a command in the sandbox";
const SIGPIPE: i32 = 13;

impl Sandbox {
    pub(crate) fn run_controlled(
        &self,
        command: &Command,
        control: Control<'_>,
        output: &Capture,
        cancel: &Cancel,
    ) -> Result<Ending, Error> {
        self.run(command, Mode::Run { spares_background: command.spares_background }, control, output, cancel)
    }

    pub(crate) fn run_grader(
        &self,
        command: &Command,
        access: VerdictAccess,
        output: &Capture,
        cancel: &Cancel,
    ) -> Result<GraderEnding, Error> {
        let ending =
            self.run(command, Mode::Grade { access }, Control { input: &[], stop: &|| false }, output, cancel)?;
        let mut take = output.pieces();
        let foreign = self.peer()?.ask_for(Request::FinishGrading, &mut |piece| {
            let Piece::Data { offset, bytes } = piece else { return Err(broken("it sent what was not asked for")) };
            take(offset, &bytes.0);
            Ok(())
        });
        Ok(GraderEnding { ending, foreign: foreign.doing("read the grader's output")? })
    }

    fn run(
        &self,
        command: &Command,
        mode: Mode,
        control: Control<'_>,
        output: &Capture,
        cancel: &Cancel,
    ) -> Result<Ending, Error> {
        let peer = self.peer()?;
        // What the agent left running is still held to a storage limit.
        self.agent().map(|(agent, afresh)| agent.ask::<()>(Request::Guard { afresh })).transpose().doing(ACTION)?;
        let mut call = peer.call();
        peer.channels.capture(call.id, output);
        if !control.input.is_empty() {
            // The write fails, at the latest, when the sandbox ends.
            let (outlet, input) = (peer.outlet(call.id), control.input.to_vec());
            std::thread::spawn(move || outlet.invited().map(|mut outlet| outlet.write_all(&input)));
        }
        launch(&mut call, command, mode, !control.input.is_empty())?;
        let mut stopped = false;
        let ending = loop {
            if let Some(ending) = poll(peer, &mut call, command, cancel)? {
                break ending;
            }
            if !stopped && (control.stop)() {
                stopped = peer.link.send_now(&ToGuest::Stop { id: call.id });
            }
        };
        // A grader that lost the agent's container through no fault of the agent's has no fair result.
        self.agent().map(|(agent, _)| agent.ask::<i32>(Request::Count)).transpose().doing(ACTION)?;
        Ok(ending)
    }

    pub(crate) fn entry_point_ending(&self) -> Result<Option<Ending>, Error> {
        let status: Status = self.peer()?.ask(Request::Status).doing("ask after the entry point")?;
        Ok(status.entry_point.map(Ending::from_status))
    }

    pub(crate) fn start_entry_point(&self, command: &Command, output: &Capture) -> Result<(), Error> {
        let peer = self.peer()?;
        let mut call = peer.call();
        peer.channels.capture(call.id, output);
        launch(&mut call, command, Mode::EntryPoint, false)?;
        while poll(peer, &mut call, command, &Cancel::default())?.is_none() {}
        Ok(())
    }

    pub(crate) fn interact(&self, command: &Command, screen: &mut dyn Write, cancel: &Cancel) -> Result<Ending, Error> {
        let peer = self.peer()?;
        let measure = || rustix::termios::tcgetwinsize(io::stdin()).map_or((24, 80), |size| (size.ws_row, size.ws_col));
        let mut size = io::stdin().is_terminal().then(measure);
        let mut call = peer.call();
        let (channel, chunks, keys) = (call.id, peer.channels.queue(call.id), peer.outlet(call.id));
        launch(&mut call, &Command { timeout: None, ..command.clone() }, Mode::Interact { size }, true)?;
        let _raw = size.map(|_| RawMode::enter()).transpose().doing("connect the terminal")?;
        std::thread::spawn(move || keys.invited().map(|mut keys| relay(io::stdin(), &mut keys, |_| true)));
        loop {
            let ending = poll(peer, &mut call, command, cancel)?;
            for chunk in chunks.try_iter() {
                // Nobody reads any more, so the command would block for ever on its full pipe.
                if screen.write_all(&chunk).and_then(|()| screen.flush()).is_err() {
                    return Ok(ending.unwrap_or(Ending::Signalled(SIGPIPE)));
                }
                let _ = peer.flow(channel, Flow::Taken);
            }
            if let Some(ending) = ending {
                return Ok(ending);
            }
            if let Some((rows, columns)) = size.map(|_| measure()).filter(|now| Some(*now) != size) {
                size = Some((rows, columns));
                peer.link.send_now(&ToGuest::Resize { channel, rows, columns });
            }
        }
    }
}

fn launch(call: &mut Call<'_>, command: &Command, mode: Mode, has_input: bool) -> Result<(), Error> {
    let Command { argv, workdir, user, timeout, .. } = command.clone();
    let env = command.checked_env()?;
    // No kernel would take it, and the link does not.
    if argv.iter().chain(&env).map(|text| text.len() + 8).sum::<usize>() > sealrun_guest::link::MAX_MESSAGE_BYTES / 2 {
        return Err(command.not_started(io::ErrorKind::ArgumentListTooLong.into()));
    }
    let timeout_millis = timeout.map(|timeout| u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX));
    call.takes = timeout.unwrap_or(Duration::MAX);
    call.send(Request::Launch { command: Launch { argv, env, workdir, user, timeout_millis, mode, has_input } });
    Ok(())
}

fn poll(peer: &Arc<Peer>, call: &mut Call<'_>, command: &Command, cancel: &Cancel) -> Result<Option<Ending>, Error> {
    if cancel.is_cancelled() {
        return Err(Error::Cancelled);
    }
    let Some(ended) = call.poll(&mut |_| Err(broken("it sent what was not asked for"))).doing(ACTION)? else {
        return Ok(None);
    };
    Ok(Some(match ended {
        Ended::Started => Ending::Exited(0),
        Ended::Status { status } => Ending::from_status(status),
        Ended::TimedOut => Ending::TimedOut,
        Ended::StorageFull => Ending::StorageFull,
        Ended::Stopped => Ending::Stopped,
        Ended::DiskFull => return Err(Error::DiskFull("the sandbox's container".into())),
        Ended::NotStarted { errno } => {
            peer.channels.close(call.id);
            return Err(command.not_started(io::Error::from_raw_os_error(errno)));
        }
    }))
}
