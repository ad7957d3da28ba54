//! Owners, modes, times and extended attributes of unpacked files.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, RawMode, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use crate::id_map::IdMap;
use crate::tar_stream::Attributes;

/// Layers are always mounted with `userxattr`, so that root and ordinary users unpack alike.
const OPAQUE: &str = "user.overlay.opaque";
/// The kernel's limit on one value, and on a file's list of names.
const MAX_XATTR: usize = 64 * 1024;

pub(super) fn is_opaque(folder: impl AsFd) -> bool {
    let mut value = [0; 1];
    fs::fgetxattr(folder, OPAQUE, &mut value[..]).is_ok() && value == *b"y"
}

pub(super) fn set_opaque(folder: impl AsFd) -> io::Result<()> {
    Ok(fs::fsetxattr(folder, OPAQUE, b"y", XattrFlags::empty())?)
}

/// An image must not be able to give orders to overlayfs or to the host's security modules.
fn is_kept(name: &[u8]) -> bool {
    name == b"security.capability" || (name.starts_with(b"user.") && !name.starts_with(b"user.overlay."))
}

pub(super) fn times(modified: Timespec) -> Timestamps {
    Timestamps { last_access: modified, last_modification: modified }
}

impl Attributes {
    /// For a directory that a layer uses but does not describe.
    pub(super) fn implied() -> Self {
        Self { mode: 0o755, user: 0, group: 0, modified: Timespec { tv_sec: 0, tv_nsec: 0 }, xattrs: Vec::new() }
    }

    pub(super) fn of(file: impl AsFd) -> io::Result<Self> {
        let stat = fs::fstat(&file)?;
        let mut buffer = vec![0; MAX_XATTR];
        let mut xattrs = Vec::new();
        for name in kept_names(&file) {
            let length = fs::fgetxattr(&file, &name[..], &mut buffer[..])?;
            xattrs.push((name, buffer[..length].to_vec()));
        }
        Ok(Self {
            mode: file_mode(&stat),
            user: stat.st_uid.into(),
            group: stat.st_gid.into(),
            modified: Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec.try_into().unwrap_or(0) },
            xattrs,
        })
    }

    /// The order matters: `chown` clears setuid bits and capabilities.
    pub(super) fn apply(&self, file: impl AsFd, ids: &IdMap) -> io::Result<()> {
        let (user, group) = self.owner(ids);
        fs::fchown(&file, user, group)?;
        for (name, value) in self.xattrs.iter().filter(|(name, _)| is_kept(name)) {
            match fs::fsetxattr(&file, &name[..], value, XattrFlags::empty()) {
                // FIFOs take no user attributes, and without CAP_SETFCAP the file is still worth having.
                Ok(()) | Err(Errno::PERM | Errno::NOTSUP) => {}
                Err(error) => return Err(error.into()),
            }
        }
        // A program that fell back to root must not become setuid root.
        let mut mode = Mode::from_raw_mode(RawMode::try_from(u64::from(self.mode & 0o7777)).unwrap_or(0));
        // Whoever is not root must still be able to fill, read and remove what they unpack.
        if !ids.can_chown {
            let is_folder = FileType::from_raw_mode(fs::fstat(&file)?.st_mode).is_dir();
            mode.insert(if is_folder { Mode::RWXU } else { Mode::RUSR });
        }
        if ids.user(self.user).is_none() {
            mode.remove(Mode::SUID);
        }
        if ids.group(self.group).is_none() {
            mode.remove(Mode::SGID);
        }
        fs::fchmod(&file, mode)?;
        Ok(fs::futimens(&file, &times(self.modified))?)
    }

    /// A directory may have inherited attributes, which its own entry replaces.
    pub(super) fn replace(&self, folder: impl AsFd, ids: &IdMap) -> io::Result<()> {
        for name in kept_names(&folder) {
            fs::fremovexattr(&folder, &name[..])?;
        }
        self.apply(folder, ids)
    }

    pub(super) fn apply_to_link(&self, folder: impl AsFd, name: &[u8], ids: &IdMap) -> io::Result<()> {
        let (user, group) = self.owner(ids);
        fs::chownat(&folder, name, user, group, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(fs::utimensat(&folder, name, &times(self.modified), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    fn owner(&self, ids: &IdMap) -> (Option<Uid>, Option<Gid>) {
        let user = Uid::from_raw(ids.user(self.user).unwrap_or(0));
        let group = Gid::from_raw(ids.group(self.group).unwrap_or(0));
        (ids.can_chown.then_some(user), ids.can_chown.then_some(group))
    }
}

/// A mode has 16 bits on macOS, and 32 on Linux.
fn file_mode(stat: &fs::Stat) -> u32 {
    u32::try_from(u64::from(stat.st_mode & 0o7777)).unwrap_or(0)
}

fn kept_names(file: impl AsFd) -> Vec<Vec<u8>> {
    let mut list = vec![0; MAX_XATTR];
    let length = fs::flistxattr(file, &mut list[..]).unwrap_or(0);
    list[..length].split(|byte| *byte == 0).filter(|name| is_kept(name)).map(Vec::from).collect()
}
