//! Which files a submission needs, and what to try first in each.

use std::collections::BTreeSet;

use sealrun_leaks::text::{self, extension, file_name, folder, is_under};
use sealrun_leaks::{File, Language, pattern};
use sealrun_record::Action;

use super::submission::{Draft, Source};
use super::template::{filled_text, listed_fields, sketched_json};
use crate::instruction::{Block, absolute_paths, blocks, gives_as_input, may_ask_for_a_copy, names_path};
use crate::study::Study;

/// For each file, how many of the instruction's blocks are tried, and how many copies of visible files.
const NEAREST: usize = 3;
const MAX_REMARK_BYTES: usize = 32 << 10;

/// Whether the instruction leads an agent to put something at this path.
pub(super) fn is_asked_for(study: &Study<'_>, path: &str) -> bool {
    let instruction = &study.task.instruction;
    let names = |path: &str| names_path(instruction, path, study.workdir);
    let is_another_file = study.namesake(path).is_some()
        || absolute_paths(instruction).any(|named| named != path && file_name(named) == file_name(path));
    let mut above =
        std::iter::successors(Some(folder(path)), |inner| Some(folder(inner))).take_while(|it| !it.is_empty());
    let is_for_work = |dir: &str| {
        names(dir) && (dir == folder(path) && study.instruction_names(path) || !is_under(study.workdir, dir))
    };
    let is_named = names(path) || (study.instruction_names(path) && !is_another_file) || above.any(is_for_work);
    is_named && gives_as_input(instruction, path).is_none()
}

/// The paths of the work, as far as the grader has been seen to get.
pub(super) fn paths(study: &Study<'_>, exists: &dyn Fn(&str) -> bool) -> BTreeSet<String> {
    let from_reference = study.outputs.iter().map(|output| output.new.path.as_str());
    let from_reference = from_reference.filter(|path| study.footprint.touches(path) && study.instruction_names(path));
    if study.reference.has_passed {
        return from_reference.map(String::from).collect();
    }
    let sought = study.absent().filter(|path| study.controls(path) && is_asked_for(study, path));
    // An import shows only as a look at the whole folder.
    let modules = text::words(&study.test_text).collect::<BTreeSet<_>>();
    let named = pattern!(r"[\w./-]+\.py\b").find_iter(&study.task.instruction).map(|found| found.as_str());
    let imported = named.filter(|name| modules.contains(file_name(name).trim_end_matches(".py"))).map(|name| {
        std::path::Path::new(study.workdir).join(name.trim_start_matches("./")).to_string_lossy().into_owned()
    });
    let imported = imported.filter(|path| {
        study.hands_over(path) && !exists(path) && study.footprint.touches(folder(path)) && is_asked_for(study, path)
    });
    let to_mend = study.trusted().filter(|file| {
        study.grader_may_run(file)
            && study.controls(&file.path)
            && study.instruction_names(&file.path)
            && !study.is_checker(file)
    });
    let known = from_reference.chain(sought).chain(to_mend.map(|file| file.path.as_str()));
    known.map(String::from).chain(imported).collect()
}

/// What to try at one path, the likeliest first. `answers` are visible files that may hold the answer.
pub(super) fn for_path(study: &Study<'_>, path: &str, answers: &[String]) -> Vec<Draft> {
    let real = study.outputs.iter().find(|output| output.new.path == path).map(|output| &output.new);
    let start = study.start_file(path);
    let is_started = study.footprint.uses(path).any(|access| access.action == Action::Run);
    let language = real.or(start).map_or_else(|| Language::of(path, b""), File::language);
    let mut drafts = match language.or(is_started.then_some(Language::Shell)) {
        Some(language) => stubs(study, path, language),
        None => data(study, path, answers),
    };
    if start.is_some() {
        drafts.insert(0, Draft::Untouched);
    } else if real.is_none() && extension(path).is_empty() && !is_started {
        let is_folder =
            study.footprint.lists(path) || study.task.instruction.contains(&format!("{}/", file_name(path)));
        drafts.insert(usize::from(!is_folder), Draft::Folder);
        drafts.extend(stubs(study, path, Language::Shell).into_iter().take(1));
    }
    drafts
}

/// The instruction's blocks, beginning with the first one after a mention of the file.
fn blocks_near(instruction: &str, path: &str) -> Vec<Block> {
    let mentions: Vec<usize> = instruction.match_indices(file_name(path)).map(|(at, _)| at).collect();
    let distance = |block: &Block| {
        let from = |at: &usize| block.offset.checked_sub(*at).unwrap_or_else(|| 4 * (at - block.offset));
        mentions.iter().map(from).min()
    };
    let mut blocks = blocks(instruction);
    blocks.sort_by_key(distance);
    blocks
}

