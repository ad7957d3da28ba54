//! A layer that holds `/app`, written straight from git's objects.
//!
//! Every entry has one time and one owner, and comes in sorted order, so that nothing singles out a file.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tar::{EntryType, Header};

use crate::Error;
use crate::checkout::{Checkout, Mode, Tree};

/// The first second of 2020. Zip files, and so Python's wheels, cannot hold a time before 1980.
pub(super) const TIME: u64 = 1_577_836_800;
const TOP: &str = "app";
/// In a layer, this hides whatever lower layers have in its folder.
const OPAQUE: &str = ".wh..wh..opq";

pub(super) struct Archive {
    tar: tar::Builder<BufWriter<File>>,
    path: PathBuf,
    owner: (u32, u32),
    folders: HashSet<PathBuf>,
}

impl Archive {
    pub(super) fn create(path: &Path, owner: (u32, u32)) -> Result<Self, Error> {
        let tar = tar::Builder::new(BufWriter::new(File::create(path).map_err(Error::io("write", path))?));
        let mut archive = Self { tar, path: path.into(), owner, folders: HashSet::new() };
        archive.folder(Path::new(TOP)).map_err(Error::io("write", path))?;
        Ok(archive)
    }

    pub(super) fn add_tree(&mut self, checkout: &Checkout, tree: &Tree) -> Result<(), Error> {
        let mut blobs = checkout.blobs()?;
        for (path, entry) in tree {
            let path = Path::new(TOP).join(path);
            blobs.with(entry, |contents| match entry.mode {
                Mode::Link => self.link(&path, contents),
                Mode::Program => self.file(&path, 0o755, entry.size, contents),
                Mode::File | Mode::Submodule => self.file(&path, 0o644, entry.size, contents),
            })?;
        }
        Ok(())
    }

    /// Adds a git folder as `/app/.git`.
    pub(super) fn add_repository(&mut self, dir: &Path) -> Result<(), Error> {
        let top = Path::new(TOP).join(".git");
        let added = self.file(&top.join(OPAQUE), 0o644, 0, &mut io::empty()).and_then(|()| self.copy(dir, &top));
        added.map_err(Error::io("write", &self.path))
    }

    pub(super) fn finish(self) -> Result<(), Error> {
        let written = self.tar.into_inner().and_then(|file| Ok(file.into_inner()?));
        written.map(drop).map_err(Error::io("write", &self.path))
    }

    fn copy(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        if !from.is_dir() {
            return self.file(to, 0o644, from.metadata()?.len(), &mut File::open(from)?);
        }
        self.folder(to)?;
        let mut names = fs::read_dir(from)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        names.sort();
        names.iter().try_for_each(|name| self.copy(&from.join(name), &to.join(name)))
    }

    /// A header, once the folders above `path` have theirs.
    fn header(&mut self, path: &Path, kind: EntryType, mode: u32, size: u64) -> io::Result<Header> {
        path.parent().filter(|parent| *parent != Path::new("")).map_or(Ok(()), |parent| self.folder(parent))?;
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_mtime(TIME);
        header.set_uid(self.owner.0.into());
        header.set_gid(self.owner.1.into());
        Ok(header)
    }

    fn folder(&mut self, path: &Path) -> io::Result<()> {
        if !self.folders.insert(path.into()) {
            return Ok(());
        }
        let mut header = self.header(path, EntryType::Directory, 0o755, 0)?;
        self.tar.append_data(&mut header, path, io::empty())
    }

    fn file(&mut self, path: &Path, mode: u32, size: u64, contents: &mut dyn Read) -> io::Result<()> {
        let mut header = self.header(path, EntryType::Regular, mode, size)?;
        self.tar.append_data(&mut header, path, contents)
    }

    fn link(&mut self, path: &Path, contents: &mut dyn Read) -> io::Result<()> {
        let mut target = Vec::new();
        contents.read_to_end(&mut target)?;
        let mut header = self.header(path, EntryType::Symlink, 0o777, 0)?;
        // The usual way tidies the target, which git would then see as a change.
        if header.set_link_name_literal(&target).is_ok() {
            return self.tar.append_data(&mut header, path, io::empty());
        }
        self.tar.append_link(&mut header, path, OsStr::from_bytes(&target))
    }
}
