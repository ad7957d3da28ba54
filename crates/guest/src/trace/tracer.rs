//! Starting the tracer, and what it does at each stop.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::{Component, Path, PathBuf};

use super::calls::{self, Call, Meaning};
use super::sys::{self, PutOff, Resume, Thread};
use super::{Access, Action, BlindSpot, Line, MAX_ACCESSES};
use crate::wire::Wire;

const MAX_PATH_BYTES: usize = 4096;
const MAX_OPERANDS: u64 = 16;
/// A stop at the end of a call has this signal, under `PTRACE_O_TRACESYSGOOD`.
const CALL_ENDED: i32 = libc::SIGTRAP | 0x80;
const PTRACE_EVENT_STOP: i32 = 128;

/// Becomes the command, with its trace going to `file`. If it cannot be traced, it runs all the same.
pub fn run(file: &Path, program: &str, arguments: &[String]) -> io::Error {
    let mut file = match File::options().append(true).open(file) {
        Ok(file) => file,
        Err(error) => return error,
    };
    if let Err(error) = start_tracer(&file).and_then(|()| sealrun_init::stop_for_tracer(&calls::traced())) {
        let _ = file.write_all(&Line::BlindSpot(BlindSpot::Refused(format!("ptrace: {error}"))).encode());
    }
    std::process::Command::new(program).args(arguments).exec()
}

