//! Finding and ending the processes of one command.
//!
//! Sessions and process groups are no guide, since a process can leave both. A command owns every process that does
//! not descend from one that was alive before it started.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use crate::sys;

const KILL_DEADLINE: Duration = Duration::from_secs(20);
/// More busy processes than this could leave too small a share of the CPU to list them in time.
const CROWD: usize = 512;

struct Process {
    parent: i32,
    started: u64,
    resident_pages: u64,
}

/// The processes that were alive when a command started. The start time guards against reused ids.
#[derive(Default)]
pub struct Elders(HashSet<(i32, u64)>);

impl Elders {
    pub fn now() -> Self {
        Self(census().into_iter().map(|(pid, process)| (pid, process.started)).collect())
    }

    fn cover(&self, mut pid: i32, table: &HashMap<i32, Process>) -> bool {
        for _ in 0..table.len() {
            let Some(process) = table.get(&pid) else { break };
            if self.0.contains(&(pid, process.started)) {
                return true;
            }
            pid = process.parent;
        }
        false
    }
}

pub fn count() -> i32 {
    i32::try_from(census().len()).unwrap_or(i32::MAX)
}

/// Kills the process that holds the most memory, as the kernel would. False if there is none.
pub fn kill_largest() -> bool {
    let largest = census().into_iter().max_by_key(|(_, process)| process.resident_pages).map(|(pid, _)| pid);
    let Some(pid) = largest else { return false };
    sys::signal(pid, sys::SIGKILL);
    // Its memory must be back before the caller measures again.
    let deadline = Instant::now() + KILL_DEADLINE;
    while read(pid).is_some() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}

/// Returns how many of the doomed processes are still alive at the deadline.
pub fn kill_all_but(elders: &Elders) -> i32 {
    let deadline = Instant::now() + KILL_DEADLINE;
    let survivors = loop {
        // Stopping everything is atomic, so a process that keeps forking cannot outrun the scan.
        sys::signal(-1, sys::SIGSTOP);
        let table = alive();
        let doomed: Vec<i32> = table.keys().copied().filter(|pid| !elders.cover(*pid, &table)).collect();
        if doomed.is_empty() || Instant::now() > deadline {
            break doomed.len();
        }
        for pid in doomed {
            sys::signal(pid, sys::SIGKILL);
        }
        std::thread::sleep(Duration::from_millis(1));
    };
    sys::signal(-1, sys::SIGCONT);
    i32::try_from(survivors).unwrap_or(i32::MAX)
}

/// The live processes below one of the host's, children first.
pub fn descendants(ancestor: i32) -> Vec<i32> {
    let parents: Vec<(i32, i32)> = pids().filter_map(|pid| Some((pid, read(pid)?.parent))).collect();
    let mut found = vec![ancestor];
    let mut next = 0;
    while let Some(&parent) = found.get(next).filter(|_| next <= parents.len()) {
        found.extend(parents.iter().filter(|pair| pair.1 == parent).map(|pair| pair.0));
        next += 1;
    }
    found.split_off(1)
}

fn pids() -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// As [`alive`], but a crowd is paused while it is listed.
fn census() -> HashMap<i32, Process> {
    if pids().nth(CROWD).is_none() {
        return alive();
    }
    sys::signal(-1, sys::SIGSTOP);
    let table = alive();
    sys::signal(-1, sys::SIGCONT);
    table
}

/// Every live process that descends from this one, which adopts orphans. Other containers may share the namespace.
fn alive() -> HashMap<i32, Process> {
    let own = std::process::id().cast_signed();
    let mut all: HashMap<_, _> =
        pids().filter(|pid| *pid != 1 && *pid != own).filter_map(|pid| Some((pid, read(pid)?))).collect();
    let is_foreign = |pid: &i32| {
        let line = std::iter::successors(Some(*pid), |pid| Some(all.get(pid)?.parent));
        // One whose parent has only just died counts as this process's.
        line.take(all.len() + 1).last().is_some_and(|top| top != own && top <= 1) || !sys::may_signal(*pid)
    };
    let foreign: HashSet<i32> = all.keys().copied().filter(is_foreign).collect();
    all.retain(|pid, _| !foreign.contains(pid));
    all
}

fn read(pid: i32) -> Option<Process> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name may hold anything, so the fields are counted from its closing bracket. See proc_pid_stat(5).
    let after_name = stat.iter().rposition(|byte| *byte == b')')? + 1;
    let fields: Vec<&str> = std::str::from_utf8(&stat[after_name..]).ok()?.split_whitespace().collect();
    let (state, threads) = (*fields.first()?, *fields.get(17)?);
    // A process whose main thread has exited shows as a zombie while its other threads run on.
    if matches!(state, "Z" | "X") && matches!(threads, "0" | "1") {
        return None;
    }
    let number = |index: usize| fields.get(index)?.parse().ok();
    Some(Process { parent: fields.get(1)?.parse().ok()?, started: number(19)?, resident_pages: number(21)? })
}
