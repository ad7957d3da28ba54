//! Writing to the terminal. Results go to stdout and all else to stderr.
//!
//! A command goes on after a failed write to stdout, and the program then ends with an error. A closed pipe is no
//! failure: its reader has all that it wants.

use std::io::{self, BufWriter, Write};
use std::sync::OnceLock;

use console::{Alignment, measure_text_width, pad_str, style};
use serde::Serialize;

static STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();

pub(crate) fn print(text: &str) {
    check_written(writeln!(io::stdout(), "{}", text.trim_end()));
}

pub(crate) fn print_json(document: &impl Serialize) {
    let write = || {
        let mut out = JsonEscaper(BufWriter::new(io::stdout().lock()));
        serde_json::to_writer_pretty(&mut out, document)?;
        writeln!(out)?;
        out.flush()
    };
    check_written(write());
}

/// Takes the result of a write to stdout.
pub(crate) fn check_written(result: io::Result<()>) {
    if let Err(error) = result.and_then(|()| io::stdout().flush())
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        STDOUT_ERROR.get_or_init(|| error);
    }
}

/// Why the first write to stdout that failed did so.
pub(crate) fn stdout_error() -> Option<&'static io::Error> {
    STDOUT_ERROR.get()
}

/// JSON requires escapes only below U+0020, but a terminal also obeys codes above that. The serialiser never splits a
/// character between two writes.
struct JsonEscaper<W>(W);

impl<W: Write> Write for JsonEscaper<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (text, mut done) = (String::from_utf8_lossy(bytes), 0);
        for (at, character) in text.char_indices().filter(|(_, character)| *character > ' ' && steers(*character)) {
            write!(self.0, "{}\\u{:04x}", &text[done..at], u32::from(character))?;
            done = at + character.len_utf8();
        }
        self.0.write_all(text[done..].as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Whether this is a control character, or one that reorders text.
fn steers(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200E}' | '\u{200F}' | '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

pub(crate) fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub(crate) fn warn(text: &str) {
    note(&format!("{} {}", style("warning:").for_stderr().yellow().bold(), safe(text)));
}

pub(crate) fn warn_all(warnings: &[String]) {
    for warning in warnings {
        warn(&safe_line(warning));
    }
}

/// Text that cannot steer a terminal: control and reordering characters are written out, but line breaks stay.
pub(crate) fn safe(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        match character {
            '\n' => shown.push('\n'),
            '\t' => shown.push_str("    "),
            _ if steers(character) => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}

/// As [`safe`], on one line.
pub(crate) fn safe_line(text: &str) -> String {
    safe(text).replace('\n', "\\n")
}

/// Safe text whose later lines are indented, so that none can pass for a line of sealrun's own.
pub(crate) fn hanging(text: &str, indent: usize) -> String {
    safe(text).replace('\n', &format!("\n{:indent$}", ""))
}

/// Each on a safe line of its own.
pub(crate) fn sentences(sentences: &[String]) -> String {
    sentences.iter().map(|sentence| safe_line(sentence) + "\n").collect()
}

pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(crate) fn size(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string()
}

/// Aligned columns under a dim header. The cells must already be safe.
pub(crate) fn table(header: &[&str], rows: &[Vec<String>]) -> String {
    let header: Vec<String> = header.iter().map(|name| style(name).dim().to_string()).collect();
    let all = || [&header].into_iter().chain(rows).filter(|row| !row.is_empty());
    let width =
        |column: usize| all().filter_map(|row| row.get(column)).map(|cell| measure_text_width(cell)).max().unwrap_or(0);
    let widths: Vec<usize> = (0..all().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> =
            row.iter().zip(&widths).map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None)).collect();
        cells.join("  ").trim_end().to_owned() + "\n"
    };
    all().map(line).collect()
}
