//! Uses a store from another process, with its own environment and user: this test binary, run again.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use sealrun_image::{Source, Store};
use serde::{Deserialize, Serialize};

use crate::fixture::{options, run};

#[derive(Serialize, Deserialize)]
pub(crate) struct Resolved {
    pub(crate) id: String,
    pub(crate) layers: Vec<PathBuf>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) cached: bool,
}

/// Makes `command`, which ends in this binary, resolve the context folder.
pub(crate) fn resolving<'c>(command: &'c mut Command, home: &Path, context: &Path) -> &'c mut Command {
    command.args(["--exact", "child::resolve", "--ignored", "--nocapture"]);
    command.env("CHILD_HOME", home).env("CHILD_CONTEXT", context)
}

pub(crate) fn command() -> Command {
    Command::new(env::current_exe().unwrap())
}

pub(crate) fn result(command: &mut Command) -> Resolved {
    let output = run(command);
    serde_json::from_str(output.lines().find_map(|line| line.split_once("resolved: ")).unwrap().1).unwrap()
}

#[test]
#[ignore = "other tests run it as their child"]
#[allow(clippy::print_stdout)]
fn resolve() {
    let (Some(home), Some(context)) = (env::var_os("CHILD_HOME"), env::var_os("CHILD_CONTEXT")) else { return };
    let store = Store::open(home.as_ref()).unwrap();
    if let Some(base) = env::var_os("CHILD_IMPORT") {
        store.import(base.as_ref(), "base", false).unwrap();
    }
    if env::var_os("CHILD_ONLY_IMPORT").is_some() {
        return;
    }
    if env::var_os("CHILD_BOOTSTRAP").is_some() {
        store.bootstrap(&options()).unwrap_or_else(|error| panic!("{error}"));
    }
    let image =
        store.resolve(&Source::Dockerfile(context.into()), &options()).unwrap_or_else(|error| panic!("{error}"));
    let resolved = Resolved { id: image.id, layers: image.layers, env: image.config.env, cached: image.cached };
    println!("resolved: {}", serde_json::to_string(&resolved).unwrap());
}
