//! The static program that `sealrun-sandbox` embeds.

fn main() -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    return sealrun_guest::serve::main(&std::env::args().skip(1).collect::<Vec<_>>());
    #[cfg(not(target_os = "linux"))]
    Err(std::io::Error::other("the guest runs only on Linux"))
}
