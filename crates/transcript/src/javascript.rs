//! Reads the tool calls off Codex's `exec` scripts, such as `text(await tools.exec_command({cmd: "ls"}))`, without
//! running them. Literals and constant strings are understood. For anything else there is a guess, marked as one.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

const MAX_DEPTH: usize = 32;
const MAX_CALLS: usize = 200;
/// After one of these, a call may run any number of times.
const CONTROL: &[&str] = &["if", "for", "while", "switch", "function", "catch", "map", "forEach"];

pub(crate) struct Script {
    pub(crate) calls: Vec<ScriptCall>,
    /// Whether `calls` is surely what ran.
    pub(crate) is_plain: bool,
}

pub(crate) struct ScriptCall {
    pub(crate) tool: String,
    /// An object. A lone argument of another type is under `input`.
    pub(crate) arguments: Value,
    /// The arguments are in part worked out when the script runs.
    pub(crate) is_guess: bool,
}

pub(crate) fn read(source: &str) -> Script {
    let mut reader = Reader { rest: source, variables: HashMap::new(), budget: 16 << 20, is_guess: false };
    let mut script = Script { calls: Vec::new(), is_plain: true };
    let mut has_control = false;
    let mut last_list = Vec::new();
    let mut last_word = "";
    while let Some(next) = reader.peek() {
        if script.calls.len() >= MAX_CALLS {
            script.is_plain = false;
            break;
        }
        reader.is_guess = false;
        if "\"'`".contains(next) {
            let text = reader.string(false);
            script.is_plain &= text.is_some_and(|text| !(reader.is_guess && text.contains("tools.")));
            continue;
        }
        if next == '[' {
            last_list = reader.strings().unwrap_or(last_list);
            continue;
        }
        let word = reader.word();
        match word {
            "" => reader.rest = &reader.rest[next.len_utf8()..],
            "tools" => {
                let call = reader.call();
                script.is_plain &= !has_control && call.as_ref().is_some_and(|call| !call.is_guess);
                script.calls.extend(call.into_iter().flat_map(|call| for_each_command(call, &last_list)));
            }
            _ if CONTROL.contains(&word) => has_control = true,
            _ if reader.eat('=') => reader.assign(word, last_word == "const"),
            _ => {}
        }
        last_word = word;
    }
    script
}

/// A command from no known variable is taken to come from a loop or a `map` over the last list of strings.
fn for_each_command(call: ScriptCall, list: &[String]) -> Vec<ScriptCall> {
    let Some(key) = ["cmd", "command"].into_iter().find(|key| call.arguments.get(key).is_some_and(Value::is_null))
    else {
        return vec![call];
    };
    let with_command = |command: &String| ScriptCall {
        tool: call.tool.clone(),
        arguments: json!({key: command, "workdir": call.arguments["workdir"].as_str().filter(|path| path.len() <= 4096)}),
        is_guess: true,
    };
    list.iter().take(MAX_CALLS).map(with_command).collect()
}

struct Reader<'a> {
    rest: &'a str,
    /// Each string that a variable was last given, and whether its value may be another by now.
    variables: HashMap<&'a str, (String, bool)>,
    /// How many more bytes variables may stand for.
    budget: usize,
    /// Whether what was last read holds something that is no literal.
    is_guess: bool,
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

    /// Reads what follows `tools`.
    fn call(&mut self) -> Option<ScriptCall> {
        let tool = self.eat('.').then(|| self.word())?.to_owned();
        let value = self.eat('(').then(|| self.value(0))??;
        self.eat(',');
        self.is_guess |= !self.eat(')');
        let arguments = if value.is_object() { value } else { json!({"input": value}) };
        Some(ScriptCall { tool, arguments, is_guess: self.is_guess })
    }

    /// Reads what follows `NAME =`, if it starts with a string.
    fn assign(&mut self, name: &'a str, is_constant: bool) {
        self.variables.remove(name);
        let is_string = self.peek().is_some_and(|next| "\"'`".contains(next)) || self.rest.starts_with("String.raw");
        if is_string && let Some(Value::String(text)) = self.value(0) {
            let is_whole = self.peek().is_none_or(|next| next == ';' || next.is_alphabetic());
            self.variables.insert(name, (text, self.is_guess || !is_whole || !is_constant));
        }
    }

    /// Reads a `[`, and the strings with which that list starts.
    fn strings(&mut self) -> Option<Vec<String>> {
        self.eat('[');
        let mut strings = Vec::new();
        while self.peek().is_some_and(|next| "\"'".contains(next)) {
            strings.push(self.string(false)?);
            self.eat(',');
        }
        (!strings.is_empty()).then_some(strings)
    }

    /// A variable's value, or null if that is not known.
    fn variable(&mut self, name: &str) -> Value {
        let Some((text, is_guess)) = self.variables.get(name).filter(|(text, _)| text.len() <= self.budget) else {
            self.is_guess = true;
            return Value::Null;
        };
        self.budget -= text.len();
        self.is_guess |= is_guess;
        text.as_str().into()
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        match self.peek().filter(|_| depth < MAX_DEPTH)? {
            '"' | '\'' | '`' => self.string(false).map(Value::from),
            '{' => {
                let mut object = Map::new();
                self.sequence('}', |reader| {
                    let is_quoted = "\"'".contains(reader.peek()?);
                    let key = if is_quoted { reader.string(false)? } else { reader.word().to_owned() };
                    let value = if reader.eat(':') { reader.value(depth + 1)? } else { reader.variable(&key) };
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
            _ if self.rest.starts_with("String.raw`") => {
                self.rest = &self.rest["String.raw".len()..];
                self.string(true).map(Value::from)
            }
            _ => {
                let word = self.word();
                Some(serde_json::from_str(&word.replace('_', "")).unwrap_or_else(|_| self.variable(word)))
            }
        }
    }

    /// Reads items up to `close`. At one that is the start of a longer expression, it stops with what it has.
    fn sequence(&mut self, close: char, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.rest = &self.rest[1..];
        while !self.eat(close) {
            item(self)?;
            if !self.eat(',') {
                self.is_guess |= !self.eat(close);
                break;
            }
        }
        Some(())
    }

    /// Moves past a string, which has no value if it is unfinished. In a raw one, a backslash is only a backslash.
    fn string(&mut self, is_raw: bool) -> Option<String> {
        let mut chars = self.rest.chars();
        let quote = chars.next()?;
        let mut units = Vec::new();
        while let Some(next) = chars.next() {
            let next = match next {
                _ if next == quote => {
                    self.rest = chars.as_str();
                    return Some(String::from_utf16_lossy(&units));
                }
                '\\' if is_raw => {
                    units.push(u16::from(b'\\'));
                    chars.next().unwrap_or_default()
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
                                self.is_guess |= code.is_err();
                                units.extend(code.ok().and_then(|code| u16::try_from(code).ok()));
                                continue;
                            }
                        }
                    }
                    Some('\n') | None => continue,
                    Some(other) => other,
                },
                other => {
                    self.is_guess |= quote == '`' && other == '$' && chars.as_str().starts_with('{');
                    other
                }
            };
            units.extend_from_slice(next.encode_utf16(&mut [0; 2]));
        }
        self.rest = "";
        None
    }
}
