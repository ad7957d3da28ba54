//! A sandbox's files, seen from outside. Every path, and every link on the way, is resolved within its root.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sealrun_guest::tree::walk::Next;
use sealrun_guest::tree::{Sight, Tree, copy_sparse};

use crate::error::{Doing, Error};
use crate::{Entry, EntryKind, User, remote};

/// These are mount points, as in Docker. They can be edited, but not replaced or removed.
#[cfg(target_os = "linux")]
pub(crate) const MOUNTED_FILES: [&str; 3] = ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf"];

/// The methods that cannot fail find nothing in a sandbox that is gone. The next one that can then does.
#[derive(Debug, Clone)]
pub struct Files {
    location: Location,
    /// The `local` container whose root this is.
    #[cfg(target_os = "linux")]
    container: std::sync::Weak<crate::local::Container>,
}

#[derive(Debug, Clone)]
enum Location {
    Host(Arc<Tree>),
    Guest(remote::Files),
}

impl From<Location> for Files {
    fn from(location: Location) -> Self {
        Self {
            location,
            #[cfg(target_os = "linux")]
            container: std::sync::Weak::new(),
        }
    }
}

impl From<Arc<Tree>> for Files {
    fn from(tree: Arc<Tree>) -> Self {
        Location::Host(tree).into()
    }
}

impl From<remote::Files> for Files {
    fn from(files: remote::Files) -> Self {
        Location::Guest(files).into()
    }
}

macro_rules! either {
    ($files:expr, $inner:ident => $call:expr) => {
        match &$files.location {
            Location::Host($inner) => $call,
            Location::Guest($inner) => $call,
        }
    };
}

/// A name in a folder that the user can list.
pub struct Seen<'a> {
    pub(crate) sight: &'a Sight,
    pub(crate) open: &'a dyn Fn() -> Option<File>,
}

/// Gets each name, parents first, and says whether to go into it if it is a folder.
pub type Surveyor<'a> = dyn FnMut(&Seen<'_>) -> bool + 'a;

impl Seen<'_> {
    pub fn path(&self) -> &Path {
        &self.sight.path
    }

    pub fn is_dir(&self) -> bool {
        self.sight.is_dir
    }

    pub fn size(&self) -> u64 {
        self.sight.size
    }

    /// In whole seconds.
    pub fn modified(&self) -> i64 {
        self.sight.modified
    }

    pub fn link_target(&self) -> Option<PathBuf> {
        self.sight.link_target.clone().map(PathBuf::from)
    }

    /// `None` unless it is a regular file that the user may read.
    pub fn open(&self) -> Option<File> {
        (self.open)()
    }
}

pub(crate) fn open_tree(root: &Path) -> Result<Tree, Error> {
    Tree::open(root).doing(format_args!("open {}", root.display()))
}

pub(crate) fn survey(
    tree: &Tree,
    from: &Path,
    shown: &Path,
    user: &User,
    visit: &mut Surveyor<'_>,
) -> Result<(), Error> {
    let walked = tree.survey(from, shown, user, &mut |sight, open| {
        Ok(if visit(&Seen { sight: &sight, open }) { Next::Enter } else { Next::Skip })
    });
    walked.map(drop).doing(format_args!("read {} in the sandbox", shown.display()))
}

