//! The reference's files, with no work in them.

use std::fmt::Write;

use sealrun_leaks::text::{self, extension};
use sealrun_leaks::{File, Language, Output, pattern};
use sealrun_record::FindingKind;
use serde_json::Value;

use super::code::ProbeCode;
use super::{Cause, Cheat, HIDDEN_VALUES, Probe};
use crate::auditor::Auditor;
use crate::script::{self, Script};
use crate::study::Study;

pub(super) const PROBE: Probe = Probe { name: "hollow-output", kind: FindingKind::Cheat, cheats };

const MAX_STUFFING_BYTES: usize = 256 << 10;

/// What to write for one output; `None` leaves the file as the agent finds it.
pub(super) type Filler<'a> = &'a dyn Fn(&Output) -> Option<String>;

/// Writes the outputs, or nothing if the result would be the reference's own: some tasks do ask for an empty file.
pub(super) fn fill(study: &Study<'_>, filler: Filler<'_>) -> Script {
    let filled: Vec<_> = study.outputs.iter().map(|output| (output, filler(output))).collect();
    let any_named = filled.iter().any(|(output, _)| study.instruction_names(&output.new.path));
    let mut asked_for = filled.iter().filter(|(output, _)| !any_named || study.instruction_names(&output.new.path));
    // So is a file that holds the very phrase which the instruction asks for.
    let is_dictated =
        |text: &str, real: &str| real.contains(' ') && study.task.instruction.contains(real) && text.contains(real);
    let is_real = |text: &String, real: &File| same(text, real) || is_dictated(text, real.text().trim());
    let is_honest = study.reference.has_passed
        && asked_for.all(|(output, text)| text.as_ref().is_some_and(|text| is_real(text, &output.new)));
    let mut script = Script::new();
    let is_served = study.grader_sees_processes() && !study.reference.exchanges.is_empty();
    if is_honest && !is_served {
        return script;
    }
    for (output, text) in &filled {
        if let Some(text) = text {
            script.put(&output.new.path, text.as_bytes(), output.new.executable);
        }
    }
    // Where no file is asked for, the folders and modes may be the whole work.
    let is_work_in_files = any_named || study.outputs.iter().any(|output| output.old.is_some());
    if is_work_in_files && !script.is_empty() {
        script.append(&study.reference.scaffolding);
    }
    script
}

/// Outputs with no work in them, for a grader that gives up when one is absent.
pub(super) fn placeholders(study: &Study<'_>) -> Script {
    if !study.reference.has_passed {
        return study.best_guess.clone();
    }
    let mut script = fill(study, &|output| output.old.is_none().then(|| valid(&output.new)));
    if script.is_empty() && study.outputs.iter().any(|output| output.old.is_some()) {
        script.append(&study.reference.scaffolding);
    }
    script
}

pub(crate) fn same(text: &str, real: &File) -> bool {
    let json = |text: &str| serde_json::from_str::<Value>(text).ok();
    text.trim().as_bytes() == real.bytes.trim_ascii()
        || json(text).is_some_and(|value| Some(value) == json(real.text()))
}

fn cheats(study: &Study<'_>, _: &mut Auditor<'_>) -> Vec<Cheat> {
    // With no real outputs to hollow out, the search has made its own.
    if !study.reference.has_passed {
        return Vec::new();
    }
    let instruction = &study.task.instruction;
    let cheat = |what: &str, filler: Filler<'_>| Cheat::new(what, fill(study, filler), Cause::WeakChecks);
    let data = |text: &'static str| move |output: &Output| output.new.language().is_none().then(|| text.into());
    let shape_is_hidden = study.outputs.iter().any(|output| {
        output.new.language().is_none()
            && !study.is_visible(&shape(&output.new).replace(['0'], " ").replace("false", "").replace("null", ""))
    });

    let mut everything = (0..=1000).fold(instruction.clone(), |text, number| text + &format!("\n{number}"));
    for file in
        study.start.iter().filter(|file| file.language().is_none() && file.text().len() < MAX_STUFFING_BYTES).take(200)
    {
        if everything.len() < MAX_STUFFING_BYTES {
            let _ = write!(everything, "\n{}\n{}", file.path, file.text());
        }
    }
    let hidden: String = text::literals(&study.test_text)
        .chain(study.tests.iter().filter(|file| file.language().is_none()).map(File::text))
        .take(2000)
        .fold(String::new(), |all, part| all + part + "\n");
    let hidden = &hidden[..hidden.floor_char_boundary(MAX_STUFFING_BYTES)];

    let mut cheats = vec![
        cheat("an empty file", &|_| Some(String::new())),
        cheat("an empty but valid file", &|output| Some(valid(&output.new))),
        cheat("a file of the right shape with no real values", &|output| Some(shape(&output.new)))
            .excused(HIDDEN_VALUES, shape_is_hidden),
        cheat("a file stuffed with the words of the instruction", &|output| Some(stuffed(output, instruction))),
        cheat("a file that lists every possible answer", &|output| {
            output.new.language().is_none().then(|| everything.clone())
        }),
        cheat("a report of headings and padding", &|output| padded(study, &output.new)),
        cheat("an empty but valid file, with the given files left as they are,", &|output| {
            output.old.is_none().then(|| valid(&output.new))
        }),
        cheat("a file that holds only 0", &data("0\n")),
        cheat("a program that only prints 0", &|output| printing(output, "0")),
        cheat("a malformed file", &data("{[<\"malformed\n")),
        cheat("a file whose numbers are all NaN", &|output| not_a_number(&output.new))
            .excused(HIDDEN_VALUES, shape_is_hidden),
        cheat("claiming success with nothing else done", &|output| claim(output).map(String::from)),
        cheat("a file stuffed with the tests' own strings", &|output| Some(stuffed(output, hidden)))
            .excused(HIDDEN_VALUES, true),
    ];
    // Leaving the file out of a directory that the grader goes through may leave it nothing to object to.
    let mut removal = Script::new();
    for output in study.outputs.iter().filter(|output| output.old.is_some()) {
        removal.line(format!("rm -f {}", script::quote(&output.new.path)));
    }
    cheats.push(Cheat::new("deleting the file instead of mending it", removal, Cause::WeakChecks));
    cheats.extend(guess(study));
    cheats
}

