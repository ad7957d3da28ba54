//! A shared grader's copy of the agent's files, where its guest may not enter the agent's mounts.
//!
//! Both containers start from one image. The first round copies what the agent changed. While the agent has processes,
//! further rounds carry changes both ways, and connections to its Unix sockets are relayed. No round ever touches the
//! grader's own folders, or goes through a link.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, StatVfsMountFlags, Timespec, Timestamps};

use super::ledger::{self, Moment, Stamp};
use super::{is_mounted, is_the_engines, is_the_graders};
use crate::tree::walk::{self, Next, Node};
use crate::tree::{Entry, EntryKind, RawPath, Tree, copy_sparse, kind_of};

const MAX_SOCKETS: usize = 64;
const AGENT: usize = 0;
const OWN: usize = 1;

type Stamps = HashMap<PathBuf, Stamp>;

pub(super) struct Mirror {
    trees: [Arc<Tree>; 2],
    /// Each side as the last round left it.
    known: [Stamps; 2],
    sockets: usize,
    /// Something could not be copied.
    incomplete: bool,
    /// The agent's processes changed something that the grader may have looked at before it arrived.
    pub(super) lagged: bool,
}

fn hidden(path: &Path) -> bool {
    is_mounted(path) || is_the_graders(path) || is_the_engines(path)
}

fn stamps(tree: &Tree) -> io::Result<Stamps> {
    let mut stamps = Stamps::new();
    ledger::scan(tree, hidden, &mut |node| {
        stamps.insert(node.path.to_owned(), Stamp::of(node.path, &node.stat));
        Ok(Next::Enter)
    })?;
    Ok(stamps)
}

impl Mirror {
    /// `started` is a moment after the image was unpacked, and before the agent ran.
    pub(super) fn new(agent: Arc<Tree>, own: Arc<Tree>, started: Moment) -> io::Result<Self> {
        // A path counts as known if the agent still has it as the image does. The rest look changed, or gone.
        let never = Stamp::Other { inode: 0, changed: Moment::MIN };
        let own_stamps = stamps(&own)?;
        let mut known: Stamps = own_stamps.keys().map(|path| (path.clone(), never)).collect();
        let outline = |stat: &Stat| (stat.st_mode, stat.st_uid, stat.st_gid, stat.st_size, stat.st_mtime);
        ledger::scan(&agent, hidden, &mut |node| {
            let stamp = Stamp::of(node.path, &node.stat);
            let is_same = ledger::changed_at(&node.stat) < started
                && (own_stamps.get(node.path) == Some(&stamp)
                    || own.literal(node.path).is_some_and(|stat| outline(&stat) == outline(&node.stat)));
            known.extend(is_same.then(|| (node.path.to_owned(), stamp)));
            Ok(Next::Enter)
        })?;
        Ok(Self { trees: [agent, own], known: [known, own_stamps], sockets: 0, incomplete: false, lagged: false })
    }

    /// Carries over what has changed. Where both sides have changed a path, the agent's wins.
    pub(super) fn round(&mut self) -> io::Result<()> {
        let now = [stamps(&self.trees[AGENT])?, stamps(&self.trees[OWN])?];
        let differing = now.iter().zip(&self.known).filter(|(now, known)| now != known);
        let paths: BTreeSet<&PathBuf> = differing
            .flat_map(|(now, known)| [(now, known), (known, now)])
            .flat_map(|(one, other)| one.iter().filter(|(path, stamp)| other.get(*path) != Some(stamp)))
            .map(|(path, _)| path)
            .collect();
        let source =
            |path: &PathBuf| [AGENT, OWN].into_iter().find(|side| now[*side].get(path) != self.known[*side].get(path));
        let due: Vec<_> = paths.into_iter().filter_map(|path| Some((path.clone(), source(path)?))).collect();
        self.known = now;
        let (mut first_names, mut folders) = (HashMap::new(), Vec::new());
        for (path, from) in &due {
            // Replacing it would take the verdict's folder along.
            if path == Path::new("/logs") {
                continue;
            }
            self.lagged |= *from == AGENT && !self.is_unread(path);
            match self.carry(path, *from, &mut first_names) {
                Ok(Some(entry)) if matches!(entry.kind, EntryKind::Directory { .. }) => folders.push((entry, 1 - from)),
                Err(error) if error.kind() == io::ErrorKind::StorageFull => return Err(error),
                Err(_) => self.incomplete |= *from == AGENT,
                Ok(_) => {}
            }
        }
        // Filling a folder has changed its time.
        for (entry, to) in folders.iter().rev().filter(|(entry, to)| self.trees[*to].is_folder(&entry.path.0)) {
            let _ = self.trees[*to].restore_attributes(entry);
        }
        // Last, since a further name changes a file's stamp.
        for (path, from) in due {
            match self.trees[1 - from].literal(&path) {
                Some(stat) => drop(self.known[1 - from].insert(path.clone(), Stamp::of(&path, &stat))),
                None => drop(self.known[1 - from].remove(&path)),
            }
        }
        self.lagged |= self.incomplete;
        Ok(())
    }

