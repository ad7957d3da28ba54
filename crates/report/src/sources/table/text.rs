//! A table's bytes as text, however they were saved.

use std::path::Path;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::sources::Error;

/// Lines end in LF alone.
pub(super) fn decode(path: &Path, bytes: &[u8]) -> Result<String, Error> {
    let refuse = |cause: &str| Err(Error::invalid(path, cause, "save it as CSV, in UTF-8"));
    // A byte-order mark overrides the encoding that is chosen here.
    let encoding = match bytes {
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => {
            return refuse("it is a workbook or an archive, not text");
        }
        [0x1F, 0x8B, ..] => return refuse("it is compressed"),
        [1..=255, 0, 1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, 0, 1..=255, ..] => UTF_16BE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    };
    let (text, ..) = encoding.decode(bytes);
    if text.contains('\0') {
        return refuse("it is not text");
    }
    // Joined files have marks in the middle, and old programs end a file with Ctrl-Z.
    Ok(text.trim_end_matches('\u{1A}').replace('\u{FEFF}', "").replace("\r\n", "\n").replace('\r', "\n"))
}

/// A comment, or the fence around a table that was copied from Markdown.
pub(super) fn is_remark(line: &str) -> bool {
    ["#", "//", "```"].iter().any(|start| line.starts_with(start))
}

/// Line numbers for offsets that only grow.
pub(super) struct Lines<'a> {
    text: &'a [u8],
    offset: usize,
    line: usize,
}

impl<'a> Lines<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text: text.as_bytes(), offset: 0, line: 1 }
    }

    /// The line of the first thing from this offset on.
    pub(super) fn at(&mut self, offset: usize) -> usize {
        while let Some(byte) = self.text.get(self.offset).filter(|byte| self.offset < offset || **byte == b'\n') {
            self.line += usize::from(*byte == b'\n');
            self.offset += 1;
        }
        self.line
    }
}
