//! Which users and groups exist in our user namespace, and so can own a file.

use std::path::Path;

use crate::digest::Digest;
use crate::error::{At, Result};

#[derive(Debug)]
struct Range {
    inside: u64,
    outside: u64,
    count: u64,
}

#[derive(Debug)]
pub(crate) struct IdMap {
    users: Vec<Range>,
    groups: Vec<Range>,
    /// Names what was written under this map: the same file has other owners under another.
    pub(crate) tag: String,
    /// False for a caller that is not uid 0, who cannot give files away at all.
    pub(crate) can_chown: bool,
}

impl IdMap {
    pub(crate) fn current() -> Result<Self> {
        let (users, groups) = (read("/proc/self/uid_map")?, read("/proc/self/gid_map")?);
        let me = rustix::process::geteuid();
        let numbers = |ranges: &[Range]| -> Vec<String> {
            ranges.iter().map(|range| format!("{} {} {}", range.inside, range.outside, range.count)).collect()
        };
        let text = format!("{}/{}/{}", me.as_raw(), numbers(&users).join(","), numbers(&groups).join(","));
        Ok(Self { users, groups, tag: Digest::of(text).hex()[..8].to_owned(), can_chown: me.is_root() })
    }

    pub(crate) fn user(&self, id: u64) -> Option<u32> {
        mapped(&self.users, id)
    }

    pub(crate) fn group(&self, id: u64) -> Option<u32> {
        mapped(&self.groups, id)
    }

    /// The user and group outside, if we are an ordinary user who is root only in a namespace.
    pub(crate) fn rootless(&self) -> Option<(u64, u64)> {
        let root = |ranges: &[Range]| ranges.iter().find(|range| range.inside == 0).map(|range| range.outside);
        let whole = self.users.iter().any(|range| range.count == u64::from(u32::MAX));
        if whole { None } else { root(&self.users).zip(root(&self.groups)) }
    }

    pub(crate) fn is_single(&self) -> bool {
        self.users.iter().map(|range| range.count).sum::<u64>() == 1
    }
}

fn mapped(ranges: &[Range], id: u64) -> Option<u32> {
    let known = ranges.iter().any(|range| (range.inside..range.inside + range.count).contains(&id));
    u32::try_from(id).ok().filter(|_| known)
}

fn read(path: &str) -> Result<Vec<Range>> {
    let text = crate::platform::id_ranges(Path::new(path)).at("read", Path::new(path))?;
    let range = |line: &str| {
        let mut numbers = line.split_whitespace().map(|word| word.parse().ok());
        Some(Range { inside: numbers.next()??, outside: numbers.next()??, count: numbers.next()?? })
    };
    Ok(text.lines().filter_map(range).collect())
}
