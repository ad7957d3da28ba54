//! Compiles `sealrun-init` into a static program, which the library embeds.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=../init/src");
    let variable = |name: &str| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let out = variable("OUT_DIR");
    let compile = |arguments: &[&str]| {
        let mut rustc = Command::new(variable("RUSTC"));
        rustc.args(["--edition=2024", "--target", &variable("TARGET"), "--out-dir", &out, "-L", &out]);
        rustc.args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "-Ctarget-feature=+crt-static"]);
        rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
        let status = rustc.args(arguments).status().expect("rustc runs");
        assert!(status.success(), "cannot link a static program; install the static C library (libc6-dev)");
    };
    compile(&["../init/src/lib.rs", "--crate-type=rlib", "--crate-name=sealrun_init"]);
    compile(&["../init/src/main.rs", "--crate-name=init", "--extern=sealrun_init", "-Clto"]);
}
