//! Sending images to the user's registry, with skopeo. This is the only place from which an image leaves the machine.
//!
//! An image's tag is its id. What the tag holds is checked before it is trusted, and pods name it by digest.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use sealrun_host::{Deadline, Program};
use sealrun_image::{Error, Image, Options, StoredImage, helper_login};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::objects::GUEST_IN_IMAGE;
use crate::{Repository, lock};

const LOOK_LIMIT: Duration = Duration::from_secs(120);
/// A task's time for building is no measure of a slow uplink.
const PUSH_LIMIT: Duration = Duration::from_secs(4 * 3600);

#[derive(Debug)]
pub(crate) struct Registry {
    repository: Repository,
    skopeo: PathBuf,
    /// The name of each image that is known to be there, by its id.
    present: Mutex<HashMap<String, String>>,
}

/// That of the images which this machine builds.
pub(crate) fn architecture() -> &'static str {
    if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }
}

fn local_failure(error: impl std::fmt::Display) -> Error {
    Error::Elsewhere { message: format!("cannot push an image: {error}"), hint: Some("check TMPDIR".into()) }
}

impl Registry {
    pub(crate) fn new(repository: Repository) -> Result<Self, Error> {
        let skopeo = sealrun_host::require_program("skopeo")?;
        Ok(Self { repository, skopeo, present: Mutex::default() })
    }

    /// Returns the name by which a pod gets exactly this image.
    pub(crate) fn push(&self, image: &Image, options: &Options<'_>) -> Result<String, Error> {
        if image.private {
            return Err(Error::Private { id: image.id.clone(), registry: self.repository.to_string() });
        }
        self.send(image.stored(), options)
    }

    /// An image whose one layer holds only the guest.
    pub(crate) fn push_guest(&self, program: &[u8], options: &Options<'_>) -> Result<String, Error> {
        let pack = || {
            let (file, mut header) = (NamedTempFile::new()?, tar::Header::new_gnu());
            header.set_size(program.len() as u64);
            header.set_mode(0o755);
            let mut layer = tar::Builder::new(file);
            layer.append_data(&mut header, &GUEST_IN_IMAGE[1..], program)?;
            layer.into_inner()
        };
        let file = pack().map_err(local_failure)?;
        self.send(&StoredImage::of_tar(file.path())?, options)
    }

    fn send(&self, image: &StoredImage, options: &Options<'_>) -> Result<String, Error> {
        let mut present = lock(&self.present);
        if let Some(name) = present.get(&image.id) {
            return Ok(name.clone());
        }
        let folder = tempfile::tempdir().map_err(local_failure)?;
        let tagged = format!("docker://{}:image-{}", self.repository, image.id.trim_start_matches("sha256:"));
        let insecure = |flag| self.repository.loopback_port().map(|_| flag);
        let login = self.login(folder.path(), options)?;
        let command = || self.command(folder.path(), login.as_ref().map(NamedTempFile::path));

        let mut look = command();
        look.args(["inspect", "--raw"]).args(insecure("--tls-verify=false")).arg(&tagged);
        let is_this = |manifest: &Vec<u8>| {
            serde_json::from_slice::<Value>(manifest).is_ok_and(|manifest| manifest["config"]["digest"] == *image.id)
        };
        let digest = if let Some(manifest) = run(look, LOOK_LIMIT, options)?.ok().filter(is_this) {
            format!("sha256:{}", hex::encode(Sha256::digest(manifest)))
        } else {
            let megabytes = lay_out(image, folder.path()).map_err(local_failure)?.div_ceil(1_000_000);
            (options.progress)(&format!("pushing up to {megabytes} MB to {}", self.repository));
            let mut copy = command();
            copy.args(["--insecure-policy", "copy", "--quiet", "--digestfile", "digest"]);
            copy.arg(insecure("--dest-tls-verify=false").unwrap_or("--retry-times=3")).args(["dir:.", &tagged]);
            run(copy, PUSH_LIMIT, options)?.map_err(|said| Error::Elsewhere {
                message: format!("cannot push to {}: {said}", self.repository),
                hint: Some(
                    "check --registry, and log in with `docker login`, `buildah login` or `skopeo login`".into(),
                ),
            })?;
            fs::read_to_string(folder.path().join("digest")).map_err(local_failure)?
        };
        let name = format!("{}@{}", self.repository, digest.trim());
        present.insert(image.id.clone(), name.clone());
        Ok(name)
    }

    /// A private file with the login that Docker keeps in a credential helper, where skopeo would not find it.
    fn login(&self, folder: &Path, options: &Options<'_>) -> Result<Option<NamedTempFile>, Error> {
        let repository = self.repository.to_string();
        let host = repository.split('/').next().unwrap_or_default();
        let deadline = Deadline::after(LOOK_LIMIT).or_when(options.cancelled);
        let Some(text) = helper_login(host, deadline)? else { return Ok(None) };
        let file = NamedTempFile::new_in(folder).map_err(local_failure)?;
        fs::write(&file, text).map_err(local_failure)?;
        Ok(Some(file))
    }

