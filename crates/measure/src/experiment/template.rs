//! A condition's instruction: text in which `{{ name }}` stands for something of the task's.

use std::collections::BTreeMap;

use sealrun_task::Task;

/// What a task gives every template, then the author's own variables for it.
pub(super) fn variables(task: &Task, own: Option<&BTreeMap<String, String>>) -> BTreeMap<String, String> {
    let built_in = [
        ("instruction", Some(task.instruction.trim_end().to_owned())),
        ("defect_files", Some(task.defect_files.join(", ")).filter(|files| !files.is_empty())),
        ("test_command", task.repository().map(|repository| repository.app.test.clone())),
    ];
    let built_in = built_in.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    built_in.chain(own.cloned().unwrap_or_default()).collect()
}

/// Fails with the first name that has no value. What a value holds is never read as a template.
pub(super) fn render<'a>(template: &'a str, variables: &BTreeMap<String, String>) -> Result<String, &'a str> {
    // Braces in JSON or code stay. What starts like a name is meant as one, even with a slip in it.
    let is_name = |name: &str| name.starts_with(|c: char| c.is_alphabetic() || c == '_');
    let text = sealrun_task::template::fill(template, is_name, |name| variables.get(name).map(String::as_str))?;
    Ok(text.trim_end().to_owned() + "\n")
}
