//! What the instructions of a Dockerfile's stage have set, where buildah does not treat them as Docker does.
//!
//! buildah leaves `HEALTHCHECK` and `SHELL` out of the image that it exports. They are read here, at each look-up, so
//! that an image which is already stored gets them too and keeps its id.

use serde_json::{Value, json};

use super::dockerfile::EMPTY_CONTEXT;
use crate::HealthCheck;
use crate::image::Document;

#[derive(Clone, Debug, Default)]
pub(super) struct Stage {
    /// The position, among the Dockerfile's images, of the one that this stage starts from.
    base: Option<usize>,
    /// What its instructions have set, by the names that an image's settings have for it.
    settings: serde_json::Map<String, Value>,
    /// Its `VOLUME` instructions.
    pub(super) volumes: Vec<String>,
}

impl Stage {
    pub(super) fn on_image(position: usize) -> Self {
        Self { base: Some(position), ..Self::default() }
    }

    /// Takes in one instruction. `keyword` is in upper case, and `text` is what follows the flags.
    pub(super) fn note(&mut self, keyword: &str, flags: &[&str], text: &str) {
        let (name, value) = match keyword {
            "USER" => ("User", json!(text)),
            "SHELL" => ("Shell", serde_json::from_str(text).unwrap_or_default()),
            "HEALTHCHECK" => ("Healthcheck", health_settings(flags, text)),
            "VOLUME" => return self.volumes.push(format!("VOLUME {text}\n")),
            _ => return,
        };
        self.settings.insert(name.into(), value);
    }

    /// One of its settings: its own, or else that of its base. `bases` has one for each of the Dockerfile's images.
    pub(super) fn setting<'a>(&'a self, name: &str, bases: &'a [Document]) -> Option<&'a Value> {
        self.settings.get(name).or_else(|| bases.get(self.base?)?.settings.get(name))
    }

    /// Its user, unless that is root.
    pub(super) fn other_user<'a>(&'a self, bases: &'a [Document]) -> Option<&'a str> {
        self.setting("User", bases)?.as_str().filter(|user| !matches!(*user, "" | "root" | "0"))
    }

    /// An instruction that makes a folder for the stage's user, unless it exists.
    pub(super) fn copy_that_makes(&self, folder: &str, bases: &[Document]) -> String {
        let user = self.other_user(bases).unwrap_or("0:0");
        format!("COPY --from={EMPTY_CONTEXT} --chown={user} {}\n", json!(["/", format!("{folder}/")]))
    }

    pub(super) fn health_check(&self, bases: &[Document]) -> Option<HealthCheck> {
        HealthCheck::of(
            &json!({"Healthcheck": self.setting("Healthcheck", bases), "Shell": self.setting("Shell", bases)}),
        )
    }
}

/// `text` is `NONE`, or `CMD` and a command. The builder refuses anything else.
fn health_settings(flags: &[&str], text: &str) -> Value {
    let Some((_, command)) = text.split_once(char::is_whitespace) else { return json!({"Test": ["NONE"]}) };
    let test = match serde_json::from_str::<Vec<String>>(command) {
        Ok(words) => [vec!["CMD".into()], words].concat(),
        Err(_) => vec!["CMD-SHELL".into(), command.trim().to_owned()],
    };
    let flag = |name: &str| {
        let value = flags.iter().find_map(|flag| flag.strip_prefix(name)?.strip_prefix('='))?;
        Some(value.trim_matches(['"', '\'']))
    };
    let nanoseconds = |name: &str| u64::try_from(flag(name)?.parse::<jiff::SignedDuration>().ok()?.as_nanos()).ok();
    json!({
        "Test": test,
        "Interval": nanoseconds("--interval"),
        "Timeout": nanoseconds("--timeout"),
        "StartPeriod": nanoseconds("--start-period"),
        "Retries": flag("--retries").and_then(|count| count.parse::<u32>().ok()),
    })
}
