//! A new repository whose one commit holds a tree, and nothing else.
//!
//! It is made from the files' bytes and not from the author's objects, so there is nothing to prune.

use std::fmt::Write as _;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;

use sealrun_task::App;

use super::archive::TIME;
use crate::checkout::{Checkout, Mode, Tree};
use crate::{Error, git};

const AUTHOR: (&str, &str) = ("Developer", "developer@example.com");
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
/// The sizes that a pointer to an LFS file can have.
const LFS_POINTER_BYTES: std::ops::Range<u64> = 120..1024;
const MAX_FILES: usize = 500_000;
const MAX_NAMED: usize = 10;

/// Names the files that an agent would get only a stump of, or that no image can hold.
pub(super) fn refuse_what_cannot_travel(checkout: &Checkout, tree: &Tree, app: &App) -> Result<(), Error> {
    let hint = format!("commit them as plain files, or leave them out with `neutralise` in {}", app.file.display());
    if tree.len() > MAX_FILES {
        return Err(Error::refused(format!("{} has more than {MAX_FILES} files", checkout.dir.display()), hint));
    }
    let (mut blobs, mut refused) = (checkout.blobs()?, Vec::new());
    for (path, entry) in tree {
        let is_reserved = |part: Component<'_>| match part {
            Component::Normal(name) => name.eq_ignore_ascii_case(".git") || name.as_bytes().starts_with(b".wh."),
            _ => true,
        };
        let problem = if entry.mode == Mode::Submodule {
            "a submodule"
        } else if path.components().any(is_reserved) {
            "a name that git or the image format reserves"
        } else if LFS_POINTER_BYTES.contains(&entry.size) && blobs.read(entry)?.starts_with(LFS_POINTER) {
            "in Git LFS"
        } else {
            continue;
        };
        refused.push(format!("\n  {} is {problem}", path.display()));
    }
    if refused.is_empty() {
        return Ok(());
    }
    if let Some(more @ 1..) = refused.len().checked_sub(MAX_NAMED) {
        refused.splice(MAX_NAMED.., [format!("\n  and {more} more")]);
    }
    Err(Error::refused(format!("files of {} cannot go into a task:{}", checkout.dir.display(), refused.concat()), hint))
}

/// Makes the git folder `dir`, and checks that it holds exactly `tree`.
pub(super) fn commit(checkout: &Checkout, tree: &Tree, dir: &Path) -> Result<PathBuf, Error> {
    let is_sha256 = tree.values().next().is_some_and(|entry| entry.id.len() == 64);
    let mut settings = format!("[core]\n\trepositoryformatversion = {}\n\tfilemode = true\n", u8::from(is_sha256));
    let _ = write!(settings, "[user]\n\tname = {}\n\temail = {}\n", AUTHOR.0, AUTHOR.1);
    settings += if is_sha256 { "[extensions]\n\tobjectformat = sha256\n" } else { "" };
    let laid_out = ["objects/info", "objects/pack", "refs/heads", "refs/tags"]
        .iter()
        .try_for_each(|folder| fs::create_dir_all(dir.join(folder)))
        .and_then(|()| fs::write(dir.join("HEAD"), "ref: refs/heads/main\n"))
        .and_then(|()| fs::write(dir.join("config"), settings));
    laid_out.map_err(Error::io("write in", dir))?;

    let options = ["--git-dir=.", "-c", "core.logAllRefUpdates=false", "-c", "fastimport.unpackLimit=0"];
    let mut import = git::command(dir, options.into_iter().chain(["fast-import", "--quiet", "--done", "--depth=0"]));
    let mut import = git::start(&mut import, Stdio::piped())?;
    let sent = send(checkout, tree, BufWriter::new(import.take_stdin().expect("it was piped")), dir);
    let ended = git::finish(&mut import)?;
    sent?;
    git::succeeded(dir, ended)?;
    git::run(dir, ["--git-dir=.", "-c", "core.protectNTFS=false", "read-tree", "HEAD"])?;

    // An id is a hash of the contents, so this compares every byte.
    if (Checkout { dir: dir.into() }).tree("HEAD")? != *tree {
        let message = format!("the export of {} does not match its commit", checkout.dir.display());
        return Err(Error::refused(message, "check the repository with `git fsck`"));
    }
    Ok(dir.into())
}

fn send(checkout: &Checkout, tree: &Tree, mut git: impl Write, dir: &Path) -> Result<(), Error> {
    let (mut blobs, (name, email), message) = (checkout.blobs()?, AUTHOR, "Initial commit\n");
    let length = message.len();
    write!(git, "commit refs/heads/main\ncommitter {name} <{email}> {TIME} +0000\ndata {length}\n{message}")
        .map_err(Error::io("write in", dir))?;
    for (path, entry) in tree {
        let mode = match entry.mode {
            Mode::Program => "100755",
            Mode::Link => "120000",
            Mode::File | Mode::Submodule => "100644",
        };
        let escaped =
            path.as_os_str().as_bytes().iter().fold(String::new(), |all, byte| all + &format!("\\{byte:03o}"));
        blobs.with(entry, |contents| {
            write!(git, "M {mode} inline \"{escaped}\"\ndata {}\n", entry.size)?;
            io::copy(contents, &mut git).and_then(|_| writeln!(git))
        })?;
    }
    writeln!(git, "done").and_then(|()| git.flush()).map_err(Error::io("write in", dir))
}
