//! The guest program for a container's architecture.

use std::borrow::Cow;
use std::path::PathBuf;

use crate::error::{Doing, Error};

/// For this build's own architecture. It is empty where it could not be built.
const BUILT_IN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest"));

/// The file that `SEALRUN_GUEST` names, else the built-in program, else `sealrun-guest-ARCH` beside sealrun or in
/// `../lib/sealrun`. The architecture may be spelled as Go or as Rust does.
pub fn guest_program(architecture: &str) -> Result<Cow<'static, [u8]>, Error> {
    let refuse = |message: String, hint: String| Error::Provider { message, hint };
    let (name, machine) = match architecture {
        "amd64" | "x86_64" => ("x86_64", 62),
        "arm64" | "aarch64" => ("aarch64", 183),
        other => {
            return Err(refuse(format!("sealrun cannot run containers on {other}"), "use x86-64 or arm64".into()));
        }
    };
    let named = std::env::var_os("SEALRUN_GUEST").filter(|file| !file.is_empty()).map(PathBuf::from);
    if named.is_none() && name == std::env::consts::ARCH && !BUILT_IN.is_empty() {
        return Ok(BUILT_IN.into());
    }
    let hint = format!(
        "in a checkout of this release, run `rustup target add {name}-unknown-linux-musl` and `RUSTFLAGS=-Clinker=rust-lld \
         cargo build -p sealrun-guest --profile guest --target {name}-unknown-linux-musl`; name the result in SEALRUN_GUEST"
    );
    let installed = || {
        let own = std::env::current_exe().and_then(std::fs::canonicalize).ok()?;
        let files =
            [".", "../lib/sealrun"].map(|folder| own.with_file_name(folder).join(format!("sealrun-guest-{name}")));
        files.into_iter().find(|file| file.is_file())
    };
    let Some(file) = named.or_else(installed) else {
        return Err(refuse(format!("this sealrun has no guest program for {name} containers"), hint));
    };
    let program = std::fs::read(&file).doing(format_args!("read the guest program {}", file.display()))?;
    if !program.starts_with(b"\x7FELF") || program.get(18..20) != Some(&[machine, 0]) {
        return Err(refuse(format!("{} is not a Linux program for {name}", file.display()), hint));
    }
    Ok(program.into())
}
