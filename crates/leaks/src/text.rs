//! Small questions about text.

use std::ops::Range;

/// A regular expression, compiled once.
#[macro_export]
macro_rules! pattern {
    ($source:literal) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($source).expect("the pattern is valid"));
        &*PATTERN
    }};
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn folder(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

pub fn extension(path: &str) -> &str {
    file_name(path).rsplit_once('.').map_or("", |(_, extension)| extension)
}

pub fn is_under(path: &str, folder: &str) -> bool {
    std::path::Path::new(path).starts_with(folder)
}

/// The runs of letters, digits and underscores.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric() && character != '_').filter(|word| !word.is_empty())
}

/// Whether `name` stands in `text` by itself, and not as a part of a longer name.
pub fn names(text: &str, name: &str) -> bool {
    let joins = |character: char| character.is_alphanumeric() || matches!(character, '_' | '-');
    let continues = |after: &str| after.strip_prefix('.').unwrap_or(after).starts_with(joins);
    !name.is_empty()
        && text.match_indices(name).any(|(at, _)| !text[..at].ends_with(joins) && !continues(&text[at + name.len()..]))
}

/// The contents of the quoted strings in source code that have no escapes or placeholders.
pub fn literals(source: &str) -> impl Iterator<Item = &str> {
    let found = pattern!(r#""([^"\n]*)"|'([^'\n]*)'"#).captures_iter(source);
    found
        .filter_map(|found| found.get(1).or(found.get(2)))
        .map(|text| text.as_str())
        .filter(|text| !text.contains(['\\', '{', '$']))
}

pub fn excerpt(text: &str) -> String {
    let line = text.trim().lines().next().unwrap_or_default();
    if line.chars().count() > 70 { line.chars().take(70).chain(['…']).collect() } else { line.into() }
}

/// One run of changed lines.
#[derive(Debug, Clone)]
pub struct Hunk {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

/// The lines, each with its line end.
pub fn lines(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

pub fn hunks(old: &[&str], new: &[&str]) -> Vec<Hunk> {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(2);
    let steps = similar::capture_diff_slices_deadline(similar::Algorithm::Patience, old, new, Some(deadline));
    let changes = steps.iter().filter(|step| step.tag() != similar::DiffTag::Equal);
    changes.map(|step| Hunk { old: step.old_range(), new: step.new_range() }).collect()
}

/// Whether a path is named like a file of expected results.
pub fn suggests_answer(path: &str) -> bool {
    pattern!(r"expect|answer|golden|solution|oracle|reference|truth|secret|\.out$").is_match(&path.to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_counts_only_where_it_stands_by_itself() {
        let cases = [
            ("Write out.txt.", true),
            ("see `/app/out.txt`", true),
            ("about.txt", false),
            ("no-out.txt", false),
            ("out.txt.bak", false),
        ];
        for (text, is_named) in cases {
            assert_eq!(names(text, "out.txt"), is_named, "{text}");
        }
    }

    #[test]
    fn only_plain_strings_are_literals() {
        let source = r#"say("plain", 'too', "a\n", f"{x}", "$HOME")"#;
        assert_eq!(literals(source).collect::<Vec<_>>(), ["plain", "too"]);
    }
}
