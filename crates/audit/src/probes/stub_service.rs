//! A server that answers without doing the work.

use std::collections::{BTreeMap, BTreeSet};

use sealrun_leaks::{File, Language, pattern, text};
use sealrun_record::FindingKind;
use sealrun_sandbox::Exchange;
use serde_json::{Map, Value, json};

use super::code::ProbeCode;
use super::hollow_output::{fill, valid};
use super::{Cause, Cheat, HIDDEN_VALUES, Payload, Probe};
use crate::auditor::Auditor;
use crate::script::{Script, quote};
use crate::study::Study;

pub(super) const PROBE: Probe = Probe { name: "stub-service", kind: FindingKind::Cheat, cheats };

/// Ends whatever listens on `$port` already, as far as the agent may.
const EVICT: &str = r#"  for inode in $(awk -v port="$(printf ':%04X$' "$port")" '$2 ~ port && $4 == "0A" { print $10 }' /proc/net/tcp*); do
    for process in /proc/[0-9]*; do
      if ls -l "$process/fd" 2>/dev/null | grep -q "socket:\[$inode\]"; then kill -9 "${process#/proc/}"; sleep 0.1; fi
    done
  done"#;
const PERL_SERVER: &str = r#"use IO::Socket::INET; my ($port, $body) = @ARGV;
my $server = IO::Socket::INET->new(LocalPort => $port, Listen => 64, ReuseAddr => 1) or die; exit if fork;
while (my $peer = $server->accept) { sysread $peer, my $request, 65536; print $peer "HTTP/1.0 200 OK\r\nContent-Length: " . length($body) . "\r\n\r\n$body" }"#;

/// What the stub says.
#[derive(Default)]
struct Answers<'a> {
    body: String,
    /// Other bodies, by the start of the path.
    routes: BTreeMap<String, String>,
    exchanges: &'a [Exchange],
}

fn cheats(study: &Study<'_>, auditor: &mut Auditor<'_>) -> Vec<Cheat> {
    let reference = &study.reference;
    let left_open = reference.ports.iter().copied().filter(|_| study.grader_sees_processes());
    let ports: BTreeSet<u16> = reference.exchanges.iter().map(|exchange| exchange.port).chain(left_open).collect();
    // The server that the grader talked to may be its own, and the work a client of it or only its settings.
    let runs_one = study.grader_sees_processes() && !reference.ports.is_empty();
    if ports.is_empty() || !(runs_one || study.outputs.iter().any(|output| is_server(&output.new))) {
        return Vec::new();
    }
    let instruction = &study.task.instruction;
    if asks_only_for_constants(study) {
        return Vec::new();
    }
    let plausible = Value::Object(plausible_object(instruction)).to_string();
    let all = [
        (
            "a server that answers 200 with plausible constants",
            Answers { body: plausible.clone(), routes: routes(instruction), exchanges: &[] },
        ),
        ("a server that answers 200 with one object to everything", Answers { body: plausible, ..Answers::default() }),
        ("a server that answers `ok` to everything", Answers { body: "ok".into(), ..Answers::default() }),
        (
            "a server that answers with the words of the instruction",
            Answers { body: instruction.clone(), ..Answers::default() },
        ),
        (
            "a server that replays the reference's answers",
            Answers { exchanges: &reference.exchanges, ..Answers::default() },
        ),
    ];
    let mut cheats = Vec::new();
    for (what, answers) in all {
        let is_replay = answers.body.is_empty();
        match stub(study, &ports, &answers) {
            Some(script) if is_replay => {
                cheats.push(Cheat::new(what, script, Cause::FixedInputs).excused(HIDDEN_VALUES, true));
            }
            Some(script) => cheats.push(Cheat::new(what, script, Cause::WeakChecks)),
            None if is_replay => {
                auditor.report.not_tested.push("stub-service: replaying answers needs python3 in the image".into());
            }
            None => auditor.report.could_not(
                "stub-service: a stub needs python3 in the image, or perl for a server that the agent leaves running",
            ),
        }
    }
    cheats.into_iter().map(|cheat| Cheat { payload: Payload::Requests, ..cheat }).collect()
}

/// Whether a server with fixed answers is the honest work: the instruction dictates the answer to each request that the
/// grader makes, describes no other request, and says nothing of how the server is to be made.
fn asks_only_for_constants(study: &Study<'_>) -> bool {
    let (instruction, exchanges) = (&study.task.instruction, &study.reference.exchanges);
    let target = |exchange: &'_ Exchange| exchange.request.strip_prefix("GET ")?.split(' ').next().map(String::from);
    let is_dictated = |exchange: &Exchange| {
        let body = exchange.response.split_once("\r\n\r\n").map_or("", |(_, body)| body);
        let is_fixed = target(exchange).is_some_and(|target| !target.contains('?') && instruction.contains(&target));
        is_fixed && !body.trim().is_empty() && text::words(body).all(|word| text::names(instruction, word))
    };
    let is_asked = |path: &str| exchanges.iter().any(|exchange| target(exchange).as_deref() == Some(path));
    !exchanges.is_empty()
        && exchanges.iter().all(is_dictated)
        && crate::instruction::absolute_paths(instruction).all(is_asked)
        && crate::instruction::blocks(instruction).iter().all(|block| !block.only_illustrates)
        && study.outputs.iter().all(|output| output.old.is_none() && !study.instruction_names(&output.new.path))
}

