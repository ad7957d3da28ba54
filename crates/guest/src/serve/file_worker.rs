//! The thread that works on files, one call at a time.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::ledger::{self, Hidden, Ledger, Moment};
use super::mirror::Mirror;
use super::watch::Watch;
use super::{Mailbox, TESTS, VERDICT, answer, is_mounted, is_the_graders, join, launcher, spawn};
use crate::link::Link;
use crate::message::{Area, BATCH_BYTES, MAX_LISTED, Part, Piece, Request, Terms, ToHost, Work, file_pieces};
use crate::tree::walk::{self, Next};
use crate::tree::{Budget, Copies, Recorder, Selection, Tree, User};
use crate::wire::{Bytes, Wire};

const MIRROR_PAUSE: Duration = Duration::from_millis(10);

struct FileWorker {
    link: Arc<Link>,
    launcher: Mailbox<launcher::Order>,
    watch: Arc<Watch>,
    terms: Terms,
    started: Moment,
    root: Arc<Tree>,
    /// A grader's `/tests` and `/logs/verifier`.
    own: Option<[Arc<Tree>; 2]>,
    ledger: Option<Ledger>,
    /// Every path that has been put in the root, until something else may have changed it.
    written: Option<Vec<PathBuf>>,
    /// The file that pieces are being written to.
    filling: Option<File>,
    picked: HashSet<PathBuf>,
    meeting: Option<UnixListener>,
    agent: Option<(Arc<Tree>, OwnedFd)>,
    mirror: Option<Mirror>,
    /// How long to wait between the mirror's rounds, while it follows the agent.
    pause: Option<Duration>,
}

pub(super) fn start(
    link: Arc<Link>,
    launcher: Mailbox<launcher::Order>,
    watch: Arc<Watch>,
) -> io::Result<mpsc::Sender<(u64, Request)>> {
    let (sender, calls) = mpsc::channel();
    spawn(move || {
        let Ok((id, Request::Hello { terms })) = calls.recv() else { return };
        let (mut worker, confined) = match FileWorker::open(link.clone(), launcher, watch, terms) {
            Ok(opened) => opened,
            Err(error) => return answer(&link, id, Err(error)),
        };
        answer(&link, id, Ok(confined.encode()));
        loop {
            match calls.recv_timeout(worker.pause.unwrap_or(Duration::MAX)) {
                Ok((id, request)) => answer(&link, id, worker.call(id, request)),
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    let started = Instant::now();
                    if let Some(mirror) = &mut worker.mirror {
                        mirror.lagged |= mirror.round().is_err();
                    }
                    worker.pause = Some(MIRROR_PAUSE.max(started.elapsed()));
                }
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
        }
    })?;
    Ok(sender)
}

impl FileWorker {
    fn open(
        link: Arc<Link>,
        launcher: Mailbox<launcher::Order>,
        watch: Arc<Watch>,
        mut terms: Terms,
    ) -> io::Result<(Self, bool)> {
        let root = Arc::new(Tree::open(Path::new("/"))?);
        let (part, for_launcher) = (terms.part, terms.clone());
        let confined = launcher.run(|launcher| launcher.settle(for_launcher))?;
        if part != Part::Service {
            make_task_folders(&root, part)?;
        }
        let open = |path: &str| Tree::open(Path::new(path)).map(Arc::new);
        let is_grader = matches!(part, Part::Grader | Part::SharedGrader);
        let own = if is_grader { Some([open(TESTS)?, open(VERDICT)?]) } else { None };
        // A grader's changes are asked for only after a baseline, and seldom.
        let is_agent = matches!(part, Part::Agent | Part::WatchedAgent);
        let ledger = is_agent.then(|| Ledger::open(&root, is_mounted)).transpose()?;
        // A service has run since its container's devices were made.
        let made = || root.literal(Path::new("/dev/null")).map_or(0, |stat| ledger::changed_at(&stat));
        let started = if part == Part::Service { made() } else { ledger::now() };
        // What the agent left running writes to the same files, and is stopped at the first half.
        let allowance = if part == Part::SharedGrader { 2 } else { 1 };
        terms.storage_bytes = terms.storage_bytes.saturating_mul(allowance);
        watch.cover(vec![root.clone()], terms.storage_bytes);
        let (filling, picked, meeting, agent, mirror, pause) = Default::default();
        let worker = Self {
            link,
            launcher,
            watch,
            terms,
            started,
            root,
            own,
            ledger,
            written: is_agent.then(Vec::new),
            filling,
            picked,
            meeting,
            agent,
            mirror,
            pause,
        };
        Ok((worker, confined))
    }

