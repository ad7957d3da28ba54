//! The other files that Compose would read for a file. Its answer has their contents and not their names, so these are
//! judged from the text, before Compose runs.

use std::path::Path;

use serde_json::Value;

use super::members;
use super::rules::outside;

const LISTS_OF_FILES: [&str; 2] = ["env_file", "label_file"];

/// What the text asks Compose to read from outside the task. `folder` is where its relative paths start.
pub(super) fn problems(text: &str, folder: &Path, task: &Path) -> Vec<String> {
    let file: Value = match serde_saphyr::from_str(text) {
        Ok(file) => file,
        Err(error) if LISTS_OF_FILES.iter().chain(&["include", "extends"]).any(|key| text.contains(key)) => {
            return vec![error.without_snippet().to_string()];
        }
        // Compose has better words for it.
        Err(_) => return Vec::new(),
    };
    let mut found = Vec::new();
    found.extend(file.get("include").map(|_| "include: it is not supported; put all services in one file".to_owned()));
    for (name, service) in members(&file["services"]) {
        if service["extends"].get("file").is_some() {
            found.push(format!("services.{name}.extends.file: it is not supported; put all services in one file"));
        }
        for key in LISTS_OF_FILES {
            let listed = service[key].as_array().map_or(std::slice::from_ref(&service[key]), Vec::as_slice);
            for path in listed.iter().filter_map(|entry| entry.get("path").unwrap_or(entry).as_str()) {
                let path = path.replace("${CONTEXT_DIR}", &folder.to_string_lossy());
                let problem = if path.contains('$') || path.starts_with('~') {
                    Some(format!("write {path} as a plain path within the task"))
                } else {
                    outside(&folder.join(path), task)
                };
                found.extend(problem.map(|why| format!("services.{name}.{key}: {why}")));
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_tasks_own_files_may_be_read() {
        let task = tempfile::tempdir().unwrap();
        let folder = task.path().join("environment");
        std::fs::create_dir(&folder).unwrap();
        let judge = |text: &str| problems(text, &folder, task.path()).join("\n");
        for sound in ["a.env", "[../a.env, {path: '${CONTEXT_DIR}/b.env', required: false}]"] {
            assert_eq!(judge(&format!("services: {{db: {{env_file: {sound}, extends: web}}}}")), "");
        }
        for (text, said) in [
            ("services: {db: {env_file: ../../.env}}", "services.db.env_file: "),
            ("x-a: &a {env_file: [{path: /a.env}]}\nservices: {db: {<<: *a}}", "/a.env is outside"),
            ("services: {db: {label_file: ['${HOME}/a']}}", "plain path"),
            ("services: {db: {extends: {file: a.yaml, service: b}}}", "extends.file"),
            ("include: [a.yaml]", "include"),
        ] {
            assert!(judge(text).contains(said), "{text}: {}", judge(text));
        }
    }
}
