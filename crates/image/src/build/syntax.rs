//! The parts of the Dockerfile language that only some builders know.
//!
//! A version number does not say which: Debian and Ubuntu take heredocs out of their buildah 1.33. So each part has a
//! small example, and a builder knows the part if it can build that.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Syntax {
    Heredoc,
    Link,
    Parents,
    Exclude,
    SymbolicMode,
    RunNetwork,
    StartInterval,
    TrimmedVariable,
    ReplacedVariable,
}

/// The only file in the context of an example.
pub(super) const EXAMPLE_FILE: &str = "folder/file";

impl Syntax {
    /// The parts that one instruction uses, apart from heredocs. `keyword` is in upper case.
    pub(super) fn used_by(keyword: &str, flags: &[&str], instruction: &str) -> Vec<Self> {
        let mut used: Vec<Self> = flags.iter().filter_map(|flag| Self::of_flag(keyword, flag)).collect();
        // We expand the variables of `FROM` ourselves, and a shell expands those of the others.
        if !matches!(keyword, "FROM" | "RUN" | "CMD" | "ENTRYPOINT" | "HEALTHCHECK" | "SHELL") {
            used.extend(instruction.split("${").skip(1).filter_map(Self::of_variable));
        }
        used
    }

    fn of_flag(keyword: &str, flag: &str) -> Option<Self> {
        let (name, value) = flag.split_once('=').unwrap_or((flag, ""));
        match (keyword, name) {
            ("COPY" | "ADD", "--link") => Some(Self::Link),
            ("COPY", "--parents") => Some(Self::Parents),
            ("COPY" | "ADD", "--exclude") => Some(Self::Exclude),
            ("COPY" | "ADD", "--chmod") if value.contains(['+', '-', '=']) => Some(Self::SymbolicMode),
            ("RUN", "--network") => Some(Self::RunNetwork),
            ("HEALTHCHECK", "--start-interval") => Some(Self::StartInterval),
            _ => None,
        }
    }

    /// Takes the text that follows a `${`.
    fn of_variable(text: &str) -> Option<Self> {
        match super::variables::split_name(text).1.chars().next()? {
            '#' | '%' => Some(Self::TrimmedVariable),
            '/' => Some(Self::ReplacedVariable),
            _ => None,
        }
    }

    /// A Dockerfile that uses this part. Where it can, it fails with a builder that accepts the part and ignores it.
    pub(super) fn example(self) -> &'static str {
        match self {
            Self::Heredoc => "FROM scratch\nCOPY <<END /made\ntext\nEND\nFROM scratch\nCOPY --from=0 /made /\n",
            Self::Link => "FROM scratch\nCOPY --link folder /\n",
            Self::Parents => "FROM scratch\nCOPY --parents folder/file /\nFROM scratch\nCOPY --from=0 /folder/file /\n",
            Self::Exclude => "FROM scratch\nCOPY --exclude=other folder /\n",
            Self::SymbolicMode => "FROM scratch\nCOPY --chmod=+x folder /\n",
            Self::RunNetwork => "FROM base\nRUN --network=none true\n",
            Self::StartInterval => "FROM scratch\nCOPY folder /\nHEALTHCHECK --start-interval=1s CMD true\n",
            Self::TrimmedVariable => "FROM scratch\nARG NAME=folder.old\nCOPY ${NAME%.*} /\n",
            Self::ReplacedVariable => "FROM scratch\nARG NAME=holder\nCOPY ${NAME/h/f} /\n",
        }
    }

    /// A Dockerfile like [`Self::example`] that every builder knows. If this fails too, the example proves nothing.
    pub(super) fn control(self) -> &'static str {
        match self {
            Self::RunNetwork => "FROM base\nRUN true\n",
            _ => "FROM scratch\nCOPY folder /\n",
        }
    }

    /// How a Dockerfile can do without it.
    pub(crate) fn alternative(self) -> &'static str {
        match self {
            Self::Heredoc => "move the text of each heredoc to a file, and COPY that",
            Self::Link => "leave out `--link`",
            Self::Parents => "give each folder a COPY of its own",
            Self::Exclude => "list the excluded files in .dockerignore",
            Self::SymbolicMode => "write the mode in digits, as in `--chmod=755`",
            Self::RunNetwork => "leave out `--network`",
            Self::StartInterval => "leave out `--start-interval`",
            Self::TrimmedVariable | Self::ReplacedVariable => "give the changed value an ARG of its own",
        }
    }
}

impl fmt::Display for Syntax {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Heredoc => "heredocs (`<<EOF`)",
            Self::Link => "`COPY --link`",
            Self::Parents => "`COPY --parents`",
            Self::Exclude => "`COPY --exclude`",
            Self::SymbolicMode => "`COPY --chmod=+x`",
            Self::RunNetwork => "`RUN --network`",
            Self::StartInterval => "`HEALTHCHECK --start-interval`",
            Self::TrimmedVariable => "`${NAME%pattern}` and `${NAME#pattern}`",
            Self::ReplacedVariable => "`${NAME/old/new}`",
        })
    }
}