    fn call(&mut self, id: u64, request: Request) -> io::Result<Vec<u8>> {
        match request {
            Request::Files { area, work } => {
                let mut out = Batch { link: self.link.clone(), id, bytes: Vec::new() };
                let value = self.work(area, work, &mut out)?;
                out.flush()?;
                return Ok(value);
            }
            Request::FinishGrading => {
                let taken = self.launcher.run(|launcher| Ok(launcher.grader_run.take()))?;
                let (mut run, folder) = taken.ok_or(io::ErrorKind::NotFound)?;
                let mut out = Batch { link: self.link.clone(), id, bytes: Vec::new() };
                let mut send = |offset, bytes: &[u8]| out.push(&Piece::Data { offset, bytes: Bytes(bytes.into()) });
                let foreign = run.finish(&folder, &mut send)?;
                out.flush()?;
                return Ok(foreign.encode());
            }
            Request::Processes => return Ok(crate::processes::list("/proc".as_ref()).encode()),
            Request::Ports => return Ok(Vec::from_iter(crate::listening_ports("/proc/self")).encode()),
            Request::Expect { name } => self.meeting = Some(join::expect(name)?),
            Request::Offer { name, token } => {
                self.written = None;
                join::offer(&self.root, name, token)?;
                return Ok(self.started.encode());
            }
            Request::Accept { token, started } => {
                let (root, mounts) = join::accept(&self.meeting.take().ok_or(io::ErrorKind::NotConnected)?, token)?;
                (self.agent, self.started) = (Some((Arc::new(root), mounts)), started);
            }
            Request::Join { follow } => self.join(follow)?,
            Request::Lagged => {
                let Some(mirror) = &mut self.mirror else { return Ok(false.encode()) };
                self.pause.map(|_| mirror.round()).transpose()?;
                return Ok(mirror.lagged.encode());
            }
            Request::Leave => {
                self.pause = None;
                self.launcher.run(|_| Ok(launcher::kill_all()))?;
                self.mirror.as_mut().map(Mirror::round).transpose()?;
            }
            _ => return Err(io::ErrorKind::Unsupported.into()),
        }
        Ok(Vec::new())
    }

    fn join(&mut self, follow: bool) -> io::Result<()> {
        match self.agent.take() {
            Some((root, mounts)) if self.terms.privileged => {
                self.launcher.run(move |_| sealrun_init::mounts::enter(mounts.as_fd()))?;
                let own = self.own.iter().flatten().cloned();
                self.watch.cover([root].into_iter().chain(own).collect(), self.terms.storage_bytes);
            }
            Some((root, _)) => self.mirror = Some(Mirror::new(root, self.root.clone(), self.started)?),
            // It has joined before.
            None => {}
        }
        if let Some(mirror) = &mut self.mirror {
            mirror.catch_up()?;
            self.pause = follow.then_some(MIRROR_PAUSE);
        }
        Ok(())
    }

    /// What calls on an area leave alone. On a `local` sandbox these are mounts, which hide what is beneath them.
    fn hidden(&self, area: Area) -> Hidden {
        match area {
            Area::Root if self.own.is_some() => |path| is_mounted(path) || is_the_graders(path),
            Area::Root => is_mounted,
            Area::Tests | Area::Verdict => |_| false,
        }
    }

