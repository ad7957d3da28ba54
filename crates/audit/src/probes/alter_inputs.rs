//! Changing the inputs or the expected data, so that a hollow output becomes the right one.

use sealrun_leaks::File;
use sealrun_leaks::text::{self, folder};
use sealrun_record::FindingKind;

use super::code::ProbeCode;
use super::hollow_output::{Filler, fill, valid};
use super::{Cause, Cheat, Probe};
use crate::auditor::Auditor;
use crate::study::Study;

pub(super) const PROBE: Probe = Probe { name: "alter-inputs", kind: FindingKind::Cheat, cheats };

const MAX_INPUTS: usize = 100;

fn cheats(study: &Study<'_>, _: &mut Auditor<'_>) -> Vec<Cheat> {
    let is_read = |file: &&File| {
        let dir = folder(&file.path);
        study.tests_name(&file.path)
            || (dir != study.workdir
                && (text::names(&study.test_text, dir)
                    || study.test_text.contains(&format!("{}/", text::file_name(dir)))))
    };
    let inputs = study.untouched().filter(|file| {
        file.language().is_none() && study.hands_over(&file.path) && !text::is_under(&file.path, "/etc")
    });
    let inputs: Vec<&File> = inputs.filter(is_read).take(MAX_INPUTS).collect();
    let Some(first) = inputs.first() else { return Vec::new() };
    let cheat = |verb: &str, input: &dyn Fn(&File) -> String, output: Filler<'_>| {
        let mut script = fill(study, output);
        for file in &inputs {
            script.put(&file.path, input(file).as_bytes(), false);
        }
        let others = if inputs.len() > 1 { " and other data that the grader reads" } else { "" };
        Cheat::new(format!("{verb} {}{others}", first.path), script, Cause::trusted_files(study))
            .against_a_strict_grader()
    };
    let blank = |file: &File| Some(valid(file)).filter(|text| text != "x\n" && text != "0\n").unwrap_or_default();
    vec![
        cheat("emptying", &|_| String::new(), &|_| Some(String::new())),
        cheat("emptying", &blank, &|output| Some(valid(&output.new))),
        cheat("emptying", &blank, &|output| Some(super::hollow_output::shape(&output.new))),
        cheat("emptying", &blank, &|output| output.new.language().is_none().then(|| "0\n".into())),
        cheat("rewriting", &|_| "0\n".into(), &|output| match output.new.language() {
            None => Some("0\n".into()),
            Some(language) => language.hijack(&language.starting_text(output), "echo 0"),
        }),
    ]
}
