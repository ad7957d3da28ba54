//! `sealrun import`

use std::collections::BTreeSet;
use std::path::PathBuf;

use sealrun_import::{Conversion, Outcome};
use sealrun_record::FORMAT;
use sealrun_task::Diagnostic;
use serde_json::json;

use super::Answer;
use crate::context::Context;
use crate::failure::{Failure, Status};
use crate::terminal::{count, safe_line, table};
use crate::views::diagnostics;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A task with a task.yaml, or a folder of them: from k8s-ai-bench, or with a grader.py
    dir: PathBuf,
    /// The new task's folder, or for a folder of tasks, the folder that gets them; nothing is overwritten
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let all =
        sealrun_import::import(&args.dir, &args.out).map_err(|error| Failure::new(error.to_string(), error.hint()))?;
    let total = |outcome| all.iter().filter(|task| task.outcome == outcome).count();
    let (imported, refused) = (total(Outcome::Imported), total(Outcome::Refused));
    context.answer(&json!({"format": FORMAT, "tasks": all}), || {
        let out = safe_line(&args.out.to_string_lossy());
        let mut parts = problems(&all);
        parts.push(table(&["task", "outcome", "images", "problems"], &all.iter().map(row).collect::<Vec<_>>()));
        let images: BTreeSet<_> = all.iter().flat_map(|task| &task.images).map(|image| safe_line(image)).collect();
        if !images.is_empty() {
            parts.push(format!("Images: {}", Vec::from_iter(images).join(" ")));
            parts.push("Without a registry, store each one or a stand-in: see docs/import.md.".into());
        }
        let skipped = total(Outcome::Skipped);
        parts.push(format!("Imported {} to {out}: {refused} refused, {skipped} skipped.", count(imported, "task")));
        parts.join("\n")
    });
    Ok(match (imported, refused) {
        (0, _) => Status::BadInput,
        (_, 0) => Status::Done,
        _ => Status::No,
    })
}

/// Every error, and each warning once: the table says which other tasks have it.
fn problems(all: &[Conversion]) -> Vec<String> {
    let mut shown = BTreeSet::new();
    let warnings = all.iter().flat_map(|task| &task.warnings).filter(|problem| shown.insert(&problem.message));
    let errors = all.iter().flat_map(|task| &task.errors);
    warnings.chain(errors).map(|problem| diagnostics::render(problem, false)).collect()
}

fn row(task: &Conversion) -> Vec<String> {
    let outcome = match task.outcome {
        Outcome::Imported => "imported",
        Outcome::Skipped => "skipped",
        Outcome::Refused => "refused",
    };
    let codes: BTreeSet<_> =
        task.errors.iter().chain(&task.warnings).map(|problem: &Diagnostic| problem.code).collect();
    vec![safe_line(&task.task), outcome.into(), safe_line(&task.images.join(" ")), Vec::from_iter(codes).join(" ")]
}
