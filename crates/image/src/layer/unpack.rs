//! Applies the entries of a layer's tar, turning OCI whiteouts into overlayfs ones.
//!
//! See <https://github.com/opencontainers/image-spec/blob/main/layer.md>.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{self, AtFlags, FileType, OFlags};
use rustix::io::Errno;
use tar::EntryType;

use super::attributes::set_opaque;
use super::tree::{Folder, ImagePath, Tree, components, kind, open_at, remove};
use crate::error::{At, Error, Result, invalid};
use crate::id_map::IdMap;
use crate::ingest::blame_image;
use crate::job::Job;
use crate::tar_stream::{Attributes, Entry, TarStream, section};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// The kernel's `PATH_MAX`.
const MAX_PATH: usize = 4096;

pub(super) struct Unpacker<'a> {
    tree: Tree<'a>,
    /// The last parent directory, since neighbours in a tar mostly share one.
    recent: Option<(ImagePath, Rc<Folder>)>,
}

impl<'a> Unpacker<'a> {
    pub(super) fn new(target: &Path, below: &[PathBuf], ids: &'a IdMap) -> io::Result<Self> {
        Ok(Self { tree: Tree::new(target, below, ids)?, recent: None })
    }

    /// `destination` is only for messages.
    pub(super) fn apply(&mut self, tar: &File, destination: &Path, job: &Job) -> Result<()> {
        let mut stream = TarStream::new(tar).map_err(blame_image)?;
        while let Some(entry) = stream.next_entry().map_err(blame_image)? {
            job.check()?;
            let Err(error) = self.add(tar, &entry) else { continue };
            let path = String::from_utf8_lossy(&entry.path);
            return match Errno::from_io_error(&error) {
                None | Some(Errno::NAMETOOLONG | Errno::INVAL | Errno::NOENT) => {
                    Err(Error::BadImage(format!("the entry {path:?} cannot be unpacked: {error}")))
                }
                Some(_) => {
                    Err(error).at("unpack", &destination.join(path.escape_debug().to_string().trim_matches('/')))
                }
            };
        }
        Ok(())
    }

    pub(super) fn finish(self) -> io::Result<()> {
        self.tree.finish()
    }

