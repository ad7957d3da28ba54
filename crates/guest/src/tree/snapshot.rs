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

use super::Tree;
use super::walk::{self, Node};
use super::xattrs;

/// A path that need not be UTF-8. In JSON it is a string, or else a list of bytes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(from = "Spelling", into = "Spelling")]
pub struct RawPath(pub PathBuf);

#[derive(serde::Serialize, serde::Deserialize)]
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

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

/// How much more a snapshot may hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Budget {
    pub bytes: u64,
    pub entries: usize,
}

/// Where the contents of recorded files go.
pub trait Copies {
    fn file(&mut self, path: &Path, source: &File, size: u64, mode: u32) -> io::Result<()>;
    /// Another name for an earlier file.
    fn twin(&mut self, first: &Path, path: &Path) -> io::Result<()>;
}

/// A folder of the host. The copy of `from` is `copies`.
pub struct CopyFolder<'a> {
    pub from: &'a Path,
    pub copies: &'a Path,
}

impl CopyFolder<'_> {
    pub fn create(&self, path: &Path, mode: u32) -> io::Result<File> {
        OpenOptions::new().write(true).create_new(true).mode(0o644 | (mode & 0o111)).open(self.place(path)?)
    }

    fn place(&self, path: &Path) -> io::Result<PathBuf> {
        let copy = copy_of(path, self.from, self.copies);
        copy.parent().map(std::fs::create_dir_all).transpose()?;
        Ok(copy)
    }
}

impl Copies for CopyFolder<'_> {
    fn file(&mut self, path: &Path, source: &File, size: u64, mode: u32) -> io::Result<()> {
        copy_sparse(source, &self.create(path, mode)?, size)
    }

    fn twin(&mut self, first: &Path, path: &Path) -> io::Result<()> {
        // Only for browsing: the entry is enough to restore it.
        let _ = std::fs::hard_link(copy_of(first, self.from, self.copies), self.place(path)?);
        Ok(())
    }
}

impl Entry {
    pub fn of(node: &Node<'_>, kind: EntryKind) -> Self {
        let (stat, path) = (&node.stat, RawPath(node.path.into()));
        #[allow(clippy::useless_conversion, reason = "it is signed on macOS")]
        let mtime = (stat.st_mtime, i64::try_from(stat.st_mtime_nsec).unwrap_or(0));
        Self { xattrs: xattrs::read(node), path, kind, mode: node.mode(), uid: stat.st_uid, gid: stat.st_gid, mtime }
    }

    /// The stored copy of a file of this size.
    pub fn open_copy(&self, size: u64, from: &Path, copies: &Path) -> io::Result<File> {
        let source = File::open(copy_of(&self.path.0, from, copies))?;
        if source.metadata()?.len() != size {
            return Err(io::Error::other("the stored copy has been changed"));
        }
        Ok(source)
    }
}

/// Records nodes and copies their contents, within a budget.
pub struct Recorder<'a> {
    pub entries: Vec<Entry>,
    /// Whether something did not fit.
    pub overflowed: bool,
    budget: &'a mut Budget,
    copies: &'a mut dyn Copies,
    first_names: HashMap<(rustix::fs::Dev, u64), PathBuf>,
}

impl<'a> Recorder<'a> {
    pub fn new(budget: &'a mut Budget, copies: &'a mut dyn Copies) -> Self {
        Self { entries: Vec::new(), overflowed: false, budget, copies, first_names: HashMap::new() }
    }

    pub fn is_full(&self) -> bool {
        self.budget.entries == 0
    }

    /// Records a node, and if it is a file copies it.
    pub fn record(&mut self, node: &Node<'_>, kind: EntryKind) -> io::Result<()> {
        let is_file = matches!(kind, EntryKind::File { .. });
        let identity = (node.stat.st_dev, node.stat.st_ino);
        let first = self.first_names.get(&identity).filter(|_| is_file);
        let cost = if is_file && first.is_none() { walk::allocated_bytes(&node.stat) } else { 0 };
        if self.is_full() || cost > self.budget.bytes || node.too_long() {
            self.overflowed = true;
            return Ok(());
        }
        let kind = match (kind, first) {
            (EntryKind::File { .. }, Some(first)) => {
                self.copies.twin(first, node.path)?;
                EntryKind::HardLink { target: RawPath(first.clone()) }
            }
            (EntryKind::File { size }, None) => {
                let Some(source) = node.open() else { return Ok(()) };
                self.copies.file(node.path, &source, size, node.mode())?;
                if node.stat.st_nlink > 1 {
                    self.first_names.insert(identity, node.path.into());
                }
                EntryKind::File { size }
            }
            (other, _) => other,
        };
        self.budget.bytes -= cost;
        self.budget.entries -= 1;
        self.entries.push(Entry::of(node, kind));
        Ok(())
    }

