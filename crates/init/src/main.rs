//! The static program that `sealrun-sandbox` embeds.

fn main() -> std::io::Result<()> {
    sealrun_init::serve()
}
