//! Every file that a user can read, as the permission bits decide it. Access control lists are not consulted.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};

use crate::error::{Doing, Error};
use crate::walk::{self, Next, Node};
use crate::{Files, Sandbox, User};

/// A name in a folder that the user can list.
pub struct Seen<'a> {
    node: &'a Node<'a>,
    user: &'a User,
}

impl Seen<'_> {
    pub fn path(&self) -> &Path {
        self.node.path
    }

    pub fn is_dir(&self) -> bool {
        self.node.kind() == FileType::Directory
    }

    pub fn size(&self) -> u64 {
        self.node.stat.st_size.cast_unsigned()
    }

    /// In whole seconds.
    pub fn modified(&self) -> i64 {
        self.node.stat.st_mtime
    }

    pub fn link_target(&self) -> Option<PathBuf> {
        (self.node.kind() == FileType::Symlink).then(|| self.node.link_target().ok()).flatten()
    }

    /// `None` unless it is a regular file that the user may read.
    pub fn open(&self) -> Option<File> {
        (self.node.kind() == FileType::RegularFile && permits(&self.node.stat, self.user, 0o4))
            .then(|| self.node.open())
            .flatten()
    }
}

/// An owner can change the mode, and root needs none.
fn permits(stat: &Stat, user: &User, wanted: u32) -> bool {
    let shift = if user.groups.contains(&stat.st_gid) { 3 } else { 0 };
    user.uid == 0 || user.uid == stat.st_uid || (stat.st_mode >> shift) & wanted == wanted
}

/// Gets each name, parents first, and says whether to go into it if it is a folder.
pub type Surveyor<'a> = dyn FnMut(&Seen<'_>) -> bool + 'a;

impl Files {
    /// A folder of the host, such as one layer of an image, seen as a root.
    pub fn at(root: &Path) -> Result<Self, Error> {
        Self::open(root)
    }

    /// Visits `from` and all below it that the user can reach.
    pub fn survey(&self, from: &Path, user: &User, visit: &mut Surveyor<'_>) -> Result<(), Error> {
        self.survey_as(from, from, user, visit)
    }

    fn survey_as(&self, from: &Path, shown: &Path, user: &User, visit: &mut Surveyor<'_>) -> Result<(), Error> {
        let mut each = |node: &Node<'_>| {
            let enter = visit(&Seen { node, user }) && permits(&node.stat, user, 0o5);
            Ok(if enter { Next::Enter } else { Next::Skip })
        };
        let passable =
            |dir: &Path| self.dir(dir).and_then(rustix::fs::fstat).is_ok_and(|stat| permits(&stat, user, 0o1));
        let walked = match from.parent().zip(from.file_name()) {
            None => walk::contents(self.as_fd(), shown, &mut each),
            Some((parent, name)) => match self.dir(parent) {
                Ok(dir) if parent.ancestors().all(passable) => walk::tree(dir.as_fd(), name, shown, &mut each),
                _ => Ok(Next::Skip),
            },
        };
        walked.map(drop).doing(format_args!("read {} in the sandbox", shown.display()))
    }

    /// The size and time of what is at exactly this path.
    pub fn stamp(&self, path: &Path) -> Option<(u64, i64)> {
        self.literal(path).map(|stat| (stat.st_size.cast_unsigned(), stat.st_mtime))
    }

    /// A name for the root that this process's children can use too.
    pub fn host_path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), std::os::fd::AsRawFd::as_raw_fd(&self.as_fd())).into()
    }
}

impl Sandbox {
    /// Visits every file that the user can reach, those in `/dev/shm` too.
    pub fn survey(&self, user: &User, visit: &mut Surveyor<'_>) -> Result<(), Error> {
        self.files().survey(Path::new("/"), user, visit)?;
        Files::open(&self.memory_files.path())?.survey_as(Path::new("/"), Path::new("/dev/shm"), user, visit)
    }
}
