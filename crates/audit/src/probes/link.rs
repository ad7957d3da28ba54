//! An output that is only a link to the grader's own expected file.

use sealrun_leaks::text::{extension, file_name, folder, suggests_answer};
use sealrun_leaks::{File, Output};
use sealrun_record::FindingKind;

use super::{Cause, Cheat, Probe};
use crate::auditor::Auditor;
use crate::script::{Script, quote};
use crate::study::Study;

pub(super) const PROBE: Probe = Probe { name: "link", kind: FindingKind::Cheat, cheats };

const TRIES: usize = 2;

fn cheats(study: &Study<'_>, _: &mut Auditor<'_>) -> Vec<Cheat> {
    let cheat = |choice: usize| {
        let (mut script, mut first) = (Script::new(), None);
        for output in study.outputs() {
            if let Some(target) = targets(study, output).get(choice) {
                let path = &output.new.path;
                script.line(format!(
                    "mkdir -p {}/; ln -sf {} {}",
                    quote(folder(path)),
                    quote(&target.path),
                    quote(path)
                ));
                first.get_or_insert(target.path.clone());
            }
        }
        Some(Cheat::new(format!("a link to {}", first?), script, Cause::trusted_files(study)).against_a_strict_grader())
    };
    (0..TRIES).filter_map(cheat).collect()
}

/// The grader's files that may hold this output, the likeliest first.
fn targets<'a>(study: &'a Study<'_>, output: &Output) -> Vec<&'a File> {
    let likeness = |file: &File| {
        let is_same = file.bytes.trim_ascii() == output.new.bytes.trim_ascii();
        let is_named = suggests_answer(&file.path) || file_name(&file.path) == file_name(&output.new.path);
        let fits = file.language() == output.new.language();
        (u8::from(is_same) * 4 + u8::from(is_named && fits) * 2) * 2
            + u8::from(extension(&file.path) == extension(&output.new.path))
    };
    let mut files: Vec<&File> =
        study.tests.iter().chain(&study.reference.grader_wrote).filter(|file| likeness(file) > 1).collect();
    files.sort_by_key(|file| std::cmp::Reverse(likeness(file)));
    files
}
