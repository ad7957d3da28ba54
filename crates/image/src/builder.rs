//! Another builder than buildah, and an image's stored bytes for whoever must carry it elsewhere.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::error::{At, Error, Result};
use crate::home::{Area, Home};
use crate::image::Document;
use crate::job::{Job, Options};
use crate::name::Name;

/// Builds and pulls for the store, which keeps the results and decides when they are needed.
pub trait Builder: std::fmt::Debug + Send + Sync {
    /// Whether it knows `RUN --mount`. Without that, steps cannot be lent the host's CA bundle.
    fn can_mount(&self) -> bool;

    /// Makes a stored image known to the builder, and returns the name by which a Dockerfile can use it.
    fn lend(&self, image: &StoredImage, options: &Options<'_>) -> Result<String, Error>;

    /// Writes the image to `archive`, in a form that [`Store::import`](crate::Store::import) reads.
    fn pull(&self, name: &str, archive: &mut File, options: &Options<'_>) -> Result<(), Error>;

    /// As [`Builder::pull`], for the result of a build.
    fn build(&self, build: &Build<'_>, archive: &mut File, options: &Options<'_>) -> Result<(), Error>;
}

/// A build that needs no registry.
#[derive(Debug, Clone, Copy)]
pub struct Build<'a> {
    /// It names only images that [`Builder::lend`] has named.
    pub dockerfile: &'a str,
    /// A copy, with nothing in it to ignore.
    pub context: &'a Path,
    pub arguments: &'a BTreeMap<String, String>,
    pub target: Option<&'a str>,
    /// The folder that errors speak of.
    pub shown: &'a Path,
}

/// An image as the store keeps it. The files last as long as its [`Image`](crate::Image).
#[derive(Debug, Clone)]
pub struct StoredImage {
    /// `sha256:…`, the digest of `config`.
    pub id: String,
    /// The OCI configuration.
    pub config: Vec<u8>,
    /// The digest and the place of each layer's uncompressed tar, bottom first.
    pub layers: Vec<(String, PathBuf)>,
}

impl StoredImage {
    pub(crate) fn of(home: &Home, document: &Document) -> Self {
        let layers = document.layers.iter().map(|layer| (layer.to_string(), home.path(Area::Blobs, layer))).collect();
        Self { id: document.id().to_string(), config: document.bytes().into(), layers }
    }

    /// An image that is not in the store: one layer, in the file `tar`.
    pub fn of_tar(tar: &Path) -> Result<Self, Error> {
        let digest = Job::unlimited().copy(&mut File::open(tar).at("read", tar)?, &mut io::sink())?.at("read", tar)?;
        let document = Document::new(json!({}), vec![digest.clone()]);
        let layers = vec![(digest.to_string(), tar.into())];
        Ok(Self { id: document.id().to_string(), config: document.bytes().into(), layers })
    }

    /// The configuration's `config` object: the environment, the health check and the like.
    pub fn settings(&self) -> Value {
        serde_json::from_slice::<Value>(&self.config).map(|mut all| all["config"].take()).unwrap_or_default()
    }

    /// Writes what `docker load` reads. The bytes of the first `skipped` layers are left out, for a reader that has them.
    pub fn write_archive(&self, name: &str, skipped: usize, to: &mut dyn Write) -> io::Result<()> {
        let member = |digest: &str| digest.replace(':', "-");
        let layers: Vec<_> = self.layers.iter().map(|(digest, _)| member(digest)).collect();
        let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": layers}]).to_string();
        let mut archive = tar::Builder::new(to);
        append(&mut archive, "manifest.json", manifest.as_bytes())?;
        append(&mut archive, "config.json", &self.config)?;
        for (digest, path) in
            self.layers.iter().skip(skipped).map(|(digest, path)| (digest, path)).collect::<BTreeMap<_, _>>()
        {
            archive.append_data(&mut header(fs::metadata(path)?.len()), member(digest), File::open(path)?)?;
        }
        archive.finish()
    }
}

pub(crate) fn append(archive: &mut tar::Builder<impl Write>, name: &str, bytes: &[u8]) -> io::Result<()> {
    archive.append_data(&mut header(bytes.len() as u64), name, bytes)
}

fn header(size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o644);
    header
}

/// Stores the layers of the image that `make` writes as an archive.
pub(crate) fn receive(
    home: &Home,
    name: &Name,
    job: &Job,
    make: impl FnOnce(&mut File, &Options<'_>) -> Result<()>,
) -> Result<Document> {
    let mut archive = home.temp_file()?;
    job.pass_on(|options| make(archive.as_file_mut(), options))?;
    crate::archive::read(home, archive.path(), name, job)
}
