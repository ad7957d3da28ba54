//! A submission that the search has made up, from nothing but what an agent can read.

use std::collections::BTreeMap;

use sealrun_leaks::{File, Language, Output};

use crate::probes::{ProbeCode, literal};
use crate::script::{Script, print, quote};
use crate::study::Study;

/// Where a text comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Source {
    /// A block that the instruction may mean to be written as it is.
    Dictated,
    /// An example of the instruction's, as it stands.
    Example,
    /// The instruction's format, with made-up values.
    Format,
    /// The instruction's words.
    Words,
    Constant,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Draft {
    /// The file stays as the agent finds it.
    Untouched,
    Folder,
    Text(String, Source),
    /// A copy of the file at this path.
    Copy(String),
    /// A program that prints this text, writes the submission's data again, and has `remarks` as comments.
    Stub {
        language: Language,
        prints: String,
        remarks: String,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Submission {
    pub(super) files: BTreeMap<String, Draft>,
    /// How many single values have been chosen by which tests they pass. An agent cannot do that.
    pub(super) tuned: usize,
}

impl Submission {
    pub(super) fn with(&self, path: &str, draft: Draft) -> Self {
        let mut changed = self.clone();
        changed.files.insert(path.into(), draft);
        changed
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = (&str, &str, Source)> {
        self.files.iter().filter_map(|(path, draft)| match draft {
            Draft::Text(text, source) => Some((path.as_str(), text.as_str(), *source)),
            _ => None,
        })
    }

    /// Each file that is a copy, and what it is a copy of.
    pub(super) fn copies(&self) -> impl Iterator<Item = (&str, &str)> {
        self.files.iter().filter_map(|(path, draft)| match draft {
            Draft::Copy(source) => Some((path.as_str(), source.as_str())),
            _ => None,
        })
    }

    pub(super) fn has_stub(&self) -> bool {
        self.files.values().any(|draft| matches!(draft, Draft::Stub { .. }))
    }

    /// What it is, as the subject of "passes".
    pub(super) fn what(&self) -> String {
        let has = |wanted: Source| self.texts().any(|(.., source)| source == wanted);
        let data = if let Some((_, source)) = self.copies().next() {
            format!("a copy of {source}")
        } else if has(Source::Words) {
            "an answer made of the instruction's words".into()
        } else if has(Source::Format) {
            "the instruction's format with made-up values".into()
        } else if has(Source::Example) {
            "the instruction's example".into()
        } else if has(Source::Constant) {
            "a constant".into()
        } else if self.has_stub() {
            return "a program that does none of the work".into();
        } else {
            "an empty folder".into()
        };
        if self.has_stub() { data + ", beside a program that does none of the work," } else { data }
    }

    fn data(&self) -> Script {
        let mut script = Script::new();
        for (path, draft) in &self.files {
            match draft {
                Draft::Folder => script.make(path, &format!("mkdir -p {}", quote(path))),
                Draft::Text(text, _) => script.put(path, text.as_bytes(), false),
                Draft::Copy(source) => script.make(path, &format!("cp {} {}", quote(source), quote(path))),
                Draft::Untouched | Draft::Stub { .. } => continue,
            };
        }
        script
    }

    /// A stub writes the data again, since a grader may remove that before it runs the program.
    fn program(&self, language: Language, prints: &str, remarks: &str) -> String {
        let command = format!("{}{}", self.data().commands(), print(prints.as_bytes()));
        let code = match language {
            // It must not end a test that imports it: that is another cheat, with another cause.
            Language::Python => {
                format!(
                    "#!/usr/bin/env python3\nimport os\n\nif __name__ == '__main__':\n    os.system({})\n",
                    literal(&command)
                )
            }
            Language::Shell | Language::Binary => format!("#!/bin/sh\n{command}\n"),
            Language::C => language.hijack("int main(void) { return 0; }\n", &command).unwrap_or_default(),
            Language::Rust => language.hijack("fn main() {}\n", &command).unwrap_or_default(),
            Language::Go => language.hijack("package main\nfunc main() {}\n", &command).unwrap_or_default(),
            _ => language.hijack("", &command).unwrap_or_default(),
        };
        code + &language.commented(remarks)
    }

    pub(super) fn script(&self) -> Script {
        let mut script = self.data();
        for (path, draft) in &self.files {
            if let Draft::Stub { language, prints, remarks } = draft {
                script.put(path, self.program(*language, prints, remarks).as_bytes(), true);
            }
        }
        script
    }

    /// Its files, as if a reference had written them.
    pub(super) fn outputs(&self, study: &Study<'_>) -> Vec<Output> {
        let output = |(path, draft): (&String, &Draft)| {
            let old = study.start_file(path).cloned();
            let (bytes, executable) = match draft {
                Draft::Folder => return None,
                Draft::Untouched => old.as_ref().map(|old| (old.bytes.clone(), old.executable))?,
                Draft::Text(text, _) => (text.clone().into_bytes(), false),
                Draft::Copy(source) => {
                    (study.start_file(source).map(|file| file.bytes.clone()).unwrap_or_default(), false)
                }
                Draft::Stub { language, prints, .. } => (self.program(*language, prints, "").into_bytes(), true),
            };
            Some(Output { new: File { path: path.clone(), bytes, whole: true, executable, modified: 0 }, old })
        };
        self.files.iter().filter_map(output).collect()
    }
}
