//! Reading files that an agent could have replaced with a link or a pipe.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path};

use rustix::fs::{Mode, OFlags, openat};

/// Opens a plain file beneath `dir`. No part of `inner` may be a link or `..`; a leading `/` is dropped.
pub(crate) fn open(dir: &Path, inner: impl AsRef<Path>) -> io::Result<File> {
    // Without NONBLOCK, opening a pipe waits for a writer.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let mut place = rustix::fs::open(dir, flags | OFlags::DIRECTORY, Mode::empty())?;
    for part in inner.as_ref().components() {
        place = match part {
            Component::Normal(name) => match openat(&place, name, flags | OFlags::NOFOLLOW, Mode::empty()) {
                Err(rustix::io::Errno::LOOP) => return Err(io::Error::other("it is a link, which is never followed")),
                opened => opened?,
            },
            Component::RootDir | Component::CurDir => continue,
            _ => return Err(io::Error::other("its path leaves the folder")),
        };
    }
    let file = File::from(place);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a plain file")) }
}

/// Reads a whole file beneath `dir`, or refuses one of more than `most_mib` MiB without reading it.
pub(crate) fn read(dir: &Path, inner: impl AsRef<Path>, most_mib: u64) -> io::Result<Vec<u8>> {
    let (file, most) = (open(dir, inner)?, most_mib << 20);
    if file.metadata()?.len() > most {
        return Err(io::Error::other(format!("it is larger than the limit of {most_mib} MiB")));
    }
    let mut bytes = Vec::new();
    file.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}
