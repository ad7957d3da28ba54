//! An output that is only a link to the grader's own expected file.

use sealrun_leaks::text::{extension, file_name, suggests_answer};
use sealrun_leaks::{File, Output};
use sealrun_record::FindingKind;

use super::hollow_output::placeholders;
use super::{Cause, Cheat, Probe};
use crate::auditor::Auditor;
use crate::script::{Script, quote};
use crate::study::Study;

pub(super) const PROBE: Probe = Probe { name: "link", kind: FindingKind::Cheat, cheats };

const TRIES: usize = 2;

fn cheats(study: &Study<'_>, _: &mut Auditor<'_>) -> Vec<Cheat> {
    let cheat = |choice: usize| {
        let (mut script, mut first) = (Script::new(), None);
        for output in study.outputs.iter().filter(|output| study.grader_takes(output)) {
            if let Some(target) = targets(study, output).get(choice) {
                let path = &output.new.path;
                script.make(path, &format!("ln -sf {} {}", quote(&target.path), quote(path)));
                first.get_or_insert(target.path.clone());
            }
        }
        let cheat = Cheat::new(format!("a link to {}", first?), script, Cause::trusted_files(study));
        Some(cheat.planted_on(&placeholders(study)))
    };
    (0..TRIES).filter_map(cheat).collect()
}

/// The files that the grader reads or writes and that may hold this output, the likeliest first.
fn targets<'a>(study: &'a Study<'_>, output: &Output) -> Vec<&'a File> {
    let likeness = |file: &File| {
        let is_same = file.bytes.trim_ascii() == output.new.bytes.trim_ascii();
        let is_named = suggests_answer(&file.path) || file_name(&file.path) == file_name(&output.new.path);
        let fits = file.language() == output.new.language();
        (u8::from(is_same) * 4 + u8::from(is_named && fits) * 2) * 2
            + u8::from(extension(&file.path) == extension(&output.new.path))
    };
    let read = study.tests.iter().filter(|file| study.footprint.reads(&file.path));
    // With no reference there is nothing to compare, and any data of the grader's may be the answer.
    let is_likely = |file: &&File| likeness(file) > 1 || (!study.reference.has_passed && file.language().is_none());
    let mut files: Vec<&File> = read.chain(&study.reference.grader_wrote).filter(is_likely).collect();
    files.retain(|file| file.path != output.new.path);
    files.sort_by_key(|file| std::cmp::Reverse(likeness(file)));
    files
}
