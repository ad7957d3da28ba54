//! A copy of the host's node, Python or other program that runs in any image.
//!
//! The copy has its own C library and loader, and a script starts it through that loader. `LD_LIBRARY_PATH` or
//! `PYTHONHOME` would do too, but the agent's commands would inherit them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use sealrun_sandbox::PROGRAM_FOLDER;

use super::definition::Runtime;
use super::tools::{Tools, require};
use crate::Error;

const FOLDER: &str = "runtime";
const LOADER: &str = "ld.so";
const ASK_NODE: &str = "[process.version, process.execPath,
    JSON.stringify(process.config).includes('NODE_SHARED_BUILTIN_')].join('\\n')";
const ASK_PYTHON: &str = "import os, platform, sys
print(platform.python_version(), os.path.realpath(sys._base_executable), os.path.dirname(os.__file__), sep='\\n')";
/// Parts of Python's library that are the host's own, or large and of no use to an agent.
const LEFT_OUT: [&str; 7] =
    ["site-packages", "dist-packages", "sitecustomize.py", "EXTERNALLY-MANAGED", "test", "idlelib", "ensurepip"];

pub(super) struct Copied {
    pub(super) version: String,
    /// Where Python's packages go.
    pub(super) packages: PathBuf,
    bundle: Bundle,
}

impl Runtime {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Python => "python3",
        }
    }

    /// The program that starts it in a sandbox.
    pub(super) fn launcher(self) -> String {
        format!("{PROGRAM_FOLDER}/{FOLDER}/bin/{}", self.name())
    }

    /// Copies it into an installation. It cannot run until [`Copied::finish`] has been there.
    pub(super) fn copy(self, tools: &Tools<'_>, installation: &Path) -> Result<Copied, Error> {
        let question = match self {
            Self::Node => vec!["--print", ASK_NODE],
            Self::Python => vec!["-I", "-S", "-c", ASK_PYTHON],
        };
        let hint = format!("check that `{}` works on this machine", self.name());
        let answer = tools.output(tools.command(self.name())?.args(question), &hint)?;
        let mut lines = answer.lines();
        let [version, program, detail] = [(); 3].map(|()| lines.next().unwrap_or_default());
        if self == Self::Node && detail == "true" {
            return Err(Error::refused(
                format!(
                    "{program} keeps parts of itself in other folders, as Debian's node does, so it cannot be copied"
                ),
                "put a self-contained node, such as the Node.js project's own build, first in your PATH",
            ));
        }

        let (top, launcher) = (installation.join(FOLDER), self.launcher());
        // Such as `lib/python3.11`, by which Python finds its library from its own place.
        let names: Vec<_> = Path::new(detail).iter().collect();
        let library = top.join(names[names.len().saturating_sub(2)..].iter().collect::<PathBuf>());
        // Either would take the loader for its own program, and start that for a child, unless it is told better.
        let copy = || {
            fs::create_dir_all(top.join("lib"))?;
            if self == Self::Node {
                fs::write(top.join("lib/start.cjs"), format!("process.execPath = process.argv[0] = '{launcher}';\n"))?;
                return Ok(format!(" --require {PROGRAM_FOLDER}/{FOLDER}/lib/start.cjs"));
            }
            copy_library(Path::new(detail), &library, true)?;
            fs::write(library.join("sitecustomize.py"), format!("import sys\nsys.executable = '{launcher}'\n"))?;
            fs::create_dir(library.join("site-packages"))?;
            // Debian's Python looks there instead.
            symlink("site-packages", library.join("dist-packages")).map(|()| String::new())
        };
        let options = copy().map_err(Error::io("copy", Path::new(program)))?;
        let launcher = format!("{FOLDER}/bin/{}", self.name());
        Ok(Copied {
            version: format!("{} {version}", self.name()),
            packages: library.join("site-packages"),
            bundle: Bundle { original: program.into(), folder: FOLDER.into(), launcher, options },
        })
    }
}

