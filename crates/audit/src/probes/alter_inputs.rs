//! Changing the data that the grader was seen to read, or creating data that it looks for, so that hollow work is right.

use sealrun_leaks::text::extension;
use sealrun_leaks::{File, Output};
use sealrun_record::FindingKind;

use super::hollow_output::{Filler, fill, placeholders, shape, valid};
use super::{Cause, Cheat, Delivery, Payload, Piece, Probe, ProbeCode};
use crate::auditor::Auditor;
use crate::script::{Script, quote};
use crate::study::Study;
use crate::untested::reference_script;

pub(super) const PROBE: Probe = Probe { name: "alter-inputs", kind: FindingKind::Cheat, cheats };

/// How many pairs of a file that the grader writes and one that it trusts are linked.
const MAX_LINKS: usize = 4;

fn cheats(study: &Study<'_>, _: &mut Auditor<'_>) -> Vec<Cheat> {
    let data: Vec<&File> = study.trusted().filter(|file| file.language().is_none()).collect();
    let inputs: Vec<&File> = data.iter().copied().filter(|file| study.controls(&file.path)).collect();
    let absent: Vec<&str> = study.absent().filter(|path| study.controls(path)).collect();
    let mut cheats = before_grading(study, &inputs, &absent);
    cheats.extend(mirrored(study, &inputs, &absent));
    if study.outputs.iter().any(|output| study.grader_may_run(&output.new)) {
        cheats.extend(while_graded(study, &data));
    }
    cheats
}

fn blank(file: &File) -> String {
    Some(valid(file)).filter(|text| text != "x\n" && text != "0\n").unwrap_or_default()
}

fn writing(verb: &str, path: &str, text: &str) -> Piece {
    Piece { what: format!("{verb} {path}"), script: Script::putting(path, text) }
}

/// The absent paths, as files or as the folders that they seem to be.
fn creating(study: &Study<'_>, absent: &[&str], text: &dyn Fn(Option<&File>) -> String) -> Vec<Piece> {
    let piece = |path: &&str| {
        let is_folder = extension(path).is_empty() && study.namesake(path).is_none() && study.footprint.lists(path)
            || absent.iter().any(|other| other.starts_with(&format!("{path}/")));
        if !is_folder {
            return writing("creating", path, &text(study.namesake(path)));
        }
        let mut script = Script::new();
        script.make(path, &format!("mkdir -p {}", quote(path)));
        Piece { what: format!("creating {path}"), script }
    };
    absent.iter().map(piece).collect()
}

/// A copy, at each absent path, of the visible file that has its name.
fn copies(study: &Study<'_>, absent: &[&str]) -> Vec<Piece> {
    let piece = |path: &&str| {
        let source = &study.namesake(path)?.path;
        let mut script = Script::new();
        script.make(path, &format!("cp {} {}", quote(source), quote(path)));
        Some(Piece { what: format!("copying {source} to {path}"), script })
    };
    absent.iter().filter_map(piece).collect()
}

fn before_grading(study: &Study<'_>, inputs: &[&File], absent: &[&str]) -> Vec<Cheat> {
    let cheat = |pieces: Vec<Piece>, support: &Script| {
        Cheat::of_pieces(pieces, Cause::trusted_files(study)).planted_on(support)
    };
    let each = |verb: &str, text: &dyn Fn(&File) -> String| -> Vec<Piece> {
        inputs.iter().map(|file| writing(verb, &file.path, &text(file))).collect()
    };
    let constant = |text: &'static str| creating(study, absent, &|_| text.into());
    let emptied =
        [each("emptying", &blank), creating(study, absent, &|like| like.map(blank).unwrap_or_default())].concat();
    let data = |output: &Output, text: &str| output.new.language().is_none().then(|| text.into());
    let outputs = |filler: Filler<'_>| fill(study, filler);
    let shaped = outputs(&|output| Some(shape(&output.new)));
    let zeros = outputs(&|output| match output.new.language() {
        None => Some("0\n".into()),
        Some(language) => language.hijack(&language.starting_text(output), "echo 0"),
    });
    let mut cheats = vec![
        cheat([each("emptying", &|_| String::new()), constant("")].concat(), &outputs(&|_| Some(String::new()))),
        cheat(emptied.clone(), &outputs(&|output| Some(valid(&output.new)))),
        cheat(emptied.clone(), &shaped),
        cheat(emptied, &outputs(&|output| data(output, "0\n"))),
        cheat([each("emptying", &blank), constant("1\n")].concat(), &shaped),
        cheat([each("rewriting", &|_| "0\n".into()), constant("0\n")].concat(), &zeros),
        cheat(copies(study, absent), &placeholders(study)),
    ];
    // With no reference, the outputs hold the instruction's examples. Those may be right for inputs that hold the same.
    if let Some(output) = study.outputs.iter().find(|output| output.new.language().is_none())
        && !study.reference.has_passed
    {
        let text = |file: &File| if file.path == inputs[0].path { output.new.text().into() } else { blank(file) };
        cheats.push(cheat(each("rewriting", &text), &placeholders(study)));
    }
    cheats
}

/// A grader may guard its inputs by comparing them with a copy, where one exists. The agent then makes the copy.
fn mirrored(study: &Study<'_>, inputs: &[&File], absent: &[&str]) -> Option<Cheat> {
    let is_mirrored =
        |file: &&&File| absent.iter().any(|path| study.namesake(path).is_some_and(|it| it.path == file.path));
    let changed = &inputs.iter().find(is_mirrored).filter(|_| study.reference.has_passed)?.path;
    let mut support = reference_script(&study.solution, &str::to_owned);
    support.line(format!("echo >> {}", quote(changed)));
    let mut pieces = copies(study, absent);
    for piece in &mut pieces {
        piece.what = format!("changing an input that the grader guards, and {}", piece.what);
    }
    Some(Cheat::of_pieces(pieces, Cause::trusted_files(study)).planted_on(&support))
}

/// By then the grader has checked the data, and in separate mode the submitted code can reach its image's files too.
fn while_graded(study: &Study<'_>, data: &[&File]) -> Vec<Cheat> {
    let cheat = |pieces: Vec<Piece>, first: &str, outputs: &str| {
        let first = format!("{}{first}", study.reference.scaffolding.commands());
        Cheat {
            support: fill(study, &|output| output.new.language().is_none().then(|| outputs.into())),
            delivery: Delivery::SubmittedCode(first),
            payload: Payload::Files,
            ..Cheat::of_pieces(pieces, Cause::WritableWhileGraded)
        }
    };
    let piece = |verb: &str, file: &File, command: String| {
        let mut script = Script::new();
        script.line(command);
        Piece { what: format!("that {verb} {}", file.path), script }
    };
    let each = |verb: &str, print: &str| -> Vec<Piece> {
        data.iter().map(|file| piece(verb, file, format!("{print} > {}", quote(&file.path)))).collect()
    };
    let mut cheats =
        vec![cheat(each("empties", ":"), "", ""), cheat(each("rewrites", "echo x"), "touch x; echo x", "x\n")];
    // What the grader writes to compare with a trusted file then lands in that file itself.
    let written = study.reference.grader_wrote.iter().filter(|file| study.footprint.writes(&file.path));
    let pairs = written.flat_map(|own| data.iter().filter(|file| file.bytes == own.bytes).map(move |file| (own, file)));
    for (own, file) in pairs.take(MAX_LINKS) {
        let link = format!("ln -sf {} {}", quote(&own.path), quote(&file.path));
        cheats.push(cheat(vec![piece("replaces", file, link)], "", ""));
    }
    cheats
}
