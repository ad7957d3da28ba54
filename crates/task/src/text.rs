//! Text as editors save it: UTF-8 or UTF-16, with or without a byte-order mark, with any line ends.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

use crate::diagnostic::{Diagnostic, Location};

/// The most that task.toml, an instruction or `.harborignore` may hold.
pub(crate) const MAX_TEXT_BYTES: u64 = 1 << 20;

/// Bytes as text: UTF-16 if a byte-order mark says so, and otherwise UTF-8. What is not valid becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode(bytes).0
}

/// As [`decode`], but what is not UTF-16 keeps its bytes, valid or not, since a script may embed binary data.
pub(crate) fn to_utf8(bytes: &[u8]) -> Cow<'_, [u8]> {
    match Encoding::for_bom(bytes) {
        None => Cow::Borrowed(bytes),
        Some((encoding, mark)) if encoding == UTF_8 => Cow::Borrowed(&bytes[mark..]),
        Some(_) => Cow::Owned(decode(bytes).into_owned().into_bytes()),
    }
}

/// Reads the first `limit` bytes of a regular file.
pub(crate) fn read_head(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    // Opening a FIFO blocks until someone writes to it, so look before opening.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads a file of settings, of up to 1 MiB, as text with LF line ends. An error names the file.
#[expect(clippy::result_large_err, reason = "called once for each file")]
pub fn read_text(path: &Path) -> Result<String, Diagnostic> {
    read(Path::new(""), &path.to_string_lossy())
}

/// Reads `file` in the task at `root` as text with LF line ends.
#[expect(clippy::result_large_err, reason = "called a few times for each task")]
pub(crate) fn read(root: &Path, file: &str) -> Result<String, Diagnostic> {
    let place = Location::file(file);
    let bytes = read_head(&root.join(file), MAX_TEXT_BYTES + 1)
        .map_err(|error| place.error("unreadable", format!("cannot read {file}: {error}")))?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(place
            .error("too-large", format!("{file} is larger than the limit of 1 MiB"))
            .hint("keep data in a file of its own, under environment/ or tests/"));
    }
    let bytes = to_utf8(&bytes);
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    // A NUL is valid UTF-8, but in these files it means UTF-16 without a mark.
    let valid = valid.split('\0').next().unwrap_or_default();
    if valid.len() < bytes.len() {
        let (line, column) = position(valid, valid.len());
        return Err(Location::at(file, line, column)
            .error("bad-encoding", format!("{file} is not UTF-8 text"))
            .hint("save it as UTF-8"));
    }
    Ok(valid.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The line and column of a byte offset, both counted from 1.
pub(crate) fn position(text: &str, offset: usize) -> (usize, usize) {
    let end = (0..=offset.min(text.len())).rev().find(|&end| text.is_char_boundary(end)).unwrap_or(0);
    let before = &text[..end];
    let line_start = before.rfind('\n').map_or(0, |at| at + 1);
    (before.matches('\n').count() + 1, before[line_start..].chars().count() + 1)
}

/// Makes someone else's text fit in a message: short, on one line, with no control codes.
pub(crate) fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 120;
    let mut shown = String::new();
    for (index, c) in text.chars().enumerate() {
        if index == MAX_CHARS {
            shown.push('…');
            break;
        } else if c.is_control() {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

pub(crate) fn quote(text: &str) -> String {
    format!("`{}`", excerpt(text))
}

pub(crate) fn quote_path(path: &Path) -> String {
    quote(&path.to_string_lossy())
}
