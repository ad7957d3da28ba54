//! Reads the tool calls off Codex's `exec` scripts, such as `text(await tools.exec_command({cmd: "ls"}))`, without
//! running them. Only literals are understood, directly or through a constant string; anything else is reported.

use std::collections::HashMap;

use serde_json::{Map, Value};

const MAX_DEPTH: usize = 32;
/// After one of these, a call may run any number of times.
const CONTROL: &[&str] = &["if", "for", "while", "switch", "function", "catch", "map", "forEach"];

pub(super) struct Script {
    pub(super) calls: Vec<(String, Value)>,
    /// Whether `calls` is surely what ran.
    pub(super) is_plain: bool,
}

pub(super) fn read(source: &str) -> Script {
    let mut reader = Reader { rest: source, constants: HashMap::new(), budget: 16 << 20 };
    let mut script = Script { calls: Vec::new(), is_plain: true };
    let mut has_control = false;
    while let Some(next) = reader.peek() {
        if "\"'`".contains(next) {
            let before = reader.rest;
            script.is_plain &=
                reader.string().is_some() || !before[..before.len() - reader.rest.len()].contains("tools.");
            continue;
        }
        match reader.word() {
            "" => reader.rest = &reader.rest[next.len_utf8()..],
            "const" => {
                let name = reader.word();
                reader.constants.remove(name);
                if let Some(Value::String(value)) =
                    reader.attempt(|reader| reader.eat('=').then(|| reader.whole_value())?)
                {
                    reader.constants.insert(name, value);
                }
            }
            "tools" => {
                let call = reader.attempt(|reader| {
                    let name = reader.eat('.').then(|| reader.word())?;
                    let arguments = reader.eat('(').then(|| reader.value(0))??;
                    reader.eat(',');
                    reader.eat(')').then(|| (name.to_owned(), arguments))
                });
                script.is_plain &= call.is_some() && !has_control;
                script.calls.extend(call);
            }
            word => has_control |= CONTROL.contains(&word),
        }
    }
    script
}

struct Reader<'a> {
    rest: &'a str,
    constants: HashMap<&'a str, String>,
    /// How many more bytes constants may stand for.
    budget: usize,
}

impl<'a> Reader<'a> {
    /// The next character that is not white space or in a comment.
    fn peek(&mut self) -> Option<char> {
        loop {
            self.rest = self.rest.trim_start();
            let end = match self.rest.get(..2) {
                Some("//") => "\n",
                Some("/*") => "*/",
                _ => return self.rest.chars().next(),
            };
            self.rest = self.rest[2..].split_once(end).unwrap_or_default().1;
        }
    }

    fn eat(&mut self, wanted: char) -> bool {
        let is_there = self.peek() == Some(wanted);
        if is_there {
            self.rest = &self.rest[1..];
        }
        is_there
    }

    fn word(&mut self) -> &'a str {
        self.peek();
        let end = self.rest.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '$').unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        self.rest = rest;
        word
    }

    /// Goes back to where it was if `read` fails.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let start = self.rest;
        read(self).or_else(|| {
            self.rest = start;
            None
        })
    }

    fn constant(&mut self, name: &str) -> Option<Value> {
        let text = self.constants.get(name)?;
        self.budget = self.budget.checked_sub(text.len())?;
        Some(text.as_str().into())
    }

    /// A value that is not the start of a longer expression.
    fn whole_value(&mut self) -> Option<Value> {
        let value = self.value(0)?;
        self.peek().is_none_or(|next| next == ';' || next.is_alphabetic()).then_some(value)
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        match self.peek().filter(|_| depth < MAX_DEPTH)? {
            '"' | '\'' | '`' => self.string().map(Value::from),
            '{' => {
                let mut object = Map::new();
                self.sequence('}', |reader| {
                    let key = if "\"'".contains(reader.peek()?) { reader.string()? } else { reader.word().to_owned() };
                    let value = if reader.eat(':') { reader.value(depth + 1)? } else { reader.constant(&key)? };
                    object.insert(key, value);
                    Some(())
                })?;
                Some(object.into())
            }
            '[' => {
                let mut items = Vec::new();
                self.sequence(']', |reader| reader.value(depth + 1).map(|item| items.push(item)))?;
                Some(items.into())
            }
            _ => {
                let word = self.word();
                self.constant(word).or_else(|| serde_json::from_str(&word.replace('_', "")).ok())
            }
        }
    }

    fn sequence(&mut self, close: char, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.rest = &self.rest[1..];
        while !self.eat(close) {
            item(self)?;
            if !self.eat(',') {
                return self.eat(close).then_some(());
            }
        }
        Some(())
    }

    /// Moves past a string. It has no value if it is unfinished, or a template with something to fill in.
    fn string(&mut self) -> Option<String> {
        let mut chars = self.rest.chars();
        let quote = chars.next()?;
        let (mut units, mut is_literal) = (Vec::new(), true);
        while let Some(next) = chars.next() {
            let next = match next {
                _ if next == quote => {
                    self.rest = chars.as_str();
                    return is_literal.then(|| String::from_utf16_lossy(&units));
                }
                '\\' => match chars.next() {
                    Some('n') => '\n',
                    Some('t') => '\t',
                    Some('r') => '\r',
                    Some('b') => '\x08',
                    Some('f') => '\x0c',
                    Some('v') => '\x0b',
                    Some('0') => '\0',
                    Some(kind @ ('u' | 'x')) => {
                        let rest = chars.as_str();
                        let braced = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
                        let (digits, rest) =
                            braced.or(rest.split_at_checked(if kind == 'u' { 4 } else { 2 })).unwrap_or(("", rest));
                        chars = rest.chars();
                        match u32::from_str_radix(digits, 16) {
                            Ok(code) if code > 0xFFFF => char::from_u32(code).unwrap_or_default(),
                            code => {
                                is_literal &= code.is_ok();
                                units.extend(code.ok().and_then(|code| u16::try_from(code).ok()));
                                continue;
                            }
                        }
                    }
                    Some('\n') | None => continue,
                    Some(other) => other,
                },
                other => {
                    is_literal &= !(quote == '`' && other == '$' && chars.as_str().starts_with('{'));
                    other
                }
            };
            units.extend_from_slice(next.encode_utf16(&mut [0; 2]));
        }
        self.rest = "";
        None
    }
}
