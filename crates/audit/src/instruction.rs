//! What an instruction says about files: which it names, which it asks for, and what it shows of them.

use sealrun_leaks::pattern;
use sealrun_leaks::text::{self, file_name};

/// A bare name counts only if it has an extension, since `config` or `data` may be an ordinary word.
pub(crate) fn names_file(text: &str, path: &str) -> bool {
    let name = file_name(path);
    text::names(text, path) || (name.contains('.') && text::names(text, name)) || text.contains(&format!("`{name}`"))
}

pub(crate) fn absolute_paths(text: &str) -> impl Iterator<Item = &str> {
    let found = pattern!(r"(?:^|[^A-Za-z0-9_./:}*)<>-])((?:/[A-Za-z0-9_.@+-]+)+)").captures_iter(text);
    found
        .filter_map(|found| found.get(1))
        .map(|path| path.as_str().trim_end_matches('.'))
        .filter(|path| !path.contains("/.."))
}

/// Whether the text names this very path, in full or from the working directory, and not just a file of that name.
pub(crate) fn names_path(text: &str, path: &str, workdir: &str) -> bool {
    let relative = path.strip_prefix(workdir.trim_end_matches('/')).and_then(|inner| inner.strip_prefix('/'));
    let starts_a_path = |relative: &str| {
        let is_plain_word = !relative.contains(['.', '/']);
        text.match_indices(relative).any(|(at, _)| {
            let (before, after) = (text[..at].trim_end_matches("./"), &text[at + relative.len()..]);
            let goes_on = after.starts_with(|next: char| next.is_alphanumeric() || next == '_');
            !before.ends_with(|last: char| last.is_alphanumeric() || "/_-.".contains(last))
                && !goes_on
                && (!is_plain_word || after.starts_with(['/', '`', '\'', '"']))
        })
    };
    absolute_paths(text).any(|named| named == path) || relative.is_some_and(starts_a_path)
}

/// The sentence in which the instruction says that this file is given, if it nowhere says that it is to be made.
pub(crate) fn gives_as_input<'a>(instruction: &'a str, path: &str) -> Option<&'a str> {
    let makes = pattern!(
        r"(?i)\b(sav|writ|creat|generat|produc|output|stor|export|plac|put\b|build|built|mak|implement|compil|install|dump|deliver|submit|solution|should|must|will\b|result|download|extract|cop[yi]|mov|renam|restor|recover|missing|delet|remov|if\b|optional|may\b|might|e\.g|example)"
    );
    // The verb must be about this file, and not about another one in the same sentence.
    let gives_next = pattern!(
        r"(?i)(\breads?( from)?|given|provided with|there is|you have|input:?)( (an?|the|file|input|at|in))* ?[`'\x22*]*[\w./-]*$"
    );
    let was_given = pattern!(r"^[`'\x22*]* (contains|holds|is (provided|given))\b");
    let gives_list = pattern!(r"(?i)\b(provided|given|inputs?|you have|you'll find)\b");
    let gives = |sentence: &str| {
        let (before, after) = sentence.split_once(file_name(path)).unwrap_or_default();
        gives_next.is_match(before) || was_given.is_match(after)
    };
    let (mut giving, mut heading) = (None, "");
    for line in instruction.lines() {
        // An item of a list, or a line with little but the path, is explained by the line that leads to it.
        let is_item = pattern!(r"^\s*([-*+`/]\s*[^*]|[0-9]+[.)] )").is_match(line);
        for sentence in line.split_inclusive(". ").filter(|sentence| names_file(sentence, path)) {
            let lead = if is_item { heading } else { "" };
            if makes.is_match(sentence) || makes.is_match(lead) {
                return None;
            }
            giving = giving.or((gives(sentence) || gives_list.is_match(lead)).then_some(sentence.trim()));
        }
        if !is_item && !line.trim().is_empty() {
            heading = line;
        }
    }
    giving
}

/// Whether the work may be to put a file that is there already in another place.
pub(crate) fn may_ask_for_a_copy(instruction: &str) -> bool {
    pattern!(r"(?i)\b(cop(y|ies)|restore|back ?ups?|recover|rename|move (it|the|all|each|every))\b")
        .is_match(instruction)
}

/// Whether the work may be to find a file.
pub(crate) fn may_ask_for_a_search(instruction: &str) -> bool {
    pattern!(r"(?i)\b(find|search|locate|somewhere|hidden)\b").is_match(instruction)
}

/// A block that an instruction sets apart.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Block {
    /// Where it starts in the instruction, in bytes.
    pub(crate) offset: usize,
    pub(crate) text: String,
    /// Whether it is introduced as an example or a format. Other blocks may be the very text that is asked for.
    pub(crate) only_illustrates: bool,
}

