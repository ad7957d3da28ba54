//! Brings layers into the store as uncompressed blobs, checking each against its digest.
//!
//! Keyed by its uncompressed digest, a layer is stored once however it was compressed on its way here.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::compression::decompress;
use crate::digest::Digest;
use crate::error::{At, Error, Result};
use crate::home::{Area, Home, publish};
use crate::image::Document;
use crate::job::Job;
use crate::manifest::Manifest;

/// Decompresses a stream into a temporary file.
pub(crate) fn spool(home: &Home, source: impl Read, job: &Job) -> Result<(NamedTempFile, Digest)> {
    let mut file = home.temp_file()?;
    let mut plain = decompress(source).map_err(|error| Error::BadImage(error.to_string()))?;
    match job.copy(&mut plain, &mut file)? {
        Ok(digest) => Ok((file, digest)),
        Err(error) if error.raw_os_error().is_some() => Err(error).at("copy a layer to", &home.area(Area::Temp)),
        Err(error) => Err(Error::BadImage(format!("the compressed data is cut short or damaged ({error})"))),
    }
}

/// Stores the layers of `document` that are new. `open` gives the bytes of a layer by its position.
pub(crate) fn layers<R: Read>(
    home: &Home,
    document: &Document,
    count: usize,
    job: &Job,
    open: impl Fn(usize) -> Result<R>,
) -> Result<()> {
    if count != document.layers.len() {
        return Err(Error::BadImage("its manifest and its configuration list different layers".into()));
    }
    for (position, expected) in document.layers.iter().enumerate() {
        let path = home.path(Area::Blobs, expected);
        if path.exists() {
            continue;
        }
        let (file, found) = spool(home, open(position)?, job)?;
        if found != *expected {
            return Err(Error::BadImage(format!("layer {expected} does not match its digest")));
        }
        publish(file, &path)?;
    }
    Ok(())
}

/// Reads an image that buildah has written as a manifest and a folder of blobs.
pub(crate) fn folder(home: &Home, manifest: &Path, blobs: &Path, job: &Job) -> Result<Document> {
    let manifest: Manifest = json(&fs::read(manifest).at("read", manifest)?, "the manifest")?;
    let config = manifest.config.ok_or_else(|| Error::BadImage("its manifest names no configuration".into()))?;
    let config = blobs.join(config.digest.hex());
    let document = Document::parse(fs::read(&config).at("read", &config)?)?;
    let listed = manifest.layers.unwrap_or_default();
    layers(home, &document, listed.len(), job, |position| {
        let path = blobs.join(listed[position].digest.hex());
        File::open(&path).at("read", &path)
    })?;
    Ok(document)
}

pub(crate) fn json<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| Error::BadImage(format!("{what} is malformed: {error}")))
}

pub(crate) fn blame_image(error: impl Into<io::Error>) -> Error {
    Error::BadImage(error.into().to_string())
}
