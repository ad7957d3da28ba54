//! Where something was found: a file or another source, and what had to be opened to reach it.

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Root {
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
pub enum Wrapping {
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
pub struct Location {
    pub root: Root,
    /// Outermost first.
    pub wrappings: Vec<Wrapping>,
}

impl Location {
    pub fn new(root: Root) -> Self {
        Self { root, wrappings: Vec::new() }
    }

    pub(crate) fn inside(&self, wrapping: Wrapping) -> Self {
        Self { root: self.root.clone(), wrappings: self.wrappings.iter().cloned().chain([wrapping]).collect() }
    }

    pub fn path(&self) -> Option<&str> {
        match &self.root {
            Root::File(path) | Root::Name(path) | Root::LowerLayer(path) => Some(path),
            Root::Variable(_) | Root::Processes | Root::Cluster { .. } => None,
        }
    }

    /// The name of the innermost file, if it has one.
    pub(crate) fn name(&self) -> &str {
        let member = self.wrappings.iter().rev().find_map(|wrapping| match wrapping {
            Wrapping::Tar(name) | Wrapping::Zip(name) => Some(name.as_str()),
            _ => None,
        });
        member.or(self.path()).unwrap_or_default()
    }

    /// The folder of the repository whose object this is.
    pub fn repository(&self) -> Option<&str> {
        let is_object = matches!(self.wrappings.first(), Some(Wrapping::GitObject { .. }));
        self.path().filter(|_| is_object)?.rsplit_once("/objects/").map(|(repository, _)| repository)
    }

    pub fn git_kind(&self) -> Option<&str> {
        self.wrappings.iter().rev().find_map(|wrapping| {
            if let Wrapping::GitObject { kind, .. } = wrapping { Some(kind.as_str()) } else { None }
        })
    }

    pub fn describe(&self) -> String {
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
}
