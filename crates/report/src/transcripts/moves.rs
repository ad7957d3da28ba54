//! Short names for actions, such as "edit /app/x.py" and "run pytest", under which two trials' steps are the same.

use super::{Action, Transcript, paths, programs};

/// The most moves of one trial that are compared.
const MAX_MOVES: usize = 2000;
/// Programs that say nothing about how a task was solved.
const IDLE: &str = "cd pushd popd pwd echo printf true false : [ [[ test set unset source . read wait exit return break \
    continue mkdir touch chmod wc which type command date tr basename dirname file stat trap whoami id uname clear";
/// Programs whose first operand says what they do.
const WITH_VERBS: &str = "git cargo go npm pnpm yarn bun pip apt apt-get docker kubectl helm make systemctl service \
    mvn gradle dotnet uv poetry terraform nginx openssl python node bash sh ruby perl deno";

/// Each move with the number of its step. A move that only repeats the one before it is left out.
pub(super) fn of(transcript: &Transcript) -> Vec<(String, usize)> {
    let mut moves: Vec<_> = transcript.actions().filter_map(|(step, action)| Some((name(action)?, step))).collect();
    moves.dedup_by(|later, earlier| later.0 == earlier.0);
    moves.truncate(MAX_MOVES);
    moves
}

fn name(action: &Action) -> Option<String> {
    let mut name = match action {
        Action::List(_) => return None,
        Action::Read(path) => format!("read {path}"),
        Action::Search(path) if paths::file_name(path).contains('.') && !path.contains('*') => format!("read {path}"),
        Action::Search(_) => "search the files".into(),
        Action::Write { path, .. } => format!("write {path}"),
        Action::Delete { path, .. } => format!("delete {path}"),
        Action::Run { words, .. } => format!("run {}", command(words)?),
    };
    name.truncate(name.floor_char_boundary(200));
    Some(name)
}

fn command(words: &[String]) -> Option<String> {
    let among = |list: &str, word: &str| list.split_whitespace().any(|entry| entry == word);
    let (program, arguments) = words.split_first()?;
    let program = match paths::file_name(program) {
        versioned if versioned.starts_with("python") || versioned.starts_with("pip") => {
            versioned.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.')
        }
        program => program,
    };
    if program.is_empty() || program.starts_with('$') || among(IDLE, program) || programs::only_touches_files(program) {
        return None;
    }
    let mut operands = arguments.iter().filter(|word| !word.starts_with('-')).map(|word| paths::file_name(word));
    let is_inline = arguments.iter().any(|word| word == "-c" || word == "-e");
    Some(match (program, operands.next().filter(|_| among(WITH_VERBS, program))) {
        ("python", _) if arguments.first().is_some_and(|word| word == "-m") => {
            command(&arguments[1..arguments.len().min(4)])?
        }
        ("python" | "node" | "ruby" | "perl", _) if is_inline => program.into(),
        // However a script is started, it is the same script.
        ("python" | "node" | "bash" | "sh" | "ruby" | "perl", Some(script)) => script.into(),
        ("npm" | "pnpm" | "yarn", Some("run")) => format!("{program} {}", operands.next().unwrap_or("run")),
        (_, Some(verb)) => format!("{program} {verb}"),
        (_, None) => program.into(),
    })
}
