//! Outbound traffic for a network namespace, through slirp4netns. Without it the namespace has only its own loopback.
//!
//! A firewall in the namespace closes private addresses before the link is there.

use std::fs::File;
use std::io::{PipeWriter, Read};
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use sealrun_net::{ALLOW_PRIVATE, BadEntry, ClosedRanges, firewall, in_namespace};

use super::container::{failure, is_readable};
use super::sys;
use crate::error::{Doing, Error};

pub(crate) const PROGRAM: &str = "slirp4netns";
/// Where slirp4netns answers name queries.
pub(crate) const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 3);
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// The link is there until this is dropped.
#[derive(Debug)]
pub(crate) struct Uplink {
    process: Child,
    /// slirp4netns exits when this closes, so it does not outlive a killed sealrun.
    _lifeline: PipeWriter,
}

impl Uplink {
    pub(crate) fn connect(namespace: &str, log: &Path) -> Result<Self, Error> {
        close_private_addresses(namespace)?;
        let action = "start slirp4netns";
        let (mut ready, ready_end) = std::io::pipe().doing(action)?;
        let (lifeline_end, lifeline) = std::io::pipe().doing(action)?;
        let mut command = Command::new(super::require(PROGRAM)?);
        command.args([
            "--configure",
            "--mtu=65520",
            "--disable-host-loopback",
            "--enable-seccomp",
            "--netns-type=path",
        ]);
        command.arg(format!("--ready-fd={}", sys::FIRST_PASSED)).arg(format!("--exit-fd={}", sys::FIRST_PASSED + 1));
        command
            .args([namespace, "eth0"])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(log).doing(action)?);
        let process = sys::spawn_with(command, [ready_end.as_fd(), lifeline_end.as_fd()]).doing(action)?;
        drop(ready_end);
        let uplink = Self { process, _lifeline: lifeline };
        if is_readable(&ready, START_TIMEOUT) && ready.read(&mut [0]).is_ok_and(|count| count == 1) {
            return Ok(uplink);
        }
        drop(uplink);
        Err(failure(PROGRAM, log))
    }

    pub(crate) fn is_up(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }
}

fn close_private_addresses(namespace: &str) -> Result<(), Error> {
    let ranges = ClosedRanges::from_environment()
        .map_err(|error| Error::Provider { message: error.to_string(), hint: BadEntry::HINT.into() })?;
    if ranges.closed().is_empty() {
        return Ok(());
    }
    let namespace = File::open(namespace).doing("open the sandbox's network")?;
    in_namespace(&namespace, || firewall::guard_namespace(&ranges, NAME_SERVER.into())).map_err(|error| {
        Error::Provider {
            message: format!("cannot close private addresses to the sandbox: nftables: {error}"),
            hint: format!(
                "load the kernel modules nf_tables and nft_reject_inet, or run with `--network none`; \
                 {ALLOW_PRIVATE}=all lets sandboxes reach your network"
            ),
        }
    })
}

impl Drop for Uplink {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
