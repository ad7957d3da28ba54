//! Cuts a program's output into lines that are safe to show, in bounded memory.

use std::collections::VecDeque;

const KEPT_LINES: usize = 30;
const MAX_LINE: usize = 2000;

pub(crate) struct Lines<'a> {
    on_line: &'a dyn Fn(&str),
    kept: VecDeque<String>,
    partial: Vec<u8>,
}

impl<'a> Lines<'a> {
    pub(crate) fn new(on_line: &'a dyn Fn(&str)) -> Self {
        Self { on_line, kept: VecDeque::new(), partial: Vec::new() }
    }

    pub(crate) fn add(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if byte == b'\n' || byte == b'\r' {
                self.end_line();
            } else if self.partial.len() < MAX_LINE {
                self.partial.push(byte);
            }
        }
    }

    fn end_line(&mut self) {
        let mut line = printable(&String::from_utf8_lossy(&self.partial));
        if self.partial.len() == MAX_LINE {
            line.push('…');
        }
        self.partial.clear();
        if !line.trim().is_empty() {
            (self.on_line)(&line);
            self.kept.push_back(line);
        }
        if self.kept.len() > KEPT_LINES {
            self.kept.pop_front();
        }
    }

    /// The last lines.
    pub(crate) fn finish(mut self) -> String {
        self.end_line();
        Vec::from(self.kept).join("\n")
    }
}

/// Drops escape sequences and control codes, which a program could use to drive the terminal.
pub fn printable(text: &str) -> String {
    let mut plain = String::new();
    let mut rest = text.chars();
    while let Some(c) = rest.next() {
        match c {
            '\x1b' => match rest.next() {
                Some('[') => drop(rest.find(|c| ('@'..='~').contains(c))),
                Some(']') => drop(rest.find(|c| matches!(c, '\x07' | '\\'))),
                _ => {}
            },
            '\t' => plain.push(' '),
            c if c.is_control() => {}
            c => plain.push(c),
        }
    }
    plain
}
