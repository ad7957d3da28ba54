//! Which files the common programs read and write.

use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::actions::{Session, is_name};
use super::{patch, paths};

/// Programs that run the rest of their line, with their options that take a value.
const WRAPPERS: [(&str, &str); 13] = [
    ("sudo", "-u -g"),
    ("env", "-u"),
    ("timeout", "-k -s"),
    ("nohup", ""),
    ("setsid", ""),
    ("time", "-f"),
    ("nice", "-n"),
    ("exec", ""),
    ("stdbuf", "-i -o -e"),
    ("xargs", "-n -I -P -d -L"),
    ("npx", "-p"),
    ("busybox", ""),
    ("bunx", ""),
];
/// Programs that show each file that they are given, with their options that take a value.
const READERS: [(&str, &str); 19] = [
    ("cat", ""),
    ("tac", ""),
    ("bat", "-r -l"),
    ("less", ""),
    ("more", ""),
    ("nl", "-b -w -s -v -n"),
    ("head", "-n -c"),
    ("tail", "-n -c"),
    ("cut", "-d -f -c -b"),
    ("sort", "-k -t -o"),
    ("uniq", "-f"),
    ("diff", "-U -C -x"),
    ("strings", "-n"),
    ("xxd", "-l -s -c -g"),
    ("od", "-A -t -N -j"),
    ("hexdump", "-n -s"),
    ("zcat", ""),
    ("column", "-s"),
    ("base64", "-w"),
];
const GREP_VALUES: &str =
    "-e -f -A -B -C -m -g -t -T --regexp --include --exclude --exclude-dir --glob --type --max-count --context";

/// Whether all that matters about a program is the files that it reads, lists or writes.
pub(super) fn only_touches_files(program: &str) -> bool {
    const OTHERS: &str = "grep egrep fgrep rg ag sed awk gawk jq yq tee cp mv rm ls tree find fd apply_patch patch";
    READERS.iter().any(|(name, _)| *name == program) || OTHERS.split(' ').any(|name| name == program)
}

/// Follows one command, and returns what it prints if that is known.
pub(super) fn apply(
    session: &mut Session,
    words: &[String],
    stdin: Option<&Arc<str>>,
    piped: bool,
) -> Option<Arc<str>> {
    let words = plain(words);
    let [program, arguments @ ..] = words.as_slice() else { return None };
    let given = |flags: &str| arguments.iter().any(|word| has_flag(word, flags));
    let input = || stdin.cloned().unwrap_or_default();
    if matches!(program.as_str(), "sh" | "bash" | "dash" | "zsh") {
        let after_flag = arguments.iter().position(|word| has_flag(word, "-c")).and_then(|at| arguments.get(at + 1));
        let from_input = stdin.filter(|_| operands(arguments, "").is_empty());
        if let Some(script) = after_flag.map(String::as_str).or(from_input.map(AsRef::as_ref)) {
            session.subshell(script, false);
            return None;
        }
    }
    session.run(&words);
    match program.as_str() {
        "cd" | "pushd" => session.change_dir(operands(arguments, "").first().unwrap_or(&"")),
        "watch" => session.subshell(&past_options(arguments, "-n").join(" "), true),
        "echo" | "printf" => return Some(past_options(arguments, "").join(" ").replace("\\n", "\n").into()),
        "tee" => {
            for file in operands(arguments, "") {
                if given("-a --append") { session.edit(file, input()) } else { session.write(file, input()) }
            }
            return stdin.cloned();
        }
        "grep" | "egrep" | "fgrep" | "rg" | "ag" => {
            let found = operands(arguments, GREP_VALUES);
            let places = found.get(usize::from(!given("-e -f --regexp --files"))..).unwrap_or_default();
            let here = if places.is_empty() && !piped && stdin.is_none() { &["."][..] } else { places };
            // With these, no line of a file is shown.
            let names_only = given("-l -L -c -q --files --files-with-matches --count --quiet");
            for place in here {
                if names_only { session.list(place) } else { session.search(place) }
            }
        }
        "ls" | "tree" | "find" => {
            let starts = || arguments.iter().map(String::as_str).take_while(|word| !word.starts_with(['-', '(', '!']));
            let places = if program == "find" { starts().collect() } else { operands(arguments, "-L -I") };
            if places.is_empty() { vec!["."] } else { places }.iter().for_each(|place| session.list(place));
        }
        "sed" | "awk" | "gawk" | "jq" | "yq" | "perl" => filter(session, program, arguments),
        "cp" | "mv" => {
            if let [from, to] = operands(arguments, "")[..] {
                let name = if to.ends_with('/') || to == "." { paths::file_name(from) } else { "" };
                session.write(&format!("{to}/{name}"), "");
                if program == "mv" {
                    session.delete(from);
                }
            }
        }
        "rm" => operands(arguments, "").iter().for_each(|file| session.delete(file)),
        "apply_patch" | "patch" => patch::apply(session, stdin.map_or(&arguments.join("\n"), |text| text)),
        "git" => git(session, arguments, &input()),
        _ if program.starts_with("python") => {
            let code = arguments.iter().skip_while(|word| *word != "-c").nth(1);
            let from_input = stdin.filter(|_| operands(arguments, "").iter().all(|word| *word == "-"));
            python(session, code.map(String::as_str).or(from_input.map(AsRef::as_ref)).unwrap_or_default());
        }
        _ => {
            let (_, values) = READERS.iter().find(|(name, _)| name == program)?;
            let files = operands(arguments, values);
            for file in &files {
                session.read(file);
            }
            return stdin.filter(|_| program == "cat" && files.is_empty()).cloned();
        }
    }
    None
}

