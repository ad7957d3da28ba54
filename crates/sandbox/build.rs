//! Compiles the two static programs that the library embeds: `sealrun-init` and `sealrun-guest`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn main() {
    for input in ["../init/src", "../guest/src", "../guest/Cargo.toml", "../net/src"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let out = PathBuf::from(variable("OUT_DIR"));
    let is_linux = variable("CARGO_CFG_TARGET_OS") == "linux";
    if is_linux {
        init(&out);
    }
    // Elsewhere there is no linker for Linux, but musl needs only the one that comes with Rust.
    let target =
        if is_linux { variable("TARGET") } else { format!("{}-unknown-linux-musl", variable("CARGO_CFG_TARGET_ARCH")) };
    let program = if is_linux || has_library(&target) {
        std::fs::read(guest(&out, &target, is_linux)).expect("cargo has built the guest")
    } else {
        println!("cargo::warning=no guest program is built in; run `rustup target add {target}` and build again");
        Vec::new()
    };
    std::fs::write(out.join("guest"), program).expect("OUT_DIR is writable");
}

fn init(out: &Path) {
    let compile = |arguments: &[&str]| {
        let mut rustc = Command::new(variable("RUSTC"));
        rustc.args(["--edition=2024", "--target", &variable("TARGET"), "--out-dir"]).arg(out).arg("-L").arg(out);
        rustc.args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "-Ctarget-feature=+crt-static"]);
        rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
        let status = rustc.args(arguments).status().expect("rustc runs");
        assert!(status.success(), "cannot link a static program; install the static C library (libc6-dev)");
    };
    compile(&["../init/src/lib.rs", "--crate-type=rlib", "--crate-name=sealrun_init"]);
    compile(&["../init/src/main.rs", "--crate-name=init", "--extern=sealrun_init", "-Clto"]);
}

fn has_library(target: &str) -> bool {
    let asked = Command::new(variable("RUSTC")).args(["--print=target-libdir", "--target", target]).output();
    let folder = PathBuf::from(String::from_utf8_lossy(&asked.expect("rustc runs").stdout).trim());
    // Its nearest folder changes when the target is installed, and this script then runs again.
    if let Some(existing) = folder.ancestors().find(|above| above.is_dir()) {
        println!("cargo::rerun-if-changed={}", existing.display());
    }
    folder.is_dir()
}

fn guest(out: &Path, target: &str, own_linker: bool) -> PathBuf {
    // Beside `build`, so that check, clippy and test builds share it.
    let folder = out.ancestors().nth(3).unwrap_or(out).join("guest");
    let linker = if own_linker { env::var("RUSTC_LINKER").ok() } else { Some("rust-lld".into()) };
    let flags =
        ["-Ctarget-feature=+crt-static".into()].into_iter().chain(linker.map(|name| format!("-Clinker={name}")));
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--manifest-path=../guest/Cargo.toml", "--profile=guest", "--target", target]);
    // The outer cargo has judged the compiler's version, or was told not to.
    cargo.arg("--ignore-rust-version").arg("--target-dir").arg(&folder).env("CARGO_BUILD_BUILD_DIR", &folder);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.collect::<Vec<String>>().join("\x1F"));
    let status = cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").status().expect("cargo runs");
    assert!(status.success(), "cannot build the guest program for {target}");
    folder.join(target).join("guest/sealrun-guest")
}
