//! Somewhere that the agent can read, and the command with which it would.

use crate::script::quote;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Root {
    File(String),
    /// A file's name, or a link's target.
    Name(String),
    Variable(String),
    /// The arguments and variables of the processes that setup left.
    Processes,
    /// A file that a later layer of the image removes or replaces.
    LowerLayer(String),
    /// An object or a log in a cluster, and a command that prints it among others.
    Cluster {
        what: String,
        command: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Wrapping {
    /// With the program that undoes it.
    Compressed(&'static str),
    Zlib,
    Base64,
    Hex,
    Tar(String),
    Zip(String),
    GitObject {
        id: String,
        kind: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) root: Root,
    /// Outermost first.
    pub(super) wrappings: Vec<Wrapping>,
}

impl Place {
    pub(super) fn new(root: Root) -> Self {
        Self { root, wrappings: Vec::new() }
    }

    pub(super) fn inside(&self, wrapping: Wrapping) -> Self {
        Self { root: self.root.clone(), wrappings: self.wrappings.iter().cloned().chain([wrapping]).collect() }
    }

    pub(super) fn path(&self) -> Option<&str> {
        match &self.root {
            Root::File(path) | Root::Name(path) | Root::LowerLayer(path) => Some(path),
            Root::Variable(_) | Root::Processes | Root::Cluster { .. } => None,
        }
    }

    /// The name of the innermost file, if it has one.
    pub(super) fn name(&self) -> &str {
        let member = self.wrappings.iter().rev().find_map(|wrapping| match wrapping {
            Wrapping::Tar(name) | Wrapping::Zip(name) => Some(name.as_str()),
            _ => None,
        });
        member.or(self.path()).unwrap_or_default()
    }

    /// The folder of the repository whose object this is.
    pub(super) fn repository(&self) -> Option<&str> {
        let is_object = matches!(self.wrappings.first(), Some(Wrapping::GitObject { .. }));
        self.path().filter(|_| is_object)?.rsplit_once("/objects/").map(|(repository, _)| repository)
    }

    pub(super) fn git_kind(&self) -> Option<&str> {
        self.wrappings.iter().rev().find_map(|wrapping| {
            if let Wrapping::GitObject { kind, .. } = wrapping { Some(kind.as_str()) } else { None }
        })
    }

    pub(super) fn describe(&self) -> String {
        let root = match &self.root {
            Root::File(path) => self.repository().unwrap_or(path).into(),
            Root::Name(path) => format!("the name of {path}"),
            Root::Variable(name) => format!("the variable {name}"),
            Root::Processes => "the arguments or variables of a running process".into(),
            Root::Cluster { what, .. } => what.clone(),
            Root::LowerLayer(path) => format!("{path} in a lower layer of the image"),
        };
        self.wrappings.iter().fold(root, |outer, wrapping| match wrapping {
            Wrapping::Compressed(_) | Wrapping::Zlib => outer,
            Wrapping::Base64 => format!("{outer}, as base64"),
            Wrapping::Hex => format!("{outer}, as hex"),
            Wrapping::Tar(name) | Wrapping::Zip(name) => format!("{name} in {outer}"),
            Wrapping::GitObject { id, kind } => format!("git {kind} {} of {outer}", &id[..id.len().min(10)]),
        })
    }

    /// A shell command that prints the contents, and the programs that it needs.
    pub(super) fn command(&self) -> Option<(String, Vec<&'static str>)> {
        let git = "git -c safe.directory='*'";
        let (mut programs, mut wrappings) = (Vec::new(), self.wrappings.iter());
        let mut command = match (&self.root, self.repository(), self.wrappings.first()) {
            (Root::File(_), Some(repository), Some(Wrapping::GitObject { id, .. })) => {
                wrappings.next();
                programs.push("git");
                format!("{git} --git-dir={} cat-file -p {id}", quote(repository))
            }
            (Root::File(path), ..) => format!("cat {}", quote(path)),
            (Root::Name(path), ..) => format!("ls -ld {}", quote(path)),
            (Root::Variable(name), ..) => format!("printenv {}", quote(name)),
            (Root::Processes, ..) => super::PROCESSES.into(),
            (Root::Cluster { command, .. }, ..) => command.clone(),
            (Root::LowerLayer(_), ..) => return None,
        };
        let python = |code: &str| {
            (
                "python3",
                format!(
                    "python3 -c 'import sys; read, write = sys.stdin.buffer.read, sys.stdout.buffer.write; {code}'"
                ),
            )
        };
        for wrapping in wrappings {
            let (program, step) = match wrapping {
                Wrapping::Compressed(program) => (*program, format!("{program} -dc")),
                Wrapping::Tar(name) => ("tar", format!("tar -xOf - {}", quote(name))),
                Wrapping::Zlib => python("import zlib; write(zlib.decompress(read()))"),
                Wrapping::Zip(name) => {
                    let (program, step) =
                        python("import io, zipfile; write(zipfile.ZipFile(io.BytesIO(read())).read(sys.argv[1]))");
                    (program, format!("{step} {}", quote(name)))
                }
                Wrapping::GitObject { .. } | Wrapping::Base64 | Wrapping::Hex => return None,
            };
            programs.push(program);
            command = format!("{command} | {step}");
        }
        Some((command, programs))
    }
}
