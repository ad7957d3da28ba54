//! Makes a stand-in for the examples' base image from the apt mirror, for machines that reach no registry.

use std::fs::{self, File};
use std::process::Command;
use std::time::Duration;

use sealrun_host::{Deadline, Log, Program};
use serde_json::json;

use crate::error::{At, Error, Result};
use crate::home::{Area, publish};
use crate::image::Document;
use crate::job::Job;
use crate::{Store, ingest, program};

/// The image that `sealrun init` and the examples build on.
pub const BASE_IMAGE: &str = "python:3.11-slim-bookworm";

const PACKAGES: &str = "python3,python3-pip,python3-venv,ca-certificates,netbase,tzdata";
const ENV: [&str; 2] =
    ["PATH=/usr/local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8"];

/// These stay in the image, so later installs are slim too, and an upgrade of Python does not lock pip again.
const DPKG_RULES: [&str; 7] = [
    "path-exclude=/usr/share/doc/*",
    "path-include=/usr/share/doc/*/copyright",
    "path-include=/usr/share/doc/apt/examples/sources.list",
    "path-exclude=/usr/share/man/*",
    "path-exclude=/usr/share/info/*",
    "path-exclude=/usr/share/locale/*/*",
    "path-exclude=/usr/lib/python3*/EXTERNALLY-MANAGED",
];

/// Keeps packages from starting services, now and in later builds. mmdebstrap would remove its own at the end.
const NO_SERVICES: &str =
    r#"cd "$1/usr/sbin" && printf '#!/bin/sh\nexit 101\n' > policy-rc.d && chmod 755 policy-rc.d"#;

pub(crate) fn is_possible(store: &Store) -> bool {
    store.ids.can_chown && !store.ids.is_single() && program::contained("mmdebstrap").is_ok()
}

pub(crate) fn make(store: &Store, job: &Job) -> Result<Document> {
    let mut command = program::contained("mmdebstrap")?;
    if store.ids.is_single() {
        return Err(Error::Bootstrap {
            output: "Debian's packages need more than the one user id that we have".into(),
        });
    }
    job.say(&format!("making a stand-in for {BASE_IMAGE} with mmdebstrap"));
    let scratch = store.home.temp_dir()?;
    let script = scratch.path().join("finish.sh");
    fs::write(&script, include_str!("bootstrap.sh")).at("write", &script)?;

    command.current_dir(scratch.path()).env("TMPDIR", scratch.path()).env("FINISH_SCRIPT", &script);
    command.args(["--mode=root", "--variant=minbase", "--format=tar", "--include", PACKAGES]);
    command.args(DPKG_RULES.map(|rule| format!("--dpkgopt={rule}")));
    command.args(["--skip=chroot/policy-rc.d", &format!("--extract-hook={NO_SERVICES}")]);
    command.args([r#"--customize-hook=sh "$FINISH_SCRIPT" "$1""#, "bookworm", "root.tar"]).args(mirror());
    let Log { succeeded, output } = job.run(command, &|line| job.say(line))?;
    if !succeeded {
        return Err(Error::Bootstrap { output });
    }

    let tar = scratch.path().join("root.tar");
    let (blob, digest) = ingest::spool(&store.home, File::open(&tar).at("read", &tar)?, job)?;
    publish(blob, &store.home.path(Area::Blobs, &digest))?;
    Ok(Document::new(json!({ "Cmd": ["python3"], "Env": ENV }), vec![digest]))
}

/// `None` leaves the choice to mmdebstrap.
fn mirror() -> Option<String> {
    std::env::var("SEALRUN_APT_MIRROR").ok().filter(|mirror| !mirror.is_empty()).or_else(configured_mirror)
}

/// On Debian, the mirror that the machine's own release comes from. apt reads its sources for us, offline.
fn configured_mirror() -> Option<String> {
    let release = fs::read_to_string("/etc/os-release").ok()?;
    let field =
        |key: &str| release.lines().find_map(|line| line.strip_prefix(key)).map(|value| value.trim_matches('"'));
    let codename = field("VERSION_CODENAME=").filter(|_| field("ID=") == Some("debian"))?;
    let mut apt = Command::new("apt-get");
    apt.args(["indextargets", "--no-release-info", "--format", "$(RELEASE) $(COMPONENT) $(REPO_URI)"]);
    let listing = Program::new(&mut apt).output(Deadline::after(Duration::from_secs(60))).ok()?.stdout_text();
    let start = format!("{codename} main ");
    let mirrors = listing.lines().filter_map(|line| line.strip_prefix(&start)).filter(|uri| uri.starts_with("http"));
    // Other vendors use Debian's code names too.
    mirrors.min_by_key(|uri| !uri.trim_end_matches('/').ends_with("/debian")).map(str::to_owned)
}
