//! Finding and ending the processes of one command.
//!
//! Sessions and process groups are no guide, since a process can leave both. A command owns every process that does
//! not descend from one that was alive before it started.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::sys;

const KILL_DEADLINE: Duration = Duration::from_secs(20);
/// More busy processes than this could leave too small a share of the CPU to list them in time.
const CROWD: usize = 512;

/// SIGHUP and SIGINT, which `nohup` and a shell's `&` make a process ignore.
const BACKGROUND_SIGNALS: u64 = 0b11;
const PF_EXITING: u64 = 4;

/// Where this process finds its `/proc`, once another has been mounted over that.
static COVERED_PROC: OnceLock<&str> = OnceLock::new();

struct Process {
    parent: i32,
    session: i32,
    flags: u64,
    started: u64,
    resident_pages: u64,
    ignored_signals: u64,
}

/// The processes that were alive when a command started.
#[derive(Clone, Default)]
pub struct Elders {
    /// The start time guards against reused ids.
    members: HashSet<(i32, u64)>,
    /// One that adopts the orphans of commands, as an entry point does. Only children in its session are its own.
    adopter: Option<i32>,
    /// One that is spared, though its children are not.
    alone: Option<i32>,
}

impl Elders {
    pub fn now() -> Self {
        Self { members: census().into_iter().map(|(pid, process)| (pid, process.started)).collect(), ..Self::default() }
    }

    pub(crate) fn sparing(alone: Option<i32>) -> Self {
        Self { alone, ..Self::default() }
    }

    pub(crate) fn with_adopter(self, adopter: Option<i32>) -> Self {
        Self { adopter, ..self }
    }

    fn cover(&self, mut pid: i32, table: &HashMap<i32, Process>) -> bool {
        if self.alone == Some(pid) {
            return true;
        }
        for _ in 0..table.len() {
            let Some(process) = table.get(&pid) else { break };
            if self.members.contains(&(pid, process.started)) {
                return true;
            }
            if self.adopter == Some(process.parent) && process.session != process.parent {
                break;
            }
            pid = process.parent;
        }
        false
    }
}

/// Keeps the present `/proc` within reach, as the working directory.
pub(crate) fn hold_on_to_proc() -> std::io::Result<()> {
    std::env::set_current_dir("/proc")?;
    COVERED_PROC.get_or_init(|| ".");
    Ok(())
}

pub(crate) fn proc() -> &'static str {
    COVERED_PROC.get().unwrap_or(&"/proc")
}

pub(crate) fn is_exiting(pid: i32) -> bool {
    read(pid).is_none_or(|process| process.flags & PF_EXITING != 0)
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

/// As [`kill_all_but`], but also spares what `command` has put in the background, and all that descends from that.
pub fn kill_foreground(command: i32, elders: &Elders) -> i32 {
    sys::signal(-1, sys::SIGSTOP);
    let own = std::process::id().cast_signed();
    let mut spared = elders.clone();
    for (pid, process) in alive() {
        let is_orphan = process.parent == own || Some(process.parent) == elders.adopter;
        // A shell gives a background job no input. Some programs reset the signals that it has them ignore.
        let input = std::fs::read_link(format!("{}/{pid}/fd/0", proc()));
        let is_background = is_orphan
            || process.session != command
            || process.ignored_signals & BACKGROUND_SIGNALS != 0
            || input.is_ok_and(|input| input == Path::new("/dev/null"));
        if is_background && pid != command {
            spared.members.insert((pid, process.started));
        }
    }
    kill_all_but(&spared)
}

/// The space taken by files that have been deleted, and that a process in this `/proc` still has open.
pub fn unlinked_bytes(proc: &Path) -> u64 {
    let mut sizes = HashMap::new();
    for process in std::fs::read_dir(proc).into_iter().flatten().flatten() {
        let Ok(owner) = process.metadata() else { continue };
        let mut note_files = || -> std::io::Result<()> {
            for file in std::fs::read_dir(process.path().join("fd"))?.flatten() {
                let name = match std::fs::read_link(file.path()) {
                    Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => return Err(error),
                    name => name.unwrap_or_default().to_string_lossy().into_owned(),
                };
                let is_in_memory = name.starts_with("/memfd:") || name.starts_with("/dev/");
                if name.ends_with(" (deleted)")
                    && !is_in_memory
                    && let Ok(found) = std::fs::metadata(file.path())
                    && found.nlink() == 0
                {
                    sizes.insert((found.dev(), found.ino()), found.blocks() * 512);
                }
            }
            Ok(())
        };
        // Without `CAP_SYS_PTRACE`, only a process's own user may look at its files.
        if note_files().is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied) {
            let _ = sys::with_file_access_of(owner.uid(), owner.gid(), note_files);
        }
    }
    sizes.values().sum()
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

/// The live processes below one of the host's, parents first.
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
    let entries = std::fs::read_dir(proc()).into_iter().flatten().flatten();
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
    let stat = std::fs::read(format!("{}/{pid}/stat", proc())).ok()?;
    // The name may hold anything, so the fields are counted from its closing bracket. See proc_pid_stat(5).
    let after_name = stat.iter().rposition(|byte| *byte == b')')? + 1;
    let fields: Vec<&str> = std::str::from_utf8(&stat[after_name..]).ok()?.split_whitespace().collect();
    let (state, threads) = (*fields.first()?, *fields.get(17)?);
    // A process whose main thread has exited shows as a zombie while its other threads run on.
    if matches!(state, "Z" | "X") && matches!(threads, "0" | "1") {
        return None;
    }
    let number = |index: usize| fields.get(index)?.parse().ok();
    Some(Process {
        parent: fields.get(1)?.parse().ok()?,
        session: fields.get(3)?.parse().ok()?,
        flags: number(6)?,
        started: number(19)?,
        resident_pages: number(21)?,
        ignored_signals: number(30)?,
    })
}
