//! `sealrun check`

use sealrun_record::FORMAT;
use sealrun_task::{Diagnostic, Loaded, Severity};
use serde_json::json;

use super::Answer;
use crate::context::{self, Context};
use crate::failure::Status;
use crate::selection::SelectionArgs;
use crate::terminal::count;
use crate::views::diagnostics;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: SelectionArgs,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let selection = args.selection.select()?;
    selection.announce();
    let mut all = context::load_all(&selection.paths)?;
    all.iter_mut().for_each(sealrun_app::check);
    let entry = |loaded: &Loaded| {
        let (errors, warnings) = (problems(loaded, Severity::Error), problems(loaded, Severity::Warning));
        json!({"task": loaded.name, "dir": loaded.dir.to_string_lossy(), "errors": errors, "warnings": warnings})
    };
    let document = json!({"format": FORMAT, "tasks": all.iter().map(entry).collect::<Vec<_>>()});
    context.answer(&selection.beside(&document), || {
        let total = |severity| all.iter().map(|loaded| problems(loaded, severity).len()).sum();
        let mut parts: Vec<_> = all
            .iter()
            .flat_map(|loaded| &loaded.diagnostics)
            .map(|problem| diagnostics::render(problem, false))
            .collect();
        let (errors, warnings) = (count(total(Severity::Error), "error"), count(total(Severity::Warning), "warning"));
        parts.push(format!("Checked {}: {errors}, {warnings}.", count(all.len(), "task")));
        parts.join("\n")
    });
    Ok(if all.iter().all(|loaded| loaded.task.is_some()) { Status::Done } else { Status::BadInput })
}

fn problems(loaded: &Loaded, severity: Severity) -> Vec<&Diagnostic> {
    loaded.diagnostics.iter().filter(|problem| problem.severity == severity).collect()
}
