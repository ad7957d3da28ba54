//! The few lines that show an author what the grader does.

use std::collections::BTreeSet;

use sealrun_leaks::text::file_name;
use sealrun_record::{Action, BlindSpot, RunAs, TaskAudit, Watched};
use sealrun_sandbox::Files;

use super::{Study, is_the_harnesses};

const MAX_ACCOUNTS_BYTES: u64 = 1 << 20;

impl Study<'_> {
    /// `start` holds the image's accounts.
    pub(crate) fn summarise(&self, start: &Files, report: &mut TaskAudit) {
        for spot in &self.footprint.blind_spots {
            report.could_not(match spot {
                BlindSpot::Refused(why) => {
                    format!("the files that the grader trusts: it cannot be watched here ({why})")
                }
                BlindSpot::NarrowProgram(name) => {
                    format!("the files that `{name}` uses: 32-bit programs are not watched")
                }
                BlindSpot::TooMany => "the grader's later files: it uses too many to record".into(),
            });
        }
        if self.footprint.is_blind() {
            return;
        }
        let accounts = start.read("/etc/passwd", MAX_ACCOUNTS_BYTES).unwrap_or_default();
        let accounts = String::from_utf8_lossy(&accounts);
        let run_as = |uid: u32, path: &str| {
            let id = uid.to_string();
            let account = accounts.lines().find(|line| line.split(':').nth(2) == Some(&id));
            RunAs { user: account.and_then(|line| line.split(':').next()).unwrap_or(&id).into(), path: path.into() }
        };
        let work = self.outputs.iter().map(|output| &output.new).filter(|file| self.footprint.touches(&file.path));
        let trusted = self.trusted().filter(|file| self.controls(&file.path));
        let mut runs = BTreeSet::new();
        for file in work.clone().chain(self.trusted().filter(|file| self.controls(&file.path))) {
            let users = file.language().into_iter().flat_map(|language| self.footprint.runners(&file.path, language));
            runs.extend(users.map(|uid| run_as(uid, &file.path)));
        }
        let started = self.footprint.accesses().iter().filter(|access| access.action == Action::Run && access.found);
        let tools = started.filter(|run| !is_the_harnesses(&run.path) && runs.iter().all(|own| own.path != run.path));
        let tools: BTreeSet<RunAs> = tools.map(|run| run_as(run.user, file_name(&run.path))).collect();
        report.watched.push(Watched {
            step: self.task.step_name().map(String::from),
            work: work.map(|file| file.path.clone()).collect(),
            trusted: trusted.map(|file| file.path.clone()).collect(),
            absent: self.absent().filter(|path| self.controls(path)).map(String::from).collect(),
            runs: runs.into_iter().collect(),
            tools: tools.into_iter().collect(),
        });
    }
}
