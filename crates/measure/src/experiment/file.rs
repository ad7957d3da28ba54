//! experiment.yml, as it is written.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use sealrun_record::Limits;
use sealrun_runner::Error;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

const HINT: &str =
    "the keys are apps, tasks, conditions, agents, repeats, seed, variables, limits, run_limits and note";

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    /// Each app's folder, with the tasks to take from it.
    #[serde(default)]
    pub(super) apps: Vec<Either<App>>,
    #[serde(default)]
    pub(super) tasks: Vec<PathBuf>,
    /// The first is the baseline.
    pub(super) conditions: Ordered<Either<TemplateFile>>,
    pub(super) agents: Vec<Either<Agent>>,
    pub(super) repeats: u32,
    #[serde(default)]
    pub(super) seed: u64,
    /// By task, then by name.
    #[serde(default)]
    pub(super) variables: BTreeMap<String, BTreeMap<String, String>>,
    #[serde(default)]
    pub(super) limits: Budget,
    #[serde(default)]
    pub(super) run_limits: Budget,
    pub(super) note: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct App {
    pub(super) path: PathBuf,
    pub(super) tasks: Option<Vec<String>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TemplateFile {
    pub(super) file: PathBuf,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Agent {
    pub(super) agent: String,
    pub(super) model: Option<String>,
}

#[derive(Debug, Default, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Budget {
    tokens: Option<u64>,
    cost: Option<f64>,
    calls: Option<u64>,
}

impl Budget {
    /// `None` unless each is above 0.
    pub(super) fn limits(self) -> Option<Limits> {
        let is_sound = self.tokens != Some(0)
            && self.calls != Some(0)
            && self.cost.is_none_or(|cost| cost.is_finite() && cost > 0.0);
        is_sound.then_some(Limits { tokens: self.tokens, cost_usd: self.cost, calls: self.calls })
    }
}

/// A string, or a map. Unlike an untagged enum, it keeps the map's own error, which names the key at fault.
#[derive(Debug)]
pub(super) enum Either<T> {
    Short(String),
    Long(T),
}

/// A map that keeps the order in which it is written.
#[derive(Debug)]
pub(super) struct Ordered<T>(pub(super) Vec<(String, T)>);

struct Reader<T>(std::marker::PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Reader<Either<T>> {
    type Value = Either<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string or a map")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Either::Short(text.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        T::deserialize(de::value::MapAccessDeserializer::new(map)).map(Either::Long)
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Reader<Ordered<T>> {
    type Value = Ordered<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a map from names to templates")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Ordered)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Either<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader::<Self>(std::marker::PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Ordered<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Reader::<Self>(std::marker::PhantomData))
    }
}

pub(super) fn read_text(path: &Path) -> Result<String, Error> {
    sealrun_task::read_text(path)
        .map_err(|problem| Error::refused(problem.message, problem.hint.unwrap_or("check the path".into())))
}

impl File {
    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        let text = read_text(path)?;
        serde_saphyr::from_str(&text).map_err(|error| {
            let line =
                error.location().and_then(|at| text.lines().nth(usize::try_from(at.line()).ok()?.checked_sub(1)?));
            let is_bare =
                |line: &str| line.split_once(':').is_some_and(|(_, value)| value.trim_start().starts_with("{{"));
            let hint = if line.is_some_and(is_bare) {
                "put a template that starts with `{{` in quotes, or under `|`"
            } else {
                HINT
            };
            let cause =
                error.without_snippet().to_string().replace(", set DuplicateKeyPolicy in Options if acceptable", "");
            Error::refused(format!("{}: {cause}", path.display()), hint)
        })
    }
}
