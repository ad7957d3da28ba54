//! Reading every object that git has stored, reachable or not.
//!
//! Objects are found by their content, so no ref, date or folder name matters. The host's git resolves a pack's deltas,
//! but only ever in a new repository of ours: it never reads the settings or hooks of one from a sandbox.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

use sealrun_host::{Deadline, Process, Program};

use crate::location::Wrapping;
use crate::pattern;

const GIT_TIMEOUT: Duration = Duration::from_mins(30);

pub(crate) fn is_pack(head: &[u8]) -> bool {
    head.starts_with(b"PACK\0\0\0") || is_bundle(head)
}

/// Whether a file that starts with `head` is a git bundle.
pub fn is_bundle(head: &[u8]) -> bool {
    head.starts_with(b"# v2 git bundle\n") || head.starts_with(b"# v3 git bundle\n")
}

/// Reads the header of a loose object, if the path is named like one.
pub(crate) fn loose_object(path: &str, inflated: &mut impl Read) -> io::Result<Option<Wrapping>> {
    let Some(found) = pattern!(r"(?:^|/)objects/([0-9a-f]{2})/([0-9a-f]{38,62})$").captures(path) else {
        return Ok(None);
    };
    let (mut header, mut byte) = (String::new(), [1]);
    while byte != [0] && header.len() < 32 {
        inflated.read_exact(&mut byte)?;
        header.push(byte[0].into());
    }
    Ok(Some(Wrapping::GitObject {
        id: format!("{}{}", &found[1], &found[2]),
        kind: header.split(' ').next().unwrap_or_default().into(),
    }))
}

pub(crate) struct Packs {
    dir: PathBuf,
    /// Folders of objects in which a bundle that holds only recent commits may find the rest.
    pub(crate) stores: Vec<PathBuf>,
    /// Whether a pack was met and git is not installed.
    pub(crate) lacked_git: bool,
}

/// The objects of one pack.
pub(crate) struct Objects {
    git: Process,
    output: BufReader<ChildStdout>,
    repository: PathBuf,
}

impl Packs {
    pub(crate) fn new(dir: PathBuf) -> Self {
        Self { dir, stores: Vec::new(), lacked_git: false }
    }

    /// `depth` keeps a pack within a pack apart from the outer one.
    pub(crate) fn open(&mut self, source: &mut dyn Read, depth: usize) -> io::Result<Objects> {
        let repository = self.dir.join(depth.to_string());
        let _ = std::fs::remove_dir_all(&repository);
        std::fs::create_dir_all(&repository)?;
        let mut source = BufReader::new(source);
        if is_bundle(source.fill_buf()?) {
            let mut line = Vec::new();
            while source.by_ref().take(1 << 16).read_until(b'\n', &mut line)? > 1 {
                line.clear();
            }
        }
        let pack = repository.join("incoming");
        io::copy(&mut source, &mut File::create(&pack)?)?;

        let stores: OsString = std::env::join_paths(&self.stores).unwrap_or_default();
        let index = |format: &str| {
            let _ = std::fs::remove_file(repository.join("HEAD"))
                .and_then(|()| std::fs::remove_file(repository.join("config")));
            let deadline = Deadline::after(GIT_TIMEOUT);
            Program::new(git(&repository).args(["init", "--bare", "--template=", "--object-format", format]))
                .output(deadline)?;
            let mut index = git(&repository);
            index.args(["index-pack", "--stdin", "--fix-thin"]).env("GIT_ALTERNATE_OBJECT_DIRECTORIES", &stores);
            io::Result::Ok(Program::new(&mut index).stdin(File::open(&pack)?).output(deadline)?.status.success())
        };
        let indexed = index("sha1").inspect_err(|error| self.lacked_git |= error.kind() == io::ErrorKind::NotFound)?;
        if !indexed && !index("sha256")? {
            return Err(io::Error::other("git cannot read the pack"));
        }
        let mut list = git(&repository);
        list.args(["cat-file", "--batch-all-objects", "--unordered", "--batch"]);
        let mut git = Program::new(&mut list).stderr(Stdio::null()).start()?;
        let output = BufReader::new(git.take_stdout().expect("it was piped"));
        Ok(Objects { git, output, repository })
    }
}

fn git(repository: &Path) -> Command {
    let mut git = Command::new("git");
    git.env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("GIT_DIR", repository)
        .env("GIT_CONFIG_NOSYSTEM", "1");
    git.args([
        "-c",
        "core.packedGitLimit=64m",
        "-c",
        "core.packedGitWindowSize=16m",
        "-c",
        "core.deltaBaseCacheLimit=32m",
    ]);
    git.args(["-c", "core.bigFileThreshold=16m", "-c", "core.fsync=none", "-c", "pack.threads=1"]);
    git
}

impl Objects {
    /// The next object, which must be read to its end.
    pub(crate) fn next(&mut self) -> io::Result<Option<(Wrapping, impl Read + '_)>> {
        let mut header = String::new();
        while header.trim().is_empty() {
            if self.output.read_line(&mut header)? == 0 {
                return if self.git.wait(Deadline::after(GIT_TIMEOUT))?.status.success() {
                    Ok(None)
                } else {
                    Err(io::Error::other("git stopped within the pack"))
                };
            }
        }
        let [id, kind, size] = header.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let size = size.parse().map_err(|_| io::ErrorKind::InvalidData)?;
        Ok(Some((Wrapping::GitObject { id: id.into(), kind: kind.into() }, self.output.by_ref().take(size))))
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.repository);
    }
}
