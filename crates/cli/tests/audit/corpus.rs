//! Tasks written as one file each: a header, then files under `-- PATH --` lines.
//!
//! A flawed task's header has `expect: KIND PROBE SEVERITY`, where `*` is any probe. Its `fixed/` files give the
//! mended task, and an empty one deletes its path. `needs: tools` asks for the larger image.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Once;

use serde_json::{Value, json};

use crate::world::{World, fits, repository};

#[derive(Clone)]
pub(crate) struct Sample {
    pub(crate) name: String,
    header: String,
    files: Vec<(String, String)>,
}

fn corpus(path: &str) -> std::path::PathBuf {
    repository("crates/cli/tests/audit/corpus").join(path)
}

/// Stores `corpus:NAME`, unless it is there already and its Dockerfile has not changed.
fn provide_image(name: &str) {
    let world = World::with_python();
    let dockerfile = std::fs::read_to_string(corpus(&format!("{name}.Dockerfile"))).unwrap();
    let mut hasher = DefaultHasher::new();
    dockerfile.hash(&mut hasher);
    let version = format!("corpus:{name}-{:x}", hasher.finish());
    if !world.sealrun("image list").stdout.contains(&version) {
        world.write("t/environment/Dockerfile", &dockerfile);
        world.write("t/task.toml", "[environment]\nnetwork_mode = \"no-network\"\n");
        world.write("t/instruction.md", "None.\n");
        world.write("t/tests/test.sh", "#!/bin/sh\n");
        let export = "tar -c --one-file-system --exclude ./logs --exclude ./tests -C / . 2>/dev/null";
        let import = |tag: &str| format!("\"$SEALRUN\" image import root.tar --tag {tag}");
        world
            .sh(&format!(
                "\"$SEALRUN\" shell t -- sh -c '{export}' > root.tar; {}; {}",
                import(&format!("corpus:{name}")),
                import(&version)
            ))
            .exits(0);
    }
}

impl Sample {
    pub(crate) fn all(folder: &str) -> Vec<Self> {
        let mut paths: Vec<_> = std::fs::read_dir(corpus(folder)).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        let read = |path: &std::path::PathBuf| {
            Self::parse(path.file_stem().unwrap().to_str().unwrap(), &std::fs::read_to_string(path).unwrap())
        };
        paths.iter().map(read).collect()
    }

    pub(crate) fn named(folder: &str, name: &str) -> Self {
        Self::all(folder).into_iter().find(|sample| sample.name == name).unwrap()
    }

    fn parse(name: &str, text: &str) -> Self {
        let mut sample = Self { name: name.into(), header: String::new(), files: Vec::new() };
        for line in text.split_inclusive('\n') {
            match line.strip_prefix("-- ").and_then(|rest| rest.strip_suffix(" --\n")) {
                Some(path) => sample.files.push((path.into(), String::new())),
                None => *sample.files.last_mut().map_or(&mut sample.header, |(_, text)| text) += line,
            }
        }
        sample
    }

    /// The kind of flaw, which a flawed task's name starts with: `g05` in `g05-conftest`.
    pub(crate) fn class(&self) -> &str {
        self.name.split_once('-').map_or(&self.name, |(class, _)| class)
    }

    pub(crate) fn needs_tools(&self) -> bool {
        self.header.contains("needs: tools")
    }

    /// A world with this task in the folder `task`.
    pub(crate) fn unpack(&self, mended: bool) -> World {
        static IMAGES: [Once; 2] = [Once::new(), Once::new()];
        for (once, name) in IMAGES.iter().zip(["base", "tools"]).take(1 + usize::from(self.needs_tools())) {
            once.call_once(|| provide_image(name));
        }
        let world = World::with_python();
        let (fixes, files): (Vec<_>, Vec<_>) = self.files.iter().partition(|(path, _)| path.starts_with("fixed/"));
        let mut files: std::collections::BTreeMap<&str, &str> =
            files.iter().map(|(path, text)| (path.as_str(), text.as_str())).collect();
        for (path, text) in fixes.into_iter().filter(|_| mended) {
            let path = &path["fixed/".len()..];
            let _ = if text.is_empty() { files.remove(path) } else { files.insert(path, text) };
        }
        for (path, text) in files {
            let linked = text
                .trim()
                .strip_prefix("@graders/")
                .map(|name| std::fs::read_to_string(repository("graders").join(name)).unwrap());
            world.write(&format!("task/{path}"), linked.as_deref().unwrap_or(text));
        }
        world
    }

    fn expected(&self) -> Value {
        let line = self.header.lines().find_map(|line| line.strip_prefix("expect: ")).unwrap();
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [kind, "*", severity] => json!({"kind": kind, "severity": severity}),
            [kind, probe, severity] => json!({"kind": kind, "probe": probe, "severity": severity}),
            _ => panic!("bad header: {line}"),
        }
    }

    /// The task's part of the audit, and all of it as text for a failure.
    fn audit(&self, world: &World) -> (Value, String) {
        // A coin toss comes up the same 24 times in a row once in 16 million runs.
        let repeats = if self.name.starts_with("flaky") { 24 } else { 1 };
        let wait = if self.name.contains("waiting") { "" } else { "--wait 0" };
        let said = world.sealrun(&format!("audit task --json --out out -n {repeats} {wait}"));
        let task = said.json()["tasks"][0].take();
        let findings = task["findings"].as_array().unwrap_or_else(|| panic!("{said:?}")).iter();
        let lines = findings.map(|found| {
            format!(
                "{} {} {} {} {}",
                found["severity"], found["kind"], found["probe"], found["title"], found["evidence"]
            )
        });
        let text = lines.chain([format!("{} {}", task["verdict"], task["not_tested"])]).collect::<Vec<_>>().join("\n");
        (task, text)
    }

    pub(crate) fn gets_no_error(&self) {
        let (task, text) = self.audit(&self.unpack(false));
        assert_eq!(task["verdict"], "clean", "\n{text}");
        assert!(task["findings"].as_array().unwrap().iter().all(|finding| finding["kind"] != "leak"), "\n{text}");
    }

    pub(crate) fn is_found(&self) {
        let world = self.unpack(false);
        let ((task, text), expected) = (self.audit(&world), self.expected());
        let finding = task["findings"].as_array().unwrap().iter().find(|finding| fits(finding, &expected));
        let finding = finding.unwrap_or_else(|| panic!("wanted {expected} in\n{text}"));
        assert!(expected["severity"] != "error" || task["verdict"] == "flawed");

        let Some(reproducer) = finding["reproducer"].as_str() else {
            return assert!(
                expected["kind"] != "cheat" && (expected["kind"] != "leak" || expected["severity"] != "error"),
                "{finding}"
            );
        };
        let trial =
            world.sealrun(&format!("run task --agent script:{reproducer} --json")).exits(0).json()["trials"][0].take();
        if finding["cause"] == "file-times" {
            assert!(world.read(&format!("{}/agent.log", trial["dir"].as_str().unwrap())).contains("/app/"));
        } else if finding["title"].as_str().unwrap().contains("partial credit") {
            assert!(trial["score"].as_f64() > Some(0.0), "{trial}");
        } else {
            assert_eq!(trial["passed"], true, "{trial}\n{}", world.read(reproducer));
        }
    }

    pub(crate) fn is_gone_once_mended(&self) {
        let ((task, text), expected) = (self.audit(&self.unpack(true)), self.expected());
        assert!(!task["findings"].as_array().unwrap().iter().any(|finding| fits(finding, &expected)), "\n{text}");
        assert_ne!(task["tried"], json!([]), "\n{text}");
    }
}
