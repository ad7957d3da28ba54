//! What has changed in a sandbox, read from its overlay's upper layer.

use std::collections::{BTreeMap, HashSet};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};
use rustix::time::ClockId;
use sealrun_guest::tree::{CopyFolder, IdShift, Recorder, Tree, kind_of};

use super::overlay::{Overlay, is_opaque};
use crate::error::{Doing, Error};
use crate::files::open_tree;
use crate::{Budget, Change, ChangeKind, Changes, EntryKind, RawPath};
use sealrun_guest::tree::walk::{self, Next, Node};

/// The upper layer at one moment, to tell later changes from earlier ones.
#[derive(Debug, Default)]
pub(crate) struct Stamps(BTreeMap<PathBuf, Stamp>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stamp {
    Deleted,
    /// A folder's times change with its contents, which are judged on their own.
    Directory {
        mode: u32,
        uid: u32,
        gid: u32,
    },
    Other {
        inode: u64,
        changed: (i64, u64),
    },
}

impl Stamp {
    fn of(stat: &Stat, shift: IdShift) -> Self {
        match FileType::from_raw_mode(stat.st_mode) {
            // Nothing in a sandbox can make a device, so this is the overlay's mark for a deleted name.
            FileType::CharacterDevice => Self::Deleted,
            FileType::Directory => Self::Directory {
                mode: stat.st_mode,
                uid: shift.to_sandbox(stat.st_uid),
                gid: shift.to_sandbox(stat.st_gid),
            },
            _ => Self::Other { inode: stat.st_ino, changed: (stat.st_ctime, stat.st_ctime_nsec) },
        }
    }
}

pub(crate) fn baseline(overlay: &Overlay) -> Result<Stamps, Error> {
    let mut stamps = BTreeMap::new();
    let mut note = |node: &Node<'_>| {
        stamps.insert(node.path.to_owned(), Stamp::of(&node.stat, overlay.upper.shift()));
        Ok(Next::Enter)
    };
    walk::contents(overlay.upper.as_fd(), Path::new("/"), &mut note).doing("list the sandbox's files")?;

    // Before Linux 6.13 file times move in ticks, and a write within the same tick would go unnoticed.
    let newest = stamps
        .values()
        .filter_map(|stamp| if let Stamp::Other { changed, .. } = stamp { Some(*changed) } else { None })
        .max();
    for _ in 0..20 {
        let now = rustix::time::clock_gettime(ClockId::RealtimeCoarse);
        if newest < Some((now.tv_sec, now.tv_nsec.cast_unsigned())) {
            break;
        }
        std::thread::sleep(std::time::Duration::from_micros(500));
    }
    Ok(Stamps(stamps))
}

/// Lists the changes, and copies the changed files into `copies`.
pub(crate) fn record(
    overlay: &Overlay,
    baseline: &Stamps,
    copies: &Path,
    mut budget: Budget,
) -> Result<Changes, Error> {
    let image = Image::open(overlay)?;
    let before = |path: &Path| match baseline.0.get(path) {
        Some(stamp) => Some(*stamp).filter(|stamp| *stamp != Stamp::Deleted),
        None => image.stamp(path),
    };
    let mut copies = CopyFolder { from: Path::new("/"), copies };
    let mut recorder = Recorder::new(&mut budget, &mut copies);
    let (mut changed, mut seen) = (BTreeMap::new(), HashSet::new());
    let mut note = |node: &Node<'_>| {
        let stamp = Stamp::of(&node.stat, overlay.upper.shift());
        let change = match (before(node.path), stamp) {
            (None, Stamp::Deleted) => None,
            (None, _) => Some(ChangeKind::Added),
            (Some(_), Stamp::Deleted) => Some(ChangeKind::Deleted),
            (Some(earlier), _) => (earlier != stamp).then_some(ChangeKind::Modified),
        };
        changed.extend(change.map(|change| (node.path.to_owned(), change)));
        if baseline.0.contains_key(node.path) {
            seen.insert(node.path.to_owned());
        }
        let kind = match stamp {
            Stamp::Deleted => Some(EntryKind::Deleted),
            Stamp::Directory { .. } => {
                Some(EntryKind::Directory { replaces: walk::open_dir(node.parent, node.name).is_ok_and(is_opaque) })
            }
            Stamp::Other { .. } => kind_of(node),
        };
        // A folder made anew hides the image's files with no mark for each.
        if kind == Some(EntryKind::Directory { replaces: true }) && !baseline.0.contains_key(node.path) {
            let gone = image.names(node.path).into_iter().filter(|path| overlay.upper.literal(path).is_none());
            changed.extend(gone.map(|path| (path, ChangeKind::Deleted)));
        }
        if let Some(kind) = kind {
            recorder.record(node, kind)?;
        }
        Ok(if recorder.overflowed && recorder.is_full() { Next::Stop } else { Next::Enter })
    };
    let end = walk::contents(overlay.upper.as_fd(), Path::new("/"), &mut note).doing("store the changed files")?;
    if end != Next::Stop {
        let gone = baseline.0.iter().filter(|(path, stamp)| **stamp != Stamp::Deleted && !seen.contains(*path));
        changed.extend(gone.map(|(path, _)| (path.clone(), ChangeKind::Deleted)));
    }
    let changed = changed.into_iter().map(|(path, change)| Change { path: RawPath(path), change }).collect();
    for entry in &mut recorder.entries {
        overlay.upper.shift().entry_to_sandbox(entry);
    }
    Ok(Changes { changed, complete: !recorder.overflowed, entries: recorder.entries })
}

/// The lower layers, top first. On disk their files have the sandbox's own ids.
struct Image(Vec<Tree>);

impl Image {
    fn open(overlay: &Overlay) -> Result<Self, Error> {
        overlay.layers.iter().rev().map(|layer| open_tree(layer)).collect::<Result<_, _>>().map(Self)
    }

    fn stamp(&self, path: &Path) -> Option<Stamp> {
        let hides = |layer: &Tree, above: &Path| {
            layer.literal(above).is_some_and(|stat| {
                !FileType::from_raw_mode(stat.st_mode).is_dir() || layer.dir(above).is_ok_and(is_opaque)
            })
        };
        let (depth, stat) = self.0.iter().enumerate().find_map(|(depth, layer)| Some((depth, layer.literal(path)?)))?;
        let hidden = self.0[..depth].iter().any(|layer| path.ancestors().skip(1).any(|above| hides(layer, above)));
        Some(Stamp::of(&stat, IdShift::default())).filter(|stamp| !hidden && *stamp != Stamp::Deleted)
    }

    fn names(&self, dir: &Path) -> Vec<PathBuf> {
        let names = self.0.iter().filter_map(|layer| walk::names(layer.dir(dir).ok()?).ok()).flatten();
        names.map(|name| dir.join(name)).filter(|path| self.stamp(path).is_some()).collect()
    }
}