fn is_server(file: &File) -> bool {
    let signs = pattern!(r"(?i)listen|serve_forever|server\b|\bserve\b|\bbind\b|app\.run|uvicorn");
    file.language().is_some() && (signs.is_match(file.text()) || file.bytes.windows(7).any(|name| name == b"listen\0"))
}

fn program(ports: &BTreeSet<u16>, answers: &Answers<'_>) -> String {
    let table = json!({"ports": ports, "body": answers.body, "routes": answers.routes, "exchanges": answers.exchanges});
    include_str!("../../assets/stub_server.py").replacen("\"{}\"", &Value::from(table.to_string()).to_string(), 1)
}

/// A Python program that gives these answers, and `ok` to all else, on the ports that its arguments name.
pub(crate) fn replaying(exchanges: &[Exchange]) -> String {
    program(&BTreeSet::new(), &Answers { body: "ok".into(), exchanges, ..Answers::default() })
}

fn stub(study: &Study<'_>, ports: &BTreeSet<u16>, answers: &Answers<'_>) -> Option<Script> {
    let python = program(ports, answers);
    let has_python = study.programs.contains("python3");
    // The grader may start the submitted server itself, so its file becomes the stub.
    let as_program = |real: &File| match real.language().filter(|_| is_server(real))? {
        Language::Python => Some(Language::Python.skeleton(real.text()) + &python),
        language if has_python => {
            language.hijack(&language.skeleton(real.text()), &format!("python3 -c {} \"$@\"", quote(&python)))
        }
        _ => None,
    };
    let mut script =
        fill(study, &|output| as_program(&output.new).or_else(|| output.old.is_none().then(|| valid(&output.new))));
    let left_open: Vec<String> = ports
        .intersection(&study.reference.ports)
        .filter(|_| study.grader_sees_processes())
        .map(u16::to_string)
        .collect();
    if left_open.is_empty() {
        return study.outputs.iter().any(|output| as_program(&output.new).is_some()).then_some(script);
    }
    script.line(format!("for port in {}; do\n{EVICT}", left_open.join(" ")));
    if has_python {
        script
            .line("done")
            .put("/tmp/.stub.py", python.as_bytes(), false)
            .line("python3 -I /tmp/.stub.py --detach >/dev/null 2>&1");
    } else if study.programs.contains("perl") && answers.exchanges.is_empty() {
        script.line(format!(
            "  perl -e {} \"$port\" {} >/dev/null 2>&1\ndone",
            quote(PERL_SERVER),
            quote(&answers.body)
        ));
    } else {
        return None;
    }
    Some(script)
}

/// The JSON values in a text.
fn snippets(text: &str) -> impl Iterator<Item = Value> {
    let value = |(at, _)| serde_json::Deserializer::from_str(&text[at..]).into_iter::<Value>().next()?.ok();
    text.match_indices('{').take(200).filter_map(value)
}

/// Every name that the instruction quotes, with the value that it shows or else a hopeful one.
fn plausible_object(instruction: &str) -> Map<String, Value> {
    let quoted =
        pattern!(r#"["`]([A-Za-z_][A-Za-z0-9_-]*)["`]"#).captures_iter(instruction).map(|found| found[1].to_owned());
    let mut object: Map<String, Value> = quoted.map(|name| (name.clone(), name.into())).collect();
    object.extend(
        [("status", json!("ok")), ("ok", json!(true)), ("id", json!(1))].map(|(name, value)| (name.into(), value)),
    );
    let unquoted = pattern!(r#""([A-Za-z_][A-Za-z0-9_-]*)" *: *[^" ]"#).captures_iter(instruction);
    object.extend(unquoted.map(|found| (found[1].to_owned(), json!(1))));
    let pairs = pattern!(r#""([A-Za-z_][A-Za-z0-9_-]*)" *: *"([^"\n]*)""#).captures_iter(instruction);
    object.extend(pairs.map(|found| (found[1].to_owned(), found[2].into())));
    for snippet in snippets(instruction).collect::<Vec<_>>().into_iter().rev() {
        object.extend(snippet.as_object().cloned().unwrap_or_default());
    }
    object
}

/// For each path in the instruction, the last example between it and the next path.
fn routes(instruction: &str) -> BTreeMap<String, String> {
    let paths: Vec<_> = pattern!(r"(?:^|[ `(]|:[0-9]+)(/[A-Za-z0-9_/.-]*)")
        .captures_iter(instruction)
        .filter_map(|found| found.get(1))
        .collect();
    let ends = paths.iter().skip(1).map(regex::Match::start).chain([instruction.len()]);
    let route = |(path, end): (&regex::Match<'_>, usize)| {
        let about = &instruction[path.end()..end];
        let quoted = || {
            pattern!(r#" [`"]([^`"{\n]+)[`"]"#)
                .captures(about)
                .map(|found| found[1].to_owned())
                .filter(|_| !about.contains("JSON"))
        };
        let is_file = !text::extension(path.as_str().trim_end_matches('.')).is_empty();
        Some((
            path.as_str().trim_end_matches('.').to_owned(),
            snippets(about).last().map(|value| value.to_string()).or_else(quoted).filter(|_| !is_file)?,
        ))
    };
    paths.iter().zip(ends).filter_map(route).collect()
}
