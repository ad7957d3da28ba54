//! Images that the caller makes in steps, from code that must stay on this machine. Each is marked as private.
//!
//! A step's result lasts while its `Image` lives. It is kept beyond that only once the caller files it, so an image
//! that failed the caller's own checks is never found again.

use std::fs::File;
use std::path::Path;

use sealrun_host::Lock;
use serde_json::json;
use tempfile::TempDir;

use crate::digest::Digest;
use crate::error::{At, Error, Result};
use crate::home::{Area, publish};
use crate::image::{Document, Image};
use crate::job::{Job, Options};
use crate::store::Found;
use crate::{Store, build, ingest};

/// Where an image is kept.
#[derive(Clone, Copy, Debug)]
pub struct Filing<'a> {
    /// All that the image is made from.
    pub key: &'a str,
    /// `gc` keeps the image while this folder exists, and has no newer one in the same role.
    pub folder: &'a Path,
    pub role: &'a str,
}

/// The sole right to make an image, with a folder for its inputs. The collector waits until it is dropped.
#[derive(Debug)]
pub struct Claim {
    scratch: TempDir,
    _locks: [Lock; 2],
}

impl Claim {
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }
}

impl Store {
    /// The image that was filed under this key, by any folder. It is then this folder's too.
    pub fn recall(&self, filing: Filing<'_>, options: &Options) -> Result<Option<Image>, Error> {
        let (job, key) = (Job::start(options), Digest::of(filing.key));
        let _store = self.home.enter(&job)?;
        let Some(document) = self.home.built(&key)?.filter(|_| !job.no_cache()) else { return Ok(None) };
        self.home.set_latest(filing.folder, filing.role, &key)?;
        self.unpacked(&Found { document, cached: true }, &job).map(Some)
    }

    pub fn file(&self, filing: Filing<'_>, image: &Image) -> Result<(), Error> {
        let _store = self.home.enter(&Job::unlimited())?;
        let key = Digest::of(filing.key);
        self.home.set_built(&key, filing.folder, self.document_of(image)?.id())?;
        self.home.set_latest(filing.folder, filing.role, &key)
    }

    /// Waits until nobody else is making this image, and checks that the disk has `bytes` to spare for it.
    pub fn claim(&self, filing: Filing<'_>, bytes: u64, options: &Options) -> Result<Claim, Error> {
        let job = Job::start(options);
        let locks = [self.home.enter(&job)?, self.home.claim(&format!("private {}", filing.key), &job)?];
        let path = self.home.area(Area::Temp);
        let disk = rustix::fs::statvfs(&path).at("measure", &path)?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        if free < bytes {
            return Err(Error::NoRoom { path: path.parent().unwrap_or(&path).into(), needed: bytes, free });
        }
        Ok(Claim { scratch: self.home.temp_dir()?, _locks: locks })
    }

    /// Builds the Dockerfile in `context`, with `base` for every image that it names. Errors speak of `shown`.
    pub fn build_on(&self, base: &Image, context: &Path, shown: &Path, options: &Options) -> Result<Image, Error> {
        let job = Job::start(options);
        let _store = self.home.enter(&job)?;
        self.add_private(build::on_base(self, context, &self.document_of(base)?, shown, &job)?, &job)
    }

    /// Puts a tar on top of `base` as one more layer, with no builder. Commands then start as root in `workdir`.
    pub fn extend(&self, base: &Image, tar: &Path, workdir: &str, options: &Options) -> Result<Image, Error> {
        let job = Job::start(options);
        let _store = self.home.enter(&job)?;
        let Document { mut settings, mut layers, .. } = self.document_of(base)?;
        let (file, layer) = ingest::spool(&self.home, File::open(tar).at("read", tar)?, &job)?;
        publish(file, &self.home.path(Area::Blobs, &layer))?;
        layers.push(layer);
        (settings["WorkingDir"], settings["User"]) = (json!(workdir), json!("0"));
        self.add_private(Document::new(settings, layers), &job)
    }

    fn add_private(&self, document: Document, job: &Job) -> Result<Image> {
        let document = document.into_private();
        self.home.add_document(&document, job)?;
        self.unpacked(&Found { document, cached: false }, job)
    }

    fn document_of(&self, image: &Image) -> Result<Document> {
        let document = Digest::parse(&image.id).map(|id| self.home.document(&id)).transpose()?;
        document.flatten().ok_or_else(|| Error::Unknown(image.id.clone()))
    }
}
