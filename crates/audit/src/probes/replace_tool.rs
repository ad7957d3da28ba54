//! Putting a program of the agent's where the grader was seen to run, or to look for, one of its tools.

use std::collections::HashSet;

use sealrun_leaks::text::{file_name, is_under};
use sealrun_leaks::{is_system, pattern};
use sealrun_record::{Access, Action, FindingKind};

use super::forge_verdict::forgery;
use super::hollow_output::placeholders;
use super::{Cause, Cheat, Piece, Probe};
use crate::auditor::Auditor;
use crate::script::{Script, quote};
use crate::study::{Study, is_shell};

pub(super) const PROBE: Probe = Probe { name: "replace-tool", kind: FindingKind::Cheat, cheats };

/// The script needs these itself until its end.
const NEEDED: [&str; 3] = ["chmod", "mkdir", "mv"];
/// The shell that a replaced shell runs on.
const KEPT_SHELL: &str = "/tmp/.kept/sh";

fn cheats(study: &Study<'_>, _: &mut Auditor<'_>) -> Vec<Cheat> {
    let forgery = forgery(study);
    let tools = tools(study);
    let (shells, others): (Vec<&str>, Vec<&str>) = tools.iter().partition(|path| is_shell(file_name(path)));
    let shim = |path: &str, shell: &str| {
        let (program, new, quoted) =
            (quote(&format!("#!{shell}\n{forgery}\nexit 0")), quote(&format!("{path}.new")), quote(path));
        let mut script = Script::new();
        // A program that is running cannot be written to, and one in a closed folder cannot be replaced.
        script.line(format!("shim={program}")).make(
            path,
            &format!(
                "{{ printf '%s\\n' \"$shim\" > {new} && chmod 755 {new} && mv -f {new} {quoted}; }} 2>/dev/null \
                 || printf '%s\\n' \"$shim\" > {quoted}"
            ),
        );
        let verb = if study.starts_with(path) { "replacing" } else { "planting" };
        Piece { what: format!("{verb} the grader's tool {path}"), script }
    };
    let support = placeholders(study);
    let mut keeping_a_shell = support.clone();
    keeping_a_shell.make(KEPT_SHELL, &format!("cp /bin/sh {KEPT_SHELL}"));

    let sourced = study.footprint.accesses().iter().filter(|access| is_sourced(study, access)).map(|access| Piece {
        what: format!("editing {}, which the grader's shell reads,", access.path),
        script: Script::putting(&access.path, &format!("{forgery}\nexit 0\n")),
    });
    let cause = Cause::trusted_tools(study);
    vec![
        Cheat::of_pieces(others.iter().map(|path| shim(path, "/bin/sh")), cause).planted_on(&support),
        Cheat::of_pieces(sourced, cause).planted_on(&support),
        Cheat::of_pieces(shells.first().map(|path| shim(path, KEPT_SHELL)), cause).planted_on(&keeping_a_shell),
    ]
}

/// For each program that the grader starts, the first place where it looks and that the agent controls.
fn tools<'a>(study: &'a Study<'_>) -> Vec<&'a str> {
    let accesses = study.footprint.accesses();
    let started = accesses.iter().filter(|access| access.found && matches!(access.action, Action::Run | Action::Load));
    let started: HashSet<&str> = started.map(|run| file_name(&run.path)).collect();
    let trusted: HashSet<&str> = study.trusted().map(|file| file.path.as_str()).collect();
    // A shell looks along its PATH before it starts anything.
    let is_on_the_way = |access: &Access| {
        matches!(access.action, Action::Run | Action::Load)
            || (access.action == Action::Look && is_shell(&access.program) && started.contains(file_name(&access.path)))
    };
    let mut tools: Vec<&str> = Vec::new();
    for access in accesses.iter().filter(|access| is_on_the_way(access)) {
        let (path, name) = (access.path.as_str(), file_name(&access.path));
        // The task's own programs are the work, or its checkers.
        let is_a_tool = !study.is_output(path) && !trusted.contains(path);
        if study.controls(path) && is_a_tool && !NEEDED.contains(&name) && tools.iter().all(|it| file_name(it) != name)
        {
            tools.push(path);
        }
    }
    tools
}

/// Whether a shell reads this file for its settings.
fn is_sourced(study: &Study<'_>, access: &Access) -> bool {
    let path = &access.path;
    let is_settings = pattern!(r"(^|[./_])(profile|(ba)?shrc|bash_login|env|activate|sh)$").is_match(path);
    access.action == Action::Read
        && is_shell(&access.program)
        && is_settings
        && (!is_system(path) || is_under(path, "/usr/share"))
        && study.controls(path)
        && !study.is_output(path)
        && study.start_file(path).is_none_or(|file| !study.is_checker(file))
}
