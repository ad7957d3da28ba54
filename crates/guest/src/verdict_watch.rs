//! Finding out what other users than the grader's do in `/logs/verifier`.
//!
//! The folder is sticky, so they cannot touch the grader's own entries. But one of them could make a name first, have
//! the grader read it, and delete it again. A listing at the end would miss that, so every name is followed with inotify.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{FileType, Stat};

use crate::message::ForeignEntry;
use crate::tree::{Tree, walk};

/// Anyone may add a name. No script would choose this mode, so a `chmod` of the grader's own shows.
const OPEN: u32 = 0o1733;
const CLOSED: u32 = 0o700;
const MAX_REPORTED: usize = 100;
/// A process that never stops making events cannot hold the caller for longer than this many take.
const EVENTS_PER_LOOK: usize = 20_000;

pub(crate) struct VerdictWatch {
    events: OwnedFd,
    /// The grader's user, and the sandbox's root, by the ids that this process sees.
    owner: u32,
    root: u32,
    present: HashMap<OsString, History>,
    /// Entries that are between the two events of a rename, by its cookie.
    moving: HashMap<u32, (OsString, History)>,
    /// For each name to report, whether it can have swayed the grader.
    findings: BTreeMap<OsString, bool>,
}

#[derive(Default)]
struct History {
    /// `None` until its owner has been seen.
    is_foreign: Option<bool>,
    was_opened: bool,
    was_read: bool,
}

impl AsFd for VerdictWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

impl VerdictWatch {
    /// Opens the folder to other users.
    pub(crate) fn open(folder: &Tree, root: u32) -> io::Result<Self> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let uses = WatchFlags::OPEN | WatchFlags::ACCESS | WatchFlags::CLOSE_NOWRITE | WatchFlags::EXCL_UNLINK;
        inotify::add_watch(&events, format!("/proc/self/fd/{}", folder.as_fd().as_raw_fd()), names | uses)?;
        let owner = stat_of(folder)?.st_uid;
        rustix::fs::fchmod(folder, walk::permissions(OPEN))?;
        Ok(Self { events, owner, root, present: HashMap::new(), moving: HashMap::new(), findings: BTreeMap::new() })
    }

    pub(crate) fn look(&mut self, folder: &Tree) {
        self.read_events();
        let mut owners = HashMap::new();
        for (name, _) in self.present.iter().filter(|(_, history)| history.is_foreign.is_none()) {
            owners.extend(folder.literal(&Path::new("/").join(name)).map(|stat| (name.clone(), stat.st_uid)));
        }
        // What was seen under a name that has changed hands meanwhile may have been its next holder.
        for name in self.read_events() {
            owners.remove(&name);
        }
        for (name, owner) in owners {
            let is_foreign = owner != self.root && owner != self.owner;
            self.present.entry(name).and_modify(|history| history.is_foreign = Some(is_foreign));
        }
    }

    /// Returns the names that were made, removed or renamed.
    fn read_events(&mut self) -> Vec<OsString> {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(&self.events, &mut buffer);
        let mut events = Vec::new();
        while (events.len() < EVENTS_PER_LOOK || !reader.is_buffer_empty())
            && let Ok(event) = reader.next()
        {
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())).unwrap_or_default();
            events.push((event.events(), event.cookie(), name.to_owned()));
        }

        let mut changed = Vec::new();
        for (what, cookie, name) in events {
            if what.contains(ReadFlags::QUEUE_OVERFLOW) {
                self.report(OsStr::new("*"), true);
            } else if what.intersects(ReadFlags::OPEN | ReadFlags::ACCESS | ReadFlags::CLOSE_NOWRITE) {
                if let Some(history) = self.present.get_mut(&name) {
                    history.was_opened = true;
                    history.was_read |= !what.contains(ReadFlags::OPEN);
                }
            } else {
                let earlier = self.present.remove(&name);
                if what.contains(ReadFlags::MOVED_FROM) {
                    self.moving.extend(earlier.map(|history| (cookie, (name.clone(), history))));
                } else if let Some(history) = earlier {
                    self.note_removal(&name, &history);
                }
                if what.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
                    let history = self.moving.remove(&cookie).map(|(_, history)| history);
                    self.present.insert(name.clone(), history.unwrap_or_default());
                }
                changed.push(name);
            }
        }
        changed
    }

    fn note_removal(&mut self, name: &OsStr, history: &History) {
        // One that went before its owner was seen is harmless if it was only written. A link is never opened.
        if history.is_foreign.unwrap_or(history.was_read || !history.was_opened) {
            self.report(name, true);
        }
    }

    fn report(&mut self, name: &OsStr, may_have_swayed: bool) {
        *self.findings.entry(name.into()).or_default() |= may_have_swayed;
        if self.findings.len() > MAX_REPORTED {
            self.findings.pop_last();
            self.findings.insert("*".into(), true);
        }
    }

    /// Closes the folder again. Nothing is reported if the grader has itself given it to other users.
    pub(crate) fn close(&mut self, folder: &Tree) -> io::Result<Vec<ForeignEntry>> {
        let at_end = stat_of(folder)?;
        rustix::fs::fchmod(folder, walk::permissions(CLOSED))?;
        let mode = walk::mode_of(&at_end);
        if (mode != OPEN && mode & 0o022 != 0) || at_end.st_uid != self.owner {
            return Ok(Vec::new());
        }
        self.look(folder);
        for (name, history) in std::mem::take(&mut self.moving).into_values() {
            self.note_removal(&name, &history);
        }
        // Where anyone may link to any file, a second name for one of the grader's proves nothing.
        let links_are_safe = std::fs::read("/proc/sys/fs/protected_hardlinks").is_ok_and(|setting| setting != b"0\n");
        for name in walk::names(folder)? {
            let Some(stat) = folder.literal(&Path::new("/").join(&name)) else { continue };
            let is_file = FileType::from_raw_mode(stat.st_mode).is_file();
            let history = self.present.remove(&name).unwrap_or_default();
            let is_foreign =
                history.is_foreign == Some(true) || (stat.st_uid != self.root && stat.st_uid != self.owner);
            let is_linked = is_file && stat.st_nlink > 1;
            if is_foreign || (is_linked && !links_are_safe) {
                self.report(&name, history.was_read || !is_file);
            }
        }
        let findings = std::mem::take(&mut self.findings).into_iter();
        Ok(findings
            .map(|(name, may_have_swayed)| ForeignEntry { name: name.to_string_lossy().into(), may_have_swayed })
            .collect())
    }
}

fn stat_of(folder: &Tree) -> io::Result<Stat> {
    Ok(folder.literal(Path::new("/")).ok_or(io::ErrorKind::NotFound)?)
}
