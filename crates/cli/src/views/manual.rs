//! The reference of the command line, as Markdown and as man pages. Both take a command that clap has built.

use std::fmt::Write;

use clap::{Arg, Command};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

pub(crate) const EXIT_CODES: [(&str, &str); 5] = [
    ("0", "done, even if a trial was graded and failed"),
    ("1", "the answer is no, such as an error in an audit"),
    ("2", "bad input or usage; nothing ran"),
    ("3", "some trial has no verdict"),
    ("130", "interrupted"),
];

const VARIABLES: [(&str, &str); 6] = [
    ("SEALRUN_HOME", "Where images and caches are kept; by default sealrun in the XDG data folder"),
    ("SEALRUN_ENV", "The environment for cluster tasks"),
    ("SEALRUN_ALLOW_PRIVATE", "The private ranges, addresses or hosts that sandboxes may reach, or `all`"),
    ("SEALRUN_RUNTIME", "The OCI runtime, in place of runc"),
    ("SEALRUN_CA_BUNDLE", "The certificates that build steps trust"),
    ("NO_COLOR", "Turns colours off"),
];

/// The command and all below it, each before its own subcommands.
fn all(command: &Command) -> Vec<&Command> {
    let below = command.get_subcommands().filter(|inner| !inner.is_hide_set()).flat_map(all);
    std::iter::once(command).chain(below).collect()
}

fn full_name(command: &Command) -> &str {
    command.get_bin_name().unwrap_or(command.get_name())
}

/// Each with its file's name.
pub(crate) fn man_pages(root: &Command) -> Vec<(String, Vec<u8>)> {
    let page = |command: &Command| {
        let is_root = command.get_name() == root.get_name();
        let plain = command.clone().after_help(None::<&str>);
        let title = full_name(command).replace(' ', "-").to_uppercase();
        // An empty date would be left out of the title line, and the fields after it would move up.
        let man = Man::new(plain).title(title).date("\"\"").source(concat!("sealrun ", env!("CARGO_PKG_VERSION")));
        let mut more = Roff::new();
        let sections: &[(_, &[_])] = &[("EXIT STATUS", &EXIT_CODES), ("ENVIRONMENT", &VARIABLES)];
        for (heading, entries) in sections.iter().filter(|_| is_root) {
            more.control("SH", [*heading]);
            for (name, meaning) in *entries {
                more.control("TP", []).text([bold(*name)]).text([roman(*meaning)]);
            }
        }
        more.control("SH", ["SEE ALSO"]).text([roman(if is_root {
            "The manual is in the source under docs/. The Debian package has it in /usr/share/doc/sealrun/docs."
        } else {
            "sealrun(1)"
        })]);
        let mut page = Vec::new();
        man.render(&mut page).and_then(|()| more.to_writer(&mut page)).expect("memory takes every write");
        (man.get_filename(), page)
    };
    all(root).into_iter().map(page).collect()
}

pub(crate) fn markdown(root: &Command) -> String {
    let mut text = String::from(
        "# Commands\n\n`sealrun manual` prints this page from the code. Every command takes `--help`, and `--json`: \
         stdout then holds one JSON\ndocument and nothing else, whatever the exit code.\n",
    );
    let link = |name: &str| format!("[`{}`](#{})", name.trim_start_matches("sealrun "), name.replace(' ', "-"));
    let about = |command: &Command| command.get_about().map(ToString::to_string).unwrap_or_default();
    let commands: Vec<_> = all(root).into_iter().filter(|command| !command.is_subcommand_required_set()).collect();
    text += &table("Command", commands.iter().map(|command| (link(full_name(command)), about(command))));
    for (heading, entries) in [("Exit code", &EXIT_CODES[..]), ("Variable", &VARIABLES)] {
        text += &table(heading, entries.iter().map(|(name, meaning)| (format!("`{name}`"), (*meaning).into())));
    }
    let mut earlier: Vec<(&str, Vec<_>)> = Vec::new();
    for command in commands {
        let usage = command.clone().render_usage().to_string();
        let usage = usage.trim_start_matches("Usage: ").replace("\n       ", "\n");
        let _ = write!(text, "\n## {}\n\n```text\n{usage}\n```\n", full_name(command));
        text.extend(command.get_long_about().map(|about| format!("\n{about}\n")));
        let is_own =
            |argument: &&Arg| !argument.is_hide_set() && !argument.is_global_set() && argument.get_id() != "help";
        let rows: Vec<_> = command.get_arguments().filter(is_own).map(row).collect();
        // Commands that start trials have most options in common, which are then given once.
        let common =
            |others: &[(String, String)]| rows.iter().filter(|row| others.contains(row)).cloned().collect::<Vec<_>>();
        let like = earlier.iter().map(|(name, others)| (*name, common(others))).find(|(_, common)| common.len() >= 4);
        let own: Vec<_> =
            rows.into_iter().filter(|row| like.as_ref().is_none_or(|(_, common)| !common.contains(row))).collect();
        if !own.is_empty() {
            text += &table("Argument", own.iter().cloned());
        }
        if let Some((name, common)) = like {
            let names: Vec<_> = common.into_iter().map(|(name, _)| name).collect();
            let _ = writeln!(text, "\nAs for {}: {}.", link(name), names.join(", "));
        }
        earlier.push((full_name(command), own));
    }
    text
}

fn row(argument: &Arg) -> (String, String) {
    let short = argument.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
    let mut meaning = argument.get_help().map(ToString::to_string).unwrap_or_default();
    if argument.get_action().takes_values() {
        let choices = argument.get_possible_values();
        let choices: Vec<_> = choices.iter().filter(|it| !it.is_hide_set()).map(|it| it.get_name().into()).collect();
        let defaults = argument.get_default_values().iter().map(|value| value.to_string_lossy()).collect();
        for (label, values) in [("values", choices), ("default", defaults)] {
            meaning.extend((!values.is_empty()).then(|| format!(" [{label}: `{}`]", values.join("`, `"))));
        }
    }
    (format!("`{short}{argument}`"), meaning.trim().to_owned())
}

fn table(heading: &str, rows: impl Iterator<Item = (String, String)>) -> String {
    rows.fold(format!("\n| {heading} | Meaning |\n|---|---|\n"), |text, (name, meaning)| {
        format!("{text}| {} | {} |\n", name.replace('|', "\\|"), meaning.replace('|', "\\|"))
    })
}
