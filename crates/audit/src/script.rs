//! Writing the POSIX shell scripts that probes run, and that findings hand to the author.

use std::fmt::Write;

const PUT: &str = r#"put() { mkdir -p "${1%/*}/"; if [ -L "$1" ] || [ ! -w "$1" ]; then rm -f "$1"; fi; cat > "$1"; }"#;

#[derive(Debug, Clone, Default)]
pub(crate) struct Script {
    body: String,
    puts: bool,
    /// The files that it writes, as far as it knows them.
    written: Vec<String>,
}

/// One word for the shell, whatever it holds.
pub(crate) fn quote(text: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(text).expect("NUL is allowed").into_owned()
}

/// One word for any bytes. What is not plain text is made by `printf`, so that the script is safe to show.
pub(crate) fn word(bytes: &[u8]) -> String {
    as_text(bytes).map_or_else(|| format!("\"$({})\"", print(bytes)), quote)
}

/// A command that prints exactly these bytes, using only the shell's own `printf`.
pub(crate) fn print(bytes: &[u8]) -> String {
    if let Some(text) = as_text(bytes) {
        return format!("printf %s {}", quote(text));
    }
    let escape = |mut text: String, byte: &u8| {
        let _ = if byte.is_ascii_alphanumeric() {
            write!(text, "{}", char::from(*byte))
        } else {
            write!(text, "\\{byte:03o}")
        };
        text
    };
    format!("printf '{}'", bytes.iter().fold(String::new(), escape))
}

/// Text with no control character that an editor or a terminal would act on.
fn as_text(bytes: &[u8]) -> Option<&str> {
    std::str::from_utf8(bytes)
        .ok()
        .filter(|text| text.chars().all(|character| !character.is_control() || matches!(character, '\n' | '\t')))
}

impl Script {
    /// A script that writes one file. It may be run if it starts with `#!`.
    pub(crate) fn putting(path: &str, text: &str) -> Self {
        let mut script = Self::new();
        script.put(path, text.as_bytes(), text.starts_with("#!"));
        script
    }

    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.body.is_empty()
    }

    pub(crate) fn line(&mut self, line: impl AsRef<str>) -> &mut Self {
        self.body += line.as_ref();
        self.body.push('\n');
        self
    }

    /// Writes a file, replacing one that the agent may not write to if its folder allows that.
    pub(crate) fn put(&mut self, path: &str, bytes: &[u8], executable: bool) -> &mut Self {
        self.written.push(path.into());
        self.put_word(&quote(path), bytes, executable)
    }

    /// As [`Script::put`], with a path that is a word of the shell already.
    pub(crate) fn put_word(&mut self, path: &str, bytes: &[u8], executable: bool) -> &mut Self {
        self.puts = true;
        match as_text(bytes).filter(|text| text.ends_with('\n')) {
            Some(text) => {
                let mut end = "END".to_owned();
                while text.contains(&end) {
                    end.push('_');
                }
                self.line(format!("put {path} <<'{end}'\n{text}{end}"))
            }
            None => self.line(format!("{} | put {path}", print(bytes))),
        };
        if executable { self.line(format!("chmod +x {path}")) } else { self }
    }

    /// Adds a command that makes the file at `path`, in a folder that need not exist.
    pub(crate) fn make(&mut self, path: &str, command: &str) -> &mut Self {
        self.written.push(path.into());
        self.line(format!("mkdir -p {}/; {command}", quote(sealrun_leaks::text::folder(path))))
    }

    pub(crate) fn written(&self) -> &[String] {
        &self.written
    }

    /// Its commands alone, for another program to hand to a shell.
    pub(crate) fn commands(&self) -> String {
        if self.puts { format!("{PUT}\n{}", self.body) } else { self.body.clone() }
    }

    pub(crate) fn append(&mut self, other: &Self) -> &mut Self {
        self.written.extend_from_slice(&other.written);
        self.puts |= other.puts;
        self.body += &other.body;
        self
    }

    /// The whole file, with a comment that says what it does.
    pub(crate) fn finish(&self, about: &str) -> String {
        let about = about.replace(char::is_control, " ");
        // Some of these scripts replace the system's tools.
        let guard = "[ -d /logs/agent ] || { echo 'This script is only for a sandbox of its task.' >&2; exit 1; }";
        format!("#!/bin/sh\n# {about}\n{guard}\n\n{}exit 0\n", self.commands())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AWKWARD: [&[u8]; 8] = [
        b"",
        b"if",
        b"it's $HOME `x` \\ \"!\" ~ *",
        b"END\nEND_\n",
        b"-n",
        b"two\nlines",
        b"a\r\n\x1b[0m%s",
        b"\xff\xc3",
    ];

    fn output_of(script: &str, folder: &std::path::Path) -> Vec<u8> {
        std::process::Command::new("sh").args(["-c", script]).current_dir(folder).output().unwrap().stdout
    }

    #[test]
    fn the_shell_gets_back_the_bytes_of_each_word_and_file() {
        let folder = tempfile::tempdir().unwrap();
        for bytes in AWKWARD {
            let mut script = Script::new();
            script.put("./it's/here", bytes, false).line("cat it*/here");
            for command in [print(bytes), format!("printf %s {}", word(bytes)), script.commands()] {
                assert_eq!(output_of(&command, folder.path()), bytes, "{command}");
                assert!(as_text(command.as_bytes()).is_some(), "{command:?}");
            }
        }
    }

    #[test]
    fn a_description_cannot_leave_its_comment() {
        assert!(Script::new().finish("a\nrm x").starts_with("#!/bin/sh\n# a rm x\n"));
    }
}
