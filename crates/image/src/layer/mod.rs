//! Unpacks layers into folders that overlayfs can stack.
//!
//! What a layer unpacks to depends on the layers below it: they lend it parent directories, links and hard link
//! targets. So a folder is named for the chain id, which covers the layer and all below.

mod attributes;
mod tree;
mod unpack;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::Store;
use crate::digest::Digest;
use crate::error::{At, Error, Result};
use crate::home::{Area, create_private};
use crate::job::Job;

/// 96 bits of the chain id: overlay's mount options must fit in a page, so paths are kept short.
const NAME_LENGTH: usize = 24;

/// The folder name of each layer. An image with no layers gets one empty folder, since overlayfs needs one.
pub(crate) fn folder_names(layers: &[Digest]) -> Vec<String> {
    let mut chain: Option<Digest> = None;
    let mut names = Vec::new();
    for layer in layers {
        // The first is hashed too, unlike OCI's chain id, or a blob could be made whose digest is a chain's.
        let below = chain.map(|below| below.to_string()).unwrap_or_default();
        let id = Digest::of(format!("{below} {layer}"));
        names.push(id.hex()[..NAME_LENGTH].to_owned());
        chain = Some(id);
    }
    if names.is_empty() { vec!["empty".to_owned()] } else { names }
}

/// Unpacks the layers that are not yet unpacked, and returns the folders to mount, bottom first.
pub(crate) fn unpack_all(store: &Store, layers: &[Digest], job: &Job) -> Result<Vec<PathBuf>> {
    let parent = store.home.area(Area::Layers).join(&store.ids.tag);
    let mut stack = Vec::new();
    for (position, name) in folder_names(layers).iter().enumerate() {
        let folder = parent.join(name);
        if !folder.exists() {
            let _claim = store.home.claim(&format!("layer {} {name}", store.ids.tag), job)?;
            if !folder.exists() {
                create_private(&parent)?;
                unpack_one(store, layers.get(position), &stack, &folder, job)?;
            }
        }
        // overlayfs ignores the mark on the root of a layer, so we leave out what it hides.
        if attributes::is_opaque(File::open(&folder).at("open", &folder)?) {
            stack.clear();
        }
        stack.push(folder);
    }
    Ok(stack)
}

fn unpack_one(store: &Store, layer: Option<&Digest>, below: &[PathBuf], folder: &Path, job: &Job) -> Result<()> {
    let scratch = store.home.temp_dir()?;
    let target = scratch.path().join("layer");
    create_private(&target)?;
    let mut unpacker = unpack::Unpacker::new(&target, below, &store.ids).at("unpack into", &target)?;
    if let Some(layer) = layer {
        job.say(&format!("unpacking layer {}", layer.short()));
        unpacker.apply(&open_verified(store, layer, job)?, folder, job)?;
    }
    unpacker.finish().at("unpack into", folder)?;
    crate::sync_file_system(&target).at("sync", &target)?;
    fs::rename(&target, folder).at("create", folder)
}

fn open_verified(store: &Store, layer: &Digest, job: &Job) -> Result<File> {
    let path = store.home.path(Area::Blobs, layer);
    let mut blob = File::open(&path).at("read", &path)?;
    if job.copy(&mut blob, &mut io::sink())?.at("read", &path)? == *layer {
        return Ok(blob);
    }
    // With the blob gone, the next import or pull stores it afresh.
    fs::remove_file(&path).at("remove", &path)?;
    Err(Error::Damaged { path, reason: "it does not match its digest".into() })
}
