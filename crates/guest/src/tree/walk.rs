//! Walking and removing trees that an agent made and may still be changing.
//!
//! Every step goes from an open folder to one name in it and never follows a link, so nothing leads out of the tree.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, openat, statat, unlinkat};
use rustix::io::Errno;

/// Longer paths are not entered: they could not be stored under a run's folder. This bounds the nesting too.
pub const MAX_PATH_BYTES: usize = 2048;

/// One name in a tree.
pub struct Node<'a> {
    pub parent: BorrowedFd<'a>,
    pub name: &'a OsStr,
    pub path: &'a Path,
    pub stat: Stat,
}

#[derive(PartialEq, Eq)]
pub enum Next {
    Enter,
    Skip,
    Stop,
}

impl Node<'_> {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    /// The permission bits, with setuid, setgid and sticky.
    pub fn mode(&self) -> u32 {
        mode_of(&self.stat)
    }

    pub fn too_long(&self) -> bool {
        self.path.as_os_str().len() > MAX_PATH_BYTES
    }

    pub fn link_target(&self) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(rustix::fs::readlinkat(self.parent, self.name, Vec::new())?.into_bytes()).into())
    }

    /// `None` when it is no longer a regular file.
    pub fn open(&self) -> Option<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(openat(self.parent, self.name, flags, Mode::empty()).ok()?);
        file.metadata().ok()?.is_file().then_some(file)
    }
}

pub fn open_dir(parent: impl AsFd, name: &OsStr) -> Result<OwnedFd, Errno> {
    openat(parent, name, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

pub fn names(dir: impl AsFd) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(dir)? {
        let name = OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned();
        if name != "." && name != ".." {
            names.push(name);
        }
    }
    names.sort();
    Ok(names)
}

pub type Visitor<'a> = dyn FnMut(&Node<'_>) -> io::Result<Next> + 'a;

/// Visits `name` and all below it, parents first and in name order. Names that vanish meanwhile are passed over.
pub fn tree(parent: BorrowedFd<'_>, name: &OsStr, path: &Path, visit: &mut Visitor<'_>) -> io::Result<Next> {
    let stat = match statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => return Ok(Next::Skip),
        other => other?,
    };
    let node = Node { parent, name, path, stat };
    let next = visit(&node)?;
    if next != Next::Enter || node.kind() != FileType::Directory || node.too_long() {
        return Ok(next);
    }
    match open_dir(parent, name) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(Next::Skip),
        dir => contents(dir?.as_fd(), path, visit),
    }
}

/// Visits all below `dir`, whose own path is `path`.
pub fn contents(dir: BorrowedFd<'_>, path: &Path, visit: &mut Visitor<'_>) -> io::Result<Next> {
    for name in names(dir)? {
        if tree(dir, &name, &path.join(&name), visit)? == Next::Stop {
            return Ok(Next::Stop);
        }
    }
    Ok(Next::Skip)
}

#[allow(clippy::useless_conversion, reason = "it is narrower on macOS")]
pub fn mode_of(stat: &Stat) -> u32 {
    u32::from(stat.st_mode) & 0o7777
}

#[allow(clippy::unnecessary_cast, clippy::cast_possible_truncation, reason = "it is narrower on macOS")]
pub fn permissions(mode: u32) -> Mode {
    Mode::from_bits_truncate((mode & 0o7777) as rustix::fs::RawMode)
}

pub fn allocated_bytes(stat: &Stat) -> u64 {
    u64::try_from(stat.st_blocks).unwrap_or(0) * 512
}

/// The space that a tree takes. Each name counts for at least 256 bytes, so that empty files are not free.
pub fn disk_usage(dir: impl AsFd) -> u64 {
    disk_usage_of(dir, &|_| Some(true))
}

/// As [`disk_usage`], for the nodes that count. Where `counts` has no answer, nothing below is looked at.
pub fn disk_usage_of(dir: impl AsFd, counts: &dyn Fn(&Node<'_>) -> Option<bool>) -> u64 {
    let (mut total, mut linked) = (0, HashSet::new());
    // An unreadable part only makes the figure low.
    let _ = contents(dir.as_fd(), Path::new("/"), &mut |node| {
        match counts(node) {
            None => return Ok(Next::Skip),
            Some(false) => return Ok(Next::Enter),
            Some(true) => {}
        }
        let repeated =
            node.kind() == FileType::RegularFile && node.stat.st_nlink > 1 && !linked.insert(node.stat.st_ino);
        total += if repeated { 0 } else { allocated_bytes(&node.stat) }.max(256);
        Ok(Next::Enter)
    });
    total
}

pub fn remove_path(path: &Path) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    remove(File::open(parent)?.as_fd(), name)
}

/// Removes `name` and all below it, if it exists. It holds one folder open at a time, so no nesting is too deep.
pub fn remove(parent: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
    let mut dir = parent.try_clone_to_owned()?;
    let mut pending = vec![name.to_owned()];
    let mut above: Vec<(Stat, Vec<OsString>, OsString)> = Vec::new();
    loop {
        if let Some(name) = pending.pop() {
            match unlinkat(&dir, &name, AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => {}
                // macOS refuses a folder with another number.
                Err(errno) if errno == Errno::ISDIR || (cfg!(target_os = "macos") && errno == Errno::PERM) => {
                    let inner = open_dir(&dir, &name)?;
                    let siblings = std::mem::replace(&mut pending, names(&inner)?);
                    above.push((rustix::fs::fstat(&dir)?, siblings, name));
                    dir = inner;
                }
                Err(other) => return Err(other.into()),
            }
        } else if let Some((expected, siblings, name)) = above.pop() {
            dir = open_dir(&dir, "..".as_ref())?;
            if rustix::fs::fstat(&dir)?.st_ino != expected.st_ino {
                return Err(io::Error::other("a folder was moved while it was being removed"));
            }
            unlinkat(&dir, &name, AtFlags::REMOVEDIR)?;
            pending = siblings;
        } else {
            return Ok(());
        }
    }
}
