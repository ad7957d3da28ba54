//! The leak scan for an image whose answer is known beforehand, as a fix in a repository. It needs no trial.

use std::collections::BTreeSet;
use std::io::Read;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, PoisonError};

use sealrun_image::Image;
use sealrun_leaks::{File, Hit, Location, Origin, Output, Root, Scanner, Secret, SecretMaker, bytecode};
use sealrun_sandbox::{Cancel, Files, User};

use super::Build;
use crate::Error;

const MAX_THREADS: usize = 8;
/// How many open files may wait for a thread.
const QUEUE: usize = 128;
const MAX_LEAKS: usize = 10;

/// A file that the fix adds or changes.
#[derive(Debug, Clone)]
pub(super) struct FixedFile {
    /// Absolute, as a sandbox sees it.
    pub(super) path: String,
    pub(super) old: Option<Vec<u8>>,
    pub(super) new: Vec<u8>,
    pub(super) is_test: bool,
}

#[derive(Debug, Default)]
pub(super) struct Search {
    /// A sentence for each place that gives the fix away, unless the task waives it.
    pub(super) leaks: Vec<String>,
    /// What could not be searched, or searched for.
    pub(super) skipped: Vec<String>,
}

#[derive(Default)]
struct Secrets {
    all: Vec<Secret>,
    /// Files in whose change nothing is distinctive enough.
    too_short: Vec<String>,
}

impl Secrets {
    /// What a fix adds to a repository's code and to its tests.
    fn of_fix(code: &[Output], tests: &[Output]) -> Self {
        let mut secrets = Self::default();
        let tests = tests.iter().map(|output| (Origin::Tests, output));
        for (origin, output) in code.iter().map(|output| (Origin::Answer, output)).chain(tests) {
            let old = output.old.as_ref().map_or("", File::text);
            let maker = SecretMaker { origin, file: &output.new, may_be_input: false, known: vec![old] };
            let found = if origin == Origin::Answer { maker.answer(old) } else { [maker.lines(), None, None, None] };
            if origin == Origin::Answer && found.iter().all(Option::is_none) {
                secrets.too_short.push(output.new.path.clone());
            }
            secrets.all.extend(found.into_iter().flatten());
        }
        secrets
    }
}

/// Searches every file of every layer, covered or not, and the image's variables.
pub(super) fn search_image(
    build: &Build<'_>,
    image: &Image,
    fix: &[FixedFile],
    scratch: &Path,
) -> Result<Search, Error> {
    let outputs = |is_test: bool| -> Vec<Output> {
        let output = |file: &FixedFile| {
            let read = |bytes: &Vec<u8>| File::read(&file.path, &bytes[..], false, 0);
            Some(Output { new: read(&file.new)?, old: file.old.as_ref().and_then(read) })
        };
        fix.iter().filter(|file| file.is_test == is_test).filter_map(output).collect()
    };
    let code = outputs(false);
    let secrets = Secrets::of_fix(&code, &outputs(true));
    let (sender, receiver) = sync_channel(QUEUE);
    let receiver = Mutex::new(receiver);
    let threads = std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_THREADS);
    let spools: Vec<_> = (0..=threads).map(|number| scratch.join(format!("scanner-{number}"))).collect();
    spools.iter().try_for_each(|spool| std::fs::create_dir(spool).map_err(Error::io("make", spool)))?;
    let (compiled, mut found) = std::thread::scope(|scope| {
        let start = |spool: &Path| {
            let (secrets, receiver, spool) = (&secrets, &receiver, spool.to_owned());
            scope.spawn(move || scan(Scanner::new(&secrets.all, spool), receiver))
        };
        let workers: Vec<_> = spools[1..].iter().map(|spool| start(spool)).collect();
        let compiled = offer_files(build.builder.cancel, image, &bytecode::stems(&code), sender);
        (
            compiled,
            workers
                .into_iter()
                .map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect::<Vec<_>>(),
        )
    });
    let compiled = compiled?;
    if build.builder.cancel.is_cancelled() {
        return Err(sealrun_sandbox::Error::Cancelled.into());
    }
    let mut scanner = Scanner::new(&secrets.all, spools[0].clone());
    for (name, value) in &image.config.env {
        scanner.bytes(value.as_bytes(), &Location::new(Root::Variable(name.clone())));
    }
    found.push((scanner.hits, scanner.skipped));

    // A committed file is in the repository's one commit too. Naming the file is enough, and lets a waiver cover both.
    let mut in_own_commit = BTreeSet::new();
    let mut leaks = BTreeSet::new();
    let mut skipped = BTreeSet::new();
    skipped
        .extend(secrets.too_short.iter().map(|path| format!("the change to {path}, which is too short to search for")));
    for (hits, unopened) in found {
        skipped.extend(unopened);
        for hit in hits {
            let secret = &secrets.all[hit.secret];
            let what = if secret.origin == Origin::Tests { "the hidden part of" } else { "the answer for" };
            let list = if hit.location.repository() == Some("/app/.git") { &mut in_own_commit } else { &mut leaks };
            list.insert(format!("{what} {} is in {}", secret.path, hit.location.describe()));
        }
    }
    if let Some(comparison) = bytecode::Comparison::of(&code, &compiled) {
        match build.builder.compare_bytecode(image, &comparison, scratch, build.options)? {
            Some(output) => leaks.extend(
                comparison.matches(&output).map(|(source, file)| format!("the answer for {source} is in {file}")),
            ),
            None => drop(skipped.insert("Python bytecode, since the image's python3 does not run".into())),
        }
    }
    let is_waived = |leak: &String| {
        let mut waivers = build.task.waivers.iter().filter(|waiver| waiver.kind == "leak");
        waivers.any(|waiver| waiver.matching.as_ref().is_none_or(|text| leak.contains(text)))
    };
    let leaks = if leaks.is_empty() { in_own_commit } else { leaks };
    let leaks = leaks.into_iter().filter(|leak| !is_waived(leak)).take(MAX_LEAKS).collect();
    Ok(Search { leaks, skipped: skipped.into_iter().collect() })
}

fn scan(mut scanner: Scanner<'_>, files: &Mutex<Receiver<(std::fs::File, String)>>) -> (Vec<Hit>, Vec<String>) {
    let next = || files.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
    while let Some((file, path)) = next() {
        scanner.file(file, &Location::new(Root::File(path)));
    }
    (scanner.hits, scanner.skipped)
}

/// Returns the files that may be Python bytecode.
#[expect(clippy::needless_pass_by_value, reason = "dropping the sender ends the threads")]
fn offer_files(
    cancel: &Cancel,
    image: &Image,
    stems: &[&str],
    files: SyncSender<(std::fs::File, String)>,
) -> Result<Vec<String>, Error> {
    let mut compiled = Vec::new();
    for layer in image.layers.iter().rev() {
        Files::at(layer)?.survey(Path::new("/"), &User::root(), &mut |seen| {
            if let Some(file) = seen.open() {
                let (path, mut head) = (seen.path().to_string_lossy().into_owned(), Vec::new());
                if let Some(copy) = seen.open()
                    && copy.take(16).read_to_end(&mut head).is_ok()
                    && bytecode::may_hold(stems, &path, &head)
                {
                    compiled.push(path.clone());
                }
                let _ = files.send((file, path));
            }
            !cancel.is_cancelled()
        })?;
    }
    Ok(compiled)
}
