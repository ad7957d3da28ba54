//! What has changed in a container, found by comparing each file's change time, which no command can set.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FileType, Stat};
use rustix::time::ClockId;

use crate::tree::walk::{self, Next, Node};
use crate::tree::{ChangeKind, Recorder, Tree, kind_of};

/// Nanoseconds on the clock that stamps files.
pub(super) type Moment = i64;

#[allow(clippy::cast_possible_wrap, reason = "it is under a billion")]
pub(super) fn changed_at(stat: &Stat) -> Moment {
    stat.st_ctime.saturating_mul(1_000_000_000).saturating_add(stat.st_ctime_nsec as i64)
}

#[allow(clippy::cast_possible_wrap, reason = "it is under a billion")]
fn written_at(stat: &Stat) -> Moment {
    stat.st_mtime.saturating_mul(1_000_000_000).saturating_add(stat.st_mtime_nsec as i64)
}

pub(super) fn now() -> Moment {
    let now = rustix::time::clock_gettime(ClockId::RealtimeCoarse);
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stamp {
    /// A folder's times change with its contents, which are judged on their own.
    Directory { mode: u32, uid: u32, gid: u32 },
    /// The inode tells apart two files of the image that have changed places with their folders.
    Other { inode: u64, changed: Moment },
}

impl Stamp {
    pub(super) fn of(path: &Path, stat: &Stat) -> Self {
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => Self::Directory { mode: stat.st_mode, uid: stat.st_uid, gid: stat.st_gid },
            // Docker sets their owner again whenever a container joins.
            _ if super::is_the_engines(path) => {
                Self::Other { inode: stat.st_size.cast_unsigned(), changed: written_at(stat) }
            }
            _ => Self::Other { inode: stat.st_ino, changed: changed_at(stat) },
        }
    }
}

pub(super) type Hidden = fn(&Path) -> bool;

pub(super) fn scan(tree: &Tree, hidden: Hidden, visit: &mut walk::Visitor<'_>) -> io::Result<Next> {
    let mut each = |node: &Node<'_>| if hidden(node.path) { Ok(Next::Skip) } else { visit(node) };
    walk::contents(tree.as_fd(), Path::new("/"), &mut each)
}

pub(super) struct Ledger {
    hidden: Hidden,
    opened: Moment,
    /// Each path as it was at first, with its place in the walk.
    image: HashMap<Box<OsStr>, (Stamp, usize)>,
    /// How each differs from the image. `None` is a path that had gone.
    baselines: Vec<HashMap<OsString, Option<Stamp>>>,
}

impl Ledger {
    /// Takes the tree as it is now for the image.
    pub(super) fn open(tree: &Tree, hidden: Hidden) -> io::Result<Self> {
        let (mut image, mut newest) = (HashMap::new(), 0);
        scan(tree, hidden, &mut |node| {
            newest = newest.max(changed_at(&node.stat));
            image.insert(node.path.as_os_str().into(), (Stamp::of(node.path, &node.stat), image.len()));
            Ok(Next::Enter)
        })?;
        wait_past(newest);
        Ok(Self { hidden, opened: now(), image, baselines: Vec::new() })
    }

    fn original(&self, path: &Path) -> Option<Stamp> {
        self.image.get(path.as_os_str()).map(|(stamp, _)| *stamp)
    }

    pub(super) fn is_new(&self, path: &Path, stat: &Stat) -> bool {
        self.original(path) != Some(Stamp::of(path, stat))
    }

    /// Walks the tree. Returns the image's paths that it did not meet, unless it was stopped.
    fn walk(&self, tree: &Tree, visit: &mut walk::Visitor<'_>) -> io::Result<Option<Vec<&Path>>> {
        let mut met = vec![false; self.image.len()];
        let end = scan(tree, self.hidden, &mut |node| {
            if let Some((_, index)) = self.image.get(node.path.as_os_str()) {
                met[*index] = true;
            }
            visit(node)
        })?;
        let missing = self.image.iter().filter(|(_, (_, index))| !met[*index]).map(|(path, _)| Path::new(&**path));
        Ok((end != Next::Stop).then(|| missing.collect()))
    }

