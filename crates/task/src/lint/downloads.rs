//! Graders that fetch their tools: they fail without a network, and grade differently as those tools change.

use std::net::IpAddr;
use std::path::Path;

use crate::diagnostic::{Location, Problems};
use crate::shell::{self, Piece, SimpleCommand};
use crate::text::quote;

/// Programs, and the subcommands with which they download. No subcommand means that they always do.
const INSTALLERS: &[(&[&str], &[&str])] = &[
    (&["apt", "apt-get", "aptitude", "dnf", "microdnf", "yum", "zypper"], &["install", "update", "upgrade"]),
    (&["apk"], &["add", "update", "upgrade"]),
    (&["pip", "pipx", "pipenv", "poetry", "pdm"], &["install", "download", "add", "sync"]),
    (&["uv"], &["add", "sync", "install", "tool"]),
    (&["conda", "mamba", "micromamba"], &["install", "create", "update"]),
    (&["npm", "pnpm", "yarn", "bun"], &["install", "i", "ci", "add", "dlx"]),
    (&["uvx", "npx", "bunx", "pnpx"], &[]),
    (&["cargo", "rustup", "gem", "bundle", "composer", "brew"], &["install", "fetch", "update"]),
    (&["go"], &["get", "install", "download"]),
    (&["docker", "podman"], &["pull"]),
];

const OFFLINE_OPTIONS: [&str; 6] = ["--no-index", "--offline", "--no-install", "--no-download", "--help", "--version"];

/// Words that come before the program that really runs.
const PREFIXES: [&str; 17] = [
    "!", "{", "command", "do", "elif", "else", "env", "exec", "if", "nice", "nohup", "sudo", "then", "time", "timeout",
    "until", "while",
];

/// Options of curl and wget whose value is a file or data, and so not an address.
const OPTIONS_WITH_VALUES: [&str; 22] = [
    "--cacert",
    "--cert",
    "--cookie",
    "--data",
    "--data-binary",
    "--data-raw",
    "--form",
    "--header",
    "--json",
    "--key",
    "--output",
    "--upload-file",
    "-D",
    "-F",
    "-H",
    "-T",
    "-b",
    "-c",
    "-d",
    "-w",
    "-u",
    "-e",
];

pub(super) fn check(file: &Path, script: &str, problems: &Problems) {
    let script = script.replace("\r\n", "\n");
    for command in commands(&script) {
        if let Some(what) = download(&command.words, true) {
            let message = format!("the grader downloads or installs with {}", quote(&what));
            let before = &script[..command.offset];
            let line = before.matches('\n').count() + 1;
            let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
            let warning = Location::at(file, line, column).warning("grader-downloads", message);
            problems.add(warning.hint("install it in the image, so that grading needs no network and does not drift"));
        }
    }
}

fn commands(script: &str) -> impl Iterator<Item = SimpleCommand> {
    shell::split(script)
        .into_iter()
        .filter_map(|piece| if let Piece::Command(command) = piece { Some(command) } else { None })
}

pub(super) fn is_shell(program: &str) -> bool {
    ["sh", "bash", "dash", "ash", "ksh", "zsh"].contains(&program)
}

/// Names the download that a command makes, if it makes one.
fn download(words: &[String], look_inside: bool) -> Option<String> {
    let is_prefix = |word: &str| {
        PREFIXES.contains(&word) || word.contains('=') || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
    };
    let start = words.iter().position(|word| !is_prefix(word))?;
    // `command -v npx` only asks whether it is there.
    if words[..start].iter().any(|word| word == "-v") {
        return None;
    }
    let mut program = words[start].rsplit('/').next()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let mut arguments: Vec<&str> = words[start + 1..].iter().map(String::as_str).collect();
    if let ("python", ["-m", module, ..]) = (program, &arguments[..]) {
        program = module;
        arguments.drain(..2);
    }
    if arguments.iter().any(|argument| OFFLINE_OPTIONS.contains(argument)) {
        return None;
    }
    let operands: Vec<_> = arguments.iter().copied().filter(|argument| !argument.starts_with('-')).collect();
    match (program, operands.first().copied()) {
        (_, Some(inner)) if is_shell(program) && look_inside && arguments[0].ends_with('c') => {
            commands(inner).find_map(|command| download(&command.words, false))
        }
        ("curl" | "wget", _) => fetches_remote(program, &arguments).then(|| program.to_owned()),
        ("git", _) => {
            let verb = operands.iter().find(|word| ["clone", "fetch", "pull"].contains(word))?;
            let is_remote = |word: &&str| word.starts_with("git@") || (word.contains("://") && is_remote(word));
            operands.iter().any(is_remote).then(|| format!("git {verb}"))
        }
        ("uv", Some("run")) => {
            arguments.iter().any(|word| word.starts_with("--with")).then(|| "uv run --with".to_owned())
        }
        (_, Some("run" | "test" | "exec")) if program != "uvx" && program != "npx" => None,
        _ => {
            let (_, verbs) = INSTALLERS.iter().find(|(programs, _)| programs.contains(&program))?;
            if verbs.is_empty() {
                return Some(program.to_owned());
            }
            operands.iter().take(3).find(|word| verbs.contains(word)).map(|verb| format!("{program} {verb}"))
        }
    }
}

fn fetches_remote(program: &str, arguments: &[&str]) -> bool {
    let takes_value = |option: &str| {
        let names_output = option.ends_with('o') || (program == "wget" && option.ends_with('O'));
        OPTIONS_WITH_VALUES.contains(&option) || (option.starts_with('-') && names_output)
    };
    arguments.iter().enumerate().any(|(index, argument)| {
        let before = index.checked_sub(1).map_or("", |before| arguments[before]);
        // Without a scheme, any option's value can look like a host, so only a word that stands alone counts.
        let may_be_address = argument.contains("://") || !before.starts_with("--");
        !argument.starts_with('-') && !takes_value(before) && may_be_address && is_remote(argument)
    })
}

/// A host with no dot is a service of the task, and one held in a variable is unknown. Neither is a download.
fn is_remote(url: &str) -> bool {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default();
    let host = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => host.split(':').next(),
    };
    let host = host.unwrap_or_default().to_ascii_lowercase();
    match host.parse() {
        Ok(IpAddr::V4(ip)) => !(ip.is_loopback() || ip.is_private() || ip.is_unspecified()),
        Ok(IpAddr::V6(ip)) => !(ip.is_loopback() || ip.is_unique_local() || ip.is_unspecified()),
        Err(_) => {
            host.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
                && host.rsplit_once('.').is_some_and(|(name, suffix)| {
                    !name.is_empty()
                        && suffix.starts_with(|c: char| c.is_ascii_alphabetic())
                        && !["localhost", "local", "internal", "test", "svc"].contains(&suffix)
                })
        }
    }
}
