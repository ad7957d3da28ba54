//! Reads the three kinds of file that can be imported, telling them apart by content.
//!
//! An archive is never extracted: its members are read in place, so their names cannot lead anywhere.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Take};
use std::path::Path;

use serde_json::json;
use tar::EntryType;

use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::home::{Area, Home, publish};
use crate::image::Document;
use crate::ingest::{self, blame_image, json};
use crate::job::Job;
use crate::manifest::{Descriptor, Manifest, Saved, architecture};
use crate::name::Name;
use crate::tar_stream::{TarStream, section};

const DEFAULT_PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MAX_JSON: u64 = 16 << 20;
/// How many links, or nested indexes, are followed.
const MAX_HOPS: usize = 8;

/// Stores the file's layers and returns its configuration. `name` chooses among several images.
pub(crate) fn read(home: &Home, path: &Path, name: &Name, job: &Job) -> Result<Document> {
    let source = File::open(path).map_err(blame_image)?;
    if source.metadata().map_err(blame_image)?.is_dir() {
        return Err(Error::BadImage("it is a folder".into()));
    }
    let (file, digest) = ingest::spool(home, source, job)?;
    let archive = Archive::scan(file.as_file())?;
    let (config, layers) = if archive.has("oci-layout") && archive.has("index.json") {
        archive.oci_image(name)?
    } else if let Some(saved) = archive.saved_images()? {
        let image = choose(saved, name, |image| image.repo_tags.clone().unwrap_or_default())?;
        (image.config, image.layers)
    } else {
        publish(file, &home.path(Area::Blobs, &digest))?;
        return Ok(Document::new(json!({ "Env": [DEFAULT_PATH] }), vec![digest]));
    };
    let document = Document::parse(archive.document(&config)?)?;
    ingest::layers(home, &document, layers.len(), job, |position| archive.open(&layers[position]))?;
    Ok(document)
}

enum Member {
    Bytes {
        offset: u64,
        size: u64,
    },
    /// The old `docker save` stores a repeated layer as a link.
    Link(String),
}

struct Archive<'a> {
    file: &'a File,
    members: HashMap<String, Member>,
}

impl<'a> Archive<'a> {
    fn scan(file: &'a File) -> Result<Self> {
        let mut stream = TarStream::new(file).map_err(blame_image)?;
        let mut members = HashMap::new();
        let mut empty = true;
        while let Some(entry) = stream.next_entry().map_err(blame_image)? {
            empty = false;
            let (path, link) = (tidy(&String::from_utf8_lossy(&entry.path)), String::from_utf8_lossy(&entry.link));
            let member = match entry.kind {
                // Image archives are shallow, and this keeps a large root file system out of memory.
                _ if path.matches('/').count() > 2 => continue,
                EntryType::Regular => Member::Bytes { offset: entry.offset, size: entry.size },
                EntryType::Symlink => Member::Link(tidy(&format!("{path}/../{link}"))),
                EntryType::Link => Member::Link(tidy(&link)),
                _ => continue,
            };
            members.insert(path, member);
        }
        match (empty, stream.ended) {
            (true, _) => Err(Error::BadImage("it is empty".into())),
            (false, false) => Err(Error::BadImage("the tar is cut short".into())),
            (false, true) => Ok(Self { file, members }),
        }
    }

    fn has(&self, name: &str) -> bool {
        self.members.contains_key(name)
    }

    fn open(&self, name: &str) -> Result<Take<&'a File>> {
        let mut member = self.members.get(&tidy(name));
        for _ in 0..MAX_HOPS {
            match member {
                Some(Member::Bytes { offset, size }) => return section(self.file, *offset, *size).map_err(blame_image),
                Some(Member::Link(target)) => member = self.members.get(target),
                None => break,
            }
        }
        Err(Error::BadImage(format!("it lacks {name:?}")))
    }

    /// A small member, checked against the digest in its name if it has one.
    fn document(&self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(name)?.take(MAX_JSON).read_to_end(&mut bytes).map_err(blame_image)?;
        let claimed = name.trim_end_matches(".json").rsplit('/').next().and_then(Digest::parse);
        if claimed.is_some_and(|digest| digest != Digest::of(&bytes)) {
            return Err(Error::BadImage(format!("{name:?} does not match its digest")));
        }
        Ok(bytes)
    }

    /// A root file system may hold a `manifest.json` of its own, so the shape decides.
    fn saved_images(&self) -> Result<Option<Vec<Saved>>> {
        if !self.has("manifest.json") {
            return Ok(None);
        }
        Ok(serde_json::from_slice::<Vec<Saved>>(&self.document("manifest.json")?).ok().filter(|all| !all.is_empty()))
    }

    /// The members that hold the configuration and the layers.
    fn oci_image(&self, name: &Name) -> Result<(String, Vec<String>)> {
        let blob = |digest: &Digest| format!("blobs/sha256/{}", digest.hex());
        let mut member = "index.json".to_owned();
        for _ in 0..MAX_HOPS {
            let mut manifest: Manifest = json(&self.document(&member)?, &member)?;
            if let Some(config) = manifest.config {
                let layers = manifest.layers.iter().flatten().map(|layer| blob(&layer.digest)).collect();
                return Ok((blob(&config.digest), layers));
            }
            manifest.manifests.retain(|listed| listed.runs_here() && self.has(&blob(&listed.digest)));
            // One image may be listed once for each of its tags, and an inner index lists variants of one image.
            let first = manifest.manifests.first().map(|listed| listed.digest.clone());
            if member != "index.json" || manifest.manifests.iter().all(|listed| Some(&listed.digest) == first.as_ref())
            {
                manifest.manifests.truncate(1);
            }
            member = blob(&choose(manifest.manifests, name, Descriptor::names)?.digest);
        }
        Err(Error::BadImage("its indexes are nested too deeply".into()))
    }
}

/// The only image, or else the one that already bears `name`.
fn choose<T>(mut images: Vec<T>, name: &Name, names: impl Fn(&T) -> Vec<String>) -> Result<T> {
    let bears_name = |image: &T| names(image).iter().any(|text| Name::parse(text).is_ok_and(|found| found == *name));
    match (images.len(), images.iter().position(bears_name)) {
        (0, _) => Err(Error::BadImage(format!("it holds no image for linux/{}", architecture()))),
        (1, _) => Ok(images.remove(0)),
        (_, Some(position)) => Ok(images.remove(position)),
        (count, None) => {
            let known: Vec<_> = images.iter().flat_map(names).collect();
            Err(Error::BadImage(format!("it holds {count} images, so the tag must be one of {known:?}")))
        }
    }
}

/// Resolves `.` and `..` by the text alone.
pub(crate) fn tidy(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}