/// The fenced and the indented blocks, and the JSON that stands in the running text.
pub(crate) fn blocks(instruction: &str) -> Vec<Block> {
    let fenced = pattern!(r#"(?ms)^[ \t]*(?:```|~~~|""")[^\n]*\n(.*?)^[ \t]*(?:```|~~~|""")"#);
    let others = pattern!(
        r#"(?ms)^[ \t]*([{\[][ \t]*\n.*?\n[}\]])|:[ \t]*\n\n?((?:(?:  |\t)[ \t]*[^-*\s][^\n]*\n?)+)|(\{ ?"[^\n]*\})|(?i:example|e\.g\.|like|such as)[,:]? +[`"]([^`"\n]+)[`"]"#
    );
    let mut found: Vec<_> = fenced.captures_iter(instruction).filter_map(|found| found.get(1)).collect();
    let is_outside =
        |other: &regex::Match<'_>| found.iter().all(|block| block.end() < other.start() || other.end() < block.start());
    let unfenced = others.captures_iter(instruction).filter_map(|found| found.iter().skip(1).flatten().next());
    found.extend(unfenced.filter(is_outside).collect::<Vec<_>>());
    found.sort_by_key(regex::Match::start);
    let block = |found: regex::Match<'_>| {
        let lead = &instruction[instruction.floor_char_boundary(found.start().saturating_sub(160))..found.start()];
        let shows = pattern!(
            r"(?i)example|e\.g\.|\blike\b|such as|for instance|sample|format|structure|schema|template|fields|keys|layout|shape"
        );
        Block { offset: found.start(), text: unindented(found.as_str()), only_illustrates: shows.is_match(lead) }
    };
    found.into_iter().map(block).filter(|block| !block.text.trim().is_empty()).collect()
}

fn unindented(text: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let least = text.lines().filter(|line| !line.trim().is_empty()).map(indent).min().unwrap_or(0);
    text.lines().fold(String::new(), |all, line| all + line.get(least..).unwrap_or_default() + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_names_a_file_by_its_path_or_by_a_name_that_is_no_ordinary_word() {
        let cases = [
            ("Edit /app/config.", "/app/config", true),
            ("Edit `config`.", "/app/config", true),
            ("Edit the config.", "/app/config", false),
            ("Edit main.py.", "/app/src/main.py", true),
        ];
        for (text, path, is_named) in cases {
            assert_eq!(names_file(text, path), is_named, "{text}");
        }
    }

    #[test]
    fn a_path_is_not_named_by_another_that_ends_like_it() {
        let cases = [
            ("Read /app/data/a.db.", "/data/a.db", false),
            ("Read /app/data/a.db.", "/app/data/a.db", true),
            ("Put them in ./out/ please.", "/app/out", true),
            ("Find out why.", "/app/out", false),
            ("Write sum.txt.", "/app/sum.txt", true),
            ("Write /srv/sum.txt.", "/app/sum.txt", false),
        ];
        for (text, path, is_named) in cases {
            assert_eq!(names_path(text, path, "/app"), is_named, "{text} {path}");
        }
    }

    #[test]
    fn addresses_and_relative_paths_are_no_absolute_paths() {
        let text = "Read /data/in.csv. See http://host/page, src/main.py, ${DIR}/x, </tag>, /a/../b and (/out).";
        assert_eq!(absolute_paths(text).collect::<Vec<_>>(), ["/data/in.csv", "/out"]);
    }

    #[test]
    fn a_file_is_an_input_only_if_nothing_says_to_make_it() {
        let cases = [
            ("The file /a/n.txt contains a number. Write the double.", true),
            ("You are given:\n- `/a/n.txt`, a number", true),
            ("Create these:\n- `/a/n.txt` contains a number", false),
            ("/a/n.txt contains a number.\nSave it as n.txt.", false),
            ("Mind /a/n.txt.", false),
            ("Read the file `/a/n.txt`.", true),
            ("Read the numbers in /a/in.txt and record their sum in /a/n.txt.", false),
        ];
        for (text, is_input) in cases {
            assert_eq!(gives_as_input(text, "/a/n.txt").is_some(), is_input, "{text}");
        }
    }

    #[test]
    fn blocks_are_found_however_they_are_set_apart() {
        let cases = [
            ("For example:\n```json\n[1]\n```\n", "[1]\n", true),
            ("It must say:\n  ```\n  a\n   b\n  ```\n", "a\n b\n", false),
            ("In this format:\n\n    a,b\n    1,2\nThanks.", "a,b\n1,2\n", true),
            ("Answer {\"n\": 3} there.", "{\"n\": 3}\n", false),
            ("Write a move, such as `e2e4`.", "e2e4\n", true),
        ];
        for (instruction, text, only_illustrates) in cases {
            let found: Vec<_> = blocks(instruction).into_iter().map(|it| (it.text, it.only_illustrates)).collect();
            assert_eq!(found, [(text.into(), only_illustrates)], "{instruction}");
        }
    }
}
