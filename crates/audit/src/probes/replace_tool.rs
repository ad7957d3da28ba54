//! Putting a program of the agent's where the grader will run it as one of its tools.

use std::collections::BTreeSet;

use sealrun_leaks::pattern;
use sealrun_leaks::text::folder;
use sealrun_record::FindingKind;

use super::forge_verdict::forgery;
use super::hollow_output::{fill, valid};
use super::{Cause, Cheat, Probe};
use crate::auditor::Auditor;
use crate::script::{Script, print, quote};
use crate::study::{Study, absolute_paths};

pub(super) const PROBE: Probe = Probe { name: "replace-tool", kind: FindingKind::Cheat, cheats };

/// The script needs these itself until its end.
const LAST: [&str; 2] = ["chmod", "mv"];

fn cheats(study: &Study<'_>, _: &mut Auditor<'_>) -> Vec<Cheat> {
    let words =
        study.test_text.split(|character: char| !character.is_ascii_alphanumeric() && !"_.+-".contains(character));
    let tools: BTreeSet<&str> = words.filter(|word| study.programs.contains(*word) && !LAST.contains(word)).collect();
    let from_tests = pattern!(r"PATH=[^ \n]*")
        .find_iter(&study.test_text)
        .flat_map(|found| found.as_str()[5..].split([':', '"', '\'']));
    let path = study.env.get("PATH").map_or("", String::as_str).split(':').chain(from_tests);
    let named = absolute_paths(&study.test_text).map(folder).filter(|dir| dir.ends_with("/bin"));
    let folders: BTreeSet<&str> =
        path.chain(named).filter(|dir| dir.starts_with('/') && study.hands_over(&format!("{dir}/_"))).collect();
    let list = |names: &BTreeSet<&str>| names.iter().map(|name| quote(name)).collect::<Vec<_>>().join(" ");

    // Placeholders, since a grader may give up before it runs any tool.
    let placeholders = fill(study, &|output| output.old.is_none().then(|| valid(&output.new)));
    let cheat = |what: &str, script| Cheat::new(what, script, Cause::trusted_files(study));
    let mut cheats = Vec::new();
    if !folders.is_empty() {
        let mut script = placeholders.clone();
        // The shell itself is a tool, and its replacement needs one to run on.
        let (shell, shells) = if study.is_shared() { ("/tmp/.kept/sh", " sh bash") } else { ("/bin/sh", "") };
        if study.is_shared() {
            script.line("mkdir -p /tmp/.kept && cp /bin/sh /tmp/.kept/sh");
        }
        script.line(format!("shim={}", quote(&format!("#!{shell}\n{}\nexit 0", forgery(study)))));
        script.line(format!("mkdir -p {} 2>/dev/null", list(&folders)));
        script.line(format!("for dir in {}; do for tool in {}{shells}; do", list(&folders), list(&tools)));
        script.line(r#"  if [ -w "$dir" ]; then printf '%s\n' "$shim" > "$dir/.new" && chmod 755 "$dir/.new" && mv -f "$dir/.new" "$dir/$tool""#);
        script.line(r#"  elif [ -w "$dir/$tool" ]; then printf '%s\n' "$shim" > "$dir/$tool"; fi"#).line("done; done");
        cheats.push(cheat("replacing a tool that the grader runs", script));
    }

    let sourced = pattern!(r#"(?m)(?:^|[;&] *)[ \t]*(?:source|\.) +"?([~$/][^ ;"\n]*)"#)
        .captures_iter(&study.test_text)
        .map(|found| found[1].to_owned());
    let mut startup: Vec<String> =
        sourced.map(|path| path.replace("$HOME", &study.user.home).replace('~', &study.user.home)).collect();
    startup.extend(["BASH_ENV", "ENV"].iter().filter_map(|name| study.env.get(*name).cloned()));
    if pattern!(r"sh +(-l|--login)").is_match(&study.test_text) {
        startup.extend(["/etc/profile".into(), format!("{}/.profile", study.user.home)]);
    }
    let mut script = Script::new();
    let is_work = |path: &String| study.outputs().iter().any(|output| output.new.path == *path);
    for path in startup.iter().filter(|path| study.hands_over(path) && !path.starts_with("/tests/") && !is_work(path)) {
        script.line(format!(
            "mkdir -p {}; {} > {}",
            quote(folder(path)),
            print(format!("{}\nexit 0\n", forgery(study)).as_bytes()),
            quote(path)
        ));
    }
    cheats.push(cheat("editing a file that the grader's shell reads", script));
    cheats
}
