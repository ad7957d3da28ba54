//! Keeping the host's secrets out of logs.
//!
//! A sandbox inherits nothing from the host's environment, so only a value that the task asks for with `${NAME}` can
//! get in. It counts as a secret when either of its names looks like one.

use std::path::Path;

use sealrun_task::{EnvValue, Task};

use crate::record::{ARTIFACTS, ARTIFACTS_INDEX, CHANGES, CHANGES_INDEX};
use crate::{Error, TrialRecord, prepare};

const MARKS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASSW", "CREDENTIAL", "AUTH"];
/// A shorter value, such as `1` or `true`, would blank out ordinary text.
const MIN_BYTES: usize = 8;

pub(crate) fn of(task: &Task, settings: &[prepare::Setting]) -> Vec<String> {
    let tables =
        prepare::environments(task).map(|environment| &environment.env).chain([&task.grader.env, &task.solution_env]);
    let marked = |name: &str| MARKS.iter().any(|mark| name.to_uppercase().contains(mark));
    let from_host = tables.flat_map(|env| &env.0).filter_map(|(key, value)| match value {
        EnvValue::Host { name, .. } if marked(key) || marked(name) => std::env::var(name).ok(),
        _ => None,
    });
    let mut values: Vec<String> = from_host.collect();
    let composed = settings.iter().flat_map(|setting| &setting.composition).flat_map(|all| &all.host_variables);
    values.extend(composed.filter(|name| marked(name)).filter_map(|name| std::env::var(name).ok()));
    for server in &task.agent.mcp_servers {
        // A header takes a value from the host for no other reason than to keep it secret.
        let _ = server.resolve_headers(|name| std::env::var(name).ok().inspect(|value| values.push(value.clone())));
    }
    values.into_iter().filter(|value| value.len() >= MIN_BYTES).collect()
}

/// Overwrites each secret in a file with as many asterisks. Returns whether there was one.
fn scrub(file: &Path, secrets: &[String]) -> Result<bool, Error> {
    use std::os::unix::fs::FileExt;
    const CHUNK: usize = 1 << 20;
    let Some(longest) = secrets.iter().map(String::len).max() else { return Ok(false) };
    let scrub = || {
        let opened = std::fs::File::options().read(true).write(true).open(file)?;
        let (mut window, mut offset, mut found) = (vec![0; CHUNK + longest], 0, false);
        while let count @ 1.. = opened.read_at(&mut window, offset)? {
            for secret in secrets.iter().map(String::as_bytes) {
                for (at, _) in window[..count].windows(secret.len()).enumerate().filter(|(_, part)| *part == secret) {
                    opened.write_all_at(&vec![b'*'; secret.len()], offset + at as u64)?;
                    found = true;
                }
            }
            offset += CHUNK as u64;
        }
        std::io::Result::Ok(found)
    };
    scrub().map_err(Error::io("remove secrets from", file))
}

/// Removes the secrets from a trial's folder, and from the record that is about to be written there.
pub(crate) fn scrub_trial(record: &mut TrialRecord, secrets: &[String]) -> Result<(), Error> {
    if secrets.is_empty() {
        return Ok(());
    }
    let summary = &mut record.summary;
    let mut altered = false;
    for name in [CHANGES, CHANGES_INDEX, ARTIFACTS, ARTIFACTS_INDEX] {
        altered |= scrub_path(&summary.dir.join(name), secrets)?;
    }
    if let Some(left) = &mut record.left {
        left.scrubbed |= altered;
    }
    scrub_path(&summary.dir, secrets)?;
    let quoted = summary.fault.iter_mut().flat_map(|fault| [Some(&mut fault.message), fault.log.as_mut()]).flatten();
    for text in quoted.chain(&mut summary.notes) {
        *text = masked(text, secrets);
    }
    summary.checks = summary.checks.iter().map(|(name, value)| (masked(name, secrets), *value)).collect();
    Ok(())
}

fn masked(text: &str, secrets: &[String]) -> String {
    secrets.iter().fold(text.into(), |text: String, secret| text.replace(secret, &"*".repeat(secret.len())))
}

/// Scrubs a file, or the names and contents in a folder. A trial's folder holds no links. Returns whether anything was
/// altered.
fn scrub_path(path: &Path, secrets: &[String]) -> Result<bool, Error> {
    if !path.is_dir() {
        return if path.exists() { scrub(path, secrets) } else { Ok(false) };
    }
    let mut altered = false;
    let entries = std::fs::read_dir(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    for entry in entries.map_err(Error::io("read", path))? {
        altered |= scrub_path(&entry.path(), secrets)?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let mut clean = masked(&name, secrets);
        if clean != name {
            while path.join(&clean).exists() {
                clean.push('*');
            }
            std::fs::rename(entry.path(), path.join(clean)).map_err(Error::io("remove secrets from", path))?;
            altered = true;
        }
    }
    Ok(altered)
}
