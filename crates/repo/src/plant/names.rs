//! Names that only the fix introduces. Tests that need one can be passed only by guessing what its author chose.

use std::collections::{BTreeSet, HashSet};

use sealrun_app::checkout::Checkout;
use sealrun_app::{FileRole, FileRoles};
use sealrun_task::App;

use super::NotPlanted;
use super::fix::{Edit, Fix};

const DEFINERS: [&str; 12] =
    ["def", "class", "func", "fn", "function", "struct", "enum", "trait", "type", "interface", "sub", "module"];
/// How runners and compilers say that a name is unknown, in lower case.
const UNKNOWN: [&str; 16] = [
    "has no attribute",
    "cannot import name",
    "no module named",
    "is not defined",
    "unexpected keyword",
    "undefined",
    "unknown field",
    "uninitialized constant",
    "cannot find",
    "unresolved import",
    "no method named",
    "is not a function",
    "is not a constructor",
    "does not provide an export",
    "not found",
    "unrecognized",
];
const NOT_COMPILED: [&str; 3] = ["[build failed]", "error: could not compile", "COMPILATION ERROR"];
const MAX_LOOKUPS: usize = 50;

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with(|c: char| !c.is_ascii_digit()))
}

/// The names that a line of code defines for others to use.
fn defined(line: &str) -> Vec<&str> {
    let line = line.trim_end();
    if line.trim_start().starts_with(['#', '/', '*', '"']) {
        return Vec::new();
    }
    // A Go method names its receiver first.
    if let Some((_, rest)) = line.strip_prefix("func (").and_then(|rest| rest.split_once(')')) {
        return words(rest).take(1).collect();
    }
    let all: Vec<&str> = words(line).take(5).collect();
    let mut after_definer = all.windows(2).filter(|pair| DEFINERS.contains(&pair[0])).map(|pair| pair[1]);
    let is_code = line.contains(['(', '{']) || line.ends_with(':') || all.len() == 2;
    let is_shell_function =
        all.first().is_some_and(|name| line.strip_prefix(name).is_some_and(|rest| rest.starts_with("() {")));
    let is_constant =
        all.first().is_some_and(|name| line.strip_prefix(name).is_some_and(|rest| rest.starts_with(" = ")));
    after_definer
        .next()
        .filter(|_| is_code)
        .or(all.first().copied().filter(|_| is_shell_function || is_constant))
        .into_iter()
        .collect()
}

/// The words of the lines that the fix adds to its tests, but for those that the tests define themselves.
fn used_by_tests(fix: &Fix) -> HashSet<&str> {
    let own: HashSet<&str> = fix.tests.iter().flat_map(|edit| edit.new.lines()).flat_map(defined).collect();
    let lines = fix.tests.iter().flat_map(Edit::added).filter(|line| !line.trim_start().starts_with(['#', '/']));
    lines.flat_map(words).filter(|word| !own.contains(word)).collect()
}

fn refuse(names: &BTreeSet<&str>) -> Result<(), NotPlanted> {
    let listed: Vec<String> = names.iter().take(5).map(|name| format!("`{name}`")).collect();
    if listed.is_empty() {
        return Ok(());
    }
    Err(NotPlanted::Rejected(format!("its tests need names that only the fix introduces: {}", listed.join(", "))))
}

/// From the source alone: the tests use what the fix defines, and no code had that word before.
pub(super) fn check_source(checkout: &Checkout, app: &App, fix: &Fix) -> Result<(), NotPlanted> {
    let (used, roles) = (used_by_tests(fix), FileRoles::of(app));
    // A method such as `__eq__` is the language's choice, not the author's.
    let definitions = fix.code.iter().flat_map(Edit::added).flat_map(defined).filter(|name| !name.starts_with("__"));
    let mut new = BTreeSet::new();
    for name in definitions.filter(|name| used.contains(name)).collect::<BTreeSet<_>>().into_iter().take(MAX_LOOKUPS) {
        if checkout.files_with(&fix.pair.start, name)?.iter().all(|path| roles.role(path) == FileRole::Prose) {
            new.insert(name);
        }
    }
    refuse(&new)
}

/// From the tests' output before the fix: it calls a name unknown that the fix brings and the tests use.
pub(super) fn check_output(fix: &Fix, output: &str, with_the_fix: &str) -> Result<(), NotPlanted> {
    let used = used_by_tests(fix);
    let mut brought: HashSet<&str> = HashSet::new();
    for edit in &fix.code {
        let old: HashSet<&str> = words(&edit.old).collect();
        let module = edit.change.path.file_stem().and_then(|stem| stem.to_str()).filter(|_| edit.change.old.is_none());
        let added = edit.added().filter(|line| !line.trim_start().starts_with(['#', '/']));
        brought.extend(added.flat_map(words).filter(|word| !old.contains(word)).chain(module));
    }
    let mut new = BTreeSet::new();
    for line in output.lines() {
        let lower = line.to_lowercase();
        if let Some(phrase) = UNKNOWN.iter().find(|phrase| lower.contains(*phrase)) {
            let is_name = |word: &&str| !words(phrase).any(|own| own == *word) && !word.ends_with("Error");
            new.extend(words(line).filter(is_name).filter(|word| brought.contains(word) && used.contains(word)));
        }
    }
    refuse(&new)?;
    if NOT_COMPILED.iter().any(|phrase| output.contains(phrase) && !with_the_fix.contains(phrase)) {
        return Err(NotPlanted::Rejected(
            "its tests do not compile without the fix, so they need its names or types".into(),
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn definitions_are_recognised_in_each_language() {
        let cases: [(&str, &[&str]); 8] = [
            ("    async def total(cart):", &["total"]),
            ("pub(crate) fn total() -> u8 {", &["total"]),
            ("func (c *Cart) Total() int {", &["Total"]),
            ("total() {", &["total"]),
            ("LIMIT = 3", &["LIMIT"]),
            ("    local = 3", &[]),
            ("# def total(cart):", &[]),
            ("the type of a cart is known", &[]),
        ];
        for (line, names) in cases {
            assert_eq!(defined(line), names, "{line}");
        }
    }

    #[test]
    fn tests_that_fail_for_want_of_a_new_name_are_unfair() {
        let fix = Fix::sample("def mean(values):\n", "def mean(values, digits):\n", "mean([1], digits=1)\n");
        let cases = [
            ("TypeError: mean() got an unexpected keyword argument 'digits'", "", false),
            ("FAIL shop [build failed]", "ok", false),
            ("FAIL other [build failed]", "FAIL other [build failed]", true),
            ("AssertionError: digits differ", "", true),
            ("NameError: name 'values' is not defined", "", true),
        ];
        for (before, after, is_fair) in cases {
            assert_eq!(check_output(&fix, before, after).is_ok(), is_fair, "{before}");
        }
    }
}