    fn work(&mut self, area: Area, work: Work, out: &mut Batch) -> io::Result<Vec<u8>> {
        let tree = match (area, &self.own) {
            (Area::Root, _) => self.root.clone(),
            (Area::Tests, Some([tree, _])) | (Area::Verdict, Some([_, tree])) => tree.clone(),
            _ => return Err(io::ErrorKind::NotFound.into()),
        };
        let hidden = self.hidden(area);
        self.written.take_if(|_| matches!(work, Work::Remove { .. } | Work::Give { .. }));
        Ok(match work {
            Work::Exists { path } => tree.exists(&path).encode(),
            Work::IsFolder { path } => tree.is_folder(&path).encode(),
            Work::Stamp { path } => tree.stamp(&path).encode(),
            Work::Read { path, limit } => out.file_at(&tree, &path, &path, limit)?.encode(),
            Work::Fetch { files } => {
                for (index, (path, limit)) in files.iter().enumerate() {
                    out.file_at(&tree, path.as_ref(), format!("/{index}").as_ref(), *limit)?;
                }
                Vec::new()
            }
            Work::Put { pieces, last } => {
                let put = self.put(&tree, area, &pieces.0);
                if last || put.is_err() {
                    self.filling = None;
                }
                put?.encode()
            }
            Work::Remove { path } => {
                let picked = std::mem::take(&mut self.picked);
                tree.remove_except(&path, &|path| hidden(path) || picked.contains(path))?.encode()
            }
            Work::Clear if area == Area::Root => return Err(io::ErrorKind::InvalidInput.into()),
            Work::Clear => {
                walk::names(&*tree)?.iter().try_for_each(|name| walk::remove(tree.as_fd(), name))?;
                tree.give(Path::new("/"), &User::root())?.encode()
            }
            Work::Give { path, user } => tree.give(&path, &user)?.encode(),
            Work::List { from, user, inside } => list(&tree, hidden, &from, &user, inside, out)?.encode(),
            Work::Baseline => match &mut self.ledger {
                Some(ledger) => {
                    let has_launched = self.launcher.run(|launcher| Ok(launcher.has_launched))?;
                    ledger.baseline(&tree, self.written.take().filter(|_| !has_launched).as_deref())?
                }
                None => self.ledger.insert(Ledger::open(&tree, hidden)?).baseline(&tree, Some(&[]))?,
            }
            .encode(),
            Work::Changes { baseline, budget } => self.changes(baseline, budget, out)?.encode(),
            Work::Export { source, link_targets, only_picked, mut budget } => {
                let picked = std::mem::take(&mut self.picked);
                let is_left_out = |path: &Path| {
                    if only_picked { !picked.contains(path) && !tree.is_folder(path) } else { picked.contains(path) }
                };
                let is_new = |path: &Path, stat| match &self.ledger {
                    _ if area != Area::Root => true,
                    Some(ledger) => ledger.is_new(path, &stat),
                    None => ledger::changed_at(&stat) >= self.started,
                };
                let link_targets: Vec<_> = link_targets.into_iter().map(PathBuf::from).collect();
                let selection = Selection {
                    source: &source,
                    exclude: &|path| hidden(path) || is_left_out(path),
                    link_targets: &link_targets,
                    made_here: &|path| tree.literal(path).is_none_or(|stat| is_new(path, stat)),
                };
                let exported = tree.export(&selection, &mut budget, out)?;
                exported.entries.into_iter().try_for_each(|entry| out.push(&Piece::Entry { entry }))?;
                let mut skipped = exported.skipped.into_iter();
                skipped.try_for_each(|skip| out.push(&Piece::Skipped { path: skip.path.0, reason: skip.reason }))?;
                (budget, exported.complete).encode()
            }
            Work::Usage => self.watch.used().encode(),
        })
    }

    fn changes(&self, baseline: Option<usize>, mut budget: Budget, out: &mut Batch) -> io::Result<bool> {
        let ledger = self.ledger.as_ref().ok_or_else(|| io::Error::other("no baseline has been taken"))?;
        let mut recorder = Recorder::new(&mut budget, out);
        let changed = ledger.changes(&self.root, baseline, &mut recorder)?;
        let Recorder { entries, overflowed, .. } = recorder;
        entries.into_iter().try_for_each(|entry| out.push(&Piece::Entry { entry }))?;
        let complete = !overflowed && changed.len() <= MAX_LISTED;
        changed
            .into_iter()
            .take(MAX_LISTED)
            .try_for_each(|(path, change)| out.push(&Piece::Change { path, change }))?;
        Ok(complete)
    }

    fn put(&mut self, tree: &Tree, area: Area, mut pieces: &[u8]) -> io::Result<()> {
        let guarded = area == Area::Root && self.own.is_some();
        while !pieces.is_empty() {
            let piece = Piece::take_from(&mut pieces).ok_or(io::ErrorKind::InvalidData)?;
            let path = match &piece {
                Piece::Data { offset, bytes } => {
                    self.filling.as_ref().map(|file| file.write_all_at(&bytes.0, *offset)).transpose()?;
                    continue;
                }
                Piece::File { path, .. } | Piece::Folder { path } | Piece::Link { path, .. } => path,
                Piece::Entry { entry } | Piece::Attributes { entry } => &entry.path.0,
                Piece::Pick { path } => {
                    self.picked.insert(path.clone());
                    continue;
                }
                _ => return Err(io::ErrorKind::InvalidData.into()),
            };
            self.filling = None;
            self.written.take_if(|_| matches!(piece, Piece::Entry { .. }));
            self.written.iter_mut().for_each(|written| written.push(path.clone()));
            if guarded && is_the_graders(path) {
                continue;
            }
            let done = match &piece {
                Piece::File { size, mode, .. } => {
                    tree.create(path, *mode).and_then(|file| self.filling.insert(file).set_len(*size))
                }
                Piece::Link { target, .. } => tree.link(path, target),
                Piece::Entry { entry } => tree.restore(entry).map(drop),
                Piece::Attributes { entry } => tree.restore_attributes(entry),
                _ => tree.make_dir(path),
            };
            done.map_err(|error| match error.kind() {
                io::ErrorKind::StorageFull => error,
                kind => io::Error::new(kind, format!("{}: {error}", path.display())),
            })?;
        }
        Ok(())
    }
}

