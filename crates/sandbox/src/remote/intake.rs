//! Files and entries that a guest sends, on their way into a folder of the host.
//!
//! The folder gets only regular files and folders, each path must lie below the one that was asked for, and the
//! budget is kept here too. So the worst that a guest can do is to lie about its own files.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use sealrun_guest::link::broken;
use sealrun_guest::message::{MAX_LISTED, Piece};
use sealrun_guest::tree::{Copies, CopyFolder};

use crate::{Budget, Change, Entry, EntryKind, RawPath, Skipped};

const MAX_PATH_BYTES: usize = 4096;
/// The least that a write can cost on disk.
const BLOCK_BYTES: u64 = 4096;
/// The guest counts space on its own disk, which may compress.
const LEEWAY: u64 = 4;
const MAX_SKIPPED: usize = 100;
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

pub(super) struct Intake<'a> {
    pub(super) entries: Vec<Entry>,
    pub(super) changed: Vec<Change>,
    pub(super) skipped: Vec<Skipped>,
    folder: CopyFolder<'a>,
    max_entries: usize,
    room_bytes: u64,
    sizes: HashMap<PathBuf, u64>,
    filling: Option<(File, u64)>,
}

fn require(holds: bool) -> io::Result<()> {
    if holds { Ok(()) } else { Err(broken("its guest sent a file or a path that was not asked for")) }
}

pub(super) fn require_short(path: &Path) -> io::Result<()> {
    require(path.as_os_str().len() <= MAX_PATH_BYTES && !path.as_os_str().as_encoded_bytes().contains(&0))
}

pub(super) fn require_below(path: &Path, top: &Path) -> io::Result<()> {
    require_short(path)?;
    // Components hide a doubled slash, after which the rest would read as an absolute path.
    let is_plain = |below: &Path| below.components().all(|part| matches!(part, Component::Normal(_)));
    let bytes = |path: &Path| path.as_os_str().as_encoded_bytes().windows(2).filter(|pair| pair == b"//").count();
    require(path.strip_prefix(top).is_ok_and(is_plain) && bytes(path) <= bytes(top))
}

impl<'a> Intake<'a> {
    pub(super) fn new(from: &'a Path, copies: &'a Path, budget: Budget) -> Self {
        let blocks = BLOCK_BYTES.saturating_mul(budget.entries as u64);
        let room_bytes = budget.bytes.saturating_mul(LEEWAY).saturating_add(blocks);
        let (entries, changed, skipped, sizes, filling) = Default::default();
        let folder = CopyFolder { from, copies };
        Self { entries, changed, skipped, folder, max_entries: budget.entries, room_bytes, sizes, filling }
    }

    pub(super) fn take(&mut self, piece: Piece) -> io::Result<()> {
        let from = self.folder.from;
        match piece {
            Piece::File { path, size, mode } => {
                self.name(&path, size)?;
                let file = self.folder.create(&path, mode)?;
                file.set_len(size)?;
                self.filling = Some((file, size));
            }
            Piece::Data { offset, bytes } => {
                let length = bytes.0.len() as u64;
                let left = self.room_bytes.checked_sub(length.max(BLOCK_BYTES));
                self.room_bytes = left.ok_or_else(|| broken("its guest sent more than the budget holds"))?;
                let filling = self.filling.as_ref().filter(|(_, size)| offset.saturating_add(length) <= *size);
                filling.map_or_else(|| require(false), |(file, _)| file.write_all_at(&bytes.0, offset))?;
            }
            Piece::Twin { first, path } => {
                require(self.sizes.contains_key(&first))?;
                self.name(&path, self.sizes[&first])?;
                self.folder.twin(&first, &path)?;
            }
            Piece::Entry { entry } => {
                require_below(&entry.path.0, from)?;
                let attribute_bytes: usize = entry.xattrs.iter().map(|(name, value)| name.len() + value.len()).sum();
                require(self.entries.len() < self.max_entries && attribute_bytes <= MAX_ATTRIBUTE_BYTES)?;
                match &entry.kind {
                    EntryKind::File { size } => require(self.sizes.get(&entry.path.0) == Some(size))?,
                    EntryKind::HardLink { target } => require(self.sizes.contains_key(&target.0))?,
                    EntryKind::Link { target } => require_short(&target.0)?,
                    _ => {}
                }
                self.entries.push(entry);
            }
            Piece::Change { path, change } => {
                require_below(&path, from)?;
                require(self.changed.len() < MAX_LISTED)?;
                self.changed.push(Change { path: RawPath(path), change });
            }
            Piece::Skipped { path, reason } => {
                require_below(&path, from)?;
                require(self.skipped.len() < MAX_SKIPPED && reason.len() <= 2 * MAX_PATH_BYTES)?;
                self.skipped.push(Skipped { path: RawPath(path), reason });
            }
            _ => require(false)?,
        }
        Ok(())
    }

    fn name(&mut self, path: &Path, size: u64) -> io::Result<()> {
        require_below(path, self.folder.from)?;
        require(self.sizes.len() < self.max_entries && self.sizes.insert(path.into(), size).is_none())
    }
}

#[cfg(test)]
mod tests {
    use sealrun_guest::wire::Bytes;

    use super::*;

    fn file(path: &str, size: u64) -> Piece {
        Piece::File { path: path.into(), size, mode: 0o644 }
    }

    fn data(offset: u64, length: usize) -> Piece {
        Piece::Data { offset, bytes: Bytes(vec![b'x'; length]) }
    }

    fn entry(path: &str, kind: EntryKind) -> Piece {
        let (path, xattrs) = (RawPath(path.into()), std::collections::BTreeMap::new());
        Piece::Entry { entry: Entry { path, kind, mode: 0o644, uid: 0, gid: 0, mtime: (0, 0), xattrs } }
    }

    #[test]
    fn a_guest_is_refused_at_its_first_piece_that_was_not_asked_for() {
        let cases = [
            vec![file("/app/../outside", 1)],
            vec![file("/etc/passwd", 1)],
            vec![file("app/a", 1)],
            vec![file("/app//a", 1)],
            vec![data(0, 1)],
            vec![file("/app/a", 1), data(1, 1)],
            vec![file("/app/a", 1), data(u64::MAX, 2)],
            vec![file("/app/a", 1), file("/app/a", 1)],
            vec![file("/app/a", 1), file("/app/b", 1), file("/app/c", 1)],
            vec![file("/app/a", 1 << 20), data(0, 1 << 20)],
            vec![file("/app/a", 1), entry("/app/a", EntryKind::File { size: 2 })],
            vec![entry("/app/a", EntryKind::HardLink { target: RawPath("/tests/expected".into()) })],
            vec![Piece::Twin { first: "/../../etc/passwd".into(), path: "/app/a".into() }],
            vec![Piece::Link { path: "/app/a".into(), target: "/etc".into() }],
        ];
        for mut pieces in cases {
            let folder = tempfile::tempdir().unwrap();
            let copies = folder.path().join("copies");
            let mut intake = Intake::new(Path::new("/app"), &copies, Budget { bytes: 1000, entries: 2 });
            let last = pieces.pop().unwrap();
            for piece in pieces {
                intake.take(piece).unwrap();
            }
            assert_eq!(
                intake.take(last.clone()).map_err(|error| error.kind()),
                Err(io::ErrorKind::InvalidData),
                "{last:?}"
            );
            assert!(std::fs::read_dir(folder.path()).unwrap().all(|name| name.unwrap().path() == copies));
        }
    }
}