    fn add(&mut self, tar: &File, entry: &Entry) -> io::Result<()> {
        let path = checked(&entry.path)?;
        // The oldest tars mark a directory only by its last slash.
        let is_folder = entry.kind.is_dir() || (entry.kind.is_file() && entry.path.ends_with(b"/"));
        let Some((name, parent)) = path.split_last() else {
            let root = self.parent(&[])?;
            return if is_folder { self.describe(&root, entry) } else { Err(invalid("the root must be a directory")) };
        };
        if parent.iter().any(|part| part.starts_with(WHITEOUT)) {
            // AUFS kept its own books in such directories.
            return Ok(());
        }
        if let Some(hidden) = name.strip_prefix(WHITEOUT) {
            return if name == OPAQUE { self.make_opaque(parent) } else { self.hide(parent, hidden) };
        }
        let folder = self.parent(parent)?;
        if is_folder {
            if kind(&folder.upper, name)? != Some(FileType::Directory) {
                self.clear(&folder, name)?;
            }
            let inner = self.tree.enter(&folder, name)?;
            return self.describe(&inner, entry);
        }
        if entry.kind.is_hard_link() {
            return self.hard_link(&folder, name, &checked(&entry.link)?);
        }
        self.clear(&folder, name)?;
        let ids = self.tree.ids;
        match entry.kind {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mut file = create(&folder, name)?;
                write_contents(tar, entry, &mut file)?;
                entry.attributes.apply(file, ids)
            }
            EntryType::Symlink => {
                fs::symlinkat(&entry.link[..], &folder.upper, &name[..])?;
                entry.attributes.apply_to_link(&folder.upper, name, ids)
            }
            EntryType::Fifo => {
                crate::platform::make_fifo(&folder.upper, name)?;
                entry.attributes.apply(open_at(&folder.upper, name, OFlags::NONBLOCK)?, ids)
            }
            // Devices are left out, since the runtime provides /dev. They still replace what was there.
            _ => self.hide(parent, name),
        }
    }

    fn parent(&mut self, path: &[Vec<u8>]) -> io::Result<Rc<Folder>> {
        if let Some((_, folder)) = self.recent.as_ref().filter(|(recent, _)| recent == path) {
            return Ok(Rc::clone(folder));
        }
        let folder = self.tree.walk(path, true)?.expect("a walk that creates always arrives");
        self.recent = Some((path.to_vec(), Rc::clone(&folder)));
        Ok(folder)
    }

    fn describe(&mut self, folder: &Folder, entry: &Entry) -> io::Result<()> {
        self.tree.folder_times.insert(folder.path.clone(), entry.attributes.modified);
        entry.attributes.replace(&folder.upper, self.tree.ids)
    }

    /// Makes room for an entry whose name this layer has used before: the last one wins.
    fn clear(&mut self, folder: &Folder, name: &[u8]) -> io::Result<()> {
        if kind(&folder.upper, name)?.is_some() {
            remove(&folder.upper, name)?;
            self.tree.hidden.insert(folder.path_of(name));
            self.recent = None;
        }
        Ok(())
    }

    fn make_opaque(&mut self, path: &[Vec<u8>]) -> io::Result<()> {
        let folder = self.parent(path)?;
        self.recent = None;
        set_opaque(&folder.upper)
    }

    fn hide(&mut self, parent: &[Vec<u8>], name: &[u8]) -> io::Result<()> {
        if matches!(name, b"" | b"." | b"..") {
            return Err(invalid("it is a whiteout of nothing"));
        }
        if let Some(folder) = self.tree.walk(parent, false)? {
            self.tree.hidden.insert(folder.path_of(name));
            self.recent = None;
        }
        Ok(())
    }

    fn hard_link(&mut self, folder: &Folder, name: &[u8], target: &[Vec<u8>]) -> io::Result<()> {
        let missing = || invalid("it is a hard link to a file that is not in the image");
        let (target, parent) = target.split_last().ok_or_else(missing)?;
        let source = self.tree.walk(parent, false)?.ok_or_else(missing)?;
        let (mut holder, found) = self.tree.find(&source, target)?.ok_or_else(missing)?;
        if found == FileType::Directory {
            return Err(invalid("it is a hard link to a directory"));
        }
        if source.path_of(target) == folder.path_of(name) {
            return Ok(());
        }
        // Copy up, as overlayfs would: linking to the lower file would change a layer that other images share.
        if found == FileType::RegularFile && kind(&source.upper, target)?.is_none() {
            let mut original = File::from(open_at(holder, target, OFlags::RDONLY)?);
            let mut copy = create(&source, target)?;
            io::copy(&mut original, &mut copy)?;
            Attributes::of(original)?.apply(copy, self.tree.ids)?;
            holder = &source.upper;
        }
        self.clear(folder, name)?;
        Ok(fs::linkat(holder, &target[..], &folder.upper, name, AtFlags::empty())?)
    }
}

/// Splits a name from a tar. An absolute one starts at the image's root; one that climbs out of it is refused.
fn checked(path: &[u8]) -> io::Result<ImagePath> {
    if path.len() > MAX_PATH {
        return Err(invalid("its path is too long"));
    }
    let mut parts = ImagePath::new();
    for part in components(path) {
        if part != b".." {
            parts.push(part);
        } else if parts.pop().is_none() {
            return Err(invalid("it leads out of the image"));
        }
    }
    Ok(parts)
}

fn create(folder: &Folder, name: &[u8]) -> io::Result<File> {
    open_at(&folder.upper, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL).map(File::from)
}

fn write_contents(tar: &File, entry: &Entry, file: &mut File) -> io::Result<()> {
    let mut data = section(tar, entry.offset, entry.size)?;
    let Some(sparse) = &entry.sparse else { return io::copy(&mut data, file).map(drop) };
    for &(offset, length) in &sparse.pieces {
        file.seek(SeekFrom::Start(offset))?;
        if io::copy(&mut data.by_ref().take(length), file)? != length {
            return Err(invalid("its sparse map lists more bytes than it has"));
        }
    }
    file.set_len(sparse.length)
}