impl Files {
    /// A folder of the host, such as one layer of an image, seen as a root.
    pub fn at(root: &Path) -> Result<Self, Error> {
        Ok(Arc::new(open_tree(root)?).into())
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn of_container(root: Arc<Tree>, container: &Arc<crate::local::Container>) -> Self {
        Self { location: Location::Host(root), container: Arc::downgrade(container) }
    }

    /// The runtime reads `/etc/passwd` and needs its mount points, so nothing may change them before it is done.
    fn wait_for_runtime(&self) -> Result<(), Error> {
        #[cfg(target_os = "linux")]
        if let Some(container) = self.container.upgrade() {
            container.ready()?;
        }
        Ok(())
    }

    /// Empties and opens a file that is a mount point in the container. Replacing it would take the mount away.
    fn reopen_mounted(&self, tree: &Tree, path: &Path) -> Option<File> {
        #[cfg(target_os = "linux")]
        if self.container.strong_count() > 0 && MOUNTED_FILES.iter().any(|mounted| path == Path::new(mounted)) {
            use rustix::fs::{Mode, OFlags};
            let flags = OFlags::WRONLY | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let opened = rustix::fs::openat(tree.literal_dir(path.parent()?)?, path.file_name()?, flags, Mode::empty());
            return opened.ok().map(File::from).filter(|file| file.metadata().is_ok_and(|found| found.is_file()));
        }
        None
    }

    /// Whether exactly this path is a folder, with no link on the way.
    pub fn is_folder(&self, path: &Path) -> bool {
        either!(self, files => files.is_folder(path))
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        either!(self, files => files.exists(path.as_ref()))
    }

    /// The size and time of what is at exactly this path.
    pub fn stamp(&self, path: &Path) -> Option<(u64, i64)> {
        either!(self, files => files.stamp(path))
    }

    /// The start of a regular file, or `None` if there is none to read.
    pub fn read(&self, path: impl AsRef<Path>, limit: u64) -> Option<Vec<u8>> {
        self.try_read(path.as_ref(), limit).ok()?
    }

    pub(crate) fn try_read(&self, path: &Path, limit: u64) -> Result<Option<Vec<u8>>, Error> {
        match &self.location {
            Location::Host(tree) => Ok(tree.read(path, limit)),
            Location::Guest(files) => {
                files.read(path, limit).doing(format_args!("read {} in the sandbox", path.display()))
            }
        }
    }

    /// Replaces whatever is at the path with a file that belongs to root.
    pub fn write(&self, path: impl AsRef<Path>, bytes: &[u8], mode: u32) -> Result<(), Error> {
        let path = path.as_ref();
        let written = match &self.location {
            Location::Host(tree) => match self.reopen_mounted(tree, path) {
                Some(mut file) => file.write_all(bytes),
                None => tree.write(path, bytes, mode),
            },
            Location::Guest(files) => files.write(path, bytes, mode),
        };
        written.doing(format_args!("write {} in the sandbox", path.display()))
    }

    /// Makes a folder and its parents, unless it exists.
    pub fn make_dir(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        either!(self, files => files.make_dir(path)).doing(format_args!("make {} in the sandbox", path.display()))
    }

    /// Copies the contents of a trusted folder of the host into a folder of the sandbox. They belong to root.
    pub fn upload(&self, from: &Path, to: impl AsRef<Path>) -> Result<(), Error> {
        either!(self, files => files.upload(from, to.as_ref()))
            .doing(format_args!("copy {} into the sandbox", from.display()))
    }

    /// Removes a file or a tree, if it exists.
    pub fn remove(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.remove_except(path.as_ref(), &|_| false)
    }

    /// Removes a file or a tree, but for the paths that `keep` picks and the folders that lead to them.
    pub fn remove_except(&self, path: &Path, keep: &dyn Fn(&Path) -> bool) -> Result<(), Error> {
        self.wait_for_runtime()?;
        either!(self, files => files.remove_except(path, keep))
            .doing(format_args!("remove {} in the sandbox", path.display()))
    }

    /// Makes a file or a folder, but not what is in it, this user's.
    pub fn give(&self, path: impl AsRef<Path>, user: &User) -> Result<(), Error> {
        let path = path.as_ref();
        either!(self, files => files.give(path, user))
            .doing(format_args!("hand over {} in the sandbox", path.display()))
    }

    /// Puts entries back. The contents of those at or under `from` are in the host's file or folder `copies`.
    pub fn restore(&self, entries: &[Entry], from: &Path, copies: &Path) -> Result<(), Error> {
        let tree = match &self.location {
            Location::Host(tree) => tree,
            Location::Guest(files) => {
                return files.restore(entries, from, copies).doing(format_args!("restore {}", copies.display()));
            }
        };
        let action = |entry: &Entry| format!("restore {} from {}", entry.path.0.display(), copies.display());
        let restore = |entry: &Entry| {
            let EntryKind::File { size } = entry.kind else { return tree.restore(entry).map(drop) };
            let path = &entry.path.0;
            let file = self.reopen_mounted(tree, path).map_or_else(|| tree.create(path, 0o600), Ok)?;
            copy_sparse(&entry.open_copy(size, from, copies)?, &file, size)
        };
        self.wait_for_runtime()?;
        for entry in entries {
            restore(entry).doing(action(entry))?;
        }
        for entry in entries.iter().rev().filter(|entry| entry.kind != EntryKind::Deleted) {
            tree.restore_attributes(entry).doing(action(entry))?;
        }
        Ok(())
    }

    /// Visits `from` and all below it that the user can reach, as the permission bits decide it.
    pub fn survey(&self, from: &Path, user: &User, visit: &mut Surveyor<'_>) -> Result<(), Error> {
        match &self.location {
            Location::Host(tree) => survey(tree, from, from, user, visit),
            Location::Guest(files) => files.survey(from, false, user, visit),
        }
    }

    /// A path by which this process's children can read a folder. If that takes a copy, it is made at `spare`.
    pub fn host_path(&self, folder: &Path, spare: &Path) -> Result<PathBuf, Error> {
        match &self.location {
            Location::Host(tree) => {
                let root = std::os::fd::AsRawFd::as_raw_fd(&std::os::fd::AsFd::as_fd(&**tree));
                let root = PathBuf::from(format!("/proc/{}/fd/{root}", std::process::id()));
                Ok(sealrun_guest::tree::copy_of(folder, Path::new("/"), &root))
            }
            Location::Guest(files) => files.copy_out(folder, spare).map(|()| spare.into()),
        }
    }
}
