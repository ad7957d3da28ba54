//! The extended attributes that a sandbox can set on its files and folders.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags, XattrFlags};

use super::Tree;
use super::walk::Node;

pub(super) const CAPABILITY: &str = "security.capability";
pub(super) const ACL_PREFIX: &str = "system.posix_acl_";
/// What ext4 holds for one file.
const MAX_BYTES: usize = 4096;

fn open(parent: BorrowedFd<'_>, name: &OsStr) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat(
        parent,
        name,
        OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

fn is_the_sandboxes(name: &str) -> bool {
    (name.starts_with("user.") && !name.starts_with("user.overlay."))
        || name.starts_with(ACL_PREFIX)
        || name == CAPABILITY
}

pub(super) fn read(node: &Node<'_>) -> BTreeMap<String, Vec<u8>> {
    let can_have_any = matches!(node.kind(), FileType::RegularFile | FileType::Directory);
    let Some(file) = can_have_any.then(|| open(node.parent, node.name).ok()).flatten() else { return BTreeMap::new() };
    let (mut names, mut value) = ([0; MAX_BYTES], [0; MAX_BYTES]);
    let length = rustix::fs::flistxattr(&file, &mut names).unwrap_or(0);
    let names = names[..length].split(|byte| *byte == 0).filter_map(|name| std::str::from_utf8(name).ok());
    let attribute = |name: &str| {
        rustix::fs::fgetxattr(&file, name, &mut value).ok().map(|length| (name.into(), value[..length].to_vec()))
    };
    names.filter(|name| is_the_sandboxes(name)).filter_map(attribute).collect()
}

impl Tree {
    /// For a sandbox whose commands cannot have `CAP_NET_RAW`. The kernel would refuse to start a `ping` whose file asks
    /// for it, though `ping` works without.
    pub fn clear_capabilities_of_ping(&self) {
        for path in ["/bin/ping", "/usr/bin/ping"] {
            // Removing what is not there would still copy the file to the overlay's upper layer.
            if let Some(file) = self.file(path.as_ref())
                && rustix::fs::fgetxattr(&file, CAPABILITY, &mut [0; MAX_BYTES]).is_ok()
            {
                let _ = rustix::fs::fremovexattr(&file, CAPABILITY);
            }
        }
    }
}

pub(super) fn write(parent: BorrowedFd<'_>, name: &OsStr, xattrs: &BTreeMap<String, Vec<u8>>) -> io::Result<()> {
    for (key, value) in xattrs.iter().filter(|(key, _)| is_the_sandboxes(key)) {
        rustix::fs::fsetxattr(open(parent, name)?, key, value, XattrFlags::empty())?;
    }
    Ok(())
}