    fn command(&self, folder: &Path, login: Option<&Path>) -> Command {
        let mut command = Command::new(&self.skopeo);
        if let Some(file) = login {
            command.env("REGISTRY_AUTH_FILE", file);
        }
        command.current_dir(folder);
        // In sealrun's user namespace it takes itself for root, and would fail on root's logins before it tried the user's.
        let is_shut_out =
            File::open("/run/containers/0").is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
        if is_shut_out && std::env::var_os("XDG_RUNTIME_DIR").is_none() {
            command.env("XDG_RUNTIME_DIR", folder);
        }
        command
    }
}

/// Writes skopeo's `dir:` form, with links to the stored layers. Returns their size.
fn lay_out(image: &StoredImage, folder: &Path) -> io::Result<u64> {
    let place = |digest: &str| folder.join(digest.trim_start_matches("sha256:"));
    let describe = |kind: &str, digest: &str, size: u64| json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": size});
    let (mut layers, mut total) = (Vec::new(), 0);
    for (digest, tar) in &image.layers {
        if !place(digest).exists() {
            std::os::unix::fs::symlink(tar, place(digest))?;
        }
        let size = fs::metadata(tar)?.len();
        layers.push(describe("layer.v1.tar", digest, size));
        total += size;
    }
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": describe("config.v1+json", &image.id, image.config.len() as u64),
        "layers": layers,
    });
    fs::write(place(&image.id), &image.config)?;
    fs::write(folder.join("manifest.json"), manifest.to_string()).map(|()| total)
}

/// Its output, or else its complaint.
fn run(mut command: Command, limit: Duration, options: &Options<'_>) -> Result<Result<Vec<u8>, String>, Error> {
    match Program::new(&mut command).output(Deadline::after(limit).or_when(options.cancelled)) {
        Ok(output) if output.status.success() => Ok(Ok(output.stdout)),
        Ok(output) => Ok(Err(complaint(&output.stderr))),
        Err(error @ sealrun_host::Error::TimedOut { .. }) => Ok(Err(error.to_string())),
        Err(error) => Err(error.into()),
    }
}

/// Its last line is `time="…" level=fatal msg="…"`.
fn complaint(said: &str) -> String {
    let line = said.trim().lines().last().unwrap_or("skopeo failed");
    let message = line.split_once(" msg=").map_or(line, |(_, message)| message);
    serde_json::from_str(message).unwrap_or_else(|_| message.to_owned())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};
    use std::process::Stdio;

    use super::*;

    /// A registry that lets in only `author`, with the password `open sesame`, and a helper that keeps that login.
    const SERVE: &str = r#"
        echo 'author:$2b$04$oEUP3WGf4b.KfJpOetgoMOkQO7jIm/.Ksr3vqvhxsq0nA2j8OAdpe' > users
        printf '#!/bin/sh\necho %s' "'{\"Username\": \"author\", \"Secret\": \"open sesame\"}'" > docker-credential-own
        chmod +x docker-credential-own
        echo '{"credsStore": "own"}' > config.json
        echo "{version: 0.1, http: {addr: '$1'}, storage: {inmemory: {}}, auth: {htpasswd: {realm: a, path: users}}}" > yml
        exec docker-registry serve yml"#;
    const NAME: &str = "registry::tests::a_push_uses_the_login_that_a_credential_helper_keeps";

    /// It runs itself again, since the push needs an environment of its own.
    #[test]
    fn a_push_uses_the_login_that_a_credential_helper_keeps() {
        if let Ok(address) = std::env::var("SEALRUN_TEST_PUSH_TO") {
            Registry::new(address.parse().unwrap()).unwrap().push_guest(b"guest", &Options::default()).unwrap();
            return;
        }
        if ["skopeo", "docker-registry"].iter().any(|name| sealrun_host::find_program(name).is_none()) {
            let message = format!("skipped {NAME}: it needs skopeo and docker-registry");
            assert!(std::env::var("CI").as_deref() != Ok("true"), "{message}");
            return writeln!(io::stderr(), "{message}").unwrap();
        }
        let folder = tempfile::tempdir().unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut serve = Command::new("sh");
        serve.args(["-ec", SERVE, "sh", &address]).current_dir(&folder);
        let mut server = Program::new(&mut serve).stdout(Stdio::null()).stderr(Stdio::null()).start().unwrap();
        while TcpStream::connect(&address).is_err() {
            assert!(server.is_running(), "the registry did not start");
            std::thread::sleep(Duration::from_millis(20));
        }

        let mut push = Command::new(std::env::current_exe().unwrap());
        push.args(["--exact", NAME]).env("SEALRUN_TEST_PUSH_TO", &address);
        push.env("DOCKER_CONFIG", folder.path()).env_remove("REGISTRY_AUTH_FILE");
        push.env("PATH", format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap()));
        let said = Program::new(&mut push).output(Deadline::after(LOOK_LIMIT)).unwrap().stdout_text();
        assert!(said.contains("1 passed"), "{said}");
    }
}
