//! A sandbox's files. Every path, and every link on the way, is resolved within its root.

mod export;
mod shift;
mod snapshot;
mod survey;
pub mod walk;
mod xattrs;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use export::{Exported, Selection, Skipped};
use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;
pub use shift::IdShift;
pub use snapshot::{
    Budget, ChangeKind, Copies, CopyFolder, Entry, EntryKind, RawPath, Recorder, copy_of, copy_sparse, extents, kind_of,
};
pub use survey::{Sight, Surveyor, User};
use walk::Next;

const MAX_LINKS: usize = 40;
/// Opens a name only to look at it.
#[cfg(target_os = "linux")]
const LOOK: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const LOOK: OFlags = OFlags::NONBLOCK;

/// One thing to put in a sandbox.
pub enum Upload<'a> {
    Folder,
    Link(PathBuf),
    File(&'a File, u32),
}

/// The ids that its methods take and give are the sandbox's own, but for those in a raw [`Stat`].
#[derive(Debug)]
pub struct Tree {
    root: OwnedFd,
    shift: IdShift,
}

impl From<File> for Tree {
    fn from(root: File) -> Self {
        Self { root: root.into(), shift: IdShift::default() }
    }
}

impl AsFd for Tree {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }
}

impl Tree {
    pub fn open(root: &Path) -> io::Result<Self> {
        File::open(root).map(Self::from)
    }

    /// The same files, for a sandbox that is in another user namespace than this process.
    #[must_use]
    pub fn shifted(self, shift: IdShift) -> Self {
        Self { shift, ..self }
    }

    pub fn shift(&self) -> IdShift {
        self.shift
    }

