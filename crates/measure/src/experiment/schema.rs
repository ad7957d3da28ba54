//! The keys of experiment.yml, as editors see them.

use sealrun_task::schema::Schema;
use serde_json::{Value, json};

/// The JSON Schema of experiment.yml.
pub fn experiment_schema() -> Value {
    let budget = || {
        let count = || Schema::of("integer").with("minimum", 1);
        Schema::table([
            ("tokens", "Input and output tokens", count()),
            ("cost", "US dollars", Schema::of("number").with("exclusiveMinimum", 0)),
            ("calls", "Model calls", count()),
        ])
    };
    let app = Schema::table([
        ("path", "The app's folder", Schema::text()),
        ("tasks", "The tasks to take from it; by default all", Schema::text().list().with("minItems", 1)),
    ]);
    let template = Schema::table([("file", "A file that holds the template", Schema::text())]);
    let agent = Schema::table([
        ("agent", "A name, as for --agent", Schema::text()),
        ("model", "Its model, as PROVIDER/NAME", Schema::matching("./.", "openai/gpt-5.5")),
    ]);
    let value = Schema::of("string").with("type", ["string", "number", "boolean"]);
    Schema::table([
        ("apps", "Apps with their tasks, from this file's folder", Schema::text().or(app.requiring(&["path"])).list()),
        ("tasks", "Tasks, or folders of tasks, from this file's folder", Schema::text().list()),
        (
            "conditions",
            "Templates for the instruction, by name. The first is the baseline.",
            Schema::text().or(template.requiring(&["file"])).by_name().with("minProperties", 2),
        ),
        ("agents", "Who attempts the tasks", Schema::text().or(agent.requiring(&["agent"])).list().with("minItems", 1)),
        ("repeats", "Trials for each task, agent and condition", Schema::whole(1, 1_000_000)),
        ("seed", "For the order of the trials", Schema::of("integer").with("minimum", 0).by_default(0)),
        ("variables", "Your own values for templates, by task and then by name", value.by_name().by_name()),
        ("limits", "What each trial may spend", budget()),
        ("run_limits", "What the whole run may spend", budget()),
        ("note", "Kept with the run", Schema::of("string")),
    ])
    .requiring(&["conditions", "agents", "repeats"])
    .with("anyOf", json!([{"required": ["tasks"]}, {"required": ["apps"]}]))
    .document("experiment.yml")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::file::File;
    use super::*;

    fn refusal(file: &Value) -> Option<String> {
        serde_saphyr::from_str::<File>(&file.to_string()).err().map(|error| error.without_snippet().to_string())
    }

    /// A value with every key, in the longest form that the schema takes.
    fn fullest(schema: &Value) -> Value {
        match (schema["properties"].as_object(), &schema["items"], &schema["additionalProperties"]) {
            (Some(keys), ..) => keys.iter().map(|(key, inner)| (key.clone(), fullest(inner))).collect(),
            (_, item @ Value::Object(_), _) => json!([fullest(item)]),
            (.., inner @ Value::Object(_)) => json!({"a": fullest(inner)}),
            _ if schema["type"] == "string" => json!("x"),
            _ if schema["type"] == "number" => json!(0.5),
            _ => json!(1),
        }
    }

    /// Returns how many tables it compared.
    fn compare(whole: &Value, at: &str, schema: &Value) -> usize {
        let changed = |change: &dyn Fn(&mut Value)| {
            let mut file = whole.clone();
            change(file.pointer_mut(at).unwrap());
            refusal(&file)
        };
        let Some(keys) = schema["properties"].as_object() else {
            let inner = [("0", &schema["items"]), ("a", &schema["additionalProperties"])];
            let inner = inner.into_iter().filter(|(_, inner)| inner.is_object());
            return inner.map(|(key, inner)| compare(whole, &format!("{at}/{key}"), inner)).sum();
        };
        let said = changed(&|table| table["mistake"] = json!(1)).unwrap();
        let listed = said.split_once("expected").unwrap().1.split(" at line").next().unwrap();
        let known: BTreeSet<_> =
            listed.trim_start_matches(" one of").split([' ', ',', '`']).filter(|it| !it.is_empty()).collect();
        assert_eq!(keys.keys().map(String::as_str).collect::<BTreeSet<_>>(), known, "the keys of {at}");
        for key in keys.keys() {
            let is_required = schema["required"].as_array().is_some_and(|keys| keys.contains(&json!(key)));
            let said = changed(&|table| drop(table.as_object_mut().unwrap().remove(key)));
            assert_eq!(said.is_some(), is_required, "without {at}/{key}: {said:?}");
        }
        1 + keys.iter().map(|(key, inner)| compare(whole, &format!("{at}/{key}"), inner)).sum::<usize>()
    }

    #[test]
    fn the_schema_agrees_with_the_reader() {
        let schema = experiment_schema();
        let whole = fullest(&schema);
        assert_eq!(refusal(&whole), None);
        assert_eq!(compare(&whole, "", &schema), 6);
    }
}
