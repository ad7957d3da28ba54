//! `sealrun helper`

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use sealrun_audit::SEALED_PYTEST;
use sealrun_record::FORMAT;
use sealrun_runner::Error;
use serde_json::json;

use super::Answer;
use crate::context::Context;
use crate::failure::Status;
use crate::terminal::safe_line;

const USAGE: &str = "exec python3 -I /tests/sealed_pytest.py --path /app /tests/test_*.py";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A task's folder
    task: PathBuf,
    /// Replace a copy that differs
    #[arg(long)]
    force: bool,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    if !args.task.join("task.toml").is_file() {
        return Err(Error::refused(
            format!("{} is not a task: it has no task.toml", args.task.display()),
            "name a task's folder",
        )
        .into());
    }
    let (tests, file) = (args.task.join("tests"), args.task.join("tests/sealed_pytest.py"));
    if !args.force && std::fs::read(&file).is_ok_and(|present| present != SEALED_PYTEST.as_bytes()) {
        return Err(
            Error::refused(format!("{} exists, and differs", file.display()), "add --force to replace it").into()
        );
    }
    let written = std::fs::create_dir_all(tests).and_then(|()| std::fs::write(&file, SEALED_PYTEST));
    written
        .and_then(|()| std::fs::set_permissions(&file, PermissionsExt::from_mode(0o755)))
        .map_err(Error::io("write", &file))?;
    let shown = file.to_string_lossy();
    context.answer(&json!({"format": FORMAT, "file": shown}), || {
        format!("Wrote {}. End tests/test.sh with a line such as:\n\n  {USAGE}", safe_line(&shown))
    });
    Ok(Status::Done)
}
