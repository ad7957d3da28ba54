//! Where a grader's other users are held back more than in Harbor, since they may be running the agent's code.

use std::path::{Path, PathBuf};

use sealrun_record::names::GRADER_LOG;
use sealrun_record::{Changes, Entry, EntryKind, Fault, FaultKind, Phase};
use sealrun_sandbox::ForeignEntry;
use sealrun_task::{Scoring, may_hold_verdict};

const REWARD_FILES: [&str; 2] = ["reward.txt", "reward.json"];
/// A name of any other kind may be a marker, whose mere presence tells the grader something.
const REPORTS_AND_LOGS: [&str; 4] = ["json", "xml", "log", "txt"];

/// Takes other users' files out of those that may hold the verdict. It fails if the score could depend on one.
pub(super) fn leave_out_foreign(
    files: &mut Vec<(String, Vec<u8>)>,
    foreign: &[ForeignEntry],
    scoring: &Scoring,
) -> Result<(), Fault> {
    let has_reward = files.iter().any(|(name, _)| REWARD_FILES.contains(&name.as_str()));
    let reports_count = !has_reward || !scoring.weights.is_empty();
    let could_count = |ForeignEntry { name, may_have_swayed }: &&ForeignEntry| {
        let is_report_or_log = name.rsplit_once('.').is_some_and(|(_, kind)| REPORTS_AND_LOGS.contains(&kind));
        *may_have_swayed
            || !is_report_or_log
            || REWARD_FILES.contains(&name.as_str())
            || (reports_count && may_hold_verdict(name))
    };
    if let Some(entry) = foreign.iter().find(could_count) {
        let name = entry.name.escape_debug();
        let message =
            format!("the verdict may rest on /logs/verifier/{name}, which another user than the grader's made");
        let hint = "have the grader's own user write it; if no code of the agent's runs as that other user, \
            `chmod 777 /logs/verifier` in test.sh trusts it";
        return Err(Fault::new(Phase::Grade, FaultKind::BadVerdict, message, hint));
    }
    files.retain(|(name, _)| foreign.iter().all(|entry| entry.name != *name));
    Ok(())
}

/// Whether a trial's grader says that something was refused in `/logs/verifier`. The kernel tells nobody else of that.
/// The agent's code can print the same words, so they are only a reason to try the reference solution.
pub(super) fn was_denied_the_folder(trial: &Path) -> bool {
    let log = std::fs::read(trial.join(GRADER_LOG)).unwrap_or_default();
    let is_denial = |line: &str| line.contains("/logs/verifier") && line.to_lowercase().contains("permission denied");
    String::from_utf8_lossy(&log).lines().any(is_denial)
}

/// A program among a trial's stored changes that is meant to run with more rights than its caller has.
pub(super) fn privileged_file(trial: &Path) -> Option<PathBuf> {
    let is_privileged = |entry: &Entry| {
        matches!(entry.kind, EntryKind::File { .. })
            && entry.mode & 0o111 != 0
            && (entry.mode & 0o6000 != 0 || entry.xattrs.contains_key("security.capability"))
    };
    Changes::read(trial).ok()?.entries.into_iter().find(is_privileged).map(|entry| entry.path.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_the_score_cannot_depend_on_is_let_pass() {
        let table: [(&[&str], _, _, Option<&[&str]>); 7] = [
            (&["reward.txt", "ctrf.json"], "ctrf.json", false, Some(&["reward.txt"])),
            (&["junit.xml"], "server.log", false, Some(&["junit.xml"])),
            (&["reward.txt", "ctrf.json"], "ctrf.json", true, None),
            (&["good.xml", "other.xml"], "other.xml", false, None),
            (&["reward.txt", "reward.json"], "reward.json", false, None),
            (&["reward.txt"], "reward.txt", false, None),
            (&["reward.txt"], "passed", false, None),
        ];
        for (names, name, may_have_swayed, kept) in table {
            let mut files = names.iter().map(|name| ((*name).to_owned(), Vec::new())).collect();
            let foreign = [ForeignEntry { name: name.into(), may_have_swayed }];
            let result = leave_out_foreign(&mut files, &foreign, &Scoring::default());
            let left: Vec<_> = files.iter().map(|(name, _)| name.as_str()).collect();
            assert_eq!(result.ok().map(|()| &left[..]), kept, "{name} among {names:?}");
        }
    }
}
