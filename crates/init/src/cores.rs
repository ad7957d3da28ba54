//! Showing commands only as many cores as the sandbox's CPU limit is worth.
//!
//! A limit is a share of time, which `nproc` knows nothing of: on a large machine `make -j$(nproc)` would start dozens
//! of compilers and run out of memory. So each command starts with an affinity mask of that many cores.
//!
//! The kernel does not move a process off its mask, so two sandboxes could share one core while another is idle. They
//! may belong to different runs, or to different users of a cluster, so no table of who has which core can be kept.
//! Instead each sandbox measures, a few times a second, whether strangers take time on its cores, and if so moves to
//! the idlest ones.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crate::processes::{self, proc};
use crate::sys;

/// The numbers of some cores.
pub(crate) type Cores = BTreeSet<usize>;

const INTERVAL: Duration = Duration::from_millis(200);
/// Measuring takes at most one part in this many of the time, however many processes there are.
const REST_FACTOR: u32 = 50;

static LIMIT: OnceLock<Limit> = OnceLock::new();

struct Limit {
    count: usize,
    /// The cores that the container may use.
    all: Cores,
    /// Those that commands have now. It is empty until the first has started.
    chosen: Mutex<Cores>,
}

impl Limit {
    fn chosen(&self) -> MutexGuard<'_, Cores> {
        self.chosen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Gives every later command this many cores, unless the container has no more than that.
pub fn limit_cores(count: usize) -> io::Result<()> {
    let all = sys::affinity(0)?;
    if count < all.len() {
        let limit = LIMIT.get_or_init(|| Limit { count, all, chosen: Mutex::default() });
        std::thread::Builder::new().spawn(move || balance(limit))?;
    }
    Ok(())
}

/// The cores for a command that is about to start.
pub(crate) fn for_command() -> Option<Cores> {
    let limit = LIMIT.get()?;
    let mut chosen = limit.chosen();
    if chosen.is_empty() || own_processes().is_empty() {
        // The kernel has just woken this thread on a core that it found free.
        let here = sys::current_core();
        *chosen = limit.all.range(here..).chain(limit.all.range(..here)).take(limit.count).copied().collect();
    }
    Some(chosen.clone())
}

fn balance(limit: &Limit) {
    let mut earlier = Sample::take();
    let mut former = Cores::new();
    let mut rest = INTERVAL;
    loop {
        std::thread::sleep(rest);
        let began = Instant::now();
        let sample = Sample::take();
        let usage = sample.since(&earlier);
        earlier = sample;
        // Two sandboxes that always moved at once would meet again on the same idle core.
        let is_turn = RandomState::new().hash_one(0).is_multiple_of(2);
        let mut chosen = limit.chosen();
        if is_turn && usage.is_crowded(&chosen) {
            let idlest = usage.idlest(&limit.all, limit.count);
            // A process that was forked during the last move may have been left on the former cores.
            move_threads([&chosen, &former], &idlest);
            former = std::mem::replace(&mut *chosen, idlest);
        }
        rest = INTERVAL.max(began.elapsed() * REST_FACTOR).min(INTERVAL * 10);
    }
}

/// CPU time in clock ticks, either since the machine started or between two moments.
struct Sample {
    /// What the sandbox's processes used.
    own: u64,
    cores: BTreeMap<usize, CoreTime>,
}

#[derive(Clone, Copy, Default)]
struct CoreTime {
    busy: u64,
    idle: u64,
}

impl Sample {
    fn take() -> Self {
        // This process counts for the commands and orphans that it has reaped.
        let processes = own_processes().into_iter().chain([std::process::id().cast_signed()]);
        let own = processes.filter_map(time_used).sum();
        let stat = std::fs::read_to_string(format!("{}/stat", proc())).unwrap_or_default();
        Self { own, cores: stat.lines().filter_map(core_time).collect() }
    }

    fn since(&self, earlier: &Self) -> Self {
        let mut cores = BTreeMap::new();
        for (core, now) in &self.cores {
            let then = earlier.cores.get(core).unwrap_or(now);
            let busy = now.busy.saturating_sub(then.busy);
            let idle = now.idle.saturating_sub(then.idle);
            cores.insert(*core, CoreTime { busy, idle });
        }
        Self { own: self.own.saturating_sub(earlier.own), cores }
    }

    fn of(&self, core: usize) -> CoreTime {
        self.cores.get(&core).copied().unwrap_or_default()
    }

