//! The file system as a container will see it: the layer being written, over the finished ones.
//!
//! This is what confines a layer. The kernel is only ever given one name at a time, beneath a directory handle and
//! with links not followed. We follow links ourselves, inside the image, where `..` stops at the root.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Timespec};
use rustix::io::Errno;

use super::attributes::{is_opaque, set_opaque, times};
use crate::error::invalid;
use crate::id_map::IdMap;
use crate::tar_stream::Attributes;

const MAX_LINKS: usize = 40;

/// A path from the image's root with no links, `.` or `..` in it.
pub(super) type ImagePath = Vec<Vec<u8>>;

/// A directory in the merged view.
pub(super) struct Folder {
    pub(super) path: ImagePath,
    pub(super) upper: OwnedFd,
    /// The same directory in the layers below that show through, top first.
    lowers: Vec<OwnedFd>,
}

impl Folder {
    pub(super) fn path_of(&self, name: &[u8]) -> ImagePath {
        [&self.path[..], &[name.to_vec()]].concat()
    }
}

pub(super) struct Tree<'a> {
    upper: OwnedFd,
    lowers: Vec<OwnedFd>,
    pub(super) ids: &'a IdMap,
    /// What this layer deletes from those below. It is written last, when we know what the layer has put back.
    pub(super) hidden: BTreeSet<ImagePath>,
    /// Set last too, because every write in a directory changes its time.
    pub(super) folder_times: BTreeMap<ImagePath, Timespec>,
}

impl<'a> Tree<'a> {
    pub(super) fn new(target: &Path, below: &[PathBuf], ids: &'a IdMap) -> io::Result<Self> {
        let open = |path: &Path| File::open(path).map(OwnedFd::from);
        let lowers = below.iter().rev().map(|path| open(path)).collect::<io::Result<Vec<_>>>()?;
        let root = lowers.first().map_or_else(|| Ok(Attributes::implied()), Attributes::of)?;
        let upper = open(target)?;
        root.apply(&upper, ids)?;
        Ok(Self {
            upper,
            lowers,
            ids,
            hidden: BTreeSet::new(),
            folder_times: [(ImagePath::new(), root.modified)].into(),
        })
    }

    fn root(&self) -> io::Result<Folder> {
        let lowers = if is_opaque(&self.upper) { &[][..] } else { &self.lowers };
        let lowers = lowers.iter().map(OwnedFd::try_clone).collect::<io::Result<_>>()?;
        Ok(Folder { path: ImagePath::new(), upper: self.upper.try_clone()?, lowers })
    }

    /// Opens a directory, copying up those that only lower layers have. Missing ones are made if `create` is set.
    pub(super) fn walk(&mut self, path: &[Vec<u8>], create: bool) -> io::Result<Option<Rc<Folder>>> {
        let mut pending: Vec<_> = path.iter().rev().cloned().collect();
        let mut folder = self.root()?;
        let mut links = 0;
        while let Some(name) = pending.pop() {
            if name == b".." {
                pending.extend(std::mem::take(&mut folder.path).into_iter().rev().skip(1));
                folder = self.root()?;
                continue;
            }
            match self.find(&folder, &name)? {
                Some((holder, FileType::Symlink)) => {
                    links += 1;
                    if links > MAX_LINKS {
                        return Err(invalid("its path has a loop of links"));
                    }
                    let target = fs::readlinkat(holder, &name[..], Vec::new())?.into_bytes();
                    pending.extend(components(&target).into_iter().rev());
                    if target.starts_with(b"/") {
                        folder = self.root()?;
                    }
                }
                Some((_, FileType::Directory)) => folder = self.enter(&folder, &name)?,
                _ if !create => return Ok(None),
                _ if kind(&folder.upper, &name)?.is_some() => return Err(invalid("its parent is not a directory")),
                _ => folder = self.enter(&folder, &name)?,
            }
        }
        Ok(Some(Rc::new(folder)))
    }

