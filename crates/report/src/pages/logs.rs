//! Logs and other text in a trial's folder, read within a limit and without following links.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use super::parts;
use crate::confined;

/// The copy of a scripted agent's script.
pub(super) const SCRIPT: &str = "changes/solution/solve.sh";

/// A line that tells of failed checks, or a stretch of other lines.
pub(super) struct Stretch {
    pub(super) text: String,
    /// The checks, by their places among the failed ones.
    pub(super) checks: Vec<usize>,
}

/// A file's start and end, or `None` if it is absent or empty. If it cannot be read, the text says why.
pub(super) fn text(dir: &Path, inner: impl AsRef<Path>, bytes: usize) -> Option<String> {
    match read(dir, inner.as_ref(), bytes as u64) {
        Ok(text) => Some(text.trim_end().to_owned()).filter(|text| !text.is_empty()),
        Err(error) if confined::is_absent(&error) => None,
        Err(error) => Some(format!("[not shown: {error}]")),
    }
}

fn read(dir: &Path, inner: &Path, most: u64) -> io::Result<String> {
    let mut file = confined::open(dir, inner)?;
    let (size, mut bytes) = (file.metadata()?.len(), Vec::new());
    (&file).take(if size <= most { most } else { most / 2 }).read_to_end(&mut bytes)?;
    if size > most {
        bytes.extend(parts::gap(size - most).bytes());
        file.seek(SeekFrom::Start(size - most / 2))?;
        file.take(most / 2).read_to_end(&mut bytes)?;
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Splits a grader's log at the line that best tells of each failed check.
pub(super) fn mark(log: &str, failed: &[&str]) -> Vec<Stretch> {
    let lines: Vec<&str> = log.split_inclusive('\n').collect();
    let tells_of_failure = |line: &&str| ["FAIL", "fail", "ERROR", "not ok"].iter().any(|word| line.contains(word));
    let failing: Vec<bool> = lines.iter().map(tells_of_failure).collect();
    let mut marks = vec![Vec::new(); lines.len()];
    for (index, check) in failed.iter().enumerate() {
        // Test runners print a test's name with less, or more, of its path than their result files do.
        let last = check.rsplit("::").next().and_then(|name| name.rsplit('.').next()).filter(|last| last.len() > 2);
        let naming = |name| (0..lines.len()).filter(|at| names(lines[*at], name)).min_by_key(|at| !failing[*at]);
        if let Some(at) = naming(check).or_else(|| naming(last?)) {
            marks[at].push(index);
        }
    }
    let mut stretches: Vec<Stretch> = Vec::new();
    for (line, checks) in lines.into_iter().zip(marks) {
        match stretches.last_mut() {
            Some(last) if last.checks.is_empty() && checks.is_empty() => last.text.push_str(line),
            _ => stretches.push(Stretch { text: line.into(), checks }),
        }
    }
    stretches
}

/// Whether the line holds the name as a whole word.
fn names(line: &str, name: &str) -> bool {
    let joins = |next: char| next.is_alphanumeric() || next == '_' || next == '-';
    !name.is_empty()
        && line
            .match_indices(name)
            .any(|(at, _)| !line[..at].ends_with(joins) && !line[at + name.len()..].starts_with(joins))
}
