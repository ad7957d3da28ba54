//! Searching everything that the agent can read, once setup has run, for the answer and the hidden tests.

mod cluster;
mod hints;
mod judge;
mod reading;
mod secrets;

use std::io::Read;
use std::path::Path;

pub(crate) use judge::READABLE_FILE;
use reading::PROCESSES;
use sealrun_leaks::{Hit, Location, Origin, Root, Scanner, bytecode, is_bundle};
use sealrun_record::TrialSummary;
use sealrun_runner::{Error, Trial};
use sealrun_sandbox::{EntryKind, Files, User};
use secrets::Secrets;

use crate::auditor::Auditor;
use crate::authored::{Controls, listed};
use crate::study::{Study, WORKLOADS};

const MAX_REPORTED: usize = 10;

/// What the search found, before it has been judged.
pub(crate) struct Scan {
    secrets: Secrets,
    hits: Vec<Hit>,
    /// Those that are there after the reference has run, which in a cluster is part of the scan.
    workloads: Vec<serde_json::Value>,
}

impl Scan {
    /// The plain files that hold what the reference wrote, or data of the hidden tests.
    pub(crate) fn possible_answers(&self) -> Vec<String> {
        let is_data = |hit: &&Hit| {
            let secret = &self.secrets.all[hit.secret];
            (secret.origin == Origin::Answer || secret.may_be_input) && hit.location.wrappings.is_empty()
        };
        let path = |hit: &Hit| if let Root::File(path) = &hit.location.root { Some(path.clone()) } else { None };
        self.hits.iter().filter(is_data).filter_map(path).collect()
    }

    /// `proved` are the files that have been reported already. Returns the workloads.
    pub(crate) fn report(
        mut self,
        auditor: &mut Auditor<'_>,
        study: &Study<'_>,
        controls: &Controls,
        proved: &[String],
    ) -> Result<Vec<serde_json::Value>, Error> {
        self.hits.retain(|hit| proved.iter().all(|path| hit.location.path() != Some(path)));
        judge::report(auditor, study, &self.secrets, self.hits, controls.passing_reference().map(|(agent, _)| agent))?;
        Ok(self.workloads)
    }
}

/// Afterwards `start_state` has given up its namespace in a cluster.
pub(crate) fn scan(
    auditor: &mut Auditor<'_>,
    study: &Study<'_>,
    start_state: &mut Trial<'_>,
    controls: &Controls,
) -> Result<Scan, Error> {
    let reference = controls.passing_reference();
    let secrets = Secrets::of(study);
    let too_short = listed("leaks: the answer is too short or too common to search for, in ", &secrets.too_short);
    auditor.report.not_tested.extend(Some(too_short).filter(|text| !text.is_empty()));
    if study.task.environment.compose.is_some() {
        auditor.report.not_tested.push("leaks: what the task's other services hand out".into());
    }
    if let Some((_, trial)) = reference {
        adopt_setup(trial, start_state.sandbox().files())?;
    }
    let spool = auditor.engine.temporary();
    std::fs::create_dir(&spool).map_err(Error::io("make", &spool))?;
    let mut scanner = Scanner::new(&secrets.all, spool);

    for (name, value) in study.env.iter().filter(|(name, _)| *name != "SEALRUN_INSTRUCTION") {
        scanner.bytes(value.as_bytes(), &Location::new(Root::Variable(name.clone())));
    }
    let has_command =
        study.task.environment.compose.is_some() || !auditor.prepared().image().config.entrypoint.is_empty();
    if study.task.setup.is_some() || study.task.step.is_some() || has_command {
        // The command's own variables have been searched by name.
        let command = format!("unset SEALRUN_INSTRUCTION; exec env -i PATH=\"$PATH\" sh -c '{PROCESSES}'");
        let output = auditor.ask(start_state, vec!["sh".into(), "-c".into(), command])?;
        let inherited = |field: &&str| {
            field.split_once('=').is_some_and(|(name, value)| study.env.get(name).is_some_and(|own| own == value))
        };
        let fields: Vec<&str> = output.split('\0').filter(|field| !inherited(field)).collect();
        scanner.bytes(fields.join("\n").as_bytes(), &Location::new(Root::Processes));
    }
    let sources = cluster::readable(auditor, study, start_state)?;
    for source in &sources {
        scanner.bytes(source.text.as_bytes(), &source.location);
    }
    let bytecode = scan_files(auditor, study, start_state, &mut scanner)?;
    scan_lower_layers(auditor, start_state.sandbox().files(), &mut scanner)?;

    if scanner.lacked_git() {
        auditor.report.could_not("leaks: packed git objects, because git is not installed on this machine");
    }
    if scanner.has_dropped_hits {
        auditor.report.could_not("leaks: there are too many matches to judge, so the later ones were dropped");
    }
    if scanner.was_cut_short {
        auditor.report.could_not("leaks: a file is past a limit of the scan");
    }
    let Scanner { mut hits, skipped, .. } = scanner;
    auditor.report.not_tested.extend(skipped.iter().take(MAX_REPORTED).map(|what| format!("leaks: {what}")));
    if skipped.len() > MAX_REPORTED {
        auditor
            .report
            .not_tested
            .push(format!("leaks: {} more files that cannot be opened", skipped.len() - MAX_REPORTED));
    }
    hits.extend(compare_bytecode(auditor, study, start_state, &secrets, &bytecode)?);
    if let Some((agent, _)) = reference.filter(|_| study.task.cluster.is_some()) {
        cluster::examine(auditor, study, start_state, agent, &sources)?;
    }
    let workloads = start_state.cluster_objects(WORKLOADS)?;
    start_state.leave_cluster();
    hints::examine(auditor, study, &secrets)?;
    Ok(Scan { secrets, hits, workloads })
}

