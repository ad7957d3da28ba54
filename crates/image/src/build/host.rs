//! Lends a build the host's CA bundle and pip index, leaving no trace of them in the image.
//!
//! The files are mounted under `/dev`, which is a tmpfs during a step, so no mount point reaches a layer and
//! `/etc/ssl` stays the image's own. The variables ride in on the bases' environment and are taken out of the result.
//! Build arguments would need an `ARG` step each, in every stage. buildah passes proxy variables by itself.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::dockerfile::Dockerfile;
use crate::error::{At, Result};
use crate::home::create_private;
use crate::image::Document;

pub(super) const MOUNT: &str = "/dev/sealrun";
const BUNDLE_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
];
const SYSTEM_BUNDLES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

pub(super) struct HostSettings {
    /// `NAME=value`
    env: Vec<String>,
    folder: Option<PathBuf>,
}

impl HostSettings {
    /// Writes the files to mount into `folder`, if there is one. A variable that the Dockerfile sets is left to it.
    pub(super) fn gather(dockerfile: &Dockerfile, folder: Option<&Path>) -> Result<Self> {
        let mut variables = Vec::from_iter(setting("PIP_INDEX_URL").map(|index| ("PIP_INDEX_URL", index)));
        let bundle = bundle(dockerfile).zip(folder);
        if let Some((bundle, folder)) = &bundle {
            let certificates = fs::read(bundle).at("read the CA bundle", bundle)?;
            let apt = format!("Acquire::https::CaInfo \"{MOUNT}/ca.crt\";\n");
            create_private(folder)?;
            // Steps may run as any user.
            fs::set_permissions(folder, Permissions::from_mode(0o755)).at("write", folder)?;
            for (name, bytes) in [("ca.crt", certificates), ("apt.conf", apt.into_bytes())] {
                let path = folder.join(name);
                fs::write(&path, bytes).at("write", &path)?;
                fs::set_permissions(&path, Permissions::from_mode(0o644)).at("write", &path)?;
            }
            variables.extend(BUNDLE_VARIABLES.map(|name| (name, format!("{MOUNT}/ca.crt"))));
            variables.push(("APT_CONFIG", format!("{MOUNT}/apt.conf")));
        }
        variables.retain(|(name, _)| !dockerfile.declared.contains(*name));
        let env = variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
        Ok(Self { env, folder: bundle.map(|(_, folder)| folder.to_owned()) })
    }

    pub(super) fn volume(&self) -> Option<String> {
        self.folder.as_ref().map(|folder| format!("--volume={}:{MOUNT}:ro", folder.display()))
    }

    /// Writes the files to mount as a tar, and returns whether there are any.
    pub(super) fn pack(&self, tar: &Path) -> std::io::Result<bool> {
        let Some(folder) = &self.folder else { return Ok(false) };
        let mut archive = tar::Builder::new(fs::File::create(tar)?);
        for name in ["apt.conf", "ca.crt"] {
            crate::builder::append(&mut archive, name, &fs::read(folder.join(name))?)?;
        }
        archive.finish().map(|()| true)
    }

    /// A base's own settings win.
    pub(super) fn added_to(&self, mut env: Vec<String>) -> Vec<String> {
        for entry in &self.env {
            if !env.iter().any(|own| own.split('=').next() == entry.split('=').next()) {
                env.push(entry.clone());
            }
        }
        env
    }

    pub(super) fn removed_from(&self, mut env: Vec<String>, bases: &[Document]) -> Vec<String> {
        env.retain(|entry| !self.env.contains(entry) || bases.iter().any(|base| base.env().contains(entry)));
        env
    }
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn bundle(dockerfile: &Dockerfile) -> Option<PathBuf> {
    let existing = |path: &PathBuf| path.is_file();
    // A Dockerfile that installs its own authority would lose it to a bundle that nobody asked for.
    let installs_authority = dockerfile.text.contains("update-ca-");
    let system = || SYSTEM_BUNDLES.iter().map(PathBuf::from).find(existing).filter(|_| !installs_authority);
    let inherited = || setting("SSL_CERT_FILE").map(PathBuf::from).filter(existing);
    setting("SEALRUN_CA_BUNDLE").map(PathBuf::from).or_else(inherited).or_else(system)
}