    /// What `name` is in the merged view, and the directory that holds it.
    pub(super) fn find<'f>(&self, folder: &'f Folder, name: &[u8]) -> io::Result<Option<(&'f OwnedFd, FileType)>> {
        match kind(&folder.upper, name)? {
            Some(kind) => Ok(Some((&folder.upper, kind))),
            None if self.hidden.contains(&folder.path_of(name)) => Ok(None),
            None => find_below(folder, name),
        }
    }

    /// Opens the directory `name`, first making it in this layer, with the attributes that it has below.
    pub(super) fn enter(&mut self, folder: &Folder, name: &[u8]) -> io::Result<Folder> {
        let path = folder.path_of(name);
        let mut lowers = if self.hidden.contains(&path) { Vec::new() } else { merged_below(folder, name)? };
        let is_new = match fs::mkdirat(&folder.upper, name, Mode::RWXU) {
            Err(Errno::EXIST) => false,
            other => other.map(|()| true)?,
        };
        let upper = open_folder(&folder.upper, name)?;
        if is_new {
            let attributes = lowers.first().map_or_else(|| Ok(Attributes::implied()), Attributes::of)?;
            attributes.apply(&upper, self.ids)?;
            self.folder_times.insert(path.clone(), attributes.modified);
        } else if is_opaque(&upper) {
            lowers.clear();
        }
        Ok(Folder { path, upper, lowers })
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        for path in self.hidden.clone() {
            let Some((name, parent)) = path.split_last() else { continue };
            let Some(folder) = self.walk(parent, false)?.filter(|folder| folder.path == parent) else { continue };
            // In a directory that is merged with nothing, overlayfs would list a needless whiteout as a broken file.
            if find_below(&folder, name)?.is_none() {
                continue;
            }
            match kind(&folder.upper, name)? {
                None => crate::platform::make_whiteout(&folder.upper, name)?,
                Some(FileType::Directory) => set_opaque(open_folder(&folder.upper, name)?)?,
                Some(_) => {}
            }
        }
        for (path, modified) in &self.folder_times {
            // A later entry may have replaced the directory.
            if let Ok(folder) = path.iter().try_fold(self.upper.try_clone()?, |at, name| open_folder(at, name)) {
                fs::futimens(folder, &times(*modified))?;
            }
        }
        Ok(())
    }
}

pub(super) fn components(path: &[u8]) -> Vec<Vec<u8>> {
    path.split(|byte| *byte == b'/').filter(|part| !matches!(*part, b"" | b".")).map(Vec::from).collect()
}

pub(super) fn kind(folder: impl AsFd, name: &[u8]) -> io::Result<Option<FileType>> {
    match fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        other => Ok(Some(FileType::from_raw_mode(other?.st_mode))),
    }
}

pub(super) fn open_at(folder: impl AsFd, name: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
    Ok(fs::openat(folder, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)?)
}

fn open_folder(folder: impl AsFd, name: &[u8]) -> io::Result<OwnedFd> {
    open_at(folder, name, OFlags::DIRECTORY)
}

/// Deletes `name` and everything under it.
pub(super) fn remove(folder: &OwnedFd, name: &[u8]) -> io::Result<()> {
    if kind(folder, name)? != Some(FileType::Directory) {
        return Ok(fs::unlinkat(folder, name, AtFlags::empty())?);
    }
    let inner = open_folder(folder, name)?;
    for entry in fs::Dir::read_from(&inner)?.collect::<Result<Vec<_>, _>>()? {
        let child = entry.file_name().to_bytes();
        if !matches!(child, b"." | b"..") {
            remove(&inner, child)?;
        }
    }
    Ok(fs::unlinkat(folder, name, AtFlags::REMOVEDIR)?)
}

fn find_below<'f>(folder: &'f Folder, name: &[u8]) -> io::Result<Option<(&'f OwnedFd, FileType)>> {
    for lower in &folder.lowers {
        match kind(lower, name)? {
            None => {}
            // Real devices are never unpacked, so this is a whiteout.
            Some(FileType::CharacterDevice) => break,
            Some(kind) => return Ok(Some((lower, kind))),
        }
    }
    Ok(None)
}

fn merged_below(folder: &Folder, name: &[u8]) -> io::Result<Vec<OwnedFd>> {
    let mut merged = Vec::new();
    for lower in &folder.lowers {
        match kind(lower, name)? {
            None => continue,
            Some(FileType::Directory) => merged.push(open_folder(lower, name)?),
            Some(_) => break,
        }
        if merged.last().is_some_and(is_opaque) {
            break;
        }
    }
    Ok(merged)
}
