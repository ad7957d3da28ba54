//! What counts as a script, and how to undo what a Windows editor did to one.

use std::borrow::Cow;
use std::path::Path;

use crate::text;

/// The scripts that sealrun itself runs, from the top of a staged folder.
pub(crate) const ENTRY_SCRIPTS: [&str; 3] = ["test.sh", "solve.sh", "setup.sh"];

/// How much of a file [`is_script`] needs.
pub(crate) const HEAD_BYTES: u64 = 128;

/// Removes a byte-order mark, converts UTF-16, and turns CRLF into LF if the first line ends in CRLF.
///
/// A script whose first line ends in LF keeps its carriage returns, since they are then data that it embeds.
pub fn clean_script(bytes: &[u8]) -> Cow<'_, [u8]> {
    let bytes = text::to_utf8(bytes);
    if !first_line_ends_in_crlf(&bytes) {
        return bytes;
    }
    let is_line_end = |at: usize| bytes[at] == b'\r' && matches!(bytes.get(at + 1), Some(b'\n') | None);
    Cow::Owned((0..bytes.len()).filter(|&at| !is_line_end(at)).map(|at| bytes[at]).collect())
}

pub(crate) fn first_line_ends_in_crlf(bytes: &[u8]) -> bool {
    bytes.split_inclusive(|&byte| byte == b'\n').next().is_some_and(|line| line.ends_with(b"\r\n"))
}

/// The slash keeps out data that only looks alike, such as a Rust file that opens with `#![no_std]`.
pub(crate) fn has_shebang(head: &[u8]) -> bool {
    let head = text::to_utf8(head);
    let interpreter = head.strip_prefix(b"#!").and_then(|rest| rest.iter().find(|byte| !b" \t".contains(byte)));
    interpreter == Some(&b'/')
}

pub(crate) fn has_shell_suffix(path: &Path) -> bool {
    path.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("sh"))
}

pub(crate) fn is_script(path: &Path, head: &[u8]) -> bool {
    has_shell_suffix(path) || has_shebang(head)
}
