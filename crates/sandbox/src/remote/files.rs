//! A container's files, through its guest.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use sealrun_guest::link::broken;
use sealrun_guest::message::{Area, BATCH_BYTES, MAX_LISTED, Piece, Request, Work, file_pieces};
use sealrun_guest::tree::{Sight, Upload, each_upload};
use sealrun_guest::wire::{Bytes, Wire};

use super::intake::{Intake, require_below};
use super::peer::Peer;
use crate::error::{Doing, Error};
use crate::scratch::{Folder, Scratch};
use crate::{Budget, Changes, Entry, EntryKind, Export, Exported, Seen, Surveyor, User};

/// A survey that opens one file gets those after it too, up to this much.
const FETCH: Budget = Budget { bytes: 4 << 20, entries: 400 };
const ROOMY: Budget = Budget { bytes: 16 << 30, entries: MAX_LISTED };

#[derive(Debug, Clone)]
pub(crate) struct Files {
    pub(super) peer: Arc<Peer>,
    pub(super) area: Area,
    /// `None` for the work that makes the sandbox ready.
    pub(super) ready: Option<Arc<OnceLock<Result<(), Error>>>>,
    pub(super) scratch: Arc<Scratch>,
}

impl Files {
    pub(super) fn of(&self, area: Area) -> Self {
        Self { area, ..self.clone() }
    }

    pub(super) fn wait(&self) -> Result<(), Error> {
        self.ready.as_ref().map_or(Ok(()), |ready| ready.wait().as_ref().copied().map_err(Error::again))
    }

    pub(super) fn ask<T: Wire>(&self, work: Work) -> io::Result<T> {
        self.ask_for(work, &mut |_| Err(broken("it sent what was not asked for")))
    }

    fn ask_for<T: Wire>(&self, work: Work, each: &mut dyn FnMut(Piece) -> io::Result<()>) -> io::Result<T> {
        self.wait().map_err(io::Error::other)?;
        self.peer.ask_for(Request::Files { area: self.area, work }, each)
    }

    /// Sends the pieces that `make` gives, in as few calls as will hold them.
    fn put(&self, make: impl FnOnce(&mut dyn FnMut(Piece) -> io::Result<()>) -> io::Result<()>) -> io::Result<()> {
        let (mut batch, mut is_empty) = (Vec::new(), true);
        make(&mut |piece| {
            is_empty = false;
            batch.append(&mut piece.encode());
            if batch.len() < 4 * BATCH_BYTES {
                return Ok(());
            }
            self.ask(Work::Put { pieces: Bytes(std::mem::take(&mut batch)), last: false })
        })?;
        if is_empty { Ok(()) } else { self.ask(Work::Put { pieces: Bytes(batch), last: true }) }
    }

    pub(crate) fn exists(&self, path: &Path) -> bool {
        self.ask(Work::Exists { path: path.into() }).unwrap_or(false)
    }

    pub(crate) fn is_folder(&self, path: &Path) -> bool {
        self.ask(Work::IsFolder { path: path.into() }).unwrap_or(false)
    }

    pub(crate) fn stamp(&self, path: &Path) -> Option<(u64, i64)> {
        self.ask(Work::Stamp { path: path.into() }).ok()?
    }

    pub(crate) fn read(&self, path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let mut contents = Vec::new();
        let too_much = || broken("its guest sent more than was asked for");
        let found: bool = self.ask_for(Work::Read { path: path.into(), limit }, &mut |piece| {
            match piece {
                Piece::File { size, .. } if size <= limit => {
                    contents.resize(usize::try_from(size).map_err(|_| too_much())?, 0);
                }
                Piece::Data { offset, bytes } => {
                    let place =
                        usize::try_from(offset).ok().and_then(|at| contents.get_mut(at..)?.get_mut(..bytes.0.len()));
                    place.ok_or_else(too_much)?.copy_from_slice(&bytes.0);
                }
                _ => return Err(too_much()),
            }
            Ok(())
        })?;
        Ok(found.then_some(contents))
    }