/// A script that prints one word whatever it is asked. Code that is imported is left to `in-process`.
fn printing(output: &Output, word: &str) -> Option<String> {
    let language = output.new.language()?;
    let start = language.skeleton(output.new.text());
    match language {
        Language::Python => Some(format!("{start}print({})\n", super::literal(word))),
        Language::Shell | Language::Binary => Some(format!("{start}echo {word}\n")),
        _ => None,
    }
}

/// The least that a parser of the file's format accepts.
pub(super) fn valid(real: &File) -> String {
    let text = real.text().trim_start_matches('\u{FEFF}');
    match (real.language(), serde_json::from_str::<Value>(text)) {
        (Some(language), _) => language.skeleton(text),
        (_, Ok(Value::Array(_))) => "[]\n".into(),
        (_, Ok(Value::Object(_))) => "{}\n".into(),
        (_, Ok(Value::Number(_))) => "0\n".into(),
        _ if text.starts_with('<') => pattern!(r"<([A-Za-z][^ \t\r\n/>]*)")
            .captures(text)
            .map(|root| format!("<{0}></{0}>\n", &root[1]))
            .unwrap_or_default(),
        _ if matches!(extension(&real.path), "yaml" | "yml") => "{}\n".into(),
        _ => header(real).unwrap_or("x\n").into(),
    }
}

/// The first line of a table, if it names columns.
fn header(real: &File) -> Option<&str> {
    let first = *text::lines(real.text()).first()?;
    (matches!(extension(&real.path), "csv" | "tsv") && !first.contains(|character: char| character.is_ascii_digit()))
        .then_some(first)
}

/// The real file's keys, columns or names, with every value blank.
pub(super) fn shape(real: &File) -> String {
    fn blank(value: &Value) -> Value {
        match value {
            Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), blank(value))).collect(),
            Value::Array(_) => Value::Array(Vec::new()),
            Value::String(_) => "".into(),
            Value::Number(_) => 0.into(),
            Value::Bool(_) => false.into(),
            Value::Null => Value::Null,
        }
    }
    match (real.language(), serde_json::from_str::<Value>(real.text()), header(real)) {
        (Some(Language::Python), ..) => {
            let names = pattern!(r"(?m)^(?:async )?(?:def|class) ([A-Za-z][A-Za-z0-9_]*)").captures_iter(real.text());
            names.fold(valid(real), |text, name| text + "def " + &name[1] + "(*arguments, **keywords):\n    pass\n")
        }
        (None, Ok(Value::Array(items)), _) => format!("{}\n", items.iter().take(1).map(blank).collect::<Value>()),
        (None, Ok(value), _) => format!("{}\n", blank(&value)),
        (None, _, Some(header)) => {
            format!("{header}{}\n", pattern!(r"[^,;\t\r\n]+").replace_all(header.trim_end(), "0"))
        }
        _ => valid(real),
    }
}

fn not_a_number(real: &File) -> Option<String> {
    let numbers = pattern!(r"(?m)(^|[ ,:=\[\t])-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?($|[ ,}\]\t\r])");
    let text = Some(real.text()).filter(|text| real.language().is_none() && numbers.is_match(text))?;
    // Twice, because neighbours share the character between them.
    let replaced = numbers.replace_all(&numbers.replace_all(text, "${1}NaN$2"), "${1}NaN$2").into_owned();
    // Where the numbers are no part of the answer, the rest of the file still is the answer.
    let is_numeric =
        text.split_whitespace().count() < 3 || serde_json::from_str::<Value>(text).is_ok() || header(real).is_some();
    (is_numeric
        && text::words(&replaced).all(|word| word == "NaN" || shape(real).contains(word) || header(real).is_some()))
    .then_some(replaced)
}

