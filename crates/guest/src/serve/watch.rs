//! The limits on storage and memory, as seen from inside a container.
//!
//! No upper layer is visible here, so storage is the space of every file that has changed since a given moment. That
//! takes a walk, which the disk's free space calls for when it has fallen far enough.

use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::ledger::{self, Moment};
use super::{is_mounted, spawn};
use crate::lock;
use crate::message::Ended;
use crate::tree::{Tree, free_bytes, walk};

const TICK: Duration = Duration::from_millis(20);
/// Other programs may free space as fast as the sandbox takes it, so it is also measured now and then.
const LONGEST_GAP: Duration = Duration::from_secs(2);
/// Up to this limit, each command ends with a walk. Above it, only one after which the limit looks near.
const SMALL_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub(super) struct Watch {
    /// Held during a walk.
    gauge: Mutex<Option<Gauge>>,
    state: Mutex<State>,
    armed: Condvar,
}

#[derive(Default)]
struct State {
    /// Counts up with each arming, so that a walk's finding is never taken for a later command's.
    round: u64,
    armed: bool,
    alarm: Option<Ended>,
}

struct Gauge {
    /// The root first.
    trees: Vec<Arc<Tree>>,
    limit: u64,
    opened: Moment,
    since: Moment,
    used: u64,
    free_then: u64,
    next_measure: Instant,
}

impl Gauge {
    fn measure(&self, since: Moment) -> u64 {
        let counts = |node: &walk::Node<'_>| (!is_mounted(node.path)).then(|| ledger::changed_at(&node.stat) >= since);
        self.trees.iter().map(|tree| walk::disk_usage_of(&**tree, &counts)).sum()
    }

    fn check(&mut self, in_the_end: bool) -> Option<Ended> {
        let Some(free) = free_bytes(&self.trees[0]) else { return Some(Ended::DiskFull) };
        let (started, guess) = (Instant::now(), self.used.saturating_add(self.free_then.saturating_sub(free)));
        let is_due = if in_the_end {
            self.limit <= SMALL_BYTES || guess >= self.limit / 2
        } else {
            guess >= self.limit || started >= self.next_measure
        };
        if is_due {
            self.used = self.measure(self.since) + sealrun_init::processes::unlinked_bytes("/proc".as_ref());
            self.free_then = free;
            self.next_measure = Instant::now() + LONGEST_GAP.max(started.elapsed() * 20);
        }
        (self.used >= self.limit).then_some(Ended::StorageFull)
    }
}

pub(super) fn start() -> io::Result<Arc<Watch>> {
    let watch = Arc::new(Watch::default());
    let shared = watch.clone();
    spawn(move || {
        loop {
            let armed = watch.armed.wait_while(lock(&watch.state), |state| !state.armed);
            drop(armed.unwrap_or_else(PoisonError::into_inner));
            std::thread::sleep(TICK);
            let mut gauge = lock(&watch.gauge);
            let round = Some(lock(&watch.state)).filter(|state| state.armed).map(|state| state.round);
            let alarm = gauge.as_mut().filter(|_| round.is_some()).and_then(|gauge| gauge.check(false));
            let mut state = lock(&watch.state);
            if round == Some(state.round) {
                state.alarm = alarm;
            }
        }
    })?;
    Ok(shared)
}

impl Watch {
    /// From now on, what is written in these trees counts.
    pub(super) fn cover(&self, trees: Vec<Arc<Tree>>, limit: u64) {
        let (now, free_then) = (ledger::now(), free_bytes(&trees[0]).unwrap_or(0));
        let next_measure = Instant::now() + LONGEST_GAP;
        *lock(&self.gauge) = Some(Gauge { trees, limit, opened: now, since: now, used: 0, free_then, next_measure });
    }

    /// With `afresh`, only what is written from now on counts.
    pub(super) fn arm(&self, afresh: bool) {
        if let Some(gauge) = &mut *lock(&self.gauge) {
            if afresh {
                (gauge.since, gauge.used, gauge.next_measure) = (ledger::now(), 0, Instant::now() + LONGEST_GAP);
            } else if gauge.since != gauge.opened || gauge.used >= gauge.limit {
                (gauge.since, gauge.next_measure) = (gauge.opened, Instant::now());
            }
        }
        self.set(true);
        self.armed.notify_all();
    }

    pub(super) fn disarm(&self) {
        self.set(false);
    }

    fn set(&self, armed: bool) {
        let mut state = lock(&self.state);
        *state = State { round: state.round + 1, armed, alarm: None };
    }

    pub(super) fn alarm(&self) -> Option<Ended> {
        lock(&self.state).alarm
    }

    /// The last look, when a command has ended.
    pub(super) fn conclude(&self) -> Option<Ended> {
        lock(&self.gauge).as_mut()?.check(true)
    }

    pub(super) fn used(&self) -> u64 {
        lock(&self.gauge).as_ref().map_or(0, |gauge| gauge.measure(gauge.opened))
    }
}

/// The sum of some figures in the first of these files of the container's cgroup that exists.
fn figures(files: [&str; 2], names: &[&str]) -> u64 {
    let text = files.iter().find_map(|file| std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok());
    let text = text.unwrap_or_default();
    let lines = text.lines().filter_map(|line| line.split_once(' '));
    lines.filter(|(name, _)| names.contains(name)).filter_map(|(_, figure)| figure.parse::<u64>().ok()).sum()
}

pub(super) fn memory_kills() -> u64 {
    figures(["memory.events", "memory/memory.oom_control"], &["oom_kill"])
}

/// The memory that the kernel cannot take back.
pub(super) fn memory_held() -> u64 {
    figures(["memory.stat", "memory/memory.stat"], &["anon", "rss", "shmem"])
}
