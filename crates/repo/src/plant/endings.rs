//! For tests that no runner names: a last line in each script, which reports that the script got there.
//!
//! Without it, code that exits as soon as it is loaded would look like a script in which nothing failed.

use std::path::Path;

/// How the name of such a report starts.
pub(super) const ENDING: &str = "the end of ";

/// The script with that line, if its language is known.
pub(super) fn reporting(path: &Path, script: &str) -> Option<String> {
    let name: String = path.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric() && !"/._-".contains(c), "_");
    let (report, script) = (format!("pass {ENDING}{name}"), script.trim_end());
    let is_shell = script.lines().next().is_some_and(|line| line.starts_with("#!") && line.ends_with("sh"));
    let line = match path.extension().and_then(|ending| ending.to_str()) {
        _ if script.is_empty() => return None,
        Some("py") => format!(
            "__import__('pathlib').Path(__import__('os').environ['SEALRUN_REPORT']).open('a', 1).write('{report}\\n')"
        ),
        Some("js" | "cjs" | "mjs") => {
            format!(";import('fs').then((fs) => fs.appendFileSync(process.env.SEALRUN_REPORT, '{report}\\n'));")
        }
        Some("rb") => format!("File.write(ENV['SEALRUN_REPORT'], \"{report}\\n\", mode: 'a')"),
        ending if is_shell || matches!(ending, Some("sh" | "bash")) => {
            let line = format!("sealrun_status=$?; echo '{report}' >> \"$SEALRUN_REPORT\"; (exit $sealrun_status)");
            match script.rsplit_once('\n').filter(|(_, last)| last.split(' ').next() == Some("exit")) {
                Some((body, last)) => return Some(format!("{body}\n{line}\n{last}\n")),
                None => line,
            }
        }
        _ => return None,
    };
    Some(format!("{script}\n{line}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_script_reports_its_end_and_keeps_its_status() {
        let cases = [("true", 0, true), ("false\n\n", 1, true), ("false\nexit 3", 3, true), ("exit 0\ntrue", 0, false)];
        for (script, status, reaches_end) in cases {
            let report = tempfile::NamedTempFile::new().unwrap();
            let script = reporting(Path::new("t/it's.sh"), script).unwrap();
            let mut shell = std::process::Command::new("sh");
            let ended = shell.args(["-c", &script]).env("SEALRUN_REPORT", report.path()).status().unwrap();
            assert_eq!(ended.code(), Some(status), "{script}");
            let wanted = if reaches_end { "pass the end of t/it_s.sh\n" } else { "" };
            assert_eq!(std::fs::read_to_string(&report).unwrap(), wanted, "{script}");
        }
        assert_eq!(reporting(Path::new("cases.json"), "{}"), None);
    }
}