impl Copied {
    /// Adds the program, and the libraries that it and the installation's native modules need.
    pub(super) fn finish(&self, tools: &Tools<'_>, installation: &Path) -> Result<(), Error> {
        let mut modules = Vec::new();
        native_modules(installation, &mut modules).map_err(Error::io("read", installation))?;
        self.bundle.write(tools, installation, &modules)
    }
}

/// Copies a program from the host's `PATH` to `host/NAME` in an installation.
pub(super) fn copy_program(name: &str, tools: &Tools<'_>, installation: &Path) -> Result<(), Error> {
    let (folder, launcher) = (format!("host/.{name}"), format!("host/{name}"));
    Bundle { original: require(name)?, folder, launcher, options: String::new() }.write(tools, installation, &[])
}

/// A program with its libraries. The paths are within an installation.
struct Bundle {
    original: PathBuf,
    folder: String,
    launcher: String,
    /// Arguments that come before the caller's, each after a space.
    options: String,
}

impl Bundle {
    fn write(&self, tools: &Tools<'_>, installation: &Path, modules: &[PathBuf]) -> Result<(), Error> {
        let mut libraries = BTreeMap::new();
        for some in [std::slice::from_ref(&self.original)].into_iter().chain(modules.chunks(200)) {
            // It fails on static programs and on modules for other systems, and still lists the rest.
            let listing = tools.attempt(tools.command("ldd")?.args(some))?.stdout_text();
            let lines = listing.lines().filter_map(|line| Some(line.strip_prefix('\t')?.rsplit_once(" (")?.0));
            for line in lines {
                let (name, path) = line.split_once(" => ").unwrap_or((line, line));
                // Only the loader is asked for by its path.
                let name = if name.starts_with('/') { LOADER } else { name };
                if path.starts_with('/') && !Path::new(path).starts_with(installation) && !name.contains('/') {
                    libraries.entry(name.to_owned()).or_insert_with(|| PathBuf::from(path));
                }
            }
        }
        let (top, inside) = (installation.join(&self.folder), format!("{PROGRAM_FOLDER}/{}", self.folder));
        let loader =
            libraries.contains_key(LOADER).then(|| format!("{inside}/lib/{LOADER} --library-path {inside}/lib "));
        let script =
            format!("#!/bin/sh\nexec {}{inside}/bin/real{} \"$@\"\n", loader.unwrap_or_default(), self.options);
        let write = || {
            ["bin", "lib"].iter().try_for_each(|name| fs::create_dir_all(top.join(name)))?;
            libraries.iter().try_for_each(|(name, path)| fs::copy(path, top.join("lib").join(name)).map(drop))?;
            fs::copy(&self.original, top.join("bin/real"))?;
            fs::write(installation.join(&self.launcher), script)?;
            fs::set_permissions(installation.join(&self.launcher), PermissionsExt::from_mode(0o755))
        };
        write().map_err(Error::io("copy", &self.original))
    }
}

/// Keeps the files' times, by which Python knows that its compiled modules are current.
fn copy_library(from: &Path, to: &Path, is_top: bool) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.contains(".opt-") || (is_top && (LEFT_OUT.contains(&&*name) || name.starts_with("config-"))) {
            continue;
        }
        if entry.file_type()?.is_dir() {
            copy_library(&entry.path(), &to.join(name), false)?;
        } else if let Some(file) = entry.path().metadata().ok().filter(fs::Metadata::is_file) {
            fs::copy(entry.path(), to.join(&name))?;
            File::open(to.join(name))?.set_modified(file.modified()?)?;
        }
    }
    Ok(())
}

fn native_modules(dir: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let (kind, path) = entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
        if kind.is_dir() {
            native_modules(&path, found)?;
        } else if kind.is_file() && path.extension().is_some_and(|ending| ending == "so" || ending == "node") {
            found.push(path);
        }
    }
    Ok(())
}
