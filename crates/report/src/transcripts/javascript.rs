//! The tool calls inside Codex's `exec`, which takes JavaScript such as `await tools.exec_command({cmd: "ls"})`.

use std::collections::HashMap;

use serde_json::{Map, Value};

const MAX_CALLS: usize = 200;
/// The most tokens that are read as one call's arguments.
const MAX_ARGUMENT_TOKENS: usize = 200;

#[derive(Debug, PartialEq)]
enum Token {
    Name(String),
    Text(String),
    Sign(char),
}

/// Each `tools.NAME(…)` with its arguments, as far as they are strings or variables that hold strings.
pub(super) fn calls(code: &str) -> Vec<(String, Value)> {
    use Token::{Name, Sign, Text};
    let tokens = tokens(code);
    let (mut variables, mut list, mut calls) = (HashMap::new(), Vec::new(), Vec::new());
    for start in 0..tokens.len() {
        match &tokens[start..] {
            _ if calls.len() >= MAX_CALLS => break,
            [Name(name), Sign('='), Text(text), ..] => drop(variables.insert(name, text)),
            [Sign('['), rest @ ..] if matches!(rest, [Text(_), ..]) => {
                let items = rest.iter().take_while(|token| matches!(token, Text(_) | Sign(',')));
                list = items.filter_map(|token| if let Text(text) = token { Some(text) } else { None }).collect();
            }
            [Name(tools), Sign('.'), Name(tool), Sign('('), rest @ ..] if tools == "tools" => {
                let (mut known, mut unknown) = (Map::new(), None);
                for (key, value) in arguments(rest) {
                    let text = match value {
                        Text(text) => Some(text),
                        Name(name) => variables.get(name).copied(),
                        Sign(_) => continue,
                    };
                    match text {
                        Some(text) => drop(known.insert(key.into(), text.as_str().into())),
                        None if matches!(key, "cmd" | "command") => unknown = Some(key),
                        None => {}
                    }
                }
                match unknown {
                    // A command from no known variable comes from a loop or a `map` over the last list.
                    Some(key) => calls.extend(list.iter().take(MAX_CALLS).map(|text| {
                        known.insert(key.into(), text.as_str().into());
                        (tool.clone(), known.clone().into())
                    })),
                    None => calls.push((tool.clone(), known.into())),
                }
            }
            _ => {}
        }
    }
    calls
}

/// The keys and values of an object that starts here, or a lone argument as `input`.
fn arguments(tokens: &[Token]) -> Vec<(&str, &Token)> {
    use Token::{Name, Sign, Text};
    if tokens.first() != Some(&Sign('{')) {
        return tokens.first().map(|lone| ("input", lone)).into_iter().collect();
    }
    let inside = (0..tokens.len().min(MAX_ARGUMENT_TOKENS)).take_while(|at| tokens[*at] != Sign('}'));
    let pairs = inside.filter_map(|at| match &tokens[at..] {
        [Sign('{' | ','), Name(key) | Text(key), Sign(':'), value, ..]
        | [Sign('{' | ','), value @ Name(key), Sign(',' | '}'), ..] => Some((key.as_str(), value)),
        _ => None,
    });
    pairs.collect()
}

fn tokens(code: &str) -> Vec<Token> {
    let (mut tokens, mut rest) = (Vec::new(), code.chars().peekable());
    let in_name = |next: &char| next.is_alphanumeric() || matches!(next, '_' | '$');
    while let Some(first) = rest.next() {
        match first {
            '/' if rest.peek() == Some(&'/') => drop(rest.find(|next| *next == '\n')),
            '"' | '\'' | '`' => {
                // In String.raw`…`, a backslash is only a backslash.
                let raw = matches!(tokens.as_slice(), [.., Token::Name(_), Token::Sign('.'), Token::Name(tag)] if tag == "raw");
                tokens.truncate(tokens.len() - if raw { 3 } else { 0 });
                let mut text = String::new();
                while let Some(next) = rest.next().filter(|next| *next != first) {
                    match (next == '\\').then(|| rest.next()).flatten() {
                        None => text.push(next),
                        Some(escaped) if raw => text.extend(['\\', escaped]),
                        Some('n') => text.push('\n'),
                        Some('t') => text.push('\t'),
                        Some('r') => text.push('\r'),
                        Some('u') => {
                            let digits: String = (0..4).filter_map(|_| rest.next_if(char::is_ascii_hexdigit)).collect();
                            text.extend(u32::from_str_radix(&digits, 16).ok().and_then(char::from_u32));
                        }
                        Some(escaped) => text.push(escaped),
                    }
                }
                tokens.push(Token::Text(text));
            }
            _ if in_name(&first) => {
                let others = std::iter::from_fn(|| rest.next_if(in_name));
                tokens.push(Token::Name([first].into_iter().chain(others).collect()));
            }
            _ if first.is_whitespace() => {}
            _ => tokens.push(Token::Sign(first)),
        }
    }
    tokens
}
