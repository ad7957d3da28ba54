//! How a back end comes by its images.

use crate::{Error, Image, Options, Store};

/// The default is that of a back end that runs images straight from the store.
pub trait Depot: Send + Sync {
    /// Puts an image, which may come from the store, where the back end can run it. Returns its name there.
    fn deliver(&self, _store: &Store, image: &Image, _options: &Options) -> Result<String, Error> {
        Ok(image.id.clone())
    }
}

/// The store alone.
#[derive(Debug, Clone, Copy)]
pub struct Stored;

impl Depot for Stored {}
