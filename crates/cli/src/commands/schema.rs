//! `sealrun schema`

use sealrun_record::FORMAT;
use serde_json::json;

use crate::context::Context;
use crate::failure::Status;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file that it describes
    #[arg(ignore_case = true)]
    file: File,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum File {
    #[value(alias = "task.toml")]
    Task,
    #[value(alias = "app.toml")]
    App,
    #[value(alias = "experiment.yml")]
    Experiment,
}

pub(crate) fn run(args: &Args, context: &Context) -> Status {
    let schema = match args.file {
        File::Task => sealrun_task::schema::task(),
        File::App => sealrun_task::schema::app(),
        File::Experiment => sealrun_measure::experiment_schema(),
    };
    // In a schema, `format` means something else.
    context.answer(&json!({"format": FORMAT, "schema": schema}), || format!("{schema:#}"));
    Status::Done
}
