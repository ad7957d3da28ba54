//! Moving the whole process into namespaces of its own.
//!
//! In a private mount namespace, every mount vanishes with the process. An ordinary user also gets a user namespace in
//! which they are root, so that one code path serves both and every result belongs to the invoking user.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use rustix::mount::MountPropagationFlags;
use rustix::process::{Resource, getegid, geteuid, getrlimit, setrlimit};
use rustix::thread::UnshareFlags;

use super::cgroup::Cgroups;
use super::sys;
use crate::{Error, Privilege};

/// Proof that the process is ready to make sandboxes.
#[derive(Debug, Clone)]
pub struct Host {
    pub privilege: Privilege,
    pub(crate) cgroups: Cgroups,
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
        Ok(Self { privilege: mapped_ids().map_err(Error::Namespaces)?, cgroups })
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

fn mapped_ids() -> io::Result<Privilege> {
    let map = std::fs::read_to_string("/proc/self/uid_map")?;
    let counts = map.lines().filter_map(|line| line.split_whitespace().nth(2)?.parse::<u32>().ok());
    Ok(match counts.fold(0, u32::saturating_add) {
        u32::MAX => Privilege::Root,
        0 | 1 => Privilege::SingleId,
        count => Privilege::Mapped(count),
    })
}
