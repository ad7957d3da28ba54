//! Pulling from a real registry on loopback.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use sealrun_image::{BASE_IMAGE, Error, Source};
use serde_json::{Value, json};

use crate::child;
use crate::fixture::{Fixture, busybox, inspect, lacks, options, shell, wait_until};
use crate::tars::{Item, docker_archive, tar};

struct Registry {
    process: Child,
    address: String,
}

impl Registry {
    fn start(fixture: &Fixture) -> Self {
        Self::with_settings(fixture, "")
    }

    /// It lets in only the user `author`, with the password `open sesame`.
    fn with_login(fixture: &Fixture) -> Self {
        let users = fixture.write("users", "author:$2b$04$oEUP3WGf4b.KfJpOetgoMOkQO7jIm/.Ksr3vqvhxsq0nA2j8OAdpe\n");
        Self::with_settings(fixture, &format!("auth: {{htpasswd: {{realm: test, path: {}}}}}", users.display()))
    }

    fn with_settings(fixture: &Fixture, more: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let folder = fixture.path(&address.replace(':', "-")).display().to_string();
        let settings = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}}}}}\nhttp: {{addr: '{address}'}}\n{more}"
        );
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(fixture.write("registry.yml", settings)).stdout(Stdio::null()).stderr(Stdio::null());
        let this = Self { process: command.spawn().unwrap(), address };
        wait_until("the registry listens", || TcpStream::connect(&this.address).is_ok());
        this
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
fn image_is_pulled_once_by_name_or_as_a_base() {
    if lacks(&["buildah", "runc", "busybox", "docker-registry"]) {
        return;
    }
    let fixture = Fixture::new();
    // Two, because buildah would reuse the blobs in one instead of compressing them anew.
    let registries = [Registry::start(&fixture), Registry::start(&fixture)];
    let name = |which: usize, tag: &str| format!("{}/team/app:{tag}", registries[which].address);
    let (gzip, zstd, absent) = (name(0, "gzip"), name(1, "zstd"), name(0, "absent"));
    fixture.write(
        "saved.tar",
        docker_archive(&[busybox("1"), tar(&[Item::file(".wh.version", ""), Item::parse("added")])]),
    );
    let push = format!(
        "b='buildah --root {0}/root --runroot {0}/run --storage-driver vfs'; id=$($b pull -q docker-archive:saved.tar)
         $b push --tls-verify=false --format oci --compression-format zstd $id docker://{zstd}
         $b push --tls-verify=false --format v2s2 $id docker://{gzip}",
        fixture.path("pusher").display()
    );
    shell(&fixture.path(""), &push);

    let pulled = fixture.named(&zstd);
    assert!(!pulled.cached);
    assert_eq!(inspect(&pulled.layers, "cat added; test ! -e version"), "added");
    let built = fixture.build("a", &format!("FROM {gzip}\nRUN touch /new"));
    assert_eq!(built.layers[..2], pulled.layers);

    let error = fixture.store.resolve(&Source::Named(absent), &options()).unwrap_err();
    assert!(error.hint().unwrap().contains("sealrun image import") && !error.is_bad_input(), "{error}");
    drop(registries);
    assert!(fixture.named(&gzip).cached);
}

/// Credential helpers of our own: one that has the login, one that has none, and one that fails.
const HELPERS: &str = r#"mkdir bin; cd bin
    echo '[ "$1 $(cat)" = "get $SERVER" ] && echo "{\"Username\": \"author\", \"Secret\": \"open sesame\"}"' > has
    echo 'echo credentials not found in native keychain; exit 1' > lacks
    echo 'echo the keychain is locked; exit 1' > locked
    for name in *; do sed -i '1i #!/bin/sh' $name; chmod +x $name; mv $name docker-credential-$name; done"#;

#[test]
fn pull_uses_the_login_that_a_credential_helper_keeps() {
    if lacks(&["buildah", "runc", "busybox", "docker-registry"]) {
        return;
    }
    let fixture = Fixture::new();
    let registry = Registry::with_login(&fixture);
    let server = &registry.address;
    fixture.write("saved.tar", docker_archive(&[tar(&[Item::parse("private")])]));
    fixture.context("a", &format!("FROM {server}/app:1"));
    let push = format!(
        "b='buildah --root {0}/root --runroot {0}/run --storage-driver vfs'; id=$($b pull -q docker-archive:saved.tar)
         $b push --tls-verify=false --creds 'author:open sesame' $id docker://{server}/app:1
         {HELPERS}",
        fixture.path("pusher").display()
    );
    shell(&fixture.path(""), &push);

    let pull = |config: Value| {
        fixture.write("docker/config.json", config.to_string());
        let _ = fixture.store.remove(&format!("{server}/app:1"));
        let mut command = child::command();
        command.env("PATH", format!("{}:{}", fixture.path("bin").display(), std::env::var("PATH").unwrap()));
        command.env("DOCKER_CONFIG", fixture.path("docker")).env("SERVER", server).env_remove("REGISTRY_AUTH_FILE");
        let output = child::resolving(&mut command, &fixture.path("home"), &fixture.path("a")).output().unwrap();
        if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into_owned()) }
    };
    assert_eq!(pull(json!({"auths": {server: {}}, "credsStore": "has"})), Ok(()));
    assert_eq!(pull(json!({"credsStore": "lacks", "credHelpers": {server: "has"}})), Ok(()));
    assert_eq!(shell(&fixture.path("home"), "grep -rlE 'open sesame|YXV0aG9yOm9wZW4' . || true"), "");
    for (config, complaint) in [
        (json!({"auths": {server: {}}, "credsStore": "lacks"}), "cannot pull"),
        (json!({"auths": {server: {}}, "credsStore": "locked"}), "`docker-credential-locked`: the keychain is locked"),
        (json!({"credHelpers": {server: "absent"}}), "`docker-credential-absent`: it is not installed"),
        (json!({"credsStore": "locked"}), "cannot pull"),
    ] {
        let said = pull(config).unwrap_err();
        assert!(said.contains(complaint), "{said}");
    }
}

#[test]
fn failed_pull_of_the_base_points_to_bootstrap() {
    let error = Error::Pull { name: BASE_IMAGE.into(), output: String::new() };
    assert!(error.hint().unwrap().contains("sealrun image bootstrap"));
}
