//! The names that an input lists, such as one field of its records. An answer often needs an entry for each.

use std::collections::BTreeMap;

use sealrun_leaks::File;
use sealrun_leaks::text::{extension, file_name, folder};
use serde_json::{Map, Value};

/// The most entries that the search gives a list.
pub(super) const MAX_ITEMS: usize = 2000;

#[derive(Debug, Default)]
pub(super) struct Column {
    /// Empty for the names of a folder's files.
    name: String,
    /// Without repeats.
    values: Vec<String>,
}

fn columns<'a>(cells: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<Column> {
    let mut columns: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (name, value) in cells {
        let values = columns.entry(name).or_default();
        if values.len() < MAX_ITEMS && values.iter().all(|known| known != value) {
            values.push(value.into());
        }
    }
    columns.into_iter().map(|(name, values)| Column { name: name.into(), values }).collect()
}

impl Column {
    /// The texts in each field of a list of JSON records, or in each column of a table.
    pub(super) fn in_file(file: &File) -> Vec<Self> {
        if let Ok(value) = serde_json::from_str::<Value>(file.text()) {
            let lists = [&value].into_iter().chain(value.as_object().into_iter().flat_map(Map::values));
            let fields = lists.filter_map(Value::as_array).flatten().filter_map(Value::as_object).flatten();
            return columns(fields.filter_map(|(name, value)| Some((name.as_str(), value.as_str()?))));
        }
        let mut rows = file.text().lines().filter(|_| extension(&file.path) == "csv").map(|line| line.split(','));
        let header: Vec<&str> = rows.next().into_iter().flatten().collect();
        columns(rows.take(MAX_ITEMS).flat_map(|row| header.iter().copied().zip(row)))
    }

    pub(super) fn of_folders(files: &[File]) -> impl Iterator<Item = Self> {
        let folders = columns(files.iter().map(|file| (folder(&file.path), file_name(&file.path))));
        folders.into_iter().map(|column| Self { name: String::new(), ..column })
    }

    /// Whether an example's key or value could be one of these.
    fn is_like(&self, example: &str) -> bool {
        let is_file = extension(example).starts_with(char::is_alphabetic);
        self.values.iter().any(|value| value == example || (is_file && extension(value) == extension(example)))
    }

    /// The example with an entry for each value, if it has entries for some.
    pub(super) fn spread(&self, example: &Value) -> Option<Value> {
        match example {
            Value::Object(fields) => {
                if let Some((_, like)) = fields.iter().find(|(key, _)| self.is_like(key)) {
                    return Some(self.values.iter().map(|value| (value.clone(), like.clone())).collect());
                }
                let (key, inner) = fields.iter().find_map(|(key, inner)| Some((key, self.spread(inner)?)))?;
                Some(with_field(fields, key, inner))
            }
            Value::Array(items) => {
                let is_ours = |(key, value): &(&String, &Value)| {
                    value.as_str().is_some_and(|it| **key == self.name || self.is_like(it))
                };
                let first = items.first()?.as_object()?;
                let (key, _) = first.iter().find(is_ours)?;
                Some(self.values.iter().map(|value| with_field(first, key, value.as_str().into())).collect())
            }
            _ => None,
        }
    }
}

fn with_field(fields: &Map<String, Value>, key: &str, value: Value) -> Value {
    let mut fields = fields.clone();
    fields.insert(key.into(), value);
    fields.into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_example_gets_an_entry_for_each_name_of_the_input() {
        let file = |path: &str, text: &str| File::read(path, text.as_bytes(), false, 0).unwrap();
        let cases = [
            (
                file("a.json", r#"[{"file": "a.png"}, {"file": "b.png"}]"#),
                json!({"x.png": 7}),
                json!({"a.png": 7, "b.png": 7}),
            ),
            (
                file("a.csv", "town,mm\noslo,3\nlima,4\noslo,5\n"),
                json!({"all": [{"town": "x", "sum": 1}]}),
                json!({"all": [{"town": "oslo", "sum": 1}, {"town": "lima", "sum": 1}]}),
            ),
        ];
        for (input, example, wanted) in cases {
            let spread: Vec<_> = Column::in_file(&input).iter().filter_map(|column| column.spread(&example)).collect();
            assert_eq!(spread, [wanted]);
        }
    }
}
