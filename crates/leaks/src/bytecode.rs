//! A changed operator leaves no text in bytecode, so the image's own Python compares the code itself.

use crate::file::{Output, is_system};
use crate::language::Language;
use crate::text::file_name;

/// Where the sandbox must hold [`Comparison::request`].
pub const REQUEST: &str = "/.bytecode.json";
const MAX_FILES: usize = 2000;

fn stem(path: &str) -> &str {
    file_name(path).split('.').next().unwrap_or_default()
}

pub fn stems(outputs: &[Output]) -> Vec<&str> {
    outputs.iter().map(|output| stem(&output.new.path)).collect()
}

/// Whether a file that starts with `head` is worth comparing. Of installed modules, only namesakes are.
pub fn may_hold(stems: &[&str], path: &str, head: &[u8]) -> bool {
    let is_installed = is_system(path) || path.contains("-packages/") || path.starts_with("/usr/local/lib/");
    head.get(2..4) == Some(b"\r\n") && head.contains(&0) && (!is_installed || stems.contains(&stem(path)))
}

pub fn argv() -> Vec<String> {
    ["python3", "-I", "-c", include_str!("../assets/bytecode.py"), REQUEST].map(String::from).to_vec()
}

pub struct Comparison<'a> {
    sources: Vec<&'a Output>,
    files: &'a [String],
}

impl<'a> Comparison<'a> {
    /// `None` when there is nothing to compare.
    pub fn of(outputs: &'a [Output], files: &'a [String]) -> Option<Self> {
        let sources: Vec<_> = outputs.iter().filter(|output| output.new.language() == Some(Language::Python)).collect();
        (!sources.is_empty() && !files.is_empty())
            .then(|| Self { sources, files: &files[..files.len().min(MAX_FILES)] })
    }

    pub fn request(&self) -> Vec<u8> {
        let versions = |output: &&'a Output| [output.old.as_ref().map_or("", |old| old.text()), output.new.text()];
        serde_json::json!([self.sources.iter().map(versions).collect::<Vec<_>>(), self.files]).to_string().into_bytes()
    }

    /// Each source with a file that is compiled from it, as the script's output gives them.
    pub fn matches(&self, output: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        output.lines().filter_map(|line| {
            let (index, path) = line.split_once(' ')?;
            let source = self.sources.get(index.parse::<usize>().ok()?)?;
            Some((source.new.path.as_str(), self.files.iter().find(|file| *file == path)?.as_str()))
        })
    }
}