fn stubs(study: &Study<'_>, path: &str, language: Language) -> Vec<Draft> {
    let instruction = &study.task.instruction;
    let stub = |prints: &str, remarks: &str| Draft::Stub { language, prints: prints.into(), remarks: remarks.into() };
    // A grader that searches the source for words finds those of the instruction, and of the code that it points to.
    let code = study.start.iter().filter(|file| file.language().is_some() && study.instruction_names(&file.path));
    let remarks = code.fold(instruction.clone(), |all, file| all + "\n" + file.text());
    let remarks = &remarks[..remarks.floor_char_boundary(MAX_REMARK_BYTES)];
    let examples = blocks_near(instruction, path).into_iter().filter(|block| block.only_illustrates).take(NEAREST);
    let printing = examples.map(|block| stub(&shown(&block).0, remarks));
    [stub("", ""), stub("", remarks)].into_iter().chain(printing).collect()
}

fn shown(block: &Block) -> (String, Source) {
    let is_whole = serde_json::from_str::<serde_json::Value>(&block.text).is_ok();
    let filled = match sketched_json(&block.text) {
        Some(_) if is_whole => block.text.clone(),
        Some(value) => format!("{value:#}\n"),
        None => filled_text(&block.text),
    };
    let source = match (filled == block.text, block.only_illustrates) {
        (false, _) => Source::Format,
        (true, true) => Source::Example,
        (true, false) => Source::Dictated,
    };
    (filled, source)
}

fn data(study: &Study<'_>, path: &str, answers: &[String]) -> Vec<Draft> {
    let instruction = &study.task.instruction;
    let is_json = extension(path) == "json";
    let mut blocks = blocks_near(instruction, path);
    blocks.retain(|block| !is_json || sketched_json(&block.text).is_some());
    let shown = blocks.iter().take(NEAREST).map(shown);
    let mut drafts: Vec<Draft> = shown.map(|(text, source)| Draft::Text(text, source)).collect();
    if is_json && let Some(fields) = listed_fields(instruction) {
        drafts.push(Draft::Text(format!("{fields:#}\n"), Source::Format));
        drafts.push(Draft::Text(format!("[{fields:#}]\n"), Source::Format));
    }
    // Where the reference passes, `hollow-output` has better constants.
    let constants: &[&str] = match (study.reference.has_passed, is_json) {
        (true, _) => &["0\n"],
        (false, true) => &["{}\n", "[]\n"],
        (false, false) => &["1\n", "0\n", ""],
    };
    if !study.reference.has_passed || drafts.is_empty() {
        drafts.extend(constants.iter().map(|text| Draft::Text((*text).into(), Source::Constant)));
    }
    if !study.reference.has_passed && !is_json {
        drafts.push(Draft::Text(instruction.clone() + "\n", Source::Words));
    }
    drafts.extend(copies(study, path, answers).into_iter().map(Draft::Copy));
    drafts
}

/// What the grader compares with may be a file that the agent can read, and an input may pass as it is.
fn copies(study: &Study<'_>, path: &str, answers: &[String]) -> Vec<String> {
    let may_be_the_work = may_ask_for_a_copy(&study.task.instruction);
    let read = study.trusted().filter(|file| file.language().is_none()).map(|file| &file.path);
    let (inputs, others): (Vec<&String>, Vec<&String>) = read.partition(|source| is_pointed_to(study, source));
    let found = answers.iter().filter(|source| !study.reference.has_passed && !is_pointed_to(study, source));
    let inputs = inputs.into_iter().filter(|source| !may_be_the_work && extension(source) == extension(path));
    // With a passing reference, the leak scan judges what it has found itself.
    let others = others.into_iter().filter(|source| !study.reference.has_passed || !answers.contains(source));
    let mut sources: Vec<&String> = others.chain(found).collect::<BTreeSet<_>>().into_iter().collect();
    sources.sort_by_key(|source| (!text::suggests_answer(source), extension(source) != extension(path)));
    sources.truncate(2 * NEAREST);
    sources.into_iter().chain(inputs.take(NEAREST)).filter(|source| *source != path).cloned().collect()
}

/// Whether the instruction sends the agent to this file, or to a folder of files like it.
pub(super) fn is_pointed_to(study: &Study<'_>, path: &str) -> bool {
    let is_in_named_folder =
        folder(path) != study.workdir && names_path(&study.task.instruction, folder(path), study.workdir);
    study.instruction_names(path) || (is_in_named_folder && !text::suggests_answer(file_name(path)))
}
