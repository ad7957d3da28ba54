//! `sealrun init`

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::builder::PossibleValuesParser;
use include_dir::{Dir, DirEntry, include_dir};
use sealrun_record::FORMAT;
use sealrun_runner::Error;
use serde_json::json;

use super::Answer;
use crate::context::Context;
use crate::failure::Status;
use crate::terminal::safe_line;

static EXAMPLES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../examples");

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A new or empty folder
    dir: PathBuf,
    /// The example to copy
    #[arg(long, value_name = "NAME", default_value = "word-count")]
    #[arg(value_parser = PossibleValuesParser::new(examples()))]
    example: String,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let dir = &args.dir;
    std::fs::create_dir_all(dir).map_err(Error::io("make", dir))?;
    if std::fs::read_dir(dir).map_err(Error::io("read", dir))?.flatten().any(|entry| entry.file_name() != ".git") {
        return Err(Error::refused(
            format!("{} is not empty", dir.display()),
            "name a new folder; nothing was written",
        )
        .into());
    }
    write_example(&args.example, dir).map_err(Error::io("write in", dir))?;
    context.answer(&json!({"format": FORMAT, "dir": dir.to_string_lossy(), "example": args.example}), || {
        let dir = safe_line(&dir.to_string_lossy());
        let is_app = EXAMPLES.contains(Path::new(&args.example).join(sealrun_task::APP_FILE));
        let first = format!("  {dir}/make-repository.sh\n  sealrun plant --app {dir} --branches\n");
        let first = match args.example.starts_with("k8s-") {
            true => "  sealrun env up local --handle demo\n",
            false if is_app => first.as_str(),
            false => "",
        };
        format!("Wrote the example `{}` to {dir}. Next:\n\n{first}  sealrun audit {dir}", args.example)
    });
    Ok(Status::Done)
}

pub(super) fn examples() -> impl Iterator<Item = &'static str> {
    EXAMPLES.dirs().filter_map(|dir| dir.path().to_str())
}

pub(super) fn write_example(name: &str, dir: &Path) -> io::Result<()> {
    write(EXAMPLES.get_dir(name).expect("the name was checked"), dir)
}

fn write(from: &Dir<'_>, to: &Path) -> io::Result<()> {
    std::fs::create_dir_all(to)?;
    for entry in from.entries() {
        let path = to.join(entry.path().file_name().unwrap_or_default());
        match entry {
            DirEntry::Dir(dir) => write(dir, &path)?,
            DirEntry::File(file) => {
                std::fs::write(&path, file.contents())?;
                if file.contents().starts_with(b"#!") {
                    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755))?;
                }
            }
        }
    }
    Ok(())
}
