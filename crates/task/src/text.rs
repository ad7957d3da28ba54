//! Text as editors save it: UTF-8 or UTF-16, with or without a byte-order mark, with any line ends.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use crate::diagnostic::{Diagnostic, Place};

/// The most that task.toml, an instruction or `.harborignore` may hold.
pub(crate) const MAX_TEXT_BYTES: u64 = 1 << 20;

pub(crate) const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";

pub(crate) fn is_utf16(bytes: &[u8]) -> bool {
    matches!(bytes, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..])
}

/// Drops a byte-order mark and converts UTF-16. Other bytes are left as they are, valid or not.
pub fn to_utf8(bytes: &[u8]) -> Cow<'_, [u8]> {
    let (rest, unit): (_, fn([u8; 2]) -> u16) = match bytes {
        [0xFF, 0xFE, rest @ ..] => (rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => (rest, u16::from_be_bytes),
        _ => return Cow::Borrowed(bytes.strip_prefix(UTF8_BOM).unwrap_or(bytes)),
    };
    let units: Vec<u16> = rest.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect();
    Cow::Owned(String::from_utf16_lossy(&units).into_bytes())
}

pub(crate) fn decode_lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&to_utf8(bytes)).into_owned()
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

/// Reads `file` in the task at `root` as text with LF line ends.
#[expect(clippy::result_large_err, reason = "called a few times for each task")]
pub(crate) fn read(root: &Path, file: &str) -> Result<String, Diagnostic> {
    let place = Place::file(file);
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
        return Err(Place::at(file, line, column)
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
