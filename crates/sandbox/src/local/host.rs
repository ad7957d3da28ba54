//! Moving the whole process into namespaces of its own.
//!
//! In a private mount namespace, every mount vanishes with the process. An ordinary user also gets a user namespace in
//! which they are root, so that one code path serves both and every result belongs to the invoking user.
//! For root, only the containers enter a user namespace: see `userns`.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use rustix::mount::MountPropagationFlags;
use rustix::process::{Resource, getegid, geteuid, getrlimit, setrlimit};
use rustix::thread::UnshareFlags;

use super::cgroup::Cgroups;
use super::{sys, userns};
use crate::{Error, Privilege};

/// Proof that the process is ready to make sandboxes.
#[derive(Debug, Clone)]
pub struct Host {
    pub privilege: Privilege,
    pub(crate) cgroups: Cgroups,
    /// A sandbox's groups from 0 to this one may open the ICMP sockets that `ping` uses.
    pub(crate) last_ping_group: u32,
}

impl Host {
    /// Must be called before any thread starts. For an ordinary user under systemd it may start the program again, with
    /// the same arguments, in a scope where limits can be set; so call it before writing anything, too.
    pub fn enter() -> Result<Self, Error> {
        let cgroups = Cgroups::prepare();
        if geteuid().is_root() {
            sys::unshare(UnshareFlags::NEWNS).map_err(Error::Namespaces)?;
        } else {
            enter_user_namespace().map_err(Error::Namespaces)?;
        }
        rustix::mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
            .map_err(|errno| Error::Namespaces(errno.into()))?;

        // Each sandbox holds a dozen descriptors, and the usual soft limit is 1024.
        let mut files = getrlimit(Resource::Nofile);
        files.current = files.maximum;
        let _ = setrlimit(Resource::Nofile, files);

        let users = IdMap::read("/proc/self/uid_map").map_err(Error::Namespaces)?;
        let groups = IdMap::read("/proc/self/gid_map").map_err(Error::Namespaces)?;
        let privilege = match users.count().min(groups.count()) {
            u32::MAX => Privilege::Root,
            count => Privilege::Mapped(count),
        };
        let last_ping_group = groups.last_ascending().min(userns::ID_COUNT - 1);
        Ok(Self { privilege, cgroups, last_ping_group })
    }

    /// How many user and group ids a sandbox has, from 0 up.
    pub(crate) fn id_count(&self) -> u32 {
        match self.privilege {
            Privilege::Root => userns::ID_COUNT,
            Privilege::Mapped(count) => count,
        }
    }

    /// Such as `cgroup v2`.
    pub fn cgroup_version(&self) -> &'static str {
        if self.cgroups.unified { "cgroup v2" } else { "cgroup v1" }
    }
}

fn enter_user_namespace() -> io::Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    // The setuid programs that write a range must be started from outside the new namespace.
    let mapper = subordinate_ranges(uid).and_then(|(uids, gids)| {
        let pid = std::process::id();
        let script = format!("read -r _ && newuidmap {pid} 0 {uid} 1 1 {uids} && newgidmap {pid} 0 {gid} 1 1 {gids}");
        Command::new("sh").args(["-c", &script]).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().ok()
    });
    sys::unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
    if let Some(mut mapper) = mapper {
        mapper.stdin.take().map(|mut go| go.write_all(b"\n")).transpose()?;
        mapper.wait()?;
    }
    if std::fs::read("/proc/self/uid_map")?.is_empty() {
        std::fs::write("/proc/self/uid_map", format!("0 {uid} 1"))?;
    }
    if std::fs::read("/proc/self/gid_map")?.is_empty() {
        std::fs::write("/proc/self/setgroups", "deny")?;
        std::fs::write("/proc/self/gid_map", format!("0 {gid} 1"))?;
    }
    Ok(())
}

/// The user's largest ranges of user and group ids, each as `START COUNT`.
fn subordinate_ranges(uid: u32) -> Option<(String, String)> {
    let name = Command::new("id").arg("-un").stderr(Stdio::null()).output().ok()?.stdout;
    let owners = [String::from_utf8_lossy(&name).trim().to_owned(), uid.to_string()];
    let range = |file: &str| {
        let text = std::fs::read_to_string(file).ok()?;
        let ranges = text.lines().filter_map(|line| match line.trim().split(':').collect::<Vec<_>>()[..] {
            [owner, start, count] if owners.iter().any(|known| known == owner) => {
                Some((count.parse::<u32>().ok()?, start.parse::<u32>().ok()?))
            }
            _ => None,
        });
        ranges.max().map(|(count, start)| format!("{start} {count}"))
    };
    Some((range("/etc/subuid")?, range("/etc/subgid")?))
}

/// The lines of a `uid_map` or a `gid_map`, in the order of the ids inside. See `user_namespaces(7)`.
struct IdMap(Vec<IdRange>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct IdRange {
    inside: u32,
    outside: u32,
    count: u32,
}

impl IdMap {
    fn read(path: &str) -> io::Result<Self> {
        Ok(Self::parse(&std::fs::read_to_string(path)?))
    }

    fn parse(text: &str) -> Self {
        let range = |line: &str| {
            let mut numbers = line.split_whitespace().map(|number| number.parse().ok());
            Some(IdRange { inside: numbers.next()??, outside: numbers.next()??, count: numbers.next()?? })
        };
        let mut ranges: Vec<_> = text.lines().filter_map(range).collect();
        ranges.sort();
        Self(ranges)
    }

    fn count(&self) -> u32 {
        self.0.iter().map(|range| range.count).fold(0, u32::saturating_add)
    }

    /// The last id up to which the ids outside rise with those inside. The kernel compares `ping_group_range` with the
    /// ids outside, so a range that went further would hold no group at all.
    fn last_ascending(&self) -> u32 {
        let rising = self.0.windows(2).take_while(|pair| pair[0].outside < pair[1].outside).count();
        self.0.get(rising).map_or(0, |range| range.inside + (range.count - 1))
    }
}

#[cfg(test)]
mod tests {
    use super::IdMap;

    #[test]
    fn an_id_map_gives_its_size_and_the_groups_that_can_ping() {
        let cases = [
            ("0 0 4294967295", u32::MAX, u32::MAX - 1),
            ("0 1000 1\n1 100000 65536", 65537, 65536),
            ("0 500000 1\n1 100000 65536", 65537, 0),
            ("0 1000 1", 1, 0),
            ("", 0, 0),
        ];
        for (text, count, last_ascending) in cases {
            let map = IdMap::parse(text);
            assert_eq!((map.count(), map.last_ascending()), (count, last_ascending), "{text}");
        }
    }
}
