//! Writing files that only their owner can read. Pages and exports hold what the results do, and those are private.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

const FILE_MODE: u32 = 0o600;
const FOLDER_MODE: u32 = 0o700;

pub(crate) fn write(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::options().write(true).create(true).truncate(true).mode(FILE_MODE).open(path)?;
    // A file that was there already has kept its mode. A device such as /dev/stdout must keep it.
    if file.metadata()?.is_file() {
        restrict(&file, FILE_MODE)?;
    }
    file.write_all(text.as_bytes())
}

pub(crate) fn close_to_others(folder: &Path) -> io::Result<()> {
    restrict(&File::open(folder)?, FOLDER_MODE)
}

fn restrict(file: &File, mode: u32) -> io::Result<()> {
    match file.set_permissions(Permissions::from_mode(mode)) {
        // A file system without modes refuses, as does a file that belongs to someone who let us write to it.
        Err(error) if matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported) => Ok(()),
        done => done,
    }
}
