//! Frees space: marks what names, builds and leases keep, and sweeps the rest.
//!
//! Under the store lock, garbage is only renamed into `tmp/`. The slow deleting comes after, so runs hardly wait.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sealrun_host::{Deadline, Lock, LockMode};
use serde::Serialize;

use crate::catalog::{BuildRecord, FolderRecord, NameRecord};
use crate::digest::Digest;
use crate::error::{At, Result};
use crate::home::{Area, Home, children};
use crate::{cgroup, layer};

/// Long enough for look-ups to finish; a build is not waited for.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Freed {
    pub bytes: u64,
    pub images: usize,
    pub layers: usize,
    /// True if something was left because a run or a build is using it.
    pub skipped_in_use: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    /// Only this image, if nothing keeps it, and what it alone needs.
    Image(&'a Digest),
    StaleBuilds,
    AllBuilds,
}

pub(crate) fn collect(home: &Home, scope: Scope) -> Result<Freed> {
    let _collector = Lock::wait(&home.collector_lock(), LockMode::Exclusive, Deadline::never())?;
    let store = match Lock::wait(&home.store_lock(), LockMode::Exclusive, Deadline::after(PATIENCE)) {
        Err(sealrun_host::Error::TimedOut { .. }) => return Ok(Freed { skipped_in_use: true, ..Freed::default() }),
        other => other?,
    };
    let mut garbage = children(&home.area(Area::Temp))?;
    for scratch in &garbage {
        cgroup::remove_abandoned(scratch);
    }
    let mut freed = Freed::default();
    if !matches!(scope, Scope::Image(_)) {
        forget_builds(home, scope, &mut freed)?;
        garbage.extend(children(&home.area(Area::Builder))?);
    }
    garbage.extend(children(&home.area(Area::Locks))?);
    garbage.extend(unreferenced(home, scope, &mut freed)?);

    let trash = home.temp_dir()?.keep();
    for (number, path) in garbage.iter().enumerate() {
        fs::rename(path, trash.join(number.to_string())).at("remove", path)?;
    }
    drop(store);
    freed.bytes = disk_use(&children(&trash)?);
    fs::remove_dir_all(&trash).at("remove", &trash)?;
    Ok(freed)
}

fn is_leased(home: &Home, id: &Digest) -> Result<bool> {
    let path = home.path(Area::Configs, id);
    Ok(path.exists() && Lock::attempt(&path, LockMode::Exclusive)?.is_none())
}

fn forget_builds(home: &Home, scope: Scope, freed: &mut Freed) -> Result<()> {
    let mut current = HashSet::new();
    for (path, record) in home.records::<FolderRecord>(Area::Folders)? {
        if matches!(scope, Scope::StaleBuilds) && Path::new(&record.folder).is_dir() {
            current.insert(home.path(Area::Builds, &record.build));
        } else {
            fs::remove_file(&path).at("remove", &path)?;
        }
    }
    for (path, record) in home.records::<BuildRecord>(Area::Builds)? {
        if current.contains(&path) {
            continue;
        }
        // A live run may ask for its image again, and must then get the same one.
        if is_leased(home, &record.image)? {
            freed.skipped_in_use = true;
        } else {
            fs::remove_file(&path).at("remove", &path)?;
        }
    }
    Ok(())
}

/// Images, then the blobs and layers that only they needed. In this order a crash leaves no image without its blobs.
fn unreferenced(home: &Home, scope: Scope, freed: &mut Freed) -> Result<Vec<PathBuf>> {
    let mut kept: HashSet<_> = home.records::<NameRecord>(Area::Names)?.into_iter().map(|(_, r)| r.image).collect();
    kept.extend(home.records::<BuildRecord>(Area::Builds)?.into_iter().map(|(_, record)| record.image));

    let mut garbage = Vec::new();
    let mut needed = HashSet::<OsString>::new();
    for path in children(&home.area(Area::Configs))? {
        let Some(id) = path.file_name().and_then(|name| Digest::parse(name.to_str()?)) else { continue };
        let wanted = kept.contains(&id) || matches!(scope, Scope::Image(only) if *only != id);
        if !wanted && !is_leased(home, &id)? {
            freed.images += 1;
            garbage.push(path);
            continue;
        }
        freed.skipped_in_use |= !wanted;
        let layers = home.document(&id)?.map(|document| document.layers).unwrap_or_default();
        needed.extend(layers.iter().map(|layer| layer.hex().into()));
        needed.extend(layer::folder_names(&layers).into_iter().map(OsString::from));
    }

    let unneeded = |path: &PathBuf| path.file_name().is_some_and(|name| !needed.contains(name));
    garbage.extend(children(&home.area(Area::Blobs))?.into_iter().filter(unneeded));
    for id_map in children(&home.area(Area::Layers))? {
        let layers: Vec<_> = children(&id_map)?.into_iter().filter(unneeded).collect();
        freed.layers += layers.len();
        garbage.extend(layers);
    }
    Ok(garbage)
}

fn disk_use(roots: &[PathBuf]) -> u64 {
    let mut pending = roots.to_vec();
    let mut linked = HashSet::new();
    let mut bytes = 0;
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        if metadata.is_dir() {
            pending.extend(children(&path).unwrap_or_default());
        } else if metadata.nlink() > 1 && !linked.insert(metadata.ino()) {
            continue;
        }
        bytes += metadata.blocks() * 512;
    }
    bytes
}