    /// Records that a path is gone.
    pub fn record_deleted(&mut self, path: &Path) {
        if self.is_full() {
            self.overflowed = true;
            return;
        }
        self.budget.entries -= 1;
        let (path, kind, xattrs) = (RawPath(path.into()), EntryKind::Deleted, BTreeMap::new());
        self.entries.push(Entry { path, kind, mode: 0, uid: 0, gid: 0, mtime: (0, 0), xattrs });
    }
}

/// What a node is. `None` for a device, or a link that has just gone.
pub fn kind_of(node: &Node<'_>) -> Option<EntryKind> {
    match node.kind() {
        FileType::RegularFile => Some(EntryKind::File { size: node.stat.st_size.cast_unsigned() }),
        FileType::Directory => Some(EntryKind::Directory { replaces: false }),
        FileType::Symlink => Some(EntryKind::Link { target: RawPath(node.link_target().ok()?) }),
        FileType::Fifo => Some(EntryKind::Fifo),
        FileType::Socket => Some(EntryKind::Socket),
        _ => None,
    }
}

/// Gives the start and the end of each stretch of data within the first `size` bytes.
pub fn extents(source: &File, size: u64, each: &mut dyn FnMut(u64, u64) -> io::Result<()>) -> io::Result<()> {
    let mut offset = 0;
    while offset < size {
        let start = match rustix::fs::seek(source, rustix::fs::SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            // The file system knows no holes.
            Err(Errno::INVAL) => offset,
            start => start?,
        };
        let end = rustix::fs::seek(source, rustix::fs::SeekFrom::Hole(start)).unwrap_or(size).min(size);
        each(start, end)?;
        offset = end.max(start + 1);
    }
    Ok(())
}

/// Copies the first `size` bytes and leaves holes as holes, so a huge sparse file costs nothing.
pub fn copy_sparse(mut source: &File, mut target: &File, size: u64) -> io::Result<()> {
    extents(source, size, &mut |start, end| {
        source.seek(SeekFrom::Start(start))?;
        target.seek(SeekFrom::Start(start))?;
        io::copy(&mut source.take(end.saturating_sub(start)), &mut target).map(drop)
    })?;
    target.set_len(size)
}

impl Tree {
    /// Makes what an entry describes, without its attributes. A file is returned to be filled.
    pub fn restore(&self, entry: &Entry) -> io::Result<Option<File>> {
        let path = &entry.path.0;
        if let EntryKind::File { .. } = entry.kind {
            return self.create(path, 0o600).map(Some);
        }
        let (dir, name) = self.place(path)?;
        if entry.kind == (EntryKind::Directory { replaces: false }) && walk::open_dir(&dir, name).is_ok() {
            return Ok(None);
        }
        walk::remove(dir.as_fd(), name)?;
        match &entry.kind {
            EntryKind::Directory { .. } => rustix::fs::mkdirat(&dir, name, Mode::RWXU)?,
            EntryKind::Link { target } => self.link(path, &target.0)?,
            EntryKind::HardLink { target } => {
                let (first_dir, first) = self.place(&target.0)?;
                rustix::fs::linkat(first_dir, first, &dir, name, AtFlags::empty())?;
            }
            #[cfg(target_os = "linux")]
            EntryKind::Fifo => rustix::fs::mknodat(&dir, name, FileType::Fifo, Mode::RUSR, 0)?,
            #[cfg(target_os = "linux")]
            EntryKind::Socket => rustix::fs::mknodat(&dir, name, FileType::Socket, Mode::RUSR, 0)?,
            _ => {}
        }
        Ok(None)
    }

    /// Comes last and deepest first, since filling a folder changes its time.
    pub fn restore_attributes(&self, entry: &Entry) -> io::Result<()> {
        let entry = self.shift.entry_to_host(entry)?;
        let (dir, name) = self.place(&entry.path.0)?;
        let uid = Some(Uid::from_raw(entry.uid));
        let gid = Some(Gid::from_raw(entry.gid));
        rustix::fs::chownat(&dir, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
        // Judged by what is there, not by the entry: chmod would follow a link out of the sandbox.
        let is_link =
            FileType::from_raw_mode(rustix::fs::statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode).is_symlink();
        if !is_link {
            rustix::fs::chmodat(&dir, name, walk::permissions(entry.mode), AtFlags::empty())?;
            xattrs::write(dir.as_fd(), name, &entry.xattrs)?;
        }
        let time = Timespec { tv_sec: entry.mtime.0, tv_nsec: entry.mtime.1 };
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(rustix::fs::utimensat(&dir, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

/// Where the copy of `path` is, when that of `from` is `copies`.
pub fn copy_of(path: &Path, from: &Path, copies: &Path) -> PathBuf {
    let below = path.strip_prefix(from).unwrap_or(path).components();
    let names = below.filter(|part| matches!(part, std::path::Component::Normal(_)));
    names.fold(copies.to_owned(), |copy, name| copy.join(name))
}
