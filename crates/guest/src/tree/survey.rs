//! Every file that a user can read, as the permission bits decide it. Access control lists are not consulted.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

use super::Tree;
use super::walk::{self, Next, Node};
use crate::wire::path;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: String,
}

/// A name in a folder that the user can list.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sight {
    #[serde(with = "path")]
    pub path: PathBuf,
    pub is_dir: bool,
    pub size: u64,
    /// In whole seconds.
    pub modified: i64,
    pub link_target: Option<OsString>,
    /// It is a regular file that the user may read.
    pub readable: bool,
}

impl User {
    pub fn root() -> Self {
        Self { uid: 0, gid: 0, groups: vec![0], home: "/root".into() }
    }
}

/// Gets each name, parents first, with a way to open it, and says where to go next.
pub type Surveyor<'a> = dyn FnMut(Sight, &dyn Fn() -> Option<File>) -> io::Result<Next> + 'a;

impl Tree {
    /// An owner can change the mode, and root needs none.
    fn allows(&self, user: &User, stat: &Stat, wanted: u32) -> bool {
        let is_owner = user.uid == self.shift.to_sandbox(stat.st_uid);
        let is_in_group = user.groups.contains(&self.shift.to_sandbox(stat.st_gid));
        let granted = if is_in_group { walk::mode_of(stat) >> 3 } else { walk::mode_of(stat) };
        user.uid == 0 || is_owner || granted & wanted == wanted
    }

    /// Visits `from` and all below it that the user can reach, calling it `shown`.
    pub fn survey(&self, from: &Path, shown: &Path, user: &User, visit: &mut Surveyor<'_>) -> io::Result<Next> {
        let mut each = |node: &Node<'_>| {
            let readable = node.kind() == FileType::RegularFile && self.allows(user, &node.stat, 0o4);
            let sight = Sight {
                path: node.path.into(),
                is_dir: node.kind() == FileType::Directory,
                size: node.stat.st_size.cast_unsigned(),
                modified: node.stat.st_mtime,
                link_target: (node.kind() == FileType::Symlink)
                    .then(|| Some(node.link_target().ok()?.into()))
                    .flatten(),
                readable,
            };
            let next = visit(sight, &|| readable.then(|| node.open()).flatten())?;
            Ok(if next == Next::Enter && !self.allows(user, &node.stat, 0o5) { Next::Skip } else { next })
        };
        let passable =
            |dir: &Path| self.dir(dir).and_then(rustix::fs::fstat).is_ok_and(|stat| self.allows(user, &stat, 0o1));
        match from.parent().zip(from.file_name()) {
            None => walk::contents(self.as_fd(), shown, &mut each),
            Some((parent, name)) => match self.dir(parent) {
                Ok(dir) if parent.ancestors().all(passable) => walk::tree(dir.as_fd(), name, shown, &mut each),
                _ => Ok(Next::Skip),
            },
        }
    }

    /// The size and time of what is at exactly this path.
    pub fn stamp(&self, path: &Path) -> Option<(u64, i64)> {
        self.literal(path).map(|stat| (stat.st_size.cast_unsigned(), stat.st_mtime))
    }
}
