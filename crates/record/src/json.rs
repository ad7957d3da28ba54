//! Reading and writing a JSON file that says which format it has.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;

/// The version of every JSON document that sealrun writes.
pub const FORMAT: u32 = 1;
const MAX_MEBIBYTES: u64 = 256;

/// A document, with the `format` that goes in front of its own fields.
#[derive(Serialize)]
struct Versioned<'a, T> {
    format: u32,
    #[serde(flatten)]
    document: &'a T,
}

/// Writes a document that has no `format` field of its own.
pub(crate) fn write_versioned(path: &Path, document: &impl Serialize) -> Result<(), Error> {
    write_json(path, &Versioned { format: FORMAT, document })
}

/// Replaces the file in one step, so that a reader sees all of it or none. Only its owner can read it.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<(), Error> {
    let partial = path.with_extension("partial");
    let write = || {
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
        let mut file = BufWriter::new(file);
        serde_json::to_writer_pretty(&mut file, value)?;
        file.write_all(b"\n")?;
        file.flush()?;
        std::fs::rename(&partial, path)
    };
    write().map_err(Error::io("write", path)).inspect_err(|_| {
        // It would make the folder look used to the next try.
        let _ = std::fs::remove_file(&partial);
    })
}

/// Reads a plain file of at most 256 MiB, and refuses one from a later release.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    read_json_within(path, MAX_MEBIBYTES)
}

pub(crate) fn read_json_within<T: DeserializeOwned>(path: &Path, mebibytes: u64) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let damaged = |cause: String| Error::Damaged { path: path.into(), cause };
    let found = path.metadata().map_err(Error::io("read", path))?;
    // Opening a pipe would wait for ever.
    if !found.is_file() {
        return Err(damaged("it is not a plain file".into()));
    }
    if found.len() > mebibytes.saturating_mul(1 << 20) {
        return Err(damaged(format!("it is larger than the limit of {mebibytes} MiB")));
    }
    let bytes = std::fs::read(path).map_err(Error::io("read", path))?;
    let bytes = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&bytes);
    // A report reads thousands of files. Those that start as `write_json` starts them need not be parsed twice.
    if !bytes.starts_with(format!("{{\n  \"format\": {FORMAT},").as_bytes()) {
        let Header { format } = serde_json::from_slice(bytes).map_err(|error| damaged(error.to_string()))?;
        if format > FORMAT {
            return Err(Error::LaterFormat { path: path.into(), format });
        }
    }
    serde_json::from_slice(bytes).map_err(|error| damaged(error.to_string()))
}