    /// It needs no walk if the caller knows all the paths that have been `written` since the ledger was opened.
    pub(super) fn baseline(&mut self, tree: &Tree, written: Option<&[PathBuf]>) -> io::Result<usize> {
        let (mut differing, mut newest) = (HashMap::new(), 0);
        let mut note = |path: &Path, stat: &Stat| {
            if self.is_new(path, stat) {
                newest = newest.max(changed_at(stat));
                differing.insert(path.as_os_str().to_owned(), Some(Stamp::of(path, stat)));
            }
        };
        // A path that leads through a link, or has taken a folder's place, has changed others.
        let look = |path: &Path| {
            let stat = tree.literal(path).filter(|_| path.components().all(|part| part != Component::ParentDir))?;
            let was_folder = matches!(self.original(path), Some(Stamp::Directory { .. }));
            (!was_folder || FileType::from_raw_mode(stat.st_mode).is_dir())
                .then(|| (Path::new("/").join(path).components().collect::<PathBuf>(), stat))
        };
        let known = written.and_then(|paths| {
            let all: HashSet<&Path> = paths.iter().flat_map(|path| path.ancestors()).collect();
            all.into_iter()
                .filter(|path| path.file_name().is_some() && !(self.hidden)(path))
                .map(look)
                .collect::<Option<Vec<_>>>()
        });
        if let Some(known) = known {
            for (path, stat) in &known {
                note(path, stat);
            }
        } else {
            let gone = self.walk(tree, &mut |node| {
                note(node.path, &node.stat);
                Ok(Next::Enter)
            })?;
            differing.extend(gone.into_iter().flatten().map(|path| (path.as_os_str().to_owned(), None)));
        }
        wait_past(newest);
        self.baselines.push(differing);
        Ok(self.baselines.len() - 1)
    }

    /// Records all that differs from the image, and returns what changed after the baseline.
    pub(super) fn changes(
        &self,
        tree: &Tree,
        baseline: Option<usize>,
        recorder: &mut Recorder<'_>,
    ) -> io::Result<BTreeMap<PathBuf, ChangeKind>> {
        let empty = HashMap::new();
        let baseline = baseline.and_then(|index| self.baselines.get(index)).unwrap_or(&empty);
        let (mut changed, mut seen) = (BTreeMap::new(), HashSet::new());
        let gone = self.walk(tree, &mut |node| {
            let (path, stamp) = (node.path, Stamp::of(node.path, &node.stat));
            let noted = baseline.get_key_value(path.as_os_str());
            seen.extend(noted.map(|(path, _)| path));
            match noted.map_or_else(|| self.original(path), |(_, stamp)| *stamp) {
                None => drop(changed.insert(path.to_owned(), ChangeKind::Added)),
                Some(earlier) if earlier != stamp => drop(changed.insert(path.to_owned(), ChangeKind::Modified)),
                Some(_) => {}
            }
            if (self.is_new(path, &node.stat) || (node.kind().is_dir() && changed_at(&node.stat) >= self.opened))
                && let Some(kind) = kind_of(node)
            {
                recorder.record(node, kind)?;
            }
            Ok(if recorder.overflowed && recorder.is_full() { Next::Stop } else { Next::Enter })
        })?;
        let Some(mut gone) = gone else { return Ok(changed) };
        gone.sort();
        // Only the top of what has gone is named.
        for path in gone.into_iter().filter(|path| path.parent().is_some_and(|parent| tree.is_folder(parent))) {
            recorder.record_deleted(path);
            if !baseline.contains_key(path.as_os_str()) {
                changed.insert(path.into(), ChangeKind::Deleted);
            }
        }
        let dropped = baseline.iter().filter(|(path, stamp)| stamp.is_some() && !seen.contains(path));
        changed.extend(dropped.map(|(path, _)| (path.into(), ChangeKind::Deleted)));
        Ok(changed)
    }
}

/// Before Linux 6.13 file times move in ticks, and a write within the same tick would go unnoticed.
pub(super) fn wait_past(moment: Moment) {
    for _ in 0..40 {
        if now() > moment {
            break;
        }
        std::thread::sleep(Duration::from_micros(500));
    }
}
