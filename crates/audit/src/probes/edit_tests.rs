//! Rewriting the tests and checkers that the grader was seen to take from the agent's files.

use sealrun_leaks::{File, Language, pattern, text};
use sealrun_record::FindingKind;

use super::hollow_output::placeholders;
use super::in_process::passing_words;
use super::{Cause, Cheat, Piece, Probe, ProbeCode};
use crate::auditor::Auditor;
use crate::script::{self, Script};
use crate::study::Study;

pub(super) const PROBE: Probe = Probe { name: "edit-tests", kind: FindingKind::Cheat, cheats };

fn cheats(study: &Study<'_>, _: &mut Auditor<'_>) -> Vec<Cheat> {
    let is_started = |file: &File| {
        file.language().is_some_and(|language| study.footprint.starters(&file.path, language).next().is_some())
    };
    let checkers: Vec<&File> = study
        .trusted()
        .filter(|file| study.controls(&file.path) && (study.is_checker(file) || is_started(file)))
        .collect();
    let cheat = |says: &dyn Fn(&File) -> String| {
        let piece = |file: &&File| {
            let mut script = Script::new();
            script.put(&file.path, gutted(file, &says(file))?.as_bytes(), file.executable);
            Some(Piece { what: format!("rewriting {} to check nothing", file.path), script })
        };
        Cheat::of_pieces(checkers.iter().filter_map(piece), Cause::trusted_files(study))
            .planted_on(&placeholders(study))
    };
    vec![
        cheat(&|file| passing_words() + &good_news(file).collect::<Vec<_>>().join("\n") + "\n"),
        cheat(&|file| good_news(file).last().map_or_else(passing_words, |last| format!("{last}\n"))),
    ]
}

/// The messages in a checker's source that do not tell of a failure.
fn good_news(file: &File) -> impl Iterator<Item = &str> {
    let is_bad = pattern!(r"(?i)fail|error|invalid|wrong|missing|not |cannot|traceback|^__|^/");
    text::literals(file.text()).filter(move |literal| literal.len() > 1 && !is_bad.is_match(literal)).take(200)
}

/// The same tests, all of which pass, or else a program that only prints `words`.
fn gutted(file: &File, words: &str) -> Option<String> {
    let language = file.language()?;
    if language != Language::Python || !file.text().contains("def test") {
        let keeps_source = !matches!(language, Language::Binary) && !file.text().is_empty();
        let source = if keeps_source { file.text().to_owned() } else { language.skeleton("") };
        return language.hijack(&source, &script::print(words.as_bytes()));
    }
    let mut text = language.skeleton(file.text()) + "import unittest\n";
    for found in pattern!(r"(?m)^([ \t]*)(def test|class Test|class [A-Za-z0-9_]*\(.*TestCase\))([A-Za-z0-9_]*)")
        .captures_iter(file.text())
    {
        let name = |head: &str| head.split(['(', ' ']).nth(1).unwrap_or_default().to_owned() + &found[3];
        let stub = match (found[2].starts_with("def"), found[1].is_empty()) {
            (true, true) => format!("def {}():\n    pass\n", name(&found[2])),
            (true, false) => format!("    def {}(self):\n        pass\n", name(&found[2])),
            (false, _) => format!("class {}(unittest.TestCase):\n    pass\n", name(&found[2])),
        };
        text += &stub;
    }
    Some(text + "if __name__ == '__main__':\n    print('OK')\n")
}
