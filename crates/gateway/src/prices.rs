//! The price table. A model that is not in it has an unknown cost, never a cost of zero.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use sealrun_record::add_dollars;

use crate::policy::without_context_size;
use crate::usage::Tokens;
use crate::{Model, ModelError};

const MAX_FILE_MEBIBYTES: u64 = 1;

#[derive(Debug, Clone)]
pub struct Prices(BTreeMap<Model, Price>);

/// US dollars for a million tokens.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `input` and `output`")]
pub(crate) struct Price {
    input: Rate,
    output: Rate,
    cached_input: Option<Rate>,
    cache_write: Option<Rate>,
    cache_write_1h: Option<Rate>,
    /// The rates for the whole of a call whose input is longer than their `above`.
    long: Option<Box<Price>>,
    above: Option<u64>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Rate(f64);

#[derive(Debug, thiserror::Error)]
#[error("cannot use the prices in {}: {cause}", file.display())]
pub struct PriceError {
    file: PathBuf,
    cause: String,
}

impl PriceError {
    pub fn hint(&self) -> &'static str {
        "each model is a table such as [\"openai/NAME\"], with `input` and `output` in dollars for a million tokens, such as 1.25"
    }
}

impl Prices {
    /// # Panics
    /// Never: a test reads the table.
    pub fn built_in() -> Self {
        Self(parse(include_str!("prices.toml")).expect("the built-in table is valid"))
    }

    /// Each model in `file` replaces that model's whole entry.
    pub fn overridden_by(mut self, file: &Path) -> Result<Self, PriceError> {
        let table = crate::read_text(file, MAX_FILE_MEBIBYTES).map_err(|error| error.to_string());
        let table = table.and_then(|text| parse(&text.replace("\r\n", "\n").replace('\r', "\n")));
        self.0.extend(table.map_err(|cause| PriceError { file: file.to_owned(), cause })?);
        Ok(self)
    }

    /// A dated name with no entry of its own has the price of the undated one.
    pub(crate) fn of(&self, model: &Model) -> Option<&Price> {
        let model = &without_context_size(model);
        let undated = ["-########", "-####-##-##"].iter().find_map(|shape| {
            let (name, date) = model.name.split_at_checked(model.name.len().checked_sub(shape.len())?)?;
            let fits = date.bytes().zip(shape.bytes()).all(|(c, want)| c == want || want == b'#' && c.is_ascii_digit());
            fits.then(|| Model { provider: model.provider, name: name.to_owned() })
        });
        self.0.get(model).or_else(|| self.0.get(&undated?))
    }
}

impl Default for Prices {
    fn default() -> Self {
        Self::built_in()
    }
}

fn parse(text: &str) -> Result<BTreeMap<Model, Price>, String> {
    let table: BTreeMap<String, Price> = toml::from_str(text).map_err(|error| error.to_string().trim().to_owned())?;
    let mut prices = BTreeMap::new();
    for (name, price) in table {
        let model: Model = name.parse().map_err(|error: ModelError| error.to_string())?;
        if price.above.is_some() || price.long.as_ref().is_some_and(|long| long.above.is_none() || long.long.is_some())
        {
            return Err(format!("for {model}, `above` belongs in `long`, which needs it and holds no other `long`"));
        }
        if prices.insert(without_context_size(&model), price).is_some() {
            return Err(format!("{name:?} is there twice, in two spellings"));
        }
    }
    Ok(prices)
}

impl Price {
    /// In dollars, with every rate multiplied by `factor`.
    #[expect(clippy::cast_precision_loss, reason = "token counts are far below 2^52")]
    pub(crate) fn cost(&self, tokens: Tokens, factor: f64) -> f64 {
        let price = self.long.as_deref().filter(|long| long.above < Some(tokens.input)).unwrap_or(self);
        let write = price.cache_write.unwrap_or(price.input);
        let parts = [
            (tokens.input.saturating_sub(tokens.cached + tokens.written), price.input),
            (tokens.cached, price.cached_input.unwrap_or(price.input)),
            (tokens.written.saturating_sub(tokens.written_for_an_hour), write),
            (tokens.written_for_an_hour, price.cache_write_1h.unwrap_or(write)),
            (tokens.output, price.output),
        ];
        parts.iter().map(|(count, rate)| *count as f64 * rate.0 * factor / 1e6).fold(0.0, add_dollars)
    }
}

impl TryFrom<f64> for Rate {
    type Error = &'static str;

    fn try_from(rate: f64) -> Result<Self, Self::Error> {
        (0.0..=1e6).contains(&rate).then_some(Self(rate)).ok_or("a price is a number from 0 to 1000000")
    }
}
