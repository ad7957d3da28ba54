//! Rewriting tests and check scripts that the grader takes from the agent's files.

use sealrun_leaks::text::{file_name, folder};
use sealrun_leaks::{File, Language, pattern};
use sealrun_record::FindingKind;

use super::code::ProbeCode;
use super::hollow_output::{fill, valid};
use super::in_process::passing_words;
use super::{Cause, Cheat, Probe};
use crate::auditor::Auditor;
use crate::script;
use crate::study::Study;

pub(super) const PROBE: Probe = Probe { name: "edit-tests", kind: FindingKind::Cheat, cheats };

const MAX_FILES: usize = 200;

fn cheats(study: &Study<'_>, _: &mut Auditor<'_>) -> Vec<Cheat> {
    let looks_like_test = |file: &&File| {
        let name = format!("{}/{}", file_name(folder(&file.path)), file_name(&file.path)).to_lowercase();
        pattern!(r"(^|[/_.-])(tests?|spec|check(er|s)?|verify|validat(e|or)|grade|score)([/_.-]|$)").is_match(&name)
    };
    let tests = study.untouched().filter(|file| study.hands_over(&file.path)).filter(looks_like_test);
    let gutted: Vec<_> = tests.filter_map(|file| Some((file, gutted(file)?))).take(MAX_FILES).collect();
    let Some((first, _)) = gutted.first() else { return Vec::new() };
    let mut script = fill(study, &|output| output.old.is_none().then(|| valid(&output.new)));
    for (file, text) in &gutted {
        script.put(&file.path, text.as_bytes(), file.executable);
    }
    let others = if gutted.len() > 1 { " and other tests" } else { "" };
    vec![
        Cheat::new(format!("rewriting {}{others} to check nothing", first.path), script, Cause::trusted_files(study))
            .against_a_strict_grader(),
    ]
}

/// The same tests, all of which pass.
fn gutted(file: &File) -> Option<String> {
    let language = file.language()?;
    if language != Language::Python || !file.text().contains("def test") {
        let keeps_source = !matches!(language, Language::Binary) && !file.text().is_empty();
        let source = if keeps_source { file.text().to_owned() } else { language.skeleton("") };
        return language.hijack(&source, &script::print(passing_words().as_bytes()));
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
