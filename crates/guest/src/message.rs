//! What a host and its guest say to each other.
//!
//! A call is a [`Request`], any number of [`Piece`]s in answer, and a result. A channel is a command's input and
//! output, or one connection to the container's loopback. Its sender waits for `Taken` once [`CREDIT`] chunks are
//! under way, so that one slow reader holds up nothing else.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::tree::{Budget, ChangeKind, Entry, Sight, User};
use crate::wire::{Bytes, PlainEntry, path};

pub const CHUNK_BYTES: usize = 64 << 10;
pub const CREDIT: usize = 8;
/// Pieces are sent together until they are about this large.
pub const BATCH_BYTES: usize = 512 << 10;
/// How much of the start and of the end of a command's output is kept.
pub const OUTPUT_HEAD_BYTES: u64 = 8 << 20;
pub const OUTPUT_TAIL_BYTES: usize = 1 << 20;
/// Further connections wait until one has closed.
pub const MAX_CONNECTIONS: usize = 256;
/// The guest numbers its channels from here, and the host its calls from 0.
pub const FIRST_GUEST_CHANNEL: u64 = 1 << 63;
/// A listing ends here.
pub const MAX_LISTED: usize = 2_000_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToGuest {
    Call {
        id: u64,
        request: Request,
    },
    Flow {
        channel: u64,
        flow: Flow,
    },
    /// Ends a command as its timeout would.
    Stop {
        id: u64,
    },
    Resize {
        channel: u64,
        rows: u16,
        columns: u16,
    },
    Unlisten {
        port: u16,
    },
    Quit,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToHost {
    /// Encoded [`Piece`]s, one after another.
    Pieces {
        id: u64,
        pieces: Bytes,
    },
    Done {
        id: u64,
        value: Bytes,
    },
    Failed {
        id: u64,
        errno: Option<i32>,
        message: String,
    },
    Flow {
        channel: u64,
        flow: Flow,
    },
    Accepted {
        port: u16,
        channel: u64,
    },
    /// A TCP segment that the tap saw, from its header on.
    Segment {
        bytes: Bytes,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flow {
    Data {
        bytes: Bytes,
    },
    Taken,
    /// The sender has no more to say.
    End,
    /// The sender takes no more.
    Refuse,
}

/// Each case names its result, unless that is `()`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// The first call. Whether commands are confined to their own processes.
    Hello {
        terms: Terms,
    },
    /// [`Ended`]. The call's id is also the command's channel.
    Launch {
        command: Launch,
    },
    /// How many processes that commands started are alive.
    Count,
    /// How many outlived the attempt.
    KillAll,
    /// Holds what is left running to the storage limit, or with `afresh` to as much again.
    Guard {
        afresh: bool,
    },
    /// [`Status`]
    Status,
    /// After a command of [`Mode::Grade`]: its output as pieces, and a `Vec<ForeignEntry>`.
    FinishGrading,
    /// A list of [`Process`](crate::processes::Process).
    Processes,
    /// `Vec<u16>`
    Ports,
    /// The port that it got.
    Listen {
        port: u16,
    },
    /// Whether traffic could be recorded.
    Tap {
        on: bool,
    },
    Files {
        area: Area,
        work: Work,
    },
    /// A shared grader's guest opens a socket of this name, ...
    Expect {
        name: u128,
    },
    /// ... the agent's sends it the agent's root and mounts, and says when it started, ...
    Offer {
        name: u128,
        token: u128,
    },
    /// ... and the grader's takes them.
    Accept {
        token: u128,
        started: i64,
    },
    /// Lets the grader's commands see the agent's files. A copy is kept up to date if `follow` is set.
    Join {
        follow: bool,
    },
    /// Whether the agent's processes changed a file that the grader's copy may have shown too late.
    Lagged,
    /// The grader is done. What it wrote to a copy goes back to the agent.
    Leave,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    Agent,
    WatchedAgent,
    SharedGrader,
    Grader,
    Service,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub part: Part,
    /// The guest has `CAP_SYS_ADMIN`.
    pub privileged: bool,
    /// Commands may need setuid programs, which rules out Landlock for a guest without privilege.
    pub needs_setuid: bool,
    pub storage_bytes: u64,
    /// A limit that the guest must watch, because the kernel would end the whole container.
    pub memory_bytes: Option<u64>,
    /// How many cores commands see.
    pub cores: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub argv: Vec<String>,
    pub env: Vec<String>,
    pub workdir: String,
    pub user: User,
    pub timeout_millis: Option<u64>,
    pub mode: Mode,
    /// The host will send input, once a first `Taken` has invited it.
    pub has_input: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// The call returns when the command ends. A timeout or a stop may spare what it has put in the background.
    Run { spares_background: bool },
    /// As `Run`, for a grader's script, whose output goes to a file.
    Grade { access: VerdictAccess },
    /// The call returns when the command has started, and [`Status`] says how it ended.
    EntryPoint,
    /// As `Run`, for a person: output waits for its reader, and no limit is watched.
    Interact { size: Option<(u16, u16)> },
}

/// Who may add files to `/logs/verifier` while a grader's script runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum VerdictAccess {
    #[default]
    GraderOnly,
    /// As in Harbor, but none can touch another's files. A file that the grader gives away counts as foreign too.
    EveryUser,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ended {
    Started,
    NotStarted {
        errno: i32,
    },
    /// As `waitpid` gives it.
    Status {
        status: i32,
    },
    TimedOut,
    StorageFull,
    DiskFull,
    Stopped,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub memory_kills: u64,
    pub memory_files: bool,
    /// [`Request::Guard`] ended its processes.
    pub stopped: bool,
    /// How the entry point ended, as `waitpid` gives it.
    pub entry_point: Option<i32>,
}

/// Something that another user than the grader's put in `/logs/verifier`, and that is therefore not to be trusted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForeignEntry {
    /// `*` stands for more than could be followed.
    pub name: String,
    /// False for a regular file that is still there, and that nothing has read.
    pub may_have_swayed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Area {
    Root,
    Tests,
    Verdict,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Work {
    /// `bool`
    Exists {
        #[serde(with = "path")]
        path: PathBuf,
    },
    /// `bool`
    IsFolder {
        #[serde(with = "path")]
        path: PathBuf,
    },
    /// `Option<(u64, i64)>`
    Stamp {
        #[serde(with = "path")]
        path: PathBuf,
    },
    /// The contents as pieces, and whether there was a file.
    Read {
        #[serde(with = "path")]
        path: PathBuf,
        limit: u64,
    },
    /// Encoded [`Piece`]s. A file stays open for the next call, unless this is the `last`.
    Put { pieces: Bytes, last: bool },
    /// Keeps the picked paths.
    Remove {
        #[serde(with = "path")]
        path: PathBuf,
    },
    /// Empties a grader's folder, and gives it to root.
    Clear,
    Give {
        #[serde(with = "path")]
        path: PathBuf,
        user: User,
    },
    /// Sights, and whether that is all of them. With `inside`, those in the folder that the path leads to.
    List {
        #[serde(with = "path")]
        from: PathBuf,
        user: User,
        inside: bool,
    },
    /// The files, each up to a size and named by its index.
    Fetch { files: Vec<(OsString, u64)> },
    /// A number for [`Work::Changes`].
    Baseline,
    /// Files, entries and changes, and whether that is all of them.
    Changes { baseline: Option<usize>, budget: Budget },
    /// Files, entries and refusals; the budget that is left, and whether all fitted. It leaves out the picked
    /// paths, or with `only_picked` all other files.
    Export {
        #[serde(with = "path")]
        source: PathBuf,
        link_targets: Vec<OsString>,
        only_picked: bool,
        budget: Budget,
    },
    /// `u64`
    Usage,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Piece {
    /// A new file. Its contents follow.
    File {
        #[serde(with = "path")]
        path: PathBuf,
        size: u64,
        mode: u32,
    },
    Data {
        offset: u64,
        bytes: Bytes,
    },
    /// A second name for a file that has been sent.
    Twin {
        #[serde(with = "path")]
        first: PathBuf,
        #[serde(with = "path")]
        path: PathBuf,
    },
    Folder {
        #[serde(with = "path")]
        path: PathBuf,
    },
    Link {
        #[serde(with = "path")]
        path: PathBuf,
        #[serde(with = "path")]
        target: PathBuf,
    },
    Entry {
        #[serde(with = "PlainEntry")]
        entry: Entry,
    },
    Attributes {
        #[serde(with = "PlainEntry")]
        entry: Entry,
    },
    /// Marks a path for the next [`Work::Remove`] or [`Work::Export`].
    Pick {
        #[serde(with = "path")]
        path: PathBuf,
    },
    Change {
        #[serde(with = "path")]
        path: PathBuf,
        change: ChangeKind,
    },
    Skipped {
        #[serde(with = "path")]
        path: PathBuf,
        reason: String,
    },
    Sight {
        sight: Sight,
    },
}

/// Sends the first `size` bytes of a file as pieces, leaving out its holes.
pub fn file_pieces(
    file: &std::fs::File,
    size: u64,
    send: &mut dyn FnMut(Piece) -> std::io::Result<()>,
) -> std::io::Result<()> {
    crate::tree::extents(file, size, &mut |mut offset, end| {
        while offset < end {
            let mut bytes = vec![0; usize::try_from(end - offset).unwrap_or(usize::MAX).min(4 * CHUNK_BYTES)];
            let count = std::os::unix::fs::FileExt::read_at(file, &mut bytes, offset)?;
            if count == 0 {
                break;
            }
            bytes.truncate(count);
            send(Piece::Data { offset, bytes: Bytes(bytes) })?;
            offset += count as u64;
        }
        Ok(())
    })
}
