//! What the processes of a container are doing, as its `/proc` tells it.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};

const MAX_COMMAND_BYTES: u64 = 128;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// The start of its arguments, with a space between them.
    pub command: String,
    /// Whether one of its threads is running, or is waiting for a CPU or a disk.
    pub is_busy: bool,
    /// The CPU time that it and its ended children have had, in hundredths of a second.
    pub cpu_ticks: u64,
}

/// Every process in the `/proc` at this path, but for the caller and those that an engine started from outside.
pub fn list(proc: &Path) -> Vec<Process> {
    let own = fs::read_link(proc.join("self")).ok();
    let mut processes = Vec::new();
    for entry in fs::read_dir(proc).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let is_process = name.as_encoded_bytes().iter().all(u8::is_ascii_digit);
        if is_process && own.as_deref() != Some(Path::new(&name)) {
            processes.extend(read(&entry.path(), name == "1"));
        }
    }
    processes
}

/// `None` if the process has gone, or has its parent outside the container and is not the first.
fn read(folder: &Path, is_first: bool) -> Option<Process> {
    let fields = status(folder)?;
    if !is_first && fields.split(' ').nth(1) == Some("0") {
        return None;
    }
    let mut arguments = Vec::new();
    File::open(folder.join("cmdline")).ok()?.take(MAX_COMMAND_BYTES).read_to_end(&mut arguments).ok()?;
    let command = String::from_utf8_lossy(&arguments).trim_end_matches('\0').replace('\0', " ");
    let mut threads = fs::read_dir(folder.join("task")).ok()?.flatten();
    let is_busy = threads.any(|thread| status(&thread.path()).is_some_and(|fields| fields.starts_with(['R', 'D'])));
    // These are utime, stime, cutime and cstime, fields 14 to 17 in proc_pid_stat(5).
    let cpu_ticks = fields.split(' ').skip(11).take(4).filter_map(|ticks| ticks.parse::<u64>().ok()).sum();
    Some(Process { command, is_busy, cpu_ticks })
}

/// The fields of `stat` from the third on. The second is a name, which may hold anything.
fn status(folder: &Path) -> Option<String> {
    let bytes = fs::read(folder.join("stat")).ok()?;
    Some(String::from_utf8_lossy(&bytes).rsplit_once(") ")?.1.to_owned())
}
