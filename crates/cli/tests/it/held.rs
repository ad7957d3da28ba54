//! A run that waits in one of its phases, so that a test can do something to it meanwhile.

use std::fs;
use std::process::Child;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::{Pid, Signal, kill_process};

use crate::case::{Case, task};
use crate::world::{Said, World, wait_until};

/// Waits when the host sets `HOLD`. A value from the host is no part of a task's version, so `resume` can go without.
pub(crate) const HOLD: &str = "sleep $HOLD";

pub(crate) fn holding() -> Case {
    task().set("environment.env.HOLD = '${HOLD:-0}'").agent(&format!("{HOLD}; echo 42 > /app/answer"))
}

/// A sealrun whose sandbox waits in a `sleep` that no other process on the machine has.
pub(crate) struct Held {
    child: Option<Child>,
    seconds: String,
}

impl Held {
    pub(crate) fn start(world: &World, arguments: &str) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let seconds = format!("900.{}{:03}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        let held = Self { child: Some(world.command(arguments).env("HOLD", &seconds).spawn().unwrap()), seconds };
        wait_until("the sandbox waits", || held.sleeper().is_some());
        held
    }

    pub(crate) fn sleeper(&self) -> Option<Pid> {
        process_with(&format!("sleep\0{}\0", self.seconds))
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().unwrap())
    }

    /// Ends this wait and every later one, until sealrun exits.
    pub(crate) fn release_all(&mut self) -> Said {
        wait_until("sealrun exits", || {
            let _ = self.sleeper().map(|sleeper| kill_process(sleeper, Signal::KILL));
            self.child.as_mut().unwrap().try_wait().unwrap().is_some()
        });
        self.end()
    }

    pub(crate) fn signal(&mut self, signal: Signal) -> Said {
        kill_process(self.pid(), signal).unwrap();
        self.end()
    }

    pub(crate) fn release(&mut self) -> Said {
        kill_process(self.sleeper().expect("it still waits"), Signal::KILL).unwrap();
        self.end()
    }

    pub(crate) fn end(&mut self) -> Said {
        self.child.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

pub(crate) fn process_with(text: &str) -> Option<Pid> {
    fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
        let line = fs::read(entry.path().join("cmdline")).ok()?;
        Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)
            .filter(|_| String::from_utf8_lossy(&line).contains(text))
    })
}
