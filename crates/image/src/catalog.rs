//! The records that say which images exist, and why each is kept: for a name, or as the result of a build.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::error::{At, Error, Result};
use crate::home::{Area, Home, children, read_if_present};
use crate::image::Document;
use crate::job::Job;
use crate::name::Name;

/// A stored image, as `sealrun image list` shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Summary {
    pub id: String,
    pub names: Vec<String>,
    pub built_from: Option<PathBuf>,
    /// Bytes in its layers, uncompressed, including those that other images share.
    pub size: u64,
    /// Whether it is a stand-in or is built on one.
    pub stand_in: bool,
    /// Whether it holds the code of an app.
    pub private: bool,
}

/// In `names/`, under the digest of the full name.
#[derive(Serialize, Deserialize)]
pub(crate) struct NameRecord {
    pub(crate) name: String,
    pub(crate) image: Digest,
}

/// In `builds/`, under the digest of the build's inputs.
#[derive(Serialize, Deserialize)]
pub(crate) struct BuildRecord {
    pub(crate) image: Digest,
    pub(crate) folder: String,
}

/// In `folders/`, under the digest of the path: the build that this folder used last. Equal folders share a build.
#[derive(Serialize, Deserialize)]
pub(crate) struct FolderRecord {
    pub(crate) folder: String,
    pub(crate) build: Digest,
}

impl Home {
    pub(crate) fn document(&self, id: &Digest) -> Result<Option<Document>> {
        let path = self.path(Area::Configs, id);
        let Some(bytes) = read_if_present(&path)? else { return Ok(None) };
        if Digest::of(&bytes) != *id {
            return Err(Error::Damaged { path, reason: "it does not match its digest".into() });
        }
        Document::parse(bytes).map(Some)
    }

    pub(crate) fn add_document(&self, document: &Document, job: &Job) -> Result<()> {
        let id = document.id();
        // Leases lock this file, so a sound one is never replaced.
        let _claim = self.claim(&format!("config {id}"), job)?;
        if matches!(self.document(&id), Ok(Some(_))) {
            return Ok(());
        }
        self.write(&self.path(Area::Configs, &id), document.bytes())
    }

    pub(crate) fn name_path(&self, name: &Name) -> PathBuf {
        self.path(Area::Names, &Digest::of(name.full()))
    }

    pub(crate) fn named(&self, name: &Name) -> Result<Option<Document>> {
        read::<NameRecord>(&self.name_path(name))?.map_or(Ok(None), |record| self.document(&record.image))
    }

    pub(crate) fn set_name(&self, name: &Name, image: Digest) -> Result<()> {
        self.put(&self.name_path(name), &NameRecord { name: name.full(), image })
    }

    pub(crate) fn built(&self, key: &Digest) -> Result<Option<Document>> {
        read::<BuildRecord>(&self.path(Area::Builds, key))?.map_or(Ok(None), |record| self.document(&record.image))
    }

    pub(crate) fn set_built(&self, key: &Digest, folder: &Path, image: Digest) -> Result<()> {
        self.put(&self.path(Area::Builds, key), &BuildRecord { image, folder: folder.to_string_lossy().into() })
    }

    /// Notes which build a folder uses now, in a role that is empty for a Dockerfile's. Writes only what has changed.
    pub(crate) fn set_latest(&self, folder: &Path, role: &str, key: &Digest) -> Result<()> {
        let separator: &[u8] = if role.is_empty() { b"" } else { b"\0" };
        let path =
            self.path(Area::Folders, &Digest::of([folder.as_os_str().as_bytes(), separator, role.as_bytes()].concat()));
        if read::<FolderRecord>(&path)?.is_some_and(|record| record.build == *key) {
            return Ok(());
        }
        self.put(&path, &FolderRecord { folder: folder.to_string_lossy().into(), build: key.clone() })
    }

    pub(crate) fn records<T: DeserializeOwned>(&self, area: Area) -> Result<Vec<(PathBuf, T)>> {
        let mut records = Vec::new();
        for path in children(&self.area(area))? {
            records.extend(read(&path)?.map(|record| (path, record)));
        }
        Ok(records)
    }

    /// Every image that has a name or is a build's result: named ones first, by name.
    pub(crate) fn summaries(&self) -> Result<Vec<Summary>> {
        let mut found = BTreeMap::new();
        for (_, NameRecord { name, image }) in self.records(Area::Names)? {
            let summary = found.entry(image).or_insert_with_key(|id| self.describe(id));
            summary.names.push(Name::parse(&name)?.to_string());
            summary.names.sort();
        }
        for (_, BuildRecord { image, folder }) in self.records(Area::Builds)? {
            found.entry(image).or_insert_with_key(|id| self.describe(id)).built_from = Some(folder.into());
        }
        let mut summaries: Vec<_> = found.into_values().collect();
        summaries.sort_by_cached_key(|summary| (summary.built_from.clone(), summary.names.clone()));
        Ok(summaries)
    }

    pub(crate) fn summary(&self, id: &Digest) -> Result<Summary> {
        let id = id.to_string();
        self.summaries()?.into_iter().find(|summary| summary.id == id).ok_or(Error::Unknown(id))
    }

    /// Never fails, so that a damaged image can still be listed and removed.
    fn describe(&self, id: &Digest) -> Summary {
        let document = self.document(id).ok().flatten();
        let layers = document.iter().flat_map(|document| &document.layers);
        Summary {
            id: id.to_string(),
            names: Vec::new(),
            built_from: None,
            size: layers.filter_map(|layer| fs::metadata(self.path(Area::Blobs, layer)).ok()).map(|m| m.len()).sum(),
            private: document.as_ref().is_some_and(Document::is_private),
            stand_in: document.is_some_and(|document| !document.stand_ins().is_empty()),
        }
    }

    fn put(&self, path: &Path, record: &impl Serialize) -> Result<()> {
        self.write(path, &serde_json::to_vec(record).at("write", path)?)
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let damaged = |error: serde_json::Error| Error::Damaged { path: path.to_owned(), reason: error.to_string() };
    read_if_present(path)?.map(|bytes| serde_json::from_slice(&bytes).map_err(damaged)).transpose()
}
