//! Run folders, and the versioned JSON files in them.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;

/// The version of every JSON document that sealrun writes.
pub const FORMAT: u32 = 1;

/// A folder of results, which only this process may write to while the value lives.
#[derive(Debug)]
pub struct RunFolder {
    pub path: PathBuf,
    lock: File,
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread has just forked shares the lock until it execs.
        let _ = self.lock.unlock();
    }
}

impl RunFolder {
    /// Takes `out`, which must be new or empty, or else the first free name that starts with `default`.
    pub fn create(out: Option<&Path>, default: &Path) -> Result<Self, Error> {
        let Some(out) = out else { return Self::create_numbered(default) };
        std::fs::create_dir_all(out).map_err(Error::io("make", out))?;
        let folder = Self::open(out)?;
        if std::fs::read_dir(out).map_err(Error::io("read", out))?.next().is_none() {
            return Ok(folder);
        }
        let shown = out.display();
        Err(if out.join(crate::manifest::MANIFEST).exists() {
            let hint = format!("choose another --out, or use `sealrun resume {shown}` or `sealrun regrade {shown}`");
            Error::refused(format!("{shown} already holds a run, and runs are never mixed"), hint)
        } else {
            Error::refused(format!("{shown} is not empty"), "choose a new or empty folder for --out")
        })
    }

    fn create_numbered(default: &Path) -> Result<Self, Error> {
        if let Some(parent) = default.parent() {
            std::fs::create_dir_all(parent).map_err(Error::io("make", parent))?;
        }
        let (mut path, mut number) = (default.to_owned(), 1);
        while let Err(error) = std::fs::create_dir(&path) {
            if error.kind() != io::ErrorKind::AlreadyExists {
                return Err(Error::io("make", &path)(error));
            }
            number += 1;
            default.clone_into(&mut path);
            path.as_mut_os_string().push(format!("-{number}"));
        }
        Self::open(&path)
    }

    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let lock = File::open(path).map_err(Error::io("open", path))?;
        // Some network file systems have no locks, which is no reason to refuse.
        if let Err(std::fs::TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::refused(
                format!("another sealrun is writing to {}", path.display()),
                "wait for it to end",
            ));
        }
        Ok(Self { path: path.into(), lock })
    }

    /// Such as `runs/2026-01-31_09-30-00`, in UTC.
    pub fn dated(prefix: &str) -> PathBuf {
        Path::new("runs").join(format!("{prefix}{}", jiff::Timestamp::now().strftime("%Y-%m-%d_%H-%M-%S")))
    }
}

/// Replaces the file in one step, so that a reader sees all of it or none.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<(), Error> {
    let partial = path.with_extension("partial");
    let write = || {
        let mut file = BufWriter::new(File::create(&partial)?);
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

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let bytes = std::fs::read(path).map_err(Error::io("read", path))?;
    let bytes = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes);
    let damaged = |error: serde_json::Error| {
        Error::refused(
            format!("{} is damaged: {error}", path.display()),
            "restore it, or remove its folder and run that again",
        )
    };
    match serde_json::from_slice::<Versioned>(bytes).map_err(damaged)?.format {
        ..=FORMAT => serde_json::from_slice(bytes).map_err(damaged),
        newer => Err(Error::refused(
            format!("{} has format {newer}, from a later release", path.display()),
            "upgrade sealrun",
        )),
    }
}

/// A short name for each, fit for a folder, and distinct even where letter case is ignored.
pub fn slugs<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut taken = HashSet::new();
    let slug = |name: &str| {
        let plain = name.chars().take(60).map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' });
        let plain = Some(plain.collect::<String>().trim_matches('-').to_owned()).filter(|plain| !plain.is_empty());
        let plain = plain.unwrap_or_else(|| "task".into());
        let (mut slug, mut number) = (plain.clone(), 1);
        while !taken.insert(slug.to_lowercase()) {
            number += 1;
            slug = format!("{plain}.{number}");
        }
        slug
    };
    names.into_iter().map(slug).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_free_once_dropped_though_a_child_has_its_descriptor() {
        let dir = tempfile::tempdir().unwrap();
        let folder = RunFolder::open(dir.path()).unwrap();
        let _inherited = folder.lock.try_clone().unwrap();
        assert!(RunFolder::open(dir.path()).unwrap_err().to_string().contains("another sealrun is writing"));
        drop(folder);
        RunFolder::open(dir.path()).unwrap();
    }
}
