//! Copies a folder of a task as a sandbox should see it.
//!
//! The digest covers what was written, so a checkout with other line ends, times or umask has the same one.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;
use sha2::{Digest, Sha256};

use crate::diagnostic::Diagnostic;
use crate::folder::contents::{self, Entry, Kind};
use crate::script::{ENTRY_SCRIPTS, HEAD_BYTES, clean_script, is_script};
use crate::{config, task_of_version, text};

/// A larger script is an archive with a header, and is copied as it is.
const MAX_CLEANED_BYTES: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StageError {
    /// A problem that [`load`](crate::load) reports too, such as a link that leaves the task.
    #[error("{}", .0.message)]
    Invalid(Box<Diagnostic>),
    #[error("cannot read `{}`: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot write `{}`: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
}

/// Copies `from` into `to`, which must be absent or empty, and returns `sha256:<hex>` of the copy.
///
/// Scripts are [cleaned](clean_script) and get the run bit, other files keep their bytes, and everyone can read
/// everything. A folder that lies in no task is its own boundary for links.
pub fn stage(from: &Path, to: &Path) -> Result<String, StageError> {
    let (root, dir) = locate(from).map_err(cannot_read(from))?;
    let invalid =
        |error: Diagnostic| StageError::Invalid(Box::new(Diagnostic { file: root.join(&error.file), ..error }));
    // Harbor applies no exclusions to environment/.
    let rules = if dir == Path::new("environment") {
        Gitignore::empty()
    } else {
        contents::ignore_rules(&task_of_version(&root).unwrap_or_else(|| root.clone()), Path::new(""))
            .map_err(invalid)?
    };
    let contents = contents::list(&root, &dir, &rules);
    if let Some(error) = contents.errors.into_iter().next() {
        return Err(invalid(error));
    }
    create_top(to).map_err(cannot_write(to))?;
    // An entry script may be a link, and then it is the target that must be able to run.
    let entry_scripts: Vec<_> = ENTRY_SCRIPTS.iter().filter_map(|name| from.join(name).canonicalize().ok()).collect();
    let mut digest = Sha256::new();
    for entry in &contents.entries {
        let (kind, content) = write_entry(entry, &to.join(&entry.path), &entry_scripts)?;
        for field in [kind.as_bytes(), entry.path.as_os_str().as_encoded_bytes(), &content] {
            digest.update((field.len() as u64).to_le_bytes());
            digest.update(field);
        }
    }
    for entry in contents.entries.iter().rev().filter(|entry| entry.is_withheld) {
        let copy = to.join(&entry.path);
        let remove = if matches!(entry.kind, Kind::Folder) { fs::remove_dir } else { fs::remove_file };
        remove(&copy).map_err(cannot_write(&copy))?;
    }
    Ok(format!("sha256:{}", hex::encode(digest.finalize())))
}

/// The real path of the task or version that holds `from`, and `from` relative to it.
fn locate(from: &Path) -> io::Result<(PathBuf, PathBuf)> {
    let real = from.canonicalize()?;
    // The search goes by the path as given, so that a folder which is a link out of its task is caught.
    let given = std::path::absolute(from)?;
    let given = if given.iter().any(|part| part == "..") { real.clone() } else { given };
    for ancestor in given.ancestors().skip(1) {
        if (ancestor.join(config::FILE).is_file() || task_of_version(ancestor).is_some())
            && let Ok(dir) = given.strip_prefix(ancestor)
        {
            return Ok((ancestor.canonicalize()?, dir.to_owned()));
        }
    }
    Ok((real, PathBuf::new()))
}

fn create_top(to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    if fs::read_dir(to)?.next().is_some() {
        return Err(io::ErrorKind::DirectoryNotEmpty.into());
    }
    fs::set_permissions(to, Permissions::from_mode(0o755))
}

/// Returns the entry's kind and what stands for its content in the digest.
fn write_entry(entry: &Entry, to: &Path, entry_scripts: &[PathBuf]) -> Result<(&'static str, Vec<u8>), StageError> {
    let set_mode = |mode| fs::set_permissions(to, Permissions::from_mode(mode)).map_err(cannot_write(to));
    match &entry.kind {
        Kind::Folder => {
            fs::create_dir(to).map_err(cannot_write(to))?;
            set_mode(0o755)?;
            Ok(("folder", Vec::new()))
        }
        Kind::Link { target } => {
            symlink(target, to).map_err(cannot_write(to))?;
            Ok(("link", target.as_os_str().as_encoded_bytes().to_vec()))
        }
        Kind::File { source, executable } => {
            let head = text::read_head(source, HEAD_BYTES).map_err(cannot_read(source))?;
            let script = entry_scripts.contains(source) || is_script(&entry.path, &head);
            let file = File::open(source).map_err(cannot_read(source))?;
            let size = file.metadata().map_err(cannot_read(source))?.len();
            let hash = if script && size <= MAX_CLEANED_BYTES {
                let bytes = text::read_head(source, MAX_CLEANED_BYTES).map_err(cannot_read(source))?;
                copy(&*clean_script(&bytes), source, to)?
            } else {
                copy(file, source, to)?
            };
            let (kind, mode) = if script || *executable { ("program", 0o755) } else { ("file", 0o644) };
            set_mode(mode)?;
            Ok((kind, hash))
        }
    }
}

fn copy(mut reader: impl Read, source: &Path, to: &Path) -> Result<Vec<u8>, StageError> {
    let mut file = File::create_new(to).map_err(cannot_write(to))?;
    let mut hash = Sha256::new();
    let mut buffer = vec![0; 64 << 10];
    loop {
        match reader.read(&mut buffer) {
            Ok(0) => return Ok(hash.finalize().to_vec()),
            Ok(count) => {
                hash.update(&buffer[..count]);
                file.write_all(&buffer[..count]).map_err(cannot_write(to))?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(cannot_read(source)(error)),
        }
    }
}

fn cannot_read(path: &Path) -> impl Fn(io::Error) -> StageError {
    move |source| StageError::Read { path: path.to_owned(), source }
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> StageError {
    move |source| StageError::Write { path: path.to_owned(), source }
}