/// The command without its wrappers, its program's `bin` folder, and git's own options.
fn plain(mut words: &[String]) -> Vec<String> {
    let name = |word: &String| match word.rsplit_once('/') {
        Some((dir, name)) if dir.ends_with("bin") => name.to_owned(),
        _ => word.clone(),
    };
    while let [first, rest @ ..] = words {
        let program = name(first);
        words = match (program.as_str(), rest.first().map(String::as_str)) {
            ("uv" | "poetry" | "pipenv", Some("run")) | ("bundle", Some("exec")) => past_options(&rest[1..], "--with"),
            ("git", _) => return [&[program], past_options(rest, "-C -c --git-dir --work-tree")].concat(),
            (word, _) if word.split_once('=').is_some_and(|(name, _)| is_name(name)) => rest,
            (word, _) => match WRAPPERS.iter().find(|(name, _)| *name == word) {
                Some((_, values)) => past_options(rest, values).get(usize::from(word == "timeout")..).unwrap_or(&[]),
                None => return [&[program], rest].concat(),
            },
        };
    }
    Vec::new()
}

fn past_options<'a>(mut words: &'a [String], with_values: &str) -> &'a [String] {
    while let Some(option) = words.first().filter(|word| word.starts_with('-')) {
        words = words.get(1 + usize::from(with_values.split(' ').any(|name| name == option))..).unwrap_or(&[]);
    }
    words
}

/// The words that are neither options nor their values.
fn operands<'a>(mut words: &'a [String], with_values: &str) -> Vec<&'a str> {
    let mut found = Vec::new();
    while let [operand, rest @ ..] = past_options(words, with_values) {
        found.push(operand.as_str());
        words = rest;
    }
    found
}

/// Whether a word is one of these flags, or a cluster such as `-lc` that holds one.
fn has_flag(word: &str, flags: &str) -> bool {
    let cluster = word.strip_prefix('-').map(|rest| rest.split(|next: char| !next.is_ascii_alphanumeric()).next());
    flags.split(' ').any(|flag| match flag.strip_prefix("--") {
        Some(_) => word.split('=').next() == Some(flag),
        None => cluster.flatten().is_some_and(|letters| letters.len() <= 5 && letters.contains(&flag[1..])),
    })
}

/// A program that takes a script and then files, which it shows or changes in place.
fn filter(session: &mut Session, program: &str, arguments: &[String]) {
    let edits =
        matches!(program, "sed" | "perl" | "yq") && arguments.iter().any(|word| has_flag(word, "-i --in-place"));
    let found = operands(arguments, if program.ends_with("awk") { "-F -v" } else { "" });
    // A script after `-e` is an operand here too, and there may be several.
    let scripts = arguments.iter().filter(|word| *word == "-e").count().max(1);
    let (scripts, files) = found.split_at(scripts.min(found.len()));
    let replacement = |script: &&str| {
        let separator = script.split_once('s')?.1.chars().next().filter(char::is_ascii_punctuation)?;
        script.rsplit(separator).nth(1).map(str::to_owned)
    };
    let added: Arc<str> = scripts.iter().filter_map(replacement).collect::<Vec<_>>().join("\n").into();
    for file in files.iter().filter(|_| edits || program != "perl") {
        if edits { session.edit(file, added.clone()) } else { session.read(file) }
    }
}

fn git(session: &mut Session, arguments: &[String], stdin: &str) {
    match operands(arguments, "-L -n -e -A -B -C").as_slice() {
        ["apply", ..] => patch::apply(session, stdin),
        ["blame" | "annotate", .., file] => session.read(file),
        ["show", objects @ ..] => {
            objects.iter().filter_map(|object| object.split_once(':')).for_each(|(_, file)| session.read(file));
        }
        ["grep"] | ["grep", _] => session.search("."),
        ["grep", _, places @ ..] => places.iter().for_each(|place| session.search(place)),
        ["rm", files @ ..] => files.iter().for_each(|file| session.delete(file)),
        _ => {}
    }
}

/// The files that a few lines of Python name in `open(…)` and `Path(…)`.
fn python(session: &mut Session, code: &str) {
    static FILE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?x) (?:([A-Za-z_]+)\ *=\ *(?:pathlib\.)?)? (open|Path)\(\ *["']([^"'\n]+)["']
            (?:\ *,\ *(?:mode=)?["']([a-z+]+)["'])? (?:\)\.([a-z]+))?"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    // Each variable costs a search of the code.
    for found in FILE.captures_iter(code).take(100) {
        let part = |index| found.get(index).map_or("", |part| part.as_str());
        let (variable, opened, file, mode) = (part(1), part(2) == "open", part(3), part(4));
        let used =
            |verb: &str| part(5) == verb || (!variable.is_empty() && code.contains(&format!("{variable}.{verb}_")));
        if if opened { !mode.contains(['w', 'a', 'x']) } else { used("read") } {
            session.read(file);
        }
        if if opened { mode.contains(['w', 'a', 'x', '+']) } else { used("write") } {
            session.write(file, "");
        }
    }
}