    /// Gives what this process has just made to the sandbox's root, as if that had made it.
    fn give_to_root(&self, dir: &OwnedFd, name: &OsStr) -> io::Result<()> {
        if self.shift == IdShift::default() {
            return Ok(());
        }
        let IdShift(root) = self.shift;
        // A setgid folder has passed on its group, which is one of the sandbox's.
        let group = rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?.st_gid.max(root);
        let uid = Some(Uid::from_raw(root));
        Ok(rustix::fs::chownat(dir, name, uid, Some(Gid::from_raw(group)), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    fn resolve(&self, path: &Path, flags: OFlags, follow: bool) -> Result<OwnedFd, Errno> {
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::ResolveFlags;
            let links = if follow { ResolveFlags::NO_MAGICLINKS } else { ResolveFlags::NO_SYMLINKS };
            let (path, how) = (Path::new("/").join(path), links | ResolveFlags::IN_ROOT);
            let attempt = || rustix::fs::openat2(self, &path, flags | OFlags::CLOEXEC, Mode::empty(), how);
            // A rename or mount anywhere on the machine makes a lookup with `..` ask for another try. See openat2(2).
            let result = std::iter::repeat_with(attempt).take(1000).find(|result| !matches!(result, Err(Errno::AGAIN)));
            if !matches!(result, Some(Err(Errno::NOSYS))) {
                return result.unwrap_or(Err(Errno::AGAIN));
            }
        }
        self.resolve_by_steps(path, flags, follow)
    }

    /// For kernels without `openat2`, such as gVisor and macOS.
    fn resolve_by_steps(&self, path: &Path, flags: OFlags, follow: bool) -> Result<OwnedFd, Errno> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        let (mut pending, mut dirs, mut followed) = (reversed_parts(path), Vec::<OwnedFd>::new(), 0);
        while let Some(part) = pending.pop() {
            let here = dirs.last().map_or(self.as_fd(), AsFd::as_fd);
            match part.as_os_str().as_bytes() {
                b"/" => dirs.clear(),
                b".." => drop(dirs.pop()),
                b"." => {}
                _ => match rustix::fs::readlinkat(here, &part, Vec::new()) {
                    Ok(_) if !follow || followed == MAX_LINKS => return Err(Errno::LOOP),
                    Ok(target) => {
                        followed += 1;
                        pending.extend(reversed_parts(OsStr::from_bytes(target.as_bytes()).as_ref()));
                    }
                    Err(_) if pending.is_empty() => return rustix::fs::openat(here, &part, flags, Mode::empty()),
                    Err(_) => dirs.push(walk::open_dir(here, part.as_os_str())?),
                },
            }
        }
        rustix::fs::openat(dirs.last().map_or(self.as_fd(), AsFd::as_fd), ".", flags, Mode::empty())
    }

    pub fn dir(&self, path: &Path) -> Result<OwnedFd, Errno> {
        self.resolve(path, OFlags::RDONLY | OFlags::DIRECTORY, true)
    }

    /// The folder that holds `path`, made if need be, and the name in it.
    pub fn place<'a>(&self, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        match self.dir(parent) {
            Err(Errno::NOENT) => {
                let (above, missing) = self.place(parent)?;
                rustix::fs::mkdirat(&above, missing, Mode::RWXU)?;
                self.give_to_root(&above, missing)?;
                let dir = walk::open_dir(&above, missing)?;
                rustix::fs::fchmod(&dir, Mode::from(0o755))?;
                Ok((dir, name))
            }
            dir => Ok((dir?, name)),
        }
    }

    /// What is at exactly this path, with no link followed.
    pub fn literal(&self, path: &Path) -> Option<Stat> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else {
            return rustix::fs::fstat(self.literal_dir(path)?).ok();
        };
        let dir = self.resolve(parent, LOOK | OFlags::DIRECTORY, false).ok()?;
        rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).ok()
    }

    pub fn literal_dir(&self, path: &Path) -> Option<OwnedFd> {
        self.resolve(path, OFlags::RDONLY | OFlags::DIRECTORY, false).ok()
    }

    /// Whether exactly this path is a folder, with no link on the way.
    pub fn is_folder(&self, path: &Path) -> bool {
        self.literal_dir(path).is_some()
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.resolve(path, LOOK, true).is_ok()
    }

    /// `None` unless the path leads to a regular file.
    pub fn file(&self, path: &Path) -> Option<File> {
        let file = File::from(self.resolve(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY, true).ok()?);
        file.metadata().ok()?.is_file().then_some(file)
    }

    /// The start of a regular file, or `None` if there is none to read.
    pub fn read(&self, path: &Path, limit: u64) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file(path)?.take(limit).read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    /// Replaces whatever is at the path with a file that belongs to root.
    pub fn write(&self, path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
        self.create(path, mode)?.write_all(bytes)
    }

    pub fn create(&self, path: &Path, mode: u32) -> io::Result<File> {
        let (dir, name) = self.place(path)?;
        let how = match walk::remove(dir.as_fd(), name) {
            // Container engines mount single files, such as /etc/hosts.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => OFlags::TRUNC | OFlags::NOFOLLOW,
            removed => removed.map(|()| OFlags::CREATE | OFlags::EXCL)?,
        };
        let file = rustix::fs::openat(&dir, name, how | OFlags::WRONLY | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)?;
        self.give_to_root(&dir, name)?;
        rustix::fs::fchmod(&file, walk::permissions(mode))?;
        Ok(file.into())
    }

    /// Makes a folder and its parents, unless it exists.
    pub fn make_dir(&self, path: &Path) -> io::Result<()> {
        self.place(&path.join("_")).map(drop)
    }

    /// Copies the contents of a trusted folder of the host into a folder of the sandbox. They belong to root.
    pub fn upload(&self, from: &Path, to: &Path) -> io::Result<()> {
        each_upload(from, to, &mut |path, upload| match upload {
            Upload::Folder => self.make_dir(path),
            Upload::Link(target) => self.link(path, &target),
            Upload::File(mut source, mode) => io::copy(&mut source, &mut self.create(path, mode)?).map(drop),
        })
    }

    pub fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        let (dir, name) = self.place(path)?;
        walk::remove(dir.as_fd(), name)?;
        rustix::fs::symlinkat(target, &dir, name)?;
        self.give_to_root(&dir, name)
    }

    /// Removes a file or a tree, but for the paths that `keep` picks and the folders that lead to them.
    pub fn remove_except(&self, path: &Path, keep: &dyn Fn(&Path) -> bool) -> io::Result<()> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let Ok(dir) = self.dir(parent) else { return Ok(()) };
        prune(dir.as_fd(), name, path, keep)
    }

    /// Makes a file or a folder, but not what is in it, this user's.
    pub fn give(&self, path: &Path, user: &User) -> io::Result<()> {
        let uid = Some(Uid::from_raw(self.shift.to_host(user.uid)?));
        let gid = Some(Gid::from_raw(self.shift.to_host(user.gid)?));
        if path == Path::new("/") {
            return Ok(rustix::fs::fchown(self, uid, gid)?);
        }
        let (dir, name) = self.place(path)?;
        Ok(rustix::fs::chownat(dir, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

/// Goes through a folder of the host, and names each thing by its place under `to`.
pub fn each_upload(from: &Path, to: &Path, put: &mut dyn FnMut(&Path, Upload<'_>) -> io::Result<()>) -> io::Result<()> {
    put(to, Upload::Folder)?;
    let mut each = |node: &walk::Node<'_>| {
        match (node.kind(), node.open()) {
            (FileType::Directory, _) => put(node.path, Upload::Folder)?,
            (FileType::Symlink, _) => put(node.path, Upload::Link(node.link_target()?))?,
            (_, Some(source)) => put(node.path, Upload::File(&source, node.mode() & 0o777))?,
            _ => {}
        }
        Ok(Next::Enter)
    };
    walk::contents(File::open(from)?.as_fd(), to, &mut each).map(drop)
}

fn reversed_parts(path: &Path) -> Vec<PathBuf> {
    path.components().rev().map(|part| PathBuf::from(part.as_os_str())).collect()
}

fn prune(parent: BorrowedFd<'_>, name: &OsStr, path: &Path, keep: &dyn Fn(&Path) -> bool) -> io::Result<()> {
    if keep(path) {
        return Ok(());
    }
    let dir = walk::open_dir(parent, name).ok().filter(|_| path.as_os_str().len() <= walk::MAX_PATH_BYTES);
    let Some(dir) = dir else { return walk::remove(parent, name) };
    for inner in walk::names(&dir)? {
        prune(dir.as_fd(), &inner, &path.join(&inner), keep)?;
    }
    match rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR) {
        // A volume's mount point stays, emptied.
        Ok(()) | Err(Errno::NOTEMPTY | Errno::BUSY) => Ok(()),
        Err(other) => Err(other.into()),
    }
}

/// The free space of a tree's disk. `None` when so little is left that a failed write may be the machine's fault.
pub fn free_bytes(tree: &Tree) -> Option<u64> {
    const RESERVE_BYTES: u64 = 32 << 20;
    let Ok(disk) = rustix::fs::fstatvfs(tree) else { return Some(u64::MAX) };
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    // Btrfs reports no inodes at all, and gVisor no blocks.
    let is_full = (disk.f_blocks > 0 && free < RESERVE_BYTES) || (disk.f_files > 0 && disk.f_favail < 100);
    (!is_full).then_some(free)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolving_by_steps_agrees_with_the_kernel() {
        let folder = tempfile::tempdir().unwrap();
        let tree = Tree::open(folder.path()).unwrap();
        tree.write("/a/b/file".as_ref(), b"", 0o644).unwrap();
        for (link, target) in
            [("/up", "../../.."), ("/a/abs", "/a/b"), ("/a/rel", "b/file"), ("/loop", "loop"), ("/out", "/etc")]
        {
            tree.link(link.as_ref(), target.as_ref()).unwrap();
        }
        let identity = |opened: Result<OwnedFd, Errno>| opened.and_then(rustix::fs::fstat).map(|stat| stat.st_ino);
        for path in ["/", "a/b", "/up/a/rel", "/a/abs/../abs/file", "/../..", "/loop", "/out/passwd", "/a/b/file/x"] {
            for follow in [true, false] {
                let by_steps = identity(tree.resolve_by_steps(path.as_ref(), OFlags::RDONLY, follow));
                assert_eq!(by_steps, identity(tree.resolve(path.as_ref(), OFlags::RDONLY, follow)), "{path} {follow}");
            }
        }
    }
}
