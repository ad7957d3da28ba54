//! A command on the user's own input and output.
//!
//! The sandbox never gets the user's terminal itself, through which it could type into the user's shell. Bytes are
//! relayed to a terminal of its own, or to pipes when the input is no terminal.

use std::io::{self, Read, Write};

use rustix::termios::{self, OptionalActions, Termios};

/// Puts the user's terminal back as it was.
pub(crate) struct RawMode(Termios);

impl RawMode {
    pub(crate) fn enter() -> io::Result<Self> {
        let original = termios::tcgetattr(io::stdin())?;
        let mut raw = original.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(original))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}

/// Copies while `more` says so. Returns false once `from` has closed, and fails once `to` has.
pub(crate) fn relay<R: Read>(mut from: R, to: &mut dyn Write, mut more: impl FnMut(&R) -> bool) -> io::Result<bool> {
    let mut chunk = [0; 16 << 10];
    while more(&from) {
        let Ok(count @ 1..) = from.read(&mut chunk) else { return Ok(false) };
        to.write_all(&chunk[..count])?;
        to.flush()?;
    }
    Ok(true)
}
