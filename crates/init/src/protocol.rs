//! The messages on the control socket. Both ends come from one build, so the encoding has no version.

/// The descriptor on which the container receives the control socket. The program itself is on the next one.
pub const CONTROL_FD: i32 = 3;

/// The argument that asks for signals and `/proc` access to be confined to this container's own processes.
pub const SCOPE_FLAG: &str = "--scope";

/// Followed by a number, the argument that says how many cores commands see.
pub const CORES_FLAG: &str = "--cores=";

/// The argument that asks a shared grader to enter the agent's mounts, whose namespace is on [`MOUNTS_FD`].
pub const JOIN_FLAG: &str = "--join";
pub(crate) const MOUNTS_FD: i32 = CONTROL_FD + 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Request {
    /// Comes with three descriptors: an encoded [`Launch`], the input and the output.
    Launch,
    /// As `Launch`, but the command becomes PID 1 of a new namespace, in which later commands run while it lives.
    LaunchEntryPoint,
    /// Answers with a count of 1 while the entry point runs. If that is on its way out, its end is reported first.
    CheckEntryPoint,
    /// Ends the latest command and all that it started. What ran before it is spared.
    KillLatest,
    /// As `KillLatest`, but spares what the command has put in the background.
    KillForeground,
    KillAll,
    /// For when a grader is among the entry point's processes, and would end with it.
    KillAllButEntryPoint,
    Count,
}

impl Request {
    pub fn encode(self) -> u8 {
        self as u8
    }

    pub(crate) fn decode(byte: u8) -> Option<Self> {
        let all = [
            Self::Launch,
            Self::LaunchEntryPoint,
            Self::CheckEntryPoint,
            Self::KillLatest,
            Self::KillForeground,
            Self::KillAll,
            Self::KillAllButEntryPoint,
            Self::Count,
        ];
        all.into_iter().find(|known| known.encode() == byte)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// `scoped` is whether [`SCOPE_FLAG`] took effect.
    Ready {
        scoped: bool,
    },
    Started {
        pid: i32,
    },
    Failed {
        errno: i32,
    },
    /// `status` is as `waitpid` gives it.
    Exited {
        pid: i32,
        status: i32,
    },
    /// How many other processes are alive.
    Running {
        count: i32,
    },
}

impl Event {
    pub const SIZE: usize = 12;

    pub(crate) fn encode(self) -> Vec<u8> {
        let words = match self {
            Self::Ready { scoped } => [0, i32::from(scoped), 0],
            Self::Started { pid } => [1, pid, 0],
            Self::Failed { errno } => [2, errno, 0],
            Self::Exited { pid, status } => [3, pid, status],
            Self::Running { count } => [4, count, 0],
        };
        words.into_iter().flat_map(i32::to_ne_bytes).collect()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let [kind, first, second] =
            bytes.as_chunks::<4>().0.try_into().ok().map(|w: [_; 3]| w.map(i32::from_ne_bytes))?;
        match kind {
            0 => Some(Self::Ready { scoped: first != 0 }),
            1 => Some(Self::Started { pid: first }),
            2 => Some(Self::Failed { errno: first }),
            3 => Some(Self::Exited { pid: first, status: second }),
            4 => Some(Self::Running { count: first }),
            _ => None,
        }
    }
}

/// A command to start. No string may hold a NUL byte.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Launch {
    pub argv: Vec<String>,
    /// `NAME=value` pairs.
    pub env: Vec<String>,
    pub workdir: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// Whether setuid bits and file capabilities give nothing to the command, or to what it starts.
    pub no_new_privileges: bool,
    /// Whether the input is a terminal that should control the command.
    pub terminal: bool,
}

impl Launch {
    /// NUL-separated fields, each led by a letter that says what it is.
    pub fn encode(&self) -> Vec<u8> {
        let mut fields = vec![
            format!("w{}", self.workdir),
            format!("u{}", self.uid),
            format!("g{}", self.gid),
            format!("n{}", self.no_new_privileges),
            format!("t{}", self.terminal),
        ];
        fields.extend(self.argv.iter().map(|argument| format!("a{argument}")));
        fields.extend(self.env.iter().map(|pair| format!("e{pair}")));
        fields.extend(self.groups.iter().map(|group| format!("s{group}")));
        fields.join("\0").into_bytes()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(bytes).ok()?;
        let all = |letter: char| text.split('\0').filter_map(move |field| field.strip_prefix(letter));
        Some(Self {
            argv: all('a').map(String::from).collect(),
            env: all('e').map(String::from).collect(),
            workdir: all('w').next()?.into(),
            uid: all('u').next()?.parse().ok()?,
            gid: all('g').next()?.parse().ok()?,
            groups: all('s').map(|group| group.parse().ok()).collect::<Option<_>>()?,
            no_new_privileges: all('n').next()?.parse().ok()?,
            terminal: all('t').next()?.parse().ok()?,
        })
    }
}