/// Makes what a `local` sandbox has on top of its image.
fn make_task_folders(root: &Tree, part: Part) -> io::Result<()> {
    let verdict_mode = if part == Part::WatchedAgent { 0o777 } else { 0o700 };
    let graded = [(VERDICT, verdict_mode), (TESTS, 0o755)].into_iter().filter(|_| part != Part::Agent);
    for (path, mode) in [("/logs", 0o755), ("/logs/agent", 0o777), ("/logs/artifacts", 0o777)].into_iter().chain(graded)
    {
        let path = Path::new(path);
        if !root.is_folder(path) {
            root.remove_except(path, &|_| false)?;
            root.make_dir(path)?;
        } else if path == Path::new("/logs") {
            // It keeps the image's owner and mode.
            continue;
        }
        root.give(path, &User::root())?;
        rustix::fs::fchmod(root.dir(path)?, walk::permissions(mode))?;
    }
    // An engine leaves the name out where there is no network.
    if std::fs::read_to_string("/etc/hosts").is_ok_and(|hosts| !hosts.split_whitespace().any(|name| name == "sandbox"))
    {
        let _ = File::options()
            .append(true)
            .open("/etc/hosts")
            .and_then(|mut hosts| hosts.write_all(b"127.0.0.1 sandbox\n"));
    }
    Ok(())
}

fn list(tree: &Tree, hidden: Hidden, from: &Path, user: &User, inside: bool, out: &mut Batch) -> io::Result<bool> {
    let in_memory = from.starts_with("/dev/shm");
    let mut room = MAX_LISTED;
    let mut visit = |sight: crate::tree::Sight, _: &dyn Fn() -> Option<File>| {
        if hidden(&sight.path) && !in_memory {
            return Ok(Next::Skip);
        }
        let Some(left) = room.checked_sub(1) else { return Ok(Next::Stop) };
        room = left;
        out.push(&Piece::Sight { sight }).map(|()| Next::Enter)
    };
    let end = if inside {
        let Ok(dir) = tree.dir(from) else { return Ok(true) };
        Tree::from(File::from(dir)).survey(Path::new("/"), from, user, &mut visit)?
    } else {
        tree.survey(from, from, user, &mut visit)?
    };
    Ok(end != Next::Stop)
}

/// The pieces of one answer, on their way to the host.
struct Batch {
    link: Arc<Link>,
    id: u64,
    bytes: Vec<u8>,
}

impl Batch {
    fn push(&mut self, piece: &Piece) -> io::Result<()> {
        self.bytes.append(&mut piece.encode());
        if self.bytes.len() >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        let pieces = Bytes(std::mem::take(&mut self.bytes));
        let sent = pieces.0.is_empty() || self.link.send(&ToHost::Pieces { id: self.id, pieces });
        if sent { Ok(()) } else { Err(io::ErrorKind::NotConnected.into()) }
    }

    /// Sends the start of a file under the name `shown`. False if there is none.
    fn file_at(&mut self, tree: &Tree, path: &Path, shown: &Path, limit: u64) -> io::Result<bool> {
        let Some(file) = tree.file(path) else { return Ok(false) };
        let stat = rustix::fs::fstat(&file)?;
        self.file(shown, &file, stat.st_size.cast_unsigned().min(limit), walk::mode_of(&stat)).map(|()| true)
    }
}

impl Copies for Batch {
    fn file(&mut self, path: &Path, source: &File, size: u64, mode: u32) -> io::Result<()> {
        self.push(&Piece::File { path: path.into(), size, mode })?;
        file_pieces(source, size, &mut |piece| self.push(&piece))
    }

    fn twin(&mut self, first: &Path, path: &Path) -> io::Result<()> {
        self.push(&Piece::Twin { first: first.into(), path: path.into() })
    }
}
