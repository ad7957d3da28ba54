//! A table's bytes as text, however they were saved.

use std::path::Path;

use crate::sources::Error;

/// The characters that Windows-1252 has from 0x80 to 0x9F. The rest are as in Unicode.
const WINDOWS_1252: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8D}Ž\u{8F}\u{90}‘’“”•–—˜™š›œ\u{9D}žŸ";

/// Lines end in LF alone.
pub(super) fn decode(path: &Path, bytes: &[u8]) -> Result<String, Error> {
    let refuse = |cause: &str| Err(Error::invalid(path, cause, "save it as CSV, in UTF-8"));
    let marked;
    let bytes = match bytes {
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => {
            return refuse("it is a workbook or an archive, not text");
        }
        [0x1F, 0x8B, ..] => return refuse("it is compressed"),
        // UTF-16 with no byte-order mark.
        [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..] => {
            marked = [if bytes[0] == 0 { &[0xFE, 0xFF] } else { &[0xFF, 0xFE] }, bytes].concat();
            &marked
        }
        _ => bytes,
    };
    let bytes = sealrun_task::to_utf8(bytes);
    if bytes.contains(&0) {
        return refuse("it is not text");
    }
    let text =
        std::str::from_utf8(&bytes).map_or_else(|_| bytes.iter().map(|byte| legacy(*byte)).collect(), String::from);
    // Joined files have marks in the middle, and old programs end a file with Ctrl-Z.
    Ok(text.trim_end_matches('\u{1A}').replace('\u{FEFF}', "").replace("\r\n", "\n").replace('\r', "\n"))
}

fn legacy(byte: u8) -> char {
    byte.checked_sub(0x80).and_then(|place| WINDOWS_1252.chars().nth(place.into())).unwrap_or(char::from(byte))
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
