//! Finds a program, and says how to install one that is missing.

use std::path::PathBuf;

use crate::Error;

/// Debian leaves these out of an ordinary user's `PATH`.
const SYSTEM_FOLDERS: &str = ":/usr/local/sbin:/usr/sbin:/sbin";

/// The first executable file of this name in `PATH`, or else in the `sbin` folders.
///
/// Relative folders in `PATH` are passed over, because the working directory may be a task's or a checkout.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let mut folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    folders.push(SYSTEM_FOLDERS);
    which::which_in_global(name, Some(folders)).ok()?.find(|path| path.is_absolute())
}

/// As [`find_program`], for a program that the caller cannot do without.
pub fn require_program(name: &str) -> Result<PathBuf, Error> {
    find_program(name).ok_or_else(|| Error::Missing { program: name.into() })
}

/// The next step for a user who lacks this program.
pub fn install_hint(program: &str) -> String {
    let package = match program {
        "ldd" => "libc-bin",
        "newuidmap" | "newgidmap" => "uidmap",
        "nft" => "nftables",
        "node" => "nodejs",
        "nsenter" | "setpriv" | "unshare" => "util-linux",
        "rg" => "ripgrep",
        same => same,
    };
    format!("install it; on Debian and Ubuntu: `sudo apt-get install {package}`")
}
