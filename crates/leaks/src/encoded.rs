//! Picking out of a text, while it streams past, the runs of characters that may be base64 or hex.

use std::io::{self, Read};

/// The most that is kept of one text's runs.
pub(crate) const MAX_RUN_BYTES: usize = 128 << 20;
const BATCH_BYTES: usize = 1 << 20;

pub(crate) struct EncodedRuns<'a> {
    source: &'a mut dyn Read,
    /// What has been read and not yet looked at.
    pending: Vec<u8>,
    /// How much must be pending before it is looked at. It grows while that is all one run.
    next_batch: usize,
    /// One on each line.
    runs: String,
    is_whole: bool,
}

impl<'a> EncodedRuns<'a> {
    pub(crate) fn new(source: &'a mut dyn Read) -> Self {
        Self { source, pending: Vec::new(), next_batch: BATCH_BYTES, runs: String::new(), is_whole: true }
    }

    /// The runs, one on each line, and whether that is all of them.
    pub(crate) fn finish(mut self) -> (String, bool) {
        self.collect(self.pending.len());
        (self.runs, self.is_whole)
    }

    fn collect(&mut self, length: usize) {
        // Encoders break lines at 60 columns or more.
        let run = crate::pattern!(r"(?:[A-Za-z0-9+/]{60,}\r?\n)+[A-Za-z0-9+/]*|[A-Za-z0-9+/]{14,}");
        for found in run.find_iter(&String::from_utf8_lossy(&self.pending[..length])) {
            self.runs.extend(found.as_str().split(['\r', '\n']).chain(["\n"]));
        }
        self.pending.drain(..length);
        self.next_batch = BATCH_BYTES + 2 * self.pending.len();
    }
}

impl Read for EncodedRuns<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.is_whole &= self.runs.len() + self.pending.len() < MAX_RUN_BYTES;
        if self.is_whole {
            self.pending.extend_from_slice(&buffer[..count]);
        }
        if self.pending.len() >= self.next_batch {
            let is_in_a_run = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/\r\n".contains(byte);
            self.collect(self.pending.iter().rposition(|byte| !is_in_a_run(byte)).unwrap_or(0));
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_kept_whole_wherever_it_lies() {
        let run = "QUJD".repeat(40);
        for padding in [0, BATCH_BYTES - 80, 3 * BATCH_BYTES] {
            let text = format!("{} {}\n{}=\n", "a b ".repeat(padding / 4), &run[..76], &run[76..]);
            let mut source = text.as_bytes();
            let mut runs = EncodedRuns::new(&mut source);
            io::copy(&mut runs, &mut io::sink()).unwrap();
            assert_eq!(runs.finish(), (format!("{run}\n"), true), "{padding}");
        }
    }
}
