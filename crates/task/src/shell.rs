//! Splitting a shell script into simple commands.
//!
//! Agents write scripts that are cut short or not valid, and a strict parser would give nothing for those. This one
//! never fails, and expands nothing. It knows quotes, redirections, here-documents and substitutions, and leaves
//! keywords as words.

const MAX_NESTING: usize = 16;
const MAX_PIECES: usize = 10_000;

#[derive(Debug, Default)]
pub struct SimpleCommand {
    /// Where its first word starts in the script, in bytes.
    pub offset: usize,
    /// Without their quotes.
    pub words: Vec<String>,
    pub inputs: Vec<String>,
    /// Where its standard output goes, and whether it is appended.
    pub outputs: Vec<(String, bool)>,
    /// A here-document or here-string.
    pub stdin: Option<String>,
    /// Whether it reads the output of the command before it.
    pub piped: bool,
    /// The word that ends its here-document, until that has been read.
    delimiter: Option<String>,
}

#[derive(Debug)]
pub enum Piece {
    Command(SimpleCommand),
    /// A subshell, whose `cd` does not last, begins or ends.
    Open,
    Close,
}

/// The commands inside `$(…)` come before the command that holds them.
pub fn split(script: &str) -> Vec<Piece> {
    let mut reader = Reader { length: script.len(), rest: script, pieces: Vec::new(), waiting: Vec::new() };
    reader.commands(None, 0);
    reader.pieces
}

struct Reader<'a> {
    length: usize,
    rest: &'a str,
    pieces: Vec<Piece>,
    /// The pieces whose here-documents start on the next line.
    waiting: Vec<usize>,
}

impl Reader<'_> {
    fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    fn next(&mut self) -> Option<char> {
        self.peek().inspect(|next| self.rest = &self.rest[next.len_utf8()..])
    }

    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, end: &str) -> &str {
        let (before, after) = self.rest.split_once(end).unwrap_or((self.rest, ""));
        self.rest = after;
        before
    }

    fn commands(&mut self, end: Option<char>, depth: usize) {
        let mut command = SimpleCommand::default();
        while let Some(next) = self.peek().filter(|_| self.pieces.len() < MAX_PIECES) {
            if Some(next) == end {
                self.next();
                break;
            } else if self.eat("\\\n") || self.eat(" ") || self.eat("\t") || self.eat("\r") {
            } else if next == '#' {
                self.rest = &self.rest[self.rest.find('\n').unwrap_or(self.rest.len())..];
            } else if self.eat("\n") {
                self.finish(&mut command);
                self.documents();
            } else if self.eat("((") {
                self.until("))");
            } else if self.eat("<(") || self.eat(">(") {
                self.subshell(')', depth);
                command.words.push("$(…)".into());
            } else if self.redirection(&mut command, end, depth) {
            } else if self.eat("(") {
                self.finish(&mut command);
                self.subshell(')', depth);
            } else if self.eat("||") || self.eat("&") || self.eat(";") || self.eat(")") {
                self.finish(&mut command);
            } else if self.eat("|&") || self.eat("|") {
                self.finish(&mut command);
                command.piped = true;
            } else {
                if command.words.is_empty() {
                    command.offset = self.length - self.rest.len();
                }
                let word = self.word(end, depth);
                command.words.push(word);
            }
        }
        self.finish(&mut command);
    }

    fn finish(&mut self, command: &mut SimpleCommand) {
        if !command.words.is_empty() || !command.inputs.is_empty() || !command.outputs.is_empty() {
            if command.delimiter.is_some() {
                self.waiting.push(self.pieces.len());
            }
            self.pieces.push(Piece::Command(std::mem::take(command)));
        }
    }

    fn subshell(&mut self, end: char, depth: usize) {
        if depth < MAX_NESTING {
            self.pieces.push(Piece::Open);
            self.commands(Some(end), depth + 1);
            self.pieces.push(Piece::Close);
        }
    }

    fn redirection(&mut self, command: &mut SimpleCommand, end: Option<char>, depth: usize) -> bool {
        let numbered = self.rest.strip_prefix(|first: char| first.is_ascii_digit() || first == '&');
        let rest = numbered.unwrap_or(self.rest);
        let signs = ["<<<", "<<-", "<<", "<&", "<", ">>", ">&", ">|", ">"];
        let Some(sign) = signs.into_iter().find(|sign| rest.starts_with(sign)) else { return false };
        let is_errors = self.rest.starts_with('2');
        self.rest = rest[sign.len()..].trim_start_matches([' ', '\t']);
        let target = self.word(end, depth);
        match sign {
            "<<<" => command.stdin = Some(target),
            "<<" | "<<-" => command.delimiter = Some(target),
            "<" => command.inputs.push(target),
            ">" | ">|" | ">>" if !is_errors => command.outputs.push((target, sign == ">>")),
            _ => {}
        }
        true
    }

    fn documents(&mut self) {
        for place in std::mem::take(&mut self.waiting) {
            let Piece::Command(command) = &mut self.pieces[place] else { continue };
            let (delimiter, mut text) = (command.delimiter.take().unwrap_or_default(), String::new());
            for line in self.rest.split_inclusive('\n') {
                self.rest = &self.rest[line.len()..];
                if line.trim_start_matches('\t').trim_end() == delimiter {
                    break;
                }
                text.push_str(line);
            }
            command.stdin = Some(text);
        }
    }

    fn word(&mut self, end: Option<char>, depth: usize) -> String {
        let (mut word, mut quoted) = (String::new(), false);
        while let Some(next) = self.peek() {
            if !quoted && (Some(next) == end || " \t\r\n;&|<>()".contains(next)) {
                break;
            }
            self.next();
            match next {
                '"' => quoted = !quoted,
                '\'' if !quoted => word.push_str(self.until("'")),
                '\\' => match self.next() {
                    None | Some('\n') => {}
                    Some(other) if quoted && !"\"\\$`".contains(other) => word.extend(['\\', other]),
                    Some(other) => word.push(other),
                },
                '$' if self.eat("((") => word.extend(["$((", self.until("))"), "))"]),
                '$' if !quoted && self.eat("'") => word.push_str(&self.until("'").replace("\\n", "\n")),
                '$' | '`' if next == '`' || self.eat("(") => {
                    self.subshell(if next == '`' { '`' } else { ')' }, depth);
                    word.push_str("$(…)");
                }
                _ => word.push(next),
            }
        }
        word
    }
}
