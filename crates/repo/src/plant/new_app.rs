//! An app.toml made from the command line.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use sealrun_app::checkout::Checkout;
use sealrun_runner::Error;
use sealrun_task::{APP_FILE, App, load_app};

use super::folder::string;

#[derive(Debug, Clone, Default)]
pub struct NewApp {
    pub checkout: PathBuf,
    pub image: String,
    pub test: String,
    pub system: Vec<String>,
    pub install: Vec<String>,
    pub build: Vec<String>,
    pub neutralise: Vec<String>,
}

impl NewApp {
    /// Its text, and what that says if it is stored in `dir`.
    pub(super) fn declare(&self, dir: &Path) -> Result<(String, App), Error> {
        let checkout = Checkout::open(&self.checkout)?.dir;
        let mut text = String::new();
        for (key, value) in [("checkout", &*checkout.to_string_lossy()), ("image", &self.image), ("test", &self.test)] {
            let _ = writeln!(text, "{key} = {}", string(value));
        }
        let lists = [
            ("system", &self.system),
            ("install", &self.install),
            ("build", &self.build),
            ("neutralise", &self.neutralise),
        ];
        for (key, values) in lists.into_iter().filter(|(_, values)| !values.is_empty()) {
            let _ =
                writeln!(text, "{key} = [{}]", values.iter().map(|value| string(value)).collect::<Vec<_>>().join(", "));
        }
        let scratch = tempfile::tempdir().map_err(Error::io("write in", &std::env::temp_dir()))?;
        std::fs::write(scratch.path().join(APP_FILE), &text).map_err(Error::io("write in", scratch.path()))?;
        let app = load_app(scratch.path()).map_err(|problems| {
            let problems: Vec<_> = problems.into_iter().map(|problem| problem.message).collect();
            Error::refused(
                format!("the options do not make an app: {}", problems.join("; ")),
                "see `sealrun plant --help`",
            )
        })?;
        Ok((text, App { file: dir.join(APP_FILE), ..app }))
    }
}