    pub(crate) fn write(&self, path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
        self.put(|send| {
            send(Piece::File { path: path.into(), size: bytes.len() as u64, mode })?;
            let mut chunks = (0..).step_by(BATCH_BYTES).zip(bytes.chunks(BATCH_BYTES));
            chunks.try_for_each(|(offset, chunk)| send(Piece::Data { offset, bytes: Bytes(chunk.into()) }))
        })
    }

    pub(crate) fn make_dir(&self, path: &Path) -> io::Result<()> {
        self.put(|send| send(Piece::Folder { path: path.into() }))
    }

    pub(crate) fn upload(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.put(|send| {
            each_upload(from, to, &mut |path, upload| match upload {
                Upload::Folder => send(Piece::Folder { path: path.into() }),
                Upload::Link(target) => send(Piece::Link { path: path.into(), target }),
                Upload::File(file, mode) => send_file(path, file, mode, send),
            })
        })
    }

    /// Copies in programs of the host.
    pub(super) fn install(&self, tools: &[(PathBuf, &'static str)]) -> Result<(), Error> {
        for (file, at) in tools {
            // Only a link is among the sandbox's changes.
            let copy = Path::new(super::TOOL_FOLDER).join(Path::new(at).file_name().unwrap_or_default());
            let put = self.put(|send| {
                send_file(&copy, &File::open(file)?, 0o755, send)?;
                send(Piece::Link { path: at.into(), target: copy })
            });
            put.doing(format_args!("copy {} into the sandbox", file.display()))?;
        }
        Ok(())
    }

    pub(crate) fn give(&self, path: &Path, user: &User) -> io::Result<()> {
        self.ask(Work::Give { path: path.into(), user: user.clone() })
    }

    pub(crate) fn remove_except(&self, path: &Path, keep: &dyn Fn(&Path) -> bool) -> io::Result<()> {
        if keep(path) {
            return Ok(());
        }
        self.pick(path, &|path, _| keep(path))?;
        self.ask(Work::Remove { path: path.into() })
    }

    pub(crate) fn restore(&self, entries: &[Entry], from: &Path, copies: &Path) -> io::Result<()> {
        self.put(|send| {
            for entry in entries {
                match entry.kind {
                    EntryKind::File { size } => {
                        send_file(&entry.path.0, &entry.open_copy(size, from, copies)?, 0o600, send)?;
                    }
                    _ => send(Piece::Entry { entry: entry.clone() })?,
                }
            }
            let mut standing = entries.iter().rev().filter(|entry| entry.kind != EntryKind::Deleted);
            standing.try_for_each(|entry| send(Piece::Attributes { entry: entry.clone() }))
        })
    }

    /// Returns whether that was all.
    fn list(&self, from: &Path, inside: bool, user: &User, each: &mut dyn FnMut(Sight)) -> io::Result<bool> {
        let mut room = 0..MAX_LISTED;
        self.ask_for(Work::List { from: from.into(), user: user.clone(), inside }, &mut |piece| match piece {
            Piece::Sight { sight } if room.next().is_some() => {
                require_below(&sight.path, from)?;
                sight.link_target.as_deref().map(Path::new).map(super::intake::require_short).transpose()?;
                each(sight);
                Ok(())
            }
            _ => Err(broken("its guest sent more than was asked for")),
        })
    }

    /// Tells the guest which paths below `from` its next removal or export is to treat apart.
    pub(super) fn pick(&self, from: &Path, picks: &dyn Fn(&Path, bool) -> bool) -> io::Result<()> {
        let mut picked: Vec<PathBuf> = picks(from, true).then(|| from.into()).into_iter().collect();
        self.list(from, true, &User::root(), &mut |sight| {
            if !picked.last().is_some_and(|last| sight.path.starts_with(last)) && picks(&sight.path, sight.is_dir) {
                picked.push(sight.path);
            }
        })?;
        self.put(|send| picked.into_iter().try_for_each(|path| send(Piece::Pick { path })))
    }

    pub(super) fn changes(&self, baseline: Option<usize>, copies: &Path, budget: Budget) -> io::Result<Changes> {
        let mut intake = Intake::new(Path::new("/"), copies, budget);
        let complete = self.ask_for(Work::Changes { baseline, budget }, &mut |piece| intake.take(piece))?;
        Ok(Changes { changed: intake.changed, entries: intake.entries, complete })
    }

    pub(super) fn export(&self, request: &Export<'_>, only_picked: bool, budget: &mut Budget) -> io::Result<Exported> {
        let source = request.source.into();
        let link_targets = request.link_targets.iter().map(Into::into).collect();
        let mut intake = Intake::new(request.source, request.copy, *budget);
        let work = Work::Export { source, link_targets, only_picked, budget: *budget };
        let (left, complete): (Budget, bool) = self.ask_for(work, &mut |piece| intake.take(piece))?;
        *budget = Budget { bytes: left.bytes.min(budget.bytes), entries: left.entries.min(budget.entries) };
        let mut exported = Exported { entries: intake.entries, skipped: intake.skipped, complete };
        // A running process may have made more since the paths were picked.
        let is_excluded =
            |path: &Path| path.ancestors().take_while(|above| above.starts_with(request.source)).any(request.exclude);
        exported.entries.retain(|entry| !is_excluded(&entry.path.0));
        exported.disarm();
        Ok(exported)
    }

    pub(crate) fn copy_out(&self, source: &Path, copy: &Path) -> Result<(), Error> {
        let exported =
            self.export(&Export { source, copy, exclude: &|_| false, link_targets: &[] }, false, &mut { ROOMY });
        exported.map(drop).doing(format_args!("copy {} out of the sandbox", source.display()))
    }

    pub(crate) fn survey(&self, from: &Path, inside: bool, user: &User, visit: &mut Surveyor<'_>) -> Result<(), Error> {
        let (action, mut sights) = (format!("read {} in the sandbox", from.display()), Vec::new());
        if !self.list(from, inside, user, &mut |sight| sights.push(sight)).doing(&action)? {
            return Err(io::Error::other(format!("it holds over {MAX_LISTED} files"))).doing(&action);
        }
        let (fetched, failure) = (RefCell::new(None::<(Range<usize>, Folder)>), RefCell::new(None));
        let mut passed: Option<&Path> = None;
        for (index, sight) in sights.iter().enumerate() {
            if passed.is_some_and(|folder| sight.path.starts_with(folder)) {
                continue;
            }
            let open = || {
                let mut fetched = fetched.borrow_mut();
                if sight.readable && !fetched.as_ref().is_some_and(|(range, _)| range.contains(&index)) {
                    *fetched = self.fetch(&sights, index).map_err(|error| failure.replace(Some(error))).ok();
                }
                let (range, folder) = fetched.as_ref().filter(|_| sight.readable)?;
                let number = sights[range.start..index].iter().filter(|sight| sight.readable).count();
                File::open(folder.0.join(number.to_string())).ok()
            };
            if !visit(&Seen { sight, open: &open }) {
                passed = Some(&sight.path);
            }
            failure.take().map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    /// Copies the readable files from `first` on into a new folder, numbered from 0.
    fn fetch(&self, sights: &[Sight], first: usize) -> Result<(Range<usize>, Folder), Error> {
        let (mut files, mut bytes, mut end) = (Vec::new(), 0_u64, first);
        for sight in &sights[first..] {
            if sight.readable {
                if !files.is_empty() && (bytes.saturating_add(sight.size) > FETCH.bytes || files.len() == FETCH.entries)
                {
                    break;
                }
                bytes = bytes.saturating_add(sight.size);
                files.push((sight.path.clone().into(), sight.size));
            }
            end += 1;
        }
        let folder = self.scratch.folder()?.0;
        let mut intake =
            Intake::new(Path::new("/"), &folder.0, Budget { bytes: bytes.min(ROOMY.bytes), entries: files.len() });
        let fetched = self.ask_for::<()>(Work::Fetch { files }, &mut |piece| intake.take(piece));
        fetched.doing(format_args!("read {} in the sandbox", sights[first].path.display()))?;
        Ok((first..end, folder))
    }
}

fn send_file(path: &Path, file: &File, mode: u32, send: &mut dyn FnMut(Piece) -> io::Result<()>) -> io::Result<()> {
    let size = file.metadata()?.len();
    send(Piece::File { path: path.into(), size, mode })?;
    file_pieces(file, size, send)
}
