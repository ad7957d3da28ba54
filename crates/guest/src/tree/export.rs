//! Taking one file or tree out of a sandbox, for a grader that must not trust it.
//!
//! sealrun reads with more rights than the agent has, and the grader has files that the agent may not see. So a link
//! that was made in the sandbox is never followed, and is passed on only if it stays among the exported paths.

use std::io;
use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::FileType;

use super::snapshot::{Budget, Copies, Entry, EntryKind, RawPath, Recorder, copy_of, kind_of};
use super::walk::{self, Next, Node};
use super::{MAX_LINKS, Tree, reversed_parts};

const MAX_REPORTED: usize = 100;

pub struct Selection<'a> {
    /// An absolute path in the sandbox.
    pub source: &'a Path,
    /// Picks the paths to leave out.
    pub exclude: &'a dyn Fn(&Path) -> bool,
    /// The absolute paths into which a link may lead.
    pub link_targets: &'a [PathBuf],
    /// Whether a link was made in the sandbox. Any other is the image's own, and is trusted.
    pub made_here: &'a dyn Fn(&Path) -> bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Exported {
    /// Empty when nothing could be taken from the source.
    pub entries: Vec<Entry>,
    /// The first hundred paths that were refused.
    pub skipped: Vec<Skipped>,
    /// False when something did not fit the budget.
    pub complete: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Skipped {
    pub path: RawPath,
    pub reason: String,
}

impl Exported {
    /// Takes away whatever would raise the rights of a program.
    pub fn disarm(&mut self) {
        for entry in &mut self.entries {
            entry.mode &= !0o6000;
            entry.xattrs.remove(super::xattrs::CAPABILITY);
        }
    }
}

impl Tree {
    pub fn export(
        &self,
        request: &Selection<'_>,
        budget: &mut Budget,
        copies: &mut dyn Copies,
    ) -> io::Result<Exported> {
        let mut skipped = Vec::new();
        let mut skip = |path: &Path, reason: String| {
            if skipped.len() < MAX_REPORTED {
                skipped.push(Skipped { path: RawPath(path.into()), reason });
            }
        };
        let real = match follow_image_links(self, request.made_here, request.source) {
            Ok(real) => real,
            Err(link) => {
                skip(
                    request.source,
                    format!("its path goes through the link {}, which was not followed", link.display()),
                );
                return Ok(Exported { entries: Vec::new(), skipped, complete: true });
            }
        };
        let mut recorder = Recorder::new(budget, copies);
        let mut take = |node: &Node<'_>| {
            if (request.exclude)(node.path) {
                return Ok(Next::Skip);
            }
            let made_here = || (request.made_here)(&copy_of(node.path, request.source, &real));
            match kind_of(node) {
                _ if node.too_long() => {
                    skip(node.path, format!("its path is over {} bytes long", walk::MAX_PATH_BYTES));
                }
                Some(EntryKind::Link { target })
                    if !stays_inside(node.path, &target.0, request.link_targets) && made_here() =>
                {
                    skip(
                        node.path,
                        format!("it is a link to {}, outside the artifacts, and was not followed", target.0.display()),
                    );
                }
                Some(EntryKind::Fifo | EntryKind::Socket) | None => skip(node.path, "it is a special file".into()),
                Some(kind) => recorder.record(node, kind)?,
            }
            Ok(if recorder.overflowed && recorder.is_full() { Next::Stop } else { Next::Enter })
        };
        let walked = match real.parent().zip(real.file_name()) {
            None => walk::contents(self.as_fd(), request.source, &mut take),
            Some((parent, name)) => match self.literal_dir(parent) {
                Some(dir) => walk::tree(dir.as_fd(), name, request.source, &mut take),
                None => Ok(Next::Skip),
            },
        };
        walked?;

        let mut exported = Exported { entries: recorder.entries, skipped, complete: !recorder.overflowed };
        for entry in &mut exported.entries {
            self.shift.entry_to_sandbox(entry);
        }
        exported.disarm();
        Ok(exported)
    }
}

/// The path with the image's links resolved, or the first other link on the way to its last name.
fn follow_image_links(files: &Tree, is_new: &dyn Fn(&Path) -> bool, path: &Path) -> Result<PathBuf, PathBuf> {
    let (mut real, mut pending, mut followed) = (PathBuf::from("/"), reversed_parts(path), 0);
    while let Some(part) = pending.pop() {
        if part == Path::new("..") {
            real.pop();
            continue;
        }
        let next: PathBuf = real.join(&part).components().collect();
        let is_link = files.literal(&next).is_some_and(|stat| FileType::from_raw_mode(stat.st_mode).is_symlink());
        let made_here = is_link && is_new(&next);
        if !is_link || (made_here && pending.is_empty()) {
            real = next;
            continue;
        }
        followed += 1;
        let target = files.literal_dir(&real).and_then(|dir| rustix::fs::readlinkat(dir, &part, Vec::new()).ok());
        match target.and_then(|target| target.into_string().ok()) {
            Some(target) if !made_here && followed <= MAX_LINKS => pending.extend(reversed_parts(Path::new(&target))),
            _ => return Err(next),
        }
    }
    Ok(real)
}

fn stays_inside(link: &Path, target: &Path, allowed: &[PathBuf]) -> bool {
    let mut place = link.parent().unwrap_or(link).to_owned();
    let mut descended = false;
    for part in target.components() {
        match part {
            // After a name, which may itself be a link, there is no telling where `..` leads.
            Component::ParentDir if descended => return false,
            Component::ParentDir => drop(place.pop()),
            Component::CurDir => {}
            Component::Normal(_) => {
                descended = true;
                place.push(part);
            }
            Component::RootDir | Component::Prefix(_) => place.push(part),
        }
    }
    allowed.iter().any(|root| place.starts_with(root))
}