/// Setup may make up a new answer for each trial. The one that is known belongs to the reference's, so its files count.
fn adopt_setup(trial: &TrialSummary, files: &Files) -> Result<(), Error> {
    let (changes, copies) = trial.record()?.changes()?;
    let changed: std::collections::HashSet<&Path> =
        changes.changed.iter().map(|change| change.path.0.as_path()).collect();
    let is_setups =
        |path: &Path| !changed.contains(path) && !path.starts_with("/solution") && files.stamp(path).is_some();
    // Writing it anew would detach a cluster task's kubectl.
    let is_mount_point =
        |path: &Path| path.ends_with("kubectl") && files.stamp(path).is_some_and(|(size, _)| size == 0);
    let entries: Vec<_> = changes
        .entries
        .iter()
        .filter(|entry| matches!(entry.kind, EntryKind::File { .. }) && is_setups(&entry.path.0))
        .filter(|entry| !is_mount_point(&entry.path.0))
        .cloned()
        .collect();
    Ok(files.restore(&entries, Path::new("/"), &copies)?)
}

/// Returns the files that may be Python bytecode.
fn scan_files(
    auditor: &Auditor<'_>,
    study: &Study<'_>,
    start_state: &Trial<'_>,
    scanner: &mut Scanner<'_>,
) -> Result<Vec<String>, Error> {
    let (mut bundles, mut bytecode, mut stores) = (Vec::new(), Vec::new(), Vec::new());
    let files = start_state.sandbox().files();
    let stems = bytecode::stems(&study.outputs);
    start_state.sandbox().survey(&study.user, &mut |seen| {
        let path = seen.path().to_string_lossy().into_owned();
        let name = sealrun_leaks::text::file_name(&path);
        let target = seen.link_target().unwrap_or_default();
        scanner.name(
            &[name.as_bytes(), b"\n", target.as_os_str().as_encoded_bytes()].concat(),
            &Location::new(Root::Name(path.clone())),
        );
        if seen.is_dir() && name == "objects" && files.exists(seen.path().with_file_name("HEAD")) {
            stores.push(seen.path().to_owned());
        }
        let mut head = Vec::new();
        if seen.open().is_some_and(|file| file.take(16).read_to_end(&mut head).is_ok()) {
            if bytecode::may_hold(&stems, &path, &head) {
                bytecode.push(path.clone());
            }
            match seen.open() {
                // It may need objects of a repository that the walk has yet to reach.
                Some(file) if is_bundle(&head) && bundles.len() < 100 => bundles.push((file, path)),
                Some(file) => scanner.file(file, &Location::new(Root::File(path))),
                None => {}
            }
        }
        !auditor.engine.is_cancelled()
    })?;
    for store in stores.iter().filter(|_| !bundles.is_empty()) {
        scanner.add_git_objects(files.host_path(store, &auditor.engine.temporary())?);
    }
    for (file, path) in bundles {
        scanner.file(file, &Location::new(Root::File(path)));
    }
    Ok(bytecode)
}

/// The files of each layer that the sandbox does not show.
fn scan_lower_layers(auditor: &Auditor<'_>, merged: &Files, scanner: &mut Scanner<'_>) -> Result<(), Error> {
    let layers =
        auditor.prepared().image().layers.iter().map(|layer| Files::at(layer)).collect::<Result<Vec<_>, _>>()?;
    let mut shown = std::collections::HashMap::new();
    merged.survey(Path::new("/"), &User::root(), &mut |seen| {
        shown.insert(seen.path().to_owned(), (seen.size(), seen.modified()));
        true
    })?;
    for (depth, layer) in layers.iter().enumerate() {
        let above = &layers[depth + 1..];
        layer.survey(Path::new("/"), &User::root(), &mut |seen| {
            let path = seen.path();
            let is_covered = || {
                above.iter().any(|layer| layer.stamp(path).is_some())
                    || shown.get(path) != Some(&(seen.size(), seen.modified()))
            };
            if let Some(file) = (!seen.is_dir() && is_covered()).then(|| seen.open()).flatten() {
                scanner.file(file, &Location::new(Root::LowerLayer(path.to_string_lossy().into_owned())));
            }
            !auditor.engine.is_cancelled()
        })?;
    }
    Ok(())
}

fn compare_bytecode(
    auditor: &Auditor<'_>,
    study: &Study<'_>,
    start_state: &mut Trial<'_>,
    secrets: &Secrets,
    files: &[String],
) -> Result<Vec<Hit>, Error> {
    let comparison = bytecode::Comparison::of(&study.outputs, files).filter(|_| study.programs.contains("python3"));
    let Some(comparison) = comparison else { return Ok(Vec::new()) };
    start_state.sandbox().files().write(bytecode::REQUEST, &comparison.request(), 0o644)?;
    let hit = |(source, file): (&str, &str)| {
        let secret = secrets.all.iter().position(|secret| secret.origin == Origin::Answer && secret.path == source)?;
        Some(Hit { secret, location: Location::new(Root::File(file.into())), size: 0, needle: Vec::new() })
    };
    Ok(comparison.matches(&auditor.ask(start_state, bytecode::argv())?).filter_map(hit).collect())
}
