//! Pulling from a real registry on loopback.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use sealrun_image::{BASE_IMAGE, Error, Source};

use crate::fixture::{Fixture, busybox, inspect, lacks, options, shell, wait_until};
use crate::tars::{Item, docker_archive, tar};

struct Registry {
    process: Child,
    address: String,
}

impl Registry {
    fn start(fixture: &Fixture) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let folder = fixture.path(&address.replace(':', "-")).display().to_string();
        let settings =
            format!("version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}}}}}\nhttp: {{addr: '{address}'}}");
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

#[test]
fn failed_pull_of_the_base_points_to_bootstrap() {
    let error = Error::Pull { name: BASE_IMAGE.into(), output: String::new() };
    assert!(error.hint().unwrap().contains("sealrun image bootstrap"));
}
