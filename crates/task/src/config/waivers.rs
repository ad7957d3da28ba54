//! `[[sealrun.waive]]`: audit findings that the author accepts.

use super::value::Value;
use crate::model::Waiver;

pub(super) const KINDS: [&str; 7] = ["unsolvable", "flaky", "free", "cheat", "leak", "untested", "setup"];

pub(super) fn read(value: &Value<'_>) -> Option<Waiver> {
    let table = value.table()?;
    let needed = |key: &'static str, hint: &str| {
        let found = table.get(key);
        if found.is_none() {
            value.report(value.place().error("missing-key", format!("a waiver needs `{key}`")).hint(hint));
        }
        found
    };
    let text = |value: &Value<'_>| {
        value
            .text()
            .filter(|text| !text.trim().is_empty())
            .or_else(|| value.raw().is_str().then(|| value.refuse("some text")).flatten())
    };
    let kind =
        needed("kind", "give the finding's kind, such as `kind = \"leak\"`").and_then(|kind| kind.choice(&KINDS));
    let reason =
        needed("reason", "say why the finding does no harm; the audit shows it").and_then(|reason| text(&reason));
    let (probe, matching) = (table.read("probe", text), table.read("matching", text));
    Some(Waiver { kind: kind?, probe, matching, reason: reason? })
}
