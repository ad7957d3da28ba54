//! The store's public face.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use sealrun_host::{Lock, LockMode};

use crate::buildah::Buildah;
use crate::builder::{self, Builder, StoredImage};
use crate::catalog::{BuildRecord, NameRecord, Summary};
use crate::digest::Digest;
use crate::error::{At, Error, Result};
use crate::gc::{self, Freed, Scope};
use crate::home::{Area, Home};
use crate::id_map::IdMap;
use crate::image::{Document, Image};
use crate::job::{Job, Options};
use crate::name::Name;
use crate::{BASE_IMAGE, Recipe, archive, bootstrap, build, layer};

/// Where an image comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// A stored name, or else one to pull.
    Named(String),
    /// A build context: a folder that holds a `Dockerfile`.
    Dockerfile(PathBuf),
}

/// The images under one `$SEALRUN_HOME`. Open it after entering the user namespace in which it will be used.
#[derive(Debug)]
pub struct Store {
    pub(crate) home: Home,
    pub(crate) ids: IdMap,
    /// Takes buildah's place.
    pub(crate) builder: Option<Arc<dyn Builder>>,
    /// Builds a Dockerfile whose syntax the usual builder does not know.
    pub(crate) second_builder: Option<Arc<dyn Builder>>,
    /// All live `Image`s with one id share one lease, and so one descriptor.
    leases: Mutex<HashMap<Digest, Weak<Lock>>>,
}

/// What [`Store::remove`] did.
#[derive(Debug)]
pub struct Removed {
    /// The image, with only the names and the build that were forgotten.
    pub image: Summary,
    /// The image as it now is, if it still has a name or is a build's result.
    pub kept: Option<Summary>,
    pub freed: Freed,
}

/// An image that is now in the store.
pub(crate) struct Found {
    pub(crate) document: Document,
    pub(crate) cached: bool,
}

impl Store {
    /// Opens `home/images`, creating it if need be. Refuses a store that a newer sealrun has written.
    pub fn open(home: &Path) -> Result<Self, Error> {
        Ok(Self {
            home: Home::open(home)?,
            ids: IdMap::current()?,
            builder: None,
            second_builder: None,
            leases: Mutex::default(),
        })
    }

    #[must_use]
    pub fn with_builder(mut self, builder: Arc<dyn Builder>) -> Self {
        self.builder = Some(builder);
        self
    }

    /// Adds a builder that is used only for a Dockerfile with [`Syntax`](crate::Syntax) that the usual one lacks.
    #[must_use]
    pub fn with_second_builder(mut self, builder: Arc<dyn Builder>) -> Self {
        self.second_builder = Some(builder);
        self
    }

    /// As [`Store::resolve`], for a build with settings of its own.
    pub fn build(&self, recipe: &Recipe, options: &Options) -> Result<Image, Error> {
        let job = Job::start(options);
        let _store = self.home.enter(&job)?;
        build::image(self, recipe, &job)
    }

    /// Finds the image, or else pulls or builds it, and unpacks it. Starts no program if it is stored.
    pub fn resolve(&self, source: &Source, options: &Options) -> Result<Image, Error> {
        let job = Job::start(options);
        let _store = self.home.enter(&job)?;
        match source {
            Source::Named(name) => self.unpacked(&self.find_or_pull(&Name::parse(name)?, &job)?, &job),
            Source::Dockerfile(folder) => build::image(self, &Recipe::plain(folder), &job),
        }
    }

    /// The stored image with this `Image::id`, unpacked.
    pub fn by_id(&self, id: &str) -> Result<Option<Image>, Error> {
        let Some(id) = Digest::parse(id) else { return Ok(None) };
        let job = Job::unlimited();
        let _store = self.home.enter(&job)?;
        self.home.document(&id)?.map(|document| self.unpacked(&Found { document, cached: true }, &job)).transpose()
    }

    /// Stores a root file system tar, an OCI archive or a `docker save` archive as `tag`, replacing any such name.
    pub fn import(&self, file: &Path, tag: &str, stand_in: bool) -> Result<Summary, Error> {
        let name = Name::parse(tag)?;
        let job = Job::unlimited();
        let _store = self.home.enter(&job)?;
        let import = || {
            let document = archive::read(&self.home, file, &name, &job)?;
            let document = document.with_stand_ins(stand_in.then(|| name.to_string()));
            self.add_named(&name, &document, &job)?;
            self.home.summary(&document.id())
        };
        import().map_err(|error| match error {
            Error::BadImage(reason) => Error::BadArchive { file: file.to_owned(), reason },
            other => other,
        })
    }

    /// Makes a stand-in for [`BASE_IMAGE`] from the apt mirror, unless that name is stored and `no_cache` is off.
    /// Where only a [`Builder`] can work, it pulls the image itself.
    pub fn bootstrap(&self, options: &Options) -> Result<Summary, Error> {
        let name = Name::parse(BASE_IMAGE)?;
        let job = Job::start(options);
        let _store = self.home.enter(&job)?;
        let _claim = self.home.claim(&name.full(), &job)?;
        if let Some(document) = self.home.named(&name)?.filter(|_| !job.no_cache()) {
            return self.home.summary(&document.id());
        }
        let document = if self.builder.is_some() && !bootstrap::is_possible(self) {
            job.say(&format!("mmdebstrap cannot run here, so pulling {name} itself"));
            self.pull(&name, &job).map_err(|error| match error {
                Error::Pull { output, .. } => Error::Elsewhere {
                    message: format!("cannot pull {name}, and mmdebstrap cannot make a stand-in here:\n{output}"),
                    hint: Some(format!(
                        "bring it from another machine with `docker save`, then `sealrun image import FILE --tag {name}`"
                    )),
                },
                Error::Host(sealrun_host::Error::Missing { .. }) => Error::missing_program("mmdebstrap"),
                other => other,
            })?
        } else {
            bootstrap::make(self, &job)?.with_stand_ins([name.to_string()])
        };
        self.add_named(&name, &document, &job)?;
        self.home.summary(&document.id())
    }