/// The tracer is an orphan in a session of its own, so that the command neither waits for it nor signals it.
fn start_tracer(file: &File) -> io::Result<()> {
    let command = std::process::id().cast_signed();
    let (mut report, mut reporter) = io::pipe()?;
    let file = file.try_clone()?;
    sys::allow_any_tracer(true);
    if sys::fork()? {
        if sys::fork().unwrap_or(false) {
            let _ = rustix::process::setsid();
            let errno = sys::seize(command).err().and_then(|error| error.raw_os_error()).unwrap_or(0);
            let _ = reporter.write_all(&errno.to_ne_bytes());
            Tracer {
                file,
                written: HashSet::new(),
                unrecorded: None,
                identities: HashMap::new(),
                put_off: HashMap::new(),
            }
            .follow();
        }
        sys::exit();
    }
    drop(reporter);
    let mut errno = [0; 4];
    report.read_exact(&mut errno)?;
    rustix::process::wait(rustix::process::WaitOptions::empty())?;
    sys::allow_any_tracer(false);
    match i32::from_ne_bytes(errno) {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

struct Tracer {
    file: File,
    written: HashSet<Line>,
    /// A call that changes nothing is recorded once its thread is on its way again, which saves that some time.
    unrecorded: Option<Sighting>,
    /// An entry is dropped whenever it may have changed.
    identities: HashMap<Thread, Identity>,
    /// The threads that have been made readable, with the call that each has yet to repeat.
    put_off: HashMap<Thread, Option<PutOff>>,
}

/// A call, with all that can be known of it only while its thread is stopped.
struct Sighting {
    meaning: Meaning,
    /// Those of an `open`.
    flags: u64,
    path: PathBuf,
    identity: Identity,
    operands: Vec<String>,
}

impl Sighting {
    fn is_harmless(&self) -> bool {
        match self.meaning {
            Meaning::Always(action) => action == Action::Look,
            _ => self.flags & u64::from(libc::O_CREAT.cast_unsigned()) == 0,
        }
    }
}

#[derive(Clone)]
struct Identity {
    uid: u32,
    gid: u32,
    program: String,
}

impl Identity {
    fn of(thread: Thread) -> Self {
        let status = std::fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let effective = |label: &str| {
            let ids = status.lines().find_map(|line| line.strip_prefix(label))?;
            ids.split_whitespace().nth(1)?.parse().ok()
        };
        let (uid, gid) = (effective("Uid:").unwrap_or(0), effective("Gid:").unwrap_or(0));
        let mut identity = Self { uid, gid, program: String::new() };
        let program = identity.link(thread, "exe").unwrap_or_default();
        identity.program = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        identity
    }

    /// Without `CAP_SYS_PTRACE`, only a process's own user may read its links in `/proc`.
    fn link(&self, thread: Thread, name: &str) -> io::Result<PathBuf> {
        let read = || std::fs::read_link(format!("/proc/{thread}/{name}"));
        read().or_else(|_| sealrun_init::with_file_access_of(self.uid, self.gid, read))
    }

    /// Where a path leads if it starts in the folder that this descriptor names.
    fn resolve(&self, thread: Thread, folder: i32, path: &Path) -> Option<PathBuf> {
        let start = match folder {
            _ if path.is_absolute() => PathBuf::new(),
            libc::AT_FDCWD => self.link(thread, "cwd").ok()?,
            _ => self.link(thread, &format!("fd/{folder}")).ok()?,
        };
        Some(without_dots(&start.join(path))).filter(|path| path.is_absolute())
    }
}

impl Tracer {
    fn follow(mut self) {
        while let Some((thread, status)) = sys::wait() {
            if !libc::WIFSTOPPED(status) {
                self.forget(thread);
                continue;
            }
            let how = match (libc::WSTOPSIG(status), status >> 16) {
                (libc::SIGTRAP, libc::PTRACE_EVENT_SECCOMP) => self.at_call(thread),
                (libc::SIGTRAP, libc::PTRACE_EVENT_EXEC) => {
                    self.forget(sys::former_id(thread).unwrap_or(thread));
                    self.forget(thread);
                    self.note_program(thread);
                    Resume::Run(0)
                }
                (CALL_ENDED, 0) => {
                    if let Some(call) = self.put_off.get_mut(&thread).and_then(Option::take) {
                        let _ = sys::repeat(thread, call);
                    }
                    Resume::Run(0)
                }
                (libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU, PTRACE_EVENT_STOP) => Resume::Stopped,
                (signal, 0) => Resume::Run(signal),
                _ => Resume::Run(0),
            };
            sys::resume(thread, how);
            if let Some(sighting) = self.unrecorded.take() {
                self.record(sighting);
            }
        }
    }

    fn forget(&mut self, thread: Thread) {
        self.identities.remove(&thread);
        self.put_off.remove(&thread);
    }

    fn identity(&mut self, thread: Thread) -> Identity {
        self.identities.entry(thread).or_insert_with(|| Identity::of(thread)).clone()
    }

    /// The kernel follows links and starts a script's interpreter by itself, with no call to stop at.
    fn note_program(&mut self, thread: Thread) {
        let identity = self.identity(thread);
        let Ok(path) = identity.link(thread, "exe") else { return };
        self.write(Line::Access(Access {
            action: Action::Load,
            path: path.to_string_lossy().into_owned(),
            found: true,
            user: identity.uid,
            program: identity.program,
            operands: Vec::new(),
        }));
    }

    fn at_call(&mut self, thread: Thread) -> Resume {
        let Ok(stopped) = sys::stopped_call(thread) else { return Resume::Run(0) };
        if stopped.architecture != sealrun_init::NATIVE_ARCHITECTURE {
            let program = self.identity(thread).program;
            self.write(Line::BlindSpot(BlindSpot::NarrowProgram(program)));
            return Resume::Run(0);
        }
        for call in calls::find(stopped.number) {
            if matches!(call.meaning, Meaning::ChangesUser) {
                self.forget(thread);
                break;
            }
            let Ok(path) = read_path(thread, stopped.arguments[call.path]) else { return self.open_memory(thread) };
            match self.describe(thread, call, &stopped.arguments, &path) {
                Some(sighting) if sighting.is_harmless() => self.unrecorded = Some(sighting),
                Some(sighting) => self.record(sighting),
                None => {}
            }
        }
        Resume::Run(0)
    }

    /// The kernel closes the memory of a process that has changed user, until that execs or opens it again.
    fn open_memory(&mut self, thread: Thread) -> Resume {
        if !self.put_off.contains_key(&thread)
            && let Ok(call) = sys::make_readable(thread)
        {
            self.put_off.insert(thread, Some(call));
            return Resume::UntilTheCallEnds;
        }
        Resume::Run(0)
    }

    fn describe(&mut self, thread: Thread, call: &Call, arguments: &[u64; 6], path: &Path) -> Option<Sighting> {
        let next = arguments[call.path + 1];
        #[expect(clippy::cast_possible_truncation, reason = "the kernel reads a descriptor from the lower half too")]
        let folder = if call.has_folder { arguments[call.path - 1] as i32 } else { libc::AT_FDCWD };
        let identity = self.identity(thread);
        let path = identity.resolve(thread, folder, path).filter(|path| !is_the_kernels(path))?;
        let flags = match call.meaning {
            Meaning::Open => next,
            Meaning::OpenHow => sys::peek(thread, next).ok()?,
            Meaning::Always(_) | Meaning::ChangesUser => 0,
        };
        let mut operands = Vec::new();
        if matches!(call.meaning, Meaning::Always(Action::Run)) {
            let pointers = (1..=MAX_OPERANDS).map_while(|index| sys::peek(thread, next + 8 * index).ok());
            let words = pointers.map_while(|pointer| read_path(thread, pointer).ok());
            let files = words.filter_map(|word| identity.resolve(thread, libc::AT_FDCWD, &word));
            operands.extend(files.filter(|file| file.is_file()).map(|file| file.to_string_lossy().into_owned()));
        }
        Some(Sighting { meaning: call.meaning, flags, path, identity, operands })
    }

    fn record(&mut self, sighting: Sighting) {
        let Sighting { meaning, flags, path, identity, operands } = sighting;
        let kind = std::fs::symlink_metadata(&path);
        let found = !kind.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::PermissionDenied);
        let action = if let Meaning::Always(action) = meaning { action } else { calls::action_of_open(flags, found) };
        let action = if action == Action::Read && kind.is_ok_and(|kind| kind.is_dir()) { Action::List } else { action };
        // Reading through a link is reading its target too. The system's own many links are not worth the time.
        let is_followed = action == Action::Read && found && !path.starts_with("/usr") && !path.starts_with("/lib");
        let target = is_followed.then(|| std::fs::canonicalize(&path).ok()).flatten();
        for path in [path].into_iter().chain(target).map(|path| path.to_string_lossy().into_owned()) {
            let (program, operands) = (identity.program.clone(), if found { operands.clone() } else { Vec::new() });
            self.write(Line::Access(Access { action, path, found, user: identity.uid, program, operands }));
        }
    }

    fn write(&mut self, line: Line) {
        let line = if self.written.len() < MAX_ACCESSES { line } else { Line::BlindSpot(BlindSpot::TooMany) };
        if !self.written.contains(&line) {
            let _ = self.file.write_all(&line.encode());
            self.written.insert(line);
        }
    }
}

fn read_path(thread: Thread, address: u64) -> io::Result<PathBuf> {
    let mut start = [0; 256];
    if let Ok(count) = sys::read_memory(thread, address, &mut start)
        && let Ok(path) = CStr::from_bytes_until_nul(&start[..count])
    {
        return Ok(OsString::from_vec(path.to_bytes().into()).into());
    }
    // Only whole, aligned words are read, so that none reaches into the next page.
    let (mut bytes, mut next) = (Vec::new(), address);
    while bytes.len() < MAX_PATH_BYTES {
        let word = sys::peek(thread, next - next % 8)?.to_ne_bytes();
        for byte in &word[(next % 8) as usize..] {
            if *byte == 0 {
                return Ok(OsString::from_vec(bytes).into());
            }
            bytes.push(*byte);
            next += 1;
        }
    }
    Ok(OsString::from_vec(bytes).into())
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::with_capacity(path.as_os_str().len());
    for component in path.components() {
        if component == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(component);
        }
    }
    plain
}

fn is_the_kernels(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|folder| path.starts_with(folder)) && !path.starts_with("/dev/shm")
}
