//! Splits a shell script into simple commands, well enough for a lint. Nothing is expanded.

use std::iter::Peekable;
use std::str::Chars;

pub(super) struct Command {
    pub(super) line: usize,
    pub(super) column: usize,
    /// Without their quotes.
    pub(super) words: Vec<String>,
}

/// Comments and the bodies of here-documents are left out. Commands inside `$(...)` are listed by themselves.
pub(super) fn commands(script: &str) -> Vec<Command> {
    let script = script.replace("\r\n", "\n");
    let mut lexer = Lexer {
        chars: script.chars().peekable(),
        line: 1,
        column: 0,
        word: None,
        command: None,
        commands: Vec::new(),
        here_documents: Vec::new(),
    };
    lexer.run();
    lexer.commands
}

struct Lexer<'a> {
    chars: Peekable<Chars<'a>>,
    line: usize,
    column: usize,
    word: Option<String>,
    command: Option<Command>,
    commands: Vec<Command>,
    /// The end markers of the here-documents that start on the next line.
    here_documents: Vec<String>,
}

impl Lexer<'_> {
    fn run(&mut self) {
        let mut quoted = false;
        // For each open parenthesis, whether it lies inside double quotes.
        let mut outer = Vec::new();
        while let Some(c) = self.next() {
            match c {
                '\\' => match self.next() {
                    Some('\n') | None => {}
                    Some(c) => self.push(c),
                },
                '$' if self.chars.peek() == Some(&'(') => {
                    self.next();
                    outer.push(std::mem::take(&mut quoted));
                    self.end_command();
                }
                '"' => {
                    quoted = !quoted;
                    self.start_word();
                }
                _ if quoted => self.push(c),
                '\'' => {
                    let text = self.take_until(|c| c == '\'');
                    self.start_word().push_str(&text);
                    self.next();
                }
                '#' if self.word.is_none() => drop(self.take_until(|c| c == '\n')),
                '<' if self.chars.peek() == Some(&'<') => self.here_document(),
                '(' => {
                    outer.push(false);
                    self.end_command();
                }
                ')' => {
                    quoted = outer.pop().unwrap_or(false);
                    self.end_command();
                }
                ';' | '|' | '&' | '`' => self.end_command(),
                '\n' => {
                    self.end_command();
                    self.skip_here_documents();
                }
                ' ' | '\t' => self.end_word(),
                _ => self.push(c),
            }
        }
        self.end_command();
    }

    fn next(&mut self) -> Option<char> {
        let c = self.chars.next()?;
        (self.line, self.column) = if c == '\n' { (self.line + 1, 0) } else { (self.line, self.column + 1) };
        Some(c)
    }

    fn take_until(&mut self, stop: impl Fn(char) -> bool) -> String {
        let mut text = String::new();
        while self.chars.peek().is_some_and(|&c| !stop(c)) {
            text.extend(self.next());
        }
        text
    }

    fn here_document(&mut self) {
        self.end_word();
        let operator = self.take_until(|c| !"<- \t".contains(c));
        if !operator.starts_with("<<") {
            let marker = self.take_until(|c| c.is_whitespace() || ";|&<>)".contains(c)).replace(['\'', '"', '\\'], "");
            // In `$((1 << 2))` it is a shift.
            if marker.starts_with(|c: char| c.is_alphabetic() || c == '_') {
                self.here_documents.push(marker);
            }
        }
    }

    fn skip_here_documents(&mut self) {
        for marker in std::mem::take(&mut self.here_documents) {
            loop {
                let line = self.take_until(|c| c == '\n');
                if self.next().is_none() || line.trim() == marker {
                    break;
                }
            }
        }
    }

    fn start_word(&mut self) -> &mut String {
        self.command.get_or_insert(Command { line: self.line, column: self.column.max(1), words: Vec::new() });
        self.word.get_or_insert_default()
    }

    fn push(&mut self, c: char) {
        self.start_word().push(c);
    }

    fn end_word(&mut self) {
        if let (Some(word), Some(command)) = (self.word.take(), &mut self.command) {
            command.words.push(word);
        }
    }

    fn end_command(&mut self) {
        self.end_word();
        self.commands.extend(self.command.take());
    }
}
