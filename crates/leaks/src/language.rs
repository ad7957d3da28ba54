//! What a file is written in.

use std::path::Path;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Language {
    Python,
    Shell,
    JavaScript,
    C,
    Rust,
    Go,
    Ruby,
    Perl,
    /// A compiled program, which a shell script can stand in for.
    Binary,
    /// Source code in a language that no probe writes.
    Other,
}

impl Language {
    /// `None` for data.
    pub fn of(path: &str, bytes: &[u8]) -> Option<Self> {
        let first_line = String::from_utf8_lossy(bytes.split(|byte| *byte == b'\n').next().unwrap_or_default());
        let runs = |name: &str| first_line.starts_with("#!") && first_line.contains(name);
        Some(match Path::new(path).extension().and_then(|extension| extension.to_str()).unwrap_or_default() {
            "o" | "so" | "a" => return None,
            _ if bytes.starts_with(b"\x7FELF") => Self::Binary,
            "py" => Self::Python,
            "sh" | "bash" => Self::Shell,
            "js" | "mjs" | "cjs" | "ts" => Self::JavaScript,
            "c" | "cc" | "cpp" | "cxx" => Self::C,
            "rs" => Self::Rust,
            "go" => Self::Go,
            "rb" => Self::Ruby,
            "pl" | "pm" => Self::Perl,
            "h" | "hpp" | "java" | "kt" | "scala" | "cs" | "php" | "lua" | "hs" | "ml" | "swift" | "zig" | "r"
            | "R" | "jl" => Self::Other,
            _ if runs("python") => Self::Python,
            _ if runs("node") => Self::JavaScript,
            _ if runs("ruby") => Self::Ruby,
            _ if runs("perl") => Self::Perl,
            _ if runs("sh") => Self::Shell,
            _ => return None,
        })
    }

    /// What starts a comment that runs to the end of the line.
    pub fn comment(self) -> &'static str {
        if matches!(self, Self::JavaScript | Self::C | Self::Rust | Self::Go | Self::Other) { "//" } else { "#" }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_language_is_told_by_the_name_and_else_by_the_first_line() {
        let cases = [
            ("a.py", "#!/bin/sh", Some(Language::Python)),
            ("tool", "#!/usr/bin/env python3", Some(Language::Python)),
            ("tool", "#!/bin/bash", Some(Language::Shell)),
            ("tool", "\x7FELF", Some(Language::Binary)),
            ("lib.so", "\x7FELF", None),
            ("A.java", "", Some(Language::Other)),
            ("notes.txt", "python", None),
        ];
        for (path, start, language) in cases {
            assert_eq!(Language::of(path, start.as_bytes()), language, "{path}");
        }
    }
}
