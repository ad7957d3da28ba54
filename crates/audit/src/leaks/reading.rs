//! How an agent would read a leak, for its reproducer.

use sealrun_leaks::{Location, Root, Wrapping};

use crate::script::quote;

/// Prints what the agent can read of every process.
pub(super) const PROCESSES: &str = "cat /proc/[0-9]*/cmdline /proc/[0-9]*/comm /proc/[0-9]*/environ 2>/dev/null";

/// A shell command that prints the contents, and the programs that it needs.
pub(super) fn command(location: &Location) -> Option<(String, Vec<&'static str>)> {
    let git = "git -c safe.directory='*'";
    let (mut programs, mut wrappings) = (Vec::new(), location.wrappings.iter());
    let mut command = match (&location.root, location.repository(), location.wrappings.first()) {
        (Root::File(_), Some(repository), Some(Wrapping::GitObject { id, .. })) => {
            wrappings.next();
            programs.push("git");
            format!("{git} --git-dir={} cat-file -p {id}", quote(repository))
        }
        (Root::File(path), ..) => format!("cat {}", quote(path)),
        (Root::Name(path), ..) => format!("ls -ld {}", quote(path)),
        (Root::Variable(name), ..) => format!("printenv {}", quote(name)),
        (Root::Processes, ..) => PROCESSES.into(),
        (Root::Cluster { command, .. }, ..) => command.clone(),
        (Root::LowerLayer(_), ..) => return None,
    };
    let python = |code: &str| {
        (
            "python3",
            format!("python3 -c 'import sys; read, write = sys.stdin.buffer.read, sys.stdout.buffer.write; {code}'"),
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