    /// Whether the sandbox was at work, and strangers took over a quarter of a core's time on its cores.
    fn is_crowded(&self, cores: &Cores) -> bool {
        let busy: u64 = cores.iter().map(|core| self.of(*core).busy).sum();
        let elapsed = cores.first().map_or(0, |core| self.of(*core).busy + self.of(*core).idle);
        self.own > 0 && busy.saturating_sub(self.own) > elapsed / 4
    }

    /// Equally idle cores are taken at random, so that on a full machine every sandbox gets the same share over time.
    fn idlest(&self, all: &Cores, count: usize) -> Cores {
        let random = RandomState::new();
        let mut ranked = all.iter().copied().collect::<Vec<_>>();
        ranked.sort_by_key(|core| (self.of(*core).idle, random.hash_one(core)));
        ranked.into_iter().rev().take(count).collect()
    }
}

/// Reads a line such as `cpu3 USER NICE SYSTEM IDLE IOWAIT ...`. See `proc_stat(5)`.
fn core_time(line: &str) -> Option<(usize, CoreTime)> {
    let (core, times) = line.strip_prefix("cpu")?.split_once(' ')?;
    let times: Vec<u64> = times.split_whitespace().filter_map(|time| time.parse().ok()).collect();
    let [user, nice, system, idle, waiting] = *times.first_chunk::<5>()?;
    Some((core.parse().ok()?, CoreTime { busy: user + nice + system, idle: idle + waiting }))
}

/// The time of a process and of the children that it has reaped. See `proc_pid_stat(5)`.
fn time_used(pid: i32) -> Option<u64> {
    let stat = std::fs::read(format!("{}/{pid}/stat", proc())).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (_, after_name) = stat.rsplit_once(')')?;
    after_name.split_whitespace().skip(11).take(4).map(|time| time.parse::<u64>().ok()).sum()
}

fn own_processes() -> Vec<i32> {
    processes::descendants(std::process::id().cast_signed())
}

/// Moves the threads that have one of the masks `from`. One that chose other cores for itself stays on them.
fn move_threads(from: [&Cores; 2], to: &Cores) {
    for pid in own_processes() {
        let Some(user) = real_user(pid) else { continue };
        let entries = std::fs::read_dir(format!("{}/{pid}/task", proc())).into_iter().flatten().flatten();
        let threads: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        // Moving another user's thread takes `CAP_SYS_NICE`, which a pod cannot have.
        sys::as_user(user, || {
            for thread in threads {
                if sys::affinity(thread).is_ok_and(|cores| from.contains(&&cores)) {
                    // It may have ended.
                    let _ = sys::set_affinity(thread, to);
                }
            }
        });
    }
}

fn real_user(pid: i32) -> Option<u32> {
    let status = std::fs::read(format!("{}/{pid}/status", proc())).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("Uid:"))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Twenty ticks, in which each core was busy for so many.
    fn usage(own: u64, busy: &[u64]) -> Sample {
        let cores = busy.iter().map(|&busy| CoreTime { busy, idle: 20 - busy }).enumerate().collect();
        Sample { own, cores }
    }

    #[test]
    fn only_a_sandbox_that_works_beside_strangers_is_crowded() {
        let first_two = Cores::from([0, 1]);
        assert!(usage(20, &[20, 20, 0]).is_crowded(&first_two));
        assert!(!usage(39, &[20, 20, 0]).is_crowded(&first_two));
        assert!(!usage(0, &[20, 20, 0]).is_crowded(&first_two));
        assert!(!usage(20, &[20, 0, 20]).is_crowded(&first_two));
    }

    #[test]
    fn the_idlest_allowed_cores_are_taken_and_ties_vary() {
        let allowed = Cores::from([0, 1, 2, 3]);
        assert_eq!(usage(1, &[20, 3, 20, 0, 0]).idlest(&allowed, 2), Cores::from([1, 3]));
        let taken: Cores = (0..500).flat_map(|_| usage(1, &[20; 4]).idlest(&allowed, 1)).collect();
        assert_eq!(taken, allowed);
    }

    #[test]
    fn only_the_lines_of_single_cores_are_read() {
        let (core, time) = core_time("cpu12 1 2 3 40 50 6 7 8 0 0").unwrap();
        assert_eq!((core, time.busy, time.idle), (12, 6, 90));
        assert!(core_time("cpu  1 2 3 40 50 6 7 8 0 0").is_none());
    }
}
