//! The static program that `sealrun-sandbox` embeds.

fn main() -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    return sealrun_init::serve();
    #[cfg(not(target_os = "linux"))]
    Err(std::io::ErrorKind::Unsupported.into())
}