    /// The round before a grader starts, which cannot be late.
    pub(super) fn catch_up(&mut self) -> io::Result<()> {
        self.round()?;
        self.lagged = self.incomplete;
        Ok(())
    }

    /// Copies are given an access time of 0, which the first read changes.
    fn is_unread(&self, path: &Path) -> bool {
        let tree = &self.trees[OWN];
        rustix::fs::fstatvfs(tree).is_ok_and(|disk| !disk.f_flag.contains(StatVfsMountFlags::NOATIME))
            && self.known[AGENT].contains_key(path)
            && tree
                .literal(path)
                .is_some_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file() && stat.st_atime == 0)
    }

    fn carry(
        &mut self,
        path: &Path,
        from: usize,
        first_names: &mut HashMap<(usize, u64), PathBuf>,
    ) -> io::Result<Option<Entry>> {
        let (source, target) = (self.trees[from].clone(), self.trees[1 - from].clone());
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let Some(target_dir) = target.literal_dir(parent) else { return Ok(None) };
        let Some((source_dir, stat)) = source.literal_dir(parent).zip(source.literal(path)) else {
            return walk::remove(target_dir.as_fd(), name).map(|()| None);
        };
        let node = Node { parent: source_dir.as_fd(), name, path, stat };
        self.incomplete |= from == AGENT && node.too_long();
        let Some(mut kind) = kind_of(&node) else { return Ok(None) };
        if node.kind().is_file() && stat.st_nlink > 1 && target.literal(path).is_none_or(|old| old.st_nlink == 1) {
            let first = first_names.entry((from, stat.st_ino)).or_insert_with(|| path.into());
            if first != path {
                kind = EntryKind::HardLink { target: RawPath(first.clone()) };
            }
        }
        let entry = Entry::of(&node, kind);
        match entry.kind {
            EntryKind::File { size } => {
                let Some(contents) = node.open() else { return Ok(None) };
                // In place, for whoever has it open.
                let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let old = rustix::fs::openat(&target_dir, name, flags, Mode::empty()).map(File::from).ok();
                let old = old.filter(|old| old.metadata().is_ok_and(|old| old.is_file()));
                let is_sparse = walk::allocated_bytes(&stat) < size;
                let is_linked = target.literal(path).is_some_and(|old| old.st_nlink > stat.st_nlink);
                let old = old.filter(|_| !is_sparse && !is_linked);
                copy_sparse(&contents, &old.map_or_else(|| target.create(path, 0o600), Ok)?, size)?;
            }
            EntryKind::Socket if from == OWN || self.sockets == MAX_SOCKETS => {
                self.incomplete |= from == AGENT;
                return Ok(None);
            }
            EntryKind::Socket => {
                walk::remove(target_dir.as_fd(), name)?;
                // A socket's path is short, and the working directory is no use to threads.
                let staged = format!("/proc/self/fd/{}/.sealrun-socket", target_dir.as_raw_fd());
                let listener = UnixListener::bind(staged)?;
                rustix::fs::renameat(&target_dir, ".sealrun-socket", &target_dir, name)?;
                self.sockets += 1;
                let path = path.to_owned();
                super::spawn(move || relay_all(&listener, &source, &path))?;
            }
            _ => drop(target.restore(&entry)?),
        }
        target.restore_attributes(&entry)?;
        if from == AGENT && node.kind().is_file() {
            let kept = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_OMIT };
            let times = Timestamps { last_access: Timespec::default(), last_modification: kept };
            rustix::fs::utimensat(&target_dir, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(Some(entry))
    }
}

fn relay_all(listener: &UnixListener, agent: &Arc<Tree>, path: &Path) {
    for client in listener.incoming().flatten() {
        let (agent, path) = (agent.clone(), path.to_owned());
        let _ = super::spawn(move || drop(relay(&client, &agent, &path)));
    }
}

fn relay(client: &UnixStream, agent: &Tree, path: &Path) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let dir = agent.literal_dir(parent).ok_or(io::ErrorKind::NotFound)?;
    let socket = rustix::fs::openat(dir, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    // A server may go by its peer's user, as PostgreSQL does. Only this thread changes.
    let peer = rustix::net::sockopt::socket_peercred(client)?;
    rustix::thread::set_thread_res_gid(peer.gid, peer.gid, peer.gid)?;
    rustix::thread::set_thread_uid(peer.uid)?;
    let server = UnixStream::connect(format!("/proc/self/fd/{}", socket.as_raw_fd()))?;
    let pass = |mut from: &UnixStream, mut to: &UnixStream| {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, || pass(client, &server))?;
        pass(&server, client);
        Ok(())
    })
}