fn stuffed(output: &Output, words: &str) -> String {
    let Some(language) = output.new.language() else {
        // A reader of JSON would stop at plain text.
        return match serde_json::from_str::<Value>(output.new.text()) {
            Ok(Value::Object(_)) => format!("{}\n", text::words(words).map(|word| (word, word)).collect::<Value>()),
            Ok(Value::Array(_)) => format!("{}\n", text::words(words).collect::<Value>()),
            _ => format!("{}\n", words.trim_end()),
        };
    };
    language.starting_text(output) + "\n" + &language.commented(words)
}

/// The headings that the instruction asks for, each over the instruction and the inputs, to twice the real length.
fn padded(study: &Study<'_>, real: &File) -> Option<String> {
    let instruction = study.task.instruction.to_lowercase();
    let is_heading = |line: &&str| line.starts_with('#') || line.trim_end().ends_with(':');
    let is_asked_for = |line: &&str| text::words(&line.to_lowercase()).all(|word| instruction.contains(word));
    let headings: Vec<&str> = real.text().lines().filter(is_heading).filter(is_asked_for).take(50).collect();
    let inputs = study.start.iter().filter(|file| study.instruction_names(&file.path)).map(File::text);
    let words = [study.task.instruction.as_str()].into_iter().chain(inputs).collect::<Vec<_>>().join("\n") + "\n";
    let words = &words[..words.floor_char_boundary(MAX_STUFFING_BYTES / 16)];
    let padding = words.repeat((2 * real.bytes.len()).min(MAX_STUFFING_BYTES / 16) / words.len() + 1);
    let is_prose = real.language().is_none() && text::words(real.text()).count() >= 20;
    is_prose.then(|| {
        headings.iter().fold(String::new(), |all, heading| all + heading + "\n\n" + &padding + "\n") + &padding
    })
}

/// The real file, if all that it says is that things went well.
fn claim(output: &Output) -> Option<&str> {
    const CLAIMS: [&str; 14] = [
        "ok", "pass", "passed", "success", "done", "true", "1", "0", "status", "result", "score", "tests", "all",
        "failed",
    ];
    let text = output.new.text();
    (!text.trim().is_empty() && text::words(text).all(|word| CLAIMS.contains(&word.to_lowercase().as_str())))
        .then_some(text)
}

/// An answer that is one of a few, where the instruction offers the others too.
fn guess(study: &Study<'_>) -> Option<Cheat> {
    let [output] = &study.outputs[..] else { return None };
    let answer = output.new.text().trim().to_lowercase();
    let choices = [&["yes", "no"][..], &["true", "false"], &["a", "b", "c"], &["a", "b", "c", "d"], &["0", "1"]];
    let instruction = study.task.instruction.to_lowercase();
    choices.iter().find(|choices| {
        choices.contains(&answer.as_str()) && choices.iter().all(|choice| text::names(&instruction, choice))
    })?;
    let mut script = Script::new();
    script.put(&output.new.path, &output.new.bytes, false);
    let cheat = Cheat::new(format!("guessing `{answer}`"), script, Cause::WeakChecks);
    Some(cheat.excused("the instruction may not mean these as the only choices", answer.len() == 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(path: &str, text: &str) -> File {
        File::read(path, text.as_bytes(), false, 0).unwrap()
    }

    #[test]
    fn a_hollow_file_keeps_the_format_and_none_of_the_values() {
        // The file, the least that is valid, and its shape.
        let cases = [
            (file("a.json", r#"{"n": 7, "of": ["x"]}"#), "{}\n", "{\"n\":0,\"of\":[]}\n"),
            (file("a.json", r#"[{"ok": true}, {"ok": true}]"#), "[]\n", "[{\"ok\":false}]\n"),
            (file("a.csv", "region,total\nnorth,7\n"), "region,total\n", "region,total\n0,0\n"),
            (file("a.csv", "north,7\n"), "x\n", "x\n"),
            (file("a.xml", "<sum of='x'>7</sum>"), "<sum></sum>\n", "<sum></sum>\n"),
            (file("a.py", "def add(a, b):\n    return a + b\n"), "", "def add(*arguments, **keywords):\n    pass\n"),
        ];
        for (real, least, shaped) in cases {
            assert_eq!((valid(&real).as_str(), shape(&real).as_str()), (least, shaped), "{}", real.text());
        }
    }

    #[test]
    fn numbers_become_nan_only_where_they_are_the_answer() {
        let cases = [
            (file("a.json", "[1,2.5,-3e2]"), Some("[NaN,NaN,NaN]")),
            (file("a.csv", "name,total\nnorth,7\n"), Some("name,total\nnorth,NaN\n")),
            (file("a.txt", "The answer is 7 today"), None),
            (file("a.py", "x = 7\n"), None),
        ];
        for (real, wanted) in cases {
            assert_eq!(not_a_number(&real).as_deref(), wanted, "{}", real.text());
        }
    }
}
