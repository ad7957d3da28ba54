//! A command on a terminal that is opened from outside the sandbox.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::pty::OpenptFlags;
use rustix::termios;
use sealrun_init::protocol::Request;

use super::Sandbox;
use super::container::{is_readable, wait_readable};
use crate::command::TICK;
use crate::error::{Doing, Error};
use crate::terminal::{RawMode, relay};
use crate::{Cancel, Command, Ending};

impl Sandbox {
    pub(crate) fn interact(
        &mut self,
        command: &Command,
        screen: &mut dyn Write,
        cancel: &Cancel,
    ) -> Result<Ending, Error> {
        let action = "connect the terminal";
        let terminal = io::stdin().is_terminal();
        let (pid, keys, mut output): (_, OwnedFd, File) = if terminal {
            let (master, slave) = self.open_terminal()?;
            copy_size(&master);
            (
                self.launch(Request::Launch, command, slave.as_fd(), slave.as_fd(), true)?,
                master.try_clone().doing(action)?,
                master.into(),
            )
        } else {
            let ((input_end, input), (output, output_end)) = (io::pipe().doing(action)?, io::pipe().doing(action)?);
            (
                self.launch(Request::Launch, command, input_end.as_fd(), output_end.as_fd(), false)?,
                input.into(),
                OwnedFd::from(output).into(),
            )
        };
        let _raw = terminal.then(RawMode::enter).transpose().doing(action)?;
        std::thread::spawn(move || relay(io::stdin(), &mut File::from(keys), |_| true));

        let mut open = true;
        while !cancel.is_cancelled() {
            let files = [self.container.control.as_fd(), output.as_fd()];
            wait_readable(&files[..=usize::from(open)], TICK);
            if terminal {
                copy_size(&output);
            }
            let ended = self.container.take_ending(pid);
            if ended.is_none() && !self.is_alive()? {
                return Err(Error::Lost);
            }
            let mut chunks = 0..64;
            if open {
                match relay(&mut output, screen, |from| chunks.next().is_some() && is_readable(from, Duration::ZERO)) {
                    Ok(still_open) => open = still_open,
                    // Nobody reads any more, so the command would block for ever on its full pipe.
                    Err(_) => return Ok(ended.unwrap_or(Ending::Signalled(rustix::process::Signal::PIPE.as_raw()))),
                }
            }
            if let Some(ending) = ended {
                return Ok(ending);
            }
        }
        Err(Error::Cancelled)
    }

    fn open_terminal(&mut self) -> Result<(OwnedFd, OwnedFd), Error> {
        let action = "open a terminal in the sandbox";
        let path = format!("/proc/{}/root/dev/pts/ptmx", self.container.ready()?.pid.as_raw_nonzero());
        let master =
            rustix::fs::open(path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).doing(action)?;
        rustix::pty::unlockpt(&master).doing(action)?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let slave = rustix::pty::ioctl_tiocgptpeer(&master, flags).doing(action)?;
        Ok((master, slave))
    }
}

fn copy_size(terminal: impl AsFd) {
    if let Ok(size) = termios::tcgetwinsize(io::stdin()) {
        let _ = termios::tcsetwinsize(terminal, size);
    }
}
