//! The task's files that services mount. They are packed once, and each trial gets a copy.
//!
//! A folder becomes a volume, which the services that mount it share. A single file is written into the container.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::items;
use super::plan::{Service, Volumes};
use super::read::LOGS_ON_HOST;
use super::service::number;
use crate::error::{Error, Result};
use crate::volume::{FILLING, header};

pub(super) struct Files<'a> {
    scratch: &'a Path,
    model: &'a Value,
    /// The name or the folder that each volume stands for.
    volumes: Vec<String>,
    folders: tar::Builder<File>,
    has_folders: bool,
    /// Of the services' own files, in order.
    tars: Vec<PathBuf>,
}

impl<'a> Files<'a> {
    pub(super) fn new(scratch: &'a Path, model: &'a Value) -> Result<Self> {
        let tar = scratch.join("folders");
        let folders = tar::Builder::new(File::create(&tar).map_err(Error::io("write", &tar))?);
        Ok(Self { scratch, model, volumes: Vec::new(), folders, has_folders: false, tars: Vec::new() })
    }

    pub(super) fn add(&mut self, settings: &Value, service: &mut Service) -> Result<()> {
        let tar = self.scratch.join(format!("{}.tar", self.tars.len()));
        let mut own = tar::Builder::new(File::create(&tar).map_err(Error::io("write", &tar))?);
        for mount in items(&settings["volumes"]) {
            let [kind, source, target] =
                ["type", "source", "target"].map(|key| mount[key].as_str().unwrap_or_default());
            let path = Path::new(source);
            if kind == "tmpfs" {
                let options = json!({"SizeBytes": number(&mount["tmpfs"]["size"]), "Mode": mount["tmpfs"]["mode"]});
                service.mounts.push((None, json!({"Type": kind, "Target": target, "TmpfsOptions": options})));
            } else if kind == "bind" && path.is_file() {
                pack(&mut own, path, target.as_ref()).map_err(Error::io("read", path))?;
                service.files = Some(tar.clone());
            } else if !source.starts_with(LOGS_ON_HOST) {
                let options = json!({"NoCopy": kind == "bind" || mount["volume"]["nocopy"] == true});
                let settings = json!({"Type": "volume", "Target": target, "ReadOnly": mount["read_only"], "VolumeOptions": options});
                service.mounts.push((Some(self.volume(source, kind == "bind")?), settings));
            }
        }
        for (kind, folder) in [("configs", "/"), ("secrets", "/run/secrets")] {
            for used in items(&settings[kind]) {
                let name = used["source"].as_str().unwrap_or_default();
                let (defined, target) =
                    (&self.model[kind][name], Path::new(folder).join(used["target"].as_str().unwrap_or(name)));
                let (path, text) = (Path::new(defined["file"].as_str().unwrap_or(name)), defined["content"].as_str());
                match text {
                    Some(text) => {
                        own.append_data(&mut header(text.len() as u64, 0o444), relative(&target), text.as_bytes())
                    }
                    None => pack(&mut own, path, &target),
                }
                .map_err(Error::io("read", path))?;
                service.files = Some(tar.clone());
            }
        }
        own.finish().map_err(Error::io("write", &tar))?;
        self.tars.push(tar);
        Ok(())
    }

    /// The position of a volume. Each one without a name is new, and a folder that does not exist is empty.
    fn volume(&mut self, source: &str, is_folder: bool) -> Result<usize> {
        if let Some(known) = self.volumes.iter().position(|known| known == source && !source.is_empty()) {
            return Ok(known);
        }
        let (position, path) = (self.volumes.len(), Path::new(source));
        self.volumes.push(source.into());
        if is_folder && path.exists() {
            pack(&mut self.folders, path, format!("{FILLING}/{position}").as_ref()).map_err(Error::io("read", path))?;
            self.has_folders = true;
        }
        Ok(position)
    }

    /// Returns the volumes, and a digest of all the files.
    pub(super) fn finish(mut self) -> Result<(Volumes, String)> {
        let folders = self.scratch.join("folders");
        self.folders.finish().map_err(Error::io("write", &folders))?;
        let mut hasher = Sha256::new();
        for tar in self.tars.iter().chain([&folders]) {
            File::open(tar).and_then(|mut tar| io::copy(&mut tar, &mut hasher)).map_err(Error::io("read", tar))?;
        }
        let volumes = Volumes { count: self.volumes.len(), contents: self.has_folders.then_some(folders) };
        Ok((volumes, hex::encode(hasher.finalize())))
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

/// Adds a file or a tree as root's, with no times. `source` itself may be a link; those inside it stay links.
fn pack(archive: &mut tar::Builder<impl Write>, source: &Path, target: &Path) -> io::Result<()> {
    let mut pending = vec![(source.canonicalize()?, relative(target).to_owned())];
    while let Some((path, name)) = pending.pop() {
        let found = path.symlink_metadata()?;
        let mut header = header(if found.is_file() { found.len() } else { 0 }, found.permissions().mode() & 0o1777);
        if found.is_file() {
            archive.append_data(&mut header, name, File::open(path)?)?;
        } else if found.is_symlink() {
            header.set_entry_type(tar::EntryType::Symlink);
            archive.append_link(&mut header, name, fs::read_link(path)?)?;
        } else if found.is_dir() {
            header.set_entry_type(tar::EntryType::Directory);
            archive.append_data(&mut header, &name, io::empty())?;
            let mut names = fs::read_dir(&path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
            names.sort();
            pending.extend(names.iter().map(|child| (path.join(child), name.join(child))));
        }
    }
    Ok(())
}
