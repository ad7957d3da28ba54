//! Reading files and folders within limits.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::Error;

const MOST_MEBIBYTES: u64 = 256;

pub(super) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let too_large = || {
        let cause = format!("it is larger than the limit of {MOST_MEBIBYTES} MiB");
        Error::invalid(path, cause, "if it is a table, split it by task or agent")
    };
    let file = File::open(path).map_err(Error::io(path))?;
    let (size, limit) = (file.metadata().map_err(Error::io(path))?.len(), MOST_MEBIBYTES << 20);
    if size > limit {
        return Err(too_large());
    }
    // A pipe has no size to go by.
    let mut bytes = Vec::with_capacity(usize::try_from(size).unwrap_or(0) + 1);
    file.take(limit + 1).read_to_end(&mut bytes).map_err(Error::io(path))?;
    if bytes.len() as u64 > limit { Err(too_large()) } else { Ok(bytes) }
}

/// A JSON file that may not be sealrun's, or `None` if it has not been written. A power cut can leave one empty.
pub(super) fn json<T: DeserializeOwned>(path: &Path, hint: &str) -> Result<Option<T>, Error> {
    match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(Error::io(path)(error)),
        // Opening a pipe would wait for ever.
        Ok(found) if !found.is_file() => return Err(Error::invalid(path, "it is not a plain file", hint)),
        Ok(found) if found.len() == 0 => return Ok(None),
        Ok(_) => {}
    }
    let bytes = read(path)?;
    serde_json::from_str(&sealrun_task::decode(&bytes))
        .map_err(|error| Error::at(path, error.line(), json_cause(&error), hint))
}

/// The message without its place, which the caller gives.
pub(super) fn json_cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let cause: String = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause).chars().take(200).collect();
    if error.is_data() { cause } else { format!("it is not valid JSON: {cause}") }
}

/// The folders in a folder, with `task-2` before `task-10`. Hidden ones are left out.
pub(super) fn folders(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = match fs::read_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(Error::io(path))?,
    };
    let mut names = Vec::new();
    for entry in entries {
        let entry = entry.map_err(Error::io(path))?;
        let is_folder = entry.file_type().is_ok_and(|it| it.is_dir() || (it.is_symlink() && entry.path().is_dir()));
        names.extend(Some(entry.file_name()).filter(|name| is_folder && !name.as_encoded_bytes().starts_with(b".")));
    }
    names.sort_by_cached_key(|name| natural(&name.to_string_lossy()));
    Ok(names.into_iter().map(|name| path.join(name)).collect())
}

pub(super) fn name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

/// A key that sorts runs of digits by their value.
pub(crate) fn natural(text: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(text.len() + 4);
    for run in text.as_bytes().chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            let digits = &run[run.iter().take_while(|digit| **digit == b'0').count()..];
            key.extend([b'0', u8::try_from(digits.len()).unwrap_or(u8::MAX)].iter().chain(digits));
        } else {
            key.extend(run);
        }
    }
    key
}