    pub fn list(&self) -> Result<Vec<Summary>, Error> {
        let _store = self.home.enter(&Job::unlimited())?;
        self.home.summaries()
    }

    /// Forgets one name, or, given an id or its start, the image with all its names.
    ///
    /// Its space is freed at once unless it has another name or is in use; `gc` frees it later in that case.
    pub fn remove(&self, name_or_id: &str) -> Result<Removed, Error> {
        let store = self.home.enter(&Job::unlimited())?;
        let by_name = Name::parse(name_or_id).ok().map(|name| self.home.name_path(&name));
        let names = self.home.records::<NameRecord>(Area::Names)?.into_iter().map(|(path, r)| (path, r.image));
        let builds = self.home.records::<BuildRecord>(Area::Builds)?.into_iter().map(|(path, r)| (path, r.image));
        let (exact, mut chosen): (Vec<_>, Vec<_>) =
            names.chain(builds).partition(|(path, _)| Some(path) == by_name.as_ref());
        if exact.is_empty() {
            // A word such as `db` is far more likely a mistyped name than the start of an id.
            let start = name_or_id.strip_prefix("sha256:").unwrap_or(name_or_id);
            chosen.retain(|(_, id)| start.len() >= 6 && id.hex().starts_with(start));
        } else {
            chosen = exact;
        }
        let Some((_, id)) = chosen.first() else { return Err(Error::Unknown(name_or_id.to_owned())) };
        if chosen.iter().any(|(_, other)| other != id) {
            return Err(Error::Ambiguous(name_or_id.to_owned()));
        }
        let mut image = self.home.summary(id)?;
        for (path, _) in &chosen {
            fs::remove_file(path).at("remove", path)?;
        }
        let kept = self.home.summaries()?.into_iter().find(|other| other.id == image.id);
        drop(store);
        if let Some(kept) = &kept {
            image.names.retain(|name| !kept.names.contains(name));
            image.built_from = None;
        }
        let freed = if kept.is_some() { Freed::default() } else { gc::collect(&self.home, Scope::Image(id))? };
        Ok(Removed { image, kept, freed })
    }

    /// Frees what is no longer needed; with `all`, every build too. Named images and images in use stay.
    pub fn gc(&self, all: bool) -> Result<Freed, Error> {
        gc::collect(&self.home, if all { Scope::AllBuilds } else { Scope::StaleBuilds })
    }

    pub(crate) fn find_or_pull(&self, name: &Name, job: &Job) -> Result<Found> {
        if let Some(document) = self.home.named(name)? {
            return Ok(Found { document, cached: true });
        }
        let _claim = self.home.claim(&name.full(), job)?;
        if let Some(document) = self.home.named(name)? {
            return Ok(Found { document, cached: true });
        }
        job.say(&format!("pulling {name}"));
        let document = self.pull(name, job)?;
        self.add_named(name, &document, job)?;
        Ok(Found { document, cached: false })
    }

    fn pull(&self, name: &Name, job: &Job) -> Result<Document> {
        let Some(other) = &self.builder else { return Buildah::start(self, job)?.pull(name) };
        builder::receive(&self.home, name, job, |archive, options| other.pull(&name.to_string(), archive, options))
    }

    /// Unpacks before naming, so that a bad image never replaces a good one.
    fn add_named(&self, name: &Name, document: &Document, job: &Job) -> Result<()> {
        layer::unpack_all(self, &document.layers, job)?;
        self.home.add_document(document, job)?;
        self.home.set_name(name, document.id())
    }

    pub(crate) fn unpacked(&self, Found { document, cached }: &Found, job: &Job) -> Result<Image> {
        let id = document.id();
        Ok(Image {
            id: id.to_string(),
            layers: layer::unpack_all(self, &document.layers, job)?,
            config: document.config(),
            command: document.strings("Cmd"),
            health_check: crate::HealthCheck::of(&document.settings),
            volumes: document.settings["Volumes"].as_object().into_iter().flat_map(|all| all.keys().cloned()).collect(),
            stand_ins: document.stand_ins(),
            private: document.is_private(),
            cached: *cached,
            stored: Arc::new(StoredImage::of(&self.home, document)),
            _lease: self.lease(id, job)?,
        })
    }

    fn lease(&self, id: Digest, job: &Job) -> Result<Arc<Lock>> {
        let mut leases = self.leases.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(lease) = leases.get(&id).and_then(Weak::upgrade) {
            return Ok(lease);
        }
        let lease = Arc::new(Lock::wait(&self.home.path(Area::Configs, &id), LockMode::Shared, job.deadline())?);
        leases.retain(|_, lease| lease.strong_count() > 0);
        leases.insert(id, Arc::downgrade(&lease));
        Ok(lease)
    }
}
