//! A sandbox's files, seen from outside. Every path, and every link on the way, is resolved within its root.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Stat, Uid};
use rustix::io::Errno;

use crate::error::{Doing, Error};
use crate::walk::{self, Next};

#[derive(Debug)]
pub struct Files(OwnedFd);

impl From<File> for Files {
    fn from(root: File) -> Self {
        Self(root.into())
    }
}

impl AsFd for Files {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Files {
    pub(crate) fn open(root: &Path) -> Result<Self, Error> {
        File::open(root).map(Self::from).doing(format_args!("open {}", root.display()))
    }

    fn resolve(&self, path: &Path, flags: OFlags, how: ResolveFlags) -> Result<OwnedFd, Errno> {
        let how = how | ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let attempt =
            || rustix::fs::openat2(self, Path::new("/").join(path), flags | OFlags::CLOEXEC, Mode::empty(), how);
        // A rename or mount anywhere on the machine makes a lookup with `..` ask for another try. See openat2(2).
        std::iter::repeat_with(attempt)
            .take(1000)
            .find(|result| !matches!(result, Err(Errno::AGAIN)))
            .unwrap_or(Err(Errno::AGAIN))
    }

    pub(crate) fn dir(&self, path: &Path) -> Result<OwnedFd, Errno> {
        self.resolve(path, OFlags::RDONLY | OFlags::DIRECTORY, ResolveFlags::empty())
    }

    /// The folder that holds `path`, made if need be, and the name in it.
    pub(crate) fn place<'a>(&self, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        match self.dir(parent) {
            Err(Errno::NOENT) => {
                let (above, missing) = self.place(parent)?;
                rustix::fs::mkdirat(&above, missing, Mode::RWXU)?;
                let dir = walk::open_dir(&above, missing)?;
                rustix::fs::fchmod(&dir, Mode::from(0o755))?;
                Ok((dir, name))
            }
            dir => Ok((dir?, name)),
        }
    }

    /// What is at exactly this path, with no link followed.
    pub(crate) fn literal(&self, path: &Path) -> Option<Stat> {
        rustix::fs::fstat(self.resolve(path, OFlags::PATH | OFlags::NOFOLLOW, ResolveFlags::NO_SYMLINKS).ok()?).ok()
    }

    pub(crate) fn literal_dir(&self, path: &Path) -> Option<OwnedFd> {
        self.resolve(path, OFlags::RDONLY | OFlags::DIRECTORY, ResolveFlags::NO_SYMLINKS).ok()
    }

    /// Whether exactly this path is a folder, with no link on the way.
    pub fn is_folder(&self, path: &Path) -> bool {
        self.literal_dir(path).is_some()
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.resolve(path.as_ref(), OFlags::PATH, ResolveFlags::empty()).is_ok()
    }

    /// The start of a regular file, or `None` if there is none to read.
    pub fn read(&self, path: impl AsRef<Path>, limit: u64) -> Option<Vec<u8>> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(self.resolve(path.as_ref(), flags, ResolveFlags::empty()).ok()?);
        let mut bytes = Vec::new();
        (file.metadata().ok()?.is_file() && file.take(limit).read_to_end(&mut bytes).is_ok()).then_some(bytes)
    }

    /// Replaces whatever is at the path with a file that belongs to root.
    pub fn write(&self, path: impl AsRef<Path>, bytes: &[u8], mode: u32) -> Result<(), Error> {
        let path = path.as_ref();
        let write = || {
            let mut file = self.create(path)?;
            file.write_all(bytes)?;
            io::Result::Ok(rustix::fs::fchmod(&file, Mode::from(mode))?)
        };
        write().doing(format_args!("write {} in the sandbox", path.display()))
    }

    pub(crate) fn create(&self, path: &Path) -> io::Result<File> {
        let (dir, name) = self.place(path)?;
        walk::remove(dir.as_fd(), name)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&dir, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    /// Makes a folder and its parents, unless it exists.
    pub fn make_dir(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        self.place(&path.join("_")).map(drop).doing(format_args!("make {} in the sandbox", path.display()))
    }

    /// Copies the contents of a trusted folder of the host into a folder of the sandbox. They belong to root.
    pub fn upload(&self, from: &Path, to: impl AsRef<Path>) -> Result<(), Error> {
        let to = to.as_ref();
        self.make_dir(to)?;
        let mut copy = |node: &walk::Node<'_>| {
            match (node.kind(), node.open()) {
                (FileType::Directory, _) => drop(self.place(&node.path.join("_"))?),
                (FileType::Symlink, _) => self.link(node.path, &node.link_target()?)?,
                (_, Some(mut source)) => {
                    let mut file = self.create(node.path)?;
                    io::copy(&mut source, &mut file)?;
                    rustix::fs::fchmod(&file, Mode::from(node.stat.st_mode & 0o777))?;
                }
                _ => {}
            }
            Ok(Next::Enter)
        };
        let copied = File::open(from).and_then(|source| walk::contents(source.as_fd(), to, &mut copy));
        copied.map(drop).doing(format_args!("copy {} into the sandbox", from.display()))
    }

    pub(crate) fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        let (dir, name) = self.place(path)?;
        walk::remove(dir.as_fd(), name)?;
        Ok(rustix::fs::symlinkat(target, &dir, name)?)
    }

    /// Removes a file or a tree, if it exists.
    pub fn remove(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.remove_except(path.as_ref(), &|_| false)
    }

    /// Removes a file or a tree, but for the paths that `keep` picks and the folders that lead to them.
    pub fn remove_except(&self, path: &Path, keep: &dyn Fn(&Path) -> bool) -> Result<(), Error> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let Ok(dir) = self.dir(parent) else { return Ok(()) };
        prune(dir.as_fd(), name, path, keep).doing(format_args!("remove {} in the sandbox", path.display()))
    }

    /// Makes a file or a folder, but not what is in it, this user's.
    pub fn give(&self, path: impl AsRef<Path>, user: &crate::User) -> Result<(), Error> {
        let (path, uid, gid) = (path.as_ref(), Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        let give = |(dir, name)| Ok(rustix::fs::chownat(dir, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?);
        self.place(path).and_then(give).doing(format_args!("hand over {} in the sandbox", path.display()))
    }

    pub(crate) fn give_root_to(&self, uid: u32, gid: u32) -> Result<(), Error> {
        rustix::fs::fchown(self, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)))
            .doing("hand a folder to the grader")
    }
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
        Ok(()) | Err(Errno::NOTEMPTY) => Ok(()),
        Err(other) => Err(other.into()),
    }
}
