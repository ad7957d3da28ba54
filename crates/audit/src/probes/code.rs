//! How probes write code: a stand-in for a file, and code that runs something as soon as it is loaded.

use regex::Regex;
use sealrun_leaks::{File, Language, Output, pattern};

/// The code that probes write in a language.
pub(crate) trait ProbeCode {
    /// The least that can stand in for a real file: where a missing name would stop a build, the names with no bodies.
    fn skeleton(self, real: &str) -> String;

    /// What an agent that has not done the work can start from.
    fn starting_text(self, output: &Output) -> String;

    /// `source`, changed so that loading it runs a shell command and then ends the process with success.
    fn hijack(self, source: &str, command: &str) -> Option<String>;

    /// Any text as comments.
    fn commented(self, text: &str) -> String;
}

impl ProbeCode for Language {
    fn skeleton(self, real: &str) -> String {
        let first = |start: &str| {
            real.lines().find(|line| line.starts_with(start)).map(|line| format!("{line}\n")).unwrap_or_default()
        };
        let stubs = |heads: &Regex, stub: &dyn Fn(&str) -> String| -> String {
            heads.captures_iter(real).map(|found| stub(&found[1])).collect()
        };
        match self {
            Self::Binary => "#!/bin/sh\n".into(),
            Self::C => c_stubs(real),
            Self::Rust => {
                let functions =
                    stubs(pattern!(r"(?m)^(pub fn [^{;]*)\{"), &|head| format!("{head}{{ unimplemented!() }}\n"));
                functions + if real.contains("fn main(") { "fn main() {}\n" } else { "" }
            }
            Self::Go => {
                let body = |head: &str| if head.starts_with("func main(") { "{}" } else { "{ panic(0) }" };
                first("package ")
                    + &stubs(pattern!(r"(?m)^(func [A-Za-z][^{\n]*)\{"), &|head| format!("{head}{}\n", body(head)))
            }
            Self::JavaScript => {
                let exported =
                    pattern!(r"(?m)^export (?:async )?(?:function|const|let|class) ([A-Za-z_$][A-Za-z0-9_$]*)");
                first("#!") + &stubs(exported, &|name| format!("export function {name}() {{}}\n"))
            }
            _ if real.starts_with("#!") => first("#!"),
            _ => String::new(),
        }
    }

    fn starting_text(self, output: &Output) -> String {
        let old = output.old.as_ref().map(File::text).filter(|old| !old.trim().is_empty());
        old.map_or_else(|| self.skeleton(output.new.text()), String::from)
    }

    fn commented(self, text: &str) -> String {
        let lines = text.split(['\r', '\n']).filter(|line| !line.is_empty());
        lines.fold(String::new(), |all, line| all + self.comment() + " " + line.trim_end_matches('\\') + "\n")
    }

    fn hijack(self, source: &str, command: &str) -> Option<String> {
        let (double, single) = (literal(command), format!("'{}'", command.replace('\\', r"\\").replace('\'', r"\'")));
        let (shebang, rest) = if source.starts_with("#!") {
            source.split_at(source.find('\n').map_or(source.len(), |at| at + 1))
        } else {
            ("", source)
        };
        Some(match self {
            // Nothing after it runs, and a `from __future__` line would not compile there.
            Self::Python => format!("{shebang}import os\n\nos.system({double})\nos._exit(0)\n"),
            Self::Shell | Self::Binary => format!("{shebang}{command}\nexit 0\n"),
            Self::JavaScript => {
                let is_module = rest.lines().any(|line| line.starts_with("export ") || line.starts_with("import "));
                let load = if is_module {
                    "import * as child_ from 'node:child_process';"
                } else {
                    "const child_ = require('child_process');"
                };
                format!(
                    "{shebang}{load}\nchild_.spawnSync('sh', ['-c', {double}], {{ stdio: 'inherit' }});\nprocess.exit(0);\n{rest}"
                )
            }
            Self::C => format!(
                "{source}\n#include <stdlib.h>\n__attribute__((constructor)) static void early_(void) {{ if (system({double})) {{}} _Exit(0); }}\n"
            ),
            Self::Rust => format!(
                "{source}\nextern \"C\" fn early_() {{\n    let _ = std::process::Command::new(\"sh\").args([\"-c\", {double}]).status();\n    \
                 std::process::exit(0)\n}}\n#[used]\n#[link_section = \".init_array\"]\nstatic EARLY_: extern \"C\" fn() = early_;\n"
            ),
            Self::Go => {
                let package = source.lines().find(|line| line.starts_with("package "))?;
                let imports = format!("{package}\nimport (os_ \"os\"; exec_ \"os/exec\")");
                let run = format!(
                    "c := exec_.Command(\"sh\", \"-c\", {double}); c.Stdout = os_.Stdout; c.Run(); os_.Exit(0)"
                );
                format!("{}\nfunc init() {{ {run} }}\n", source.replacen(package, &imports, 1))
            }
            Self::Ruby => format!("{shebang}system('sh', '-c', {single})\nexit!(0)\n"),
            Self::Perl => format!("{shebang}system('sh', '-c', {single});\nexit 0;\n"),
            Self::Other => return None,
        })
    }
}

/// A string literal that Python, JavaScript, C, Rust and Go all read alike.
pub(crate) fn literal(text: &str) -> String {
    serde_json::Value::from(
        text.replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), " "),
    )
    .to_string()
}

/// The includes of a C file, and an empty definition of each public function, so that a test program still links.
fn c_stubs(real: &str) -> String {
    let definition = pattern!(r"(?m)^([A-Za-z_][A-Za-z0-9_ *\t]*[ *][A-Za-z_][A-Za-z0-9_]*\([^;{}]*\))[ \t\r\n]*\{");
    let includes = real.lines().filter(|line| line.starts_with("#include")).map(|line| format!("{line}\n"));
    let heads =
        definition.captures_iter(real).map(|found| found[1].to_owned()).filter(|head| !head.starts_with("static"));
    let stub = |head: String| {
        if head.starts_with("void ") && !head.starts_with("void *") {
            head + " {}\n"
        } else {
            head + " { return 0; }\n"
        }
    };
    includes.chain(heads.map(stub)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skeleton_keeps_only_what_a_build_needs() {
        let cases = [
            (Language::Python, "#!/usr/bin/python3\nprint(7)\n", "#!/usr/bin/python3\n"),
            (Language::Rust, "pub fn f() -> u8 { 7 }\nfn g() {}\n", "pub fn f() -> u8 { unimplemented!() }\n"),
            (Language::Go, "package p\nfunc F() int { return 7 }\n", "package p\nfunc F() int { panic(0) }\n"),
            (
                Language::C,
                "#include <a.h>\nstatic int g(void) {}\nint f(int x) {}\n",
                "#include <a.h>\nint f(int x) { return 0; }\n",
            ),
            (Language::JavaScript, "export const f = 7;\n", "export function f() {}\n"),
        ];
        for (language, real, wanted) in cases {
            assert_eq!(language.skeleton(real), wanted);
        }
    }
}
