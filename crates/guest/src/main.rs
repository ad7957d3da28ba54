//! The static program that `sealrun-sandbox` embeds.

use std::io;

#[cfg(target_os = "linux")]
fn main() -> io::Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [command, prefix, opened] if command == "guard-bridges" => guard_bridges(prefix, opened),
        [command, file, program, arguments @ ..] if command == sealrun_guest::trace::COMMAND => {
            Err(sealrun_guest::trace::run(file.as_ref(), program, arguments))
        }
        arguments => sealrun_guest::serve::main(arguments),
    }
}

#[cfg(not(target_os = "linux"))]
fn main() -> io::Result<()> {
    Err(io::Error::other("the guest runs only on Linux"))
}

/// Sets up a Docker engine's firewall, prints `closed` or else the error, and stays until its input ends.
#[cfg(target_os = "linux")]
fn guard_bridges(prefix: &str, opened: &str) -> io::Result<()> {
    use std::io::Write;

    let ranges = sealrun_net::ClosedRanges::opening(opened).map_err(io::Error::other)?;
    match sealrun_net::firewall::guard_bridges(&ranges, prefix) {
        Ok(()) => writeln!(io::stdout(), "closed")?,
        Err(error) => return writeln!(io::stdout(), "nftables: {error}"),
    }
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}
