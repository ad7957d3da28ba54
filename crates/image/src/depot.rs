//! How a back end comes by its images.

use crate::{Error, Image, Options, Source, Store};

/// The defaults are those of a back end that runs images straight from the store.
pub trait Depot: Send + Sync {
    /// Finds, pulls or builds an image. [`Image::layers`] is empty if they are not on this machine.
    fn resolve(&self, store: &Store, source: &Source, options: &Options) -> Result<Image, Error> {
        store.resolve(source, options)
    }

    fn by_id(&self, store: &Store, id: &str) -> Result<Option<Image>, Error> {
        store.by_id(id)
    }

    /// Puts an image, which may come from the store, where the back end can run it. Returns its name there.
    fn deliver(&self, _store: &Store, image: &Image, _options: &Options) -> Result<String, Error> {
        Ok(image.id.clone())
    }
}

/// The store alone.
#[derive(Debug, Clone, Copy)]
pub struct Stored;

impl Depot for Stored {}
