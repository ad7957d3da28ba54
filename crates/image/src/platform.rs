//! What differs between Linux and other systems. Elsewhere layers are only read, and never mounted.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

#[cfg(target_os = "linux")]
pub(crate) use self::linux::{id_ranges, make_fifo, make_whiteout};
#[cfg(not(target_os = "linux"))]
pub(crate) use self::other::{id_ranges, make_fifo, make_whiteout};

/// Writes out the file system that holds `path`, which costs far less than an fsync for each of thousands of files.
pub fn sync_file_system(path: &Path) -> io::Result<()> {
    let file = std::fs::File::open(path)?;
    #[cfg(target_os = "linux")]
    return Ok(rustix::fs::syncfs(file)?);
    #[cfg(not(target_os = "linux"))]
    {
        rustix::fs::sync();
        file.sync_all()
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use rustix::fs::{FileType, Mode, mknodat};

    use super::{OwnedFd, Path, io};

    pub(crate) fn id_ranges(map: &Path) -> io::Result<String> {
        std::fs::read_to_string(map)
    }

    pub(crate) fn make_fifo(folder: &OwnedFd, name: &[u8]) -> io::Result<()> {
        Ok(mknodat(folder, name, FileType::Fifo, Mode::RUSR, 0)?)
    }

    pub(crate) fn make_whiteout(folder: &OwnedFd, name: &[u8]) -> io::Result<()> {
        Ok(mknodat(folder, name, FileType::CharacterDevice, Mode::empty(), 0)?)
    }
}

#[cfg(not(target_os = "linux"))]
#[expect(clippy::unnecessary_wraps, reason = "they fail on Linux")]
mod other {
    use rustix::fs::{Mode, OFlags, openat};

    use super::{OwnedFd, Path, io};

    /// With no user namespaces, every id is itself.
    pub(crate) fn id_ranges(_: &Path) -> io::Result<String> {
        Ok(format!("0 0 {}", u32::MAX))
    }

    /// An empty file says as much to a reader.
    pub(crate) fn make_fifo(folder: &OwnedFd, name: &[u8]) -> io::Result<()> {
        Ok(openat(folder, name, OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, Mode::RUSR).map(drop)?)
    }

    /// It would take root, and only overlayfs needs it.
    pub(crate) fn make_whiteout(_: &OwnedFd, _: &[u8]) -> io::Result<()> {
        Ok(())
    }
}
