//! Files taken out of a sandbox, and putting them back.
//!
//! A snapshot is a list of entries and a plain folder. The folder holds only regular files that their owner can read,
//! so it is safe to browse; links, modes, owners and times are in the list alone.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Gid, Mode, Timespec, Timestamps, Uid};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::error::{Doing, Error};
use crate::files::Files;
use crate::walk::{self, Node};
use crate::xattrs;

/// A path that need not be UTF-8. In JSON it is a string, or else a list of bytes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Spelling", into = "Spelling")]
pub struct RawPath(pub PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<Spelling> for RawPath {
    fn from(spelling: Spelling) -> Self {
        Self(match spelling {
            Spelling::Text(text) => text.into(),
            Spelling::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}

impl From<RawPath> for Spelling {
    fn from(RawPath(path): RawPath) -> Self {
        path.to_str().map_or_else(|| Self::Bytes(path.as_os_str().as_bytes().into()), |text| Self::Text(text.into()))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Absolute, as the sandbox sees it.
    pub path: RawPath,
    #[serde(flatten)]
    pub kind: EntryKind,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// Seconds and nanoseconds.
    pub mtime: (i64, i64),
    /// User attributes, access control lists and file capabilities.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub xattrs: BTreeMap<String, Vec<u8>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum EntryKind {
    File {
        size: u64,
    },
    /// With `replaces`, nothing that the image had in this folder is left.
    Directory {
        replaces: bool,
    },
    Link {
        target: RawPath,
    },
    /// Another name for an earlier entry.
    HardLink {
        target: RawPath,
    },
    Fifo,
    Socket,
    Deleted,
}

/// How much more a snapshot may hold.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub bytes: u64,
    pub entries: usize,
}

/// Copies nodes into a folder, within a budget.
pub(crate) struct Recorder<'a> {
    pub(crate) entries: Vec<Entry>,
    /// Whether something did not fit.
    pub(crate) overflowed: bool,
    budget: &'a mut Budget,
    first_names: HashMap<(u64, u64), (PathBuf, PathBuf)>,
}

impl<'a> Recorder<'a> {
    pub(crate) fn new(budget: &'a mut Budget) -> Self {
        Self { entries: Vec::new(), overflowed: false, budget, first_names: HashMap::new() }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.budget.entries == 0
    }

    /// Records a node, and if it is a file copies it to `copy`.
    pub(crate) fn record(&mut self, node: &Node<'_>, kind: EntryKind, copy: &Path) -> io::Result<()> {
        let is_file = matches!(kind, EntryKind::File { .. });
        let identity = (node.stat.st_dev, node.stat.st_ino);
        let first = self.first_names.get(&identity).filter(|_| is_file);
        let cost = if is_file && first.is_none() { walk::allocated_bytes(&node.stat) } else { 0 };
        if self.is_full() || cost > self.budget.bytes || node.too_long() {
            self.overflowed = true;
            return Ok(());
        }
        if let Some(folder) = copy.parent().filter(|_| is_file) {
            std::fs::create_dir_all(folder)?;
        }
        let kind = match (kind, first) {
            (EntryKind::File { .. }, Some((first, first_copy))) => {
                // Only for browsing: the entry is enough to restore it.
                let _ = std::fs::hard_link(first_copy, copy);
                EntryKind::HardLink { target: RawPath(first.clone()) }
            }
            (EntryKind::File { size }, None) => {
                let Some(source) = node.open() else { return Ok(()) };
                let mode = 0o644 | (node.stat.st_mode & 0o111);
                copy_sparse(&source, &OpenOptions::new().write(true).create_new(true).mode(mode).open(copy)?, size)?;
                if node.stat.st_nlink > 1 {
                    self.first_names.insert(identity, (node.path.into(), copy.into()));
                }
                EntryKind::File { size }
            }
            (other, _) => other,
        };
        self.budget.bytes -= cost;
        self.budget.entries -= 1;
        let (stat, path) = (&node.stat, RawPath(node.path.into()));
        let mtime = (stat.st_mtime, i64::try_from(stat.st_mtime_nsec).unwrap_or(0));
        let xattrs = xattrs::read(node);
        self.entries.push(Entry {
            xattrs,
            path,
            kind,
            mode: stat.st_mode & 0o7777,
            uid: stat.st_uid,
            gid: stat.st_gid,
            mtime,
        });
        Ok(())
    }
}

/// What a node is. `None` for a device, or a link that has just gone.
pub(crate) fn kind_of(node: &Node<'_>) -> Option<EntryKind> {
    match node.kind() {
        FileType::RegularFile => Some(EntryKind::File { size: node.stat.st_size.cast_unsigned() }),
        FileType::Directory => Some(EntryKind::Directory { replaces: false }),
        FileType::Symlink => Some(EntryKind::Link { target: RawPath(node.link_target().ok()?) }),
        FileType::Fifo => Some(EntryKind::Fifo),
        FileType::Socket => Some(EntryKind::Socket),
        _ => None,
    }
}

/// Copies the first `size` bytes and leaves holes as holes, so a huge sparse file costs nothing.
fn copy_sparse(mut source: &File, mut target: &File, size: u64) -> io::Result<()> {
    let mut offset = 0;
    while offset < size {
        let start = match rustix::fs::seek(source, rustix::fs::SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        let end = rustix::fs::seek(source, rustix::fs::SeekFrom::Hole(start)).unwrap_or(size).min(size);
        source.seek(SeekFrom::Start(start))?;
        target.seek(SeekFrom::Start(start))?;
        io::copy(&mut source.take(end.saturating_sub(start)), &mut target)?;
        offset = end.max(start + 1);
    }
    target.set_len(size)
}

impl Files {
    /// Puts entries back. The contents of those at or under `from` are in the host's file or folder `copies`.
    pub fn restore(&self, entries: &[Entry], from: &Path, copies: &Path) -> Result<(), Error> {
        let action = |entry: &Entry| format!("restore {} from {}", entry.path.0.display(), copies.display());
        for entry in entries {
            self.restore_one(entry, &copy_of(&entry.path.0, from, copies)).doing(action(entry))?;
        }
        // Last and deepest first, since filling a folder changes its time.
        for entry in entries.iter().rev().filter(|entry| entry.kind != EntryKind::Deleted) {
            self.restore_attributes(entry).doing(action(entry))?;
        }
        Ok(())
    }

    fn restore_one(&self, entry: &Entry, copy: &Path) -> io::Result<()> {
        let path = &entry.path.0;
        let (dir, name) = self.place(path)?;
        if entry.kind == (EntryKind::Directory { replaces: false }) && walk::open_dir(&dir, name).is_ok() {
            return Ok(());
        }
        walk::remove(dir.as_fd(), name)?;
        match &entry.kind {
            EntryKind::File { size } => {
                let source = File::open(copy)?;
                if source.metadata()?.len() != *size {
                    return Err(io::Error::other("the stored copy has been changed"));
                }
                copy_sparse(&source, &self.create(path)?, *size)?;
            }
            EntryKind::Directory { .. } => rustix::fs::mkdirat(&dir, name, Mode::RWXU)?,
            EntryKind::Link { target } => self.link(path, &target.0)?,
            EntryKind::HardLink { target } => {
                let (first_dir, first) = self.place(&target.0)?;
                rustix::fs::linkat(first_dir, first, &dir, name, AtFlags::empty())?;
            }
            EntryKind::Fifo => rustix::fs::mknodat(&dir, name, FileType::Fifo, Mode::RUSR, 0)?,
            EntryKind::Socket => rustix::fs::mknodat(&dir, name, FileType::Socket, Mode::RUSR, 0)?,
            EntryKind::Deleted => {}
        }
        Ok(())
    }

    fn restore_attributes(&self, entry: &Entry) -> io::Result<()> {
        let (dir, name) = self.place(&entry.path.0)?;
        let (uid, gid) = (Some(Uid::from_raw_unchecked(entry.uid)), Some(Gid::from_raw_unchecked(entry.gid)));
        rustix::fs::chownat(&dir, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
        // Judged by what is there, not by the entry: chmod would follow a link out of the sandbox.
        let is_link =
            FileType::from_raw_mode(rustix::fs::statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode).is_symlink();
        if !is_link {
            rustix::fs::chmodat(&dir, name, Mode::from(entry.mode), AtFlags::empty())?;
            xattrs::write(dir.as_fd(), name, &entry.xattrs)?;
        }
        let time = Timespec { tv_sec: entry.mtime.0, tv_nsec: entry.mtime.1 };
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(rustix::fs::utimensat(&dir, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

/// Where the copy of `path` is, when that of `from` is `copies`.
pub(crate) fn copy_of(path: &Path, from: &Path, copies: &Path) -> PathBuf {
    let below = path.strip_prefix(from).unwrap_or(path).components();
    let names = below.filter(|part| matches!(part, std::path::Component::Normal(_)));
    names.fold(copies.to_owned(), |copy, name| copy.join(name))
}
