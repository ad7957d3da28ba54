//! Drives buildah, and moves images between its storage and ours.
//!
//! Its storage lies inside our store and is only a cache: anything there can be loaded or built again.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sealrun_host::{Log, Program};
use serde_json::json;
use tempfile::TempDir;

use crate::digest::Digest;
use crate::error::{At, Error, Result};
use crate::home::{Area, create_private, read_if_present};
use crate::image::Document;
use crate::job::Job;
use crate::login::helper_login;
use crate::manifest::{Manifest, architecture};
use crate::name::Name;
use crate::{Store, cgroup, ingest, program};

pub(crate) struct Buildah<'a> {
    store: &'a Store,
    job: &'a Job<'a>,
    scratch: TempDir,
    driver: &'static str,
}

impl Drop for Buildah<'_> {
    fn drop(&mut self) {
        cgroup::remove_abandoned(self.scratch.path());
    }
}

impl<'a> Buildah<'a> {
    pub(crate) fn start(store: &'a Store, job: &'a Job<'a>) -> Result<Self> {
        let mut this = Self { store, job, scratch: store.home.temp_dir()?, driver: "overlay" };
        create_private(&this.storage())?;
        // The machine's own storage.conf could add other stores, or mount options that do not suit ours.
        let settings = this.path("storage.conf");
        let text = format!(
            "[storage]\ndriver = \"overlay\"\nrunroot = {}\ngraphroot = {}\n",
            json!(this.path("run").to_string_lossy()),
            json!(this.storage().join("overlay").to_string_lossy())
        );
        fs::write(&settings, text).at("write", &settings)?;
        this.choose_driver()?;
        Ok(this)
    }

    /// overlay where the kernel and the file system allow it, else the slow vfs. Tried once for each store.
    fn choose_driver(&mut self) -> Result<()> {
        let marker = self.storage().join("driver");
        let _claim = self.store.home.claim("driver", self.job)?;
        if let Some(known) = read_if_present(&marker)? {
            self.driver = if known == b"vfs" { "vfs" } else { "overlay" };
            return Ok(());
        }
        if !self.quietly(&["images"])?.succeeded {
            self.driver = "vfs";
            self.must("open its storage", &["images"])?;
        }
        self.store.home.write(&marker, self.driver.as_bytes())
    }

    fn storage(&self) -> PathBuf {
        self.store.home.area(Area::Builder).join(&self.store.ids.tag)
    }

    /// A path in the folder that lasts as long as this builder, and is buildah's working directory.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub(crate) fn command(&self) -> Result<Command> {
        let mut command = program::contained("buildah")?;
        command.arg("--root").arg(self.storage().join(self.driver)).args(["--storage-driver", self.driver]);
        // The run root counts mounts, and ours exist only in this command's namespace.
        command.arg("--runroot").arg(self.path("run")).args(["--cgroup-manager", "cgroupfs"]);
        command.current_dir(self.scratch.path()).env("TMPDIR", self.scratch.path());
        command.env("CONTAINERS_STORAGE_CONF", self.path("storage.conf"));
        command.env_remove("STORAGE_DRIVER").env_remove("STORAGE_OPTS").env_remove("BUILDAH_RUNTIME");
        // buildah refuses to start if this names a folder with no logins in it.
        if std::env::var_os("DOCKER_CONFIG").is_some_and(|folder| !Path::new(&folder).join("config.json").exists()) {
            command.env_remove("DOCKER_CONFIG");
        }
        if let Some((user, group)) = self.store.ids.rootless() {
            // What `buildah unshare` sets, so that it does not try to enter another user namespace.
            command.env("_CONTAINERS_USERNS_CONFIGURED", "done");
            command
                .env("_CONTAINERS_ROOTLESS_UID", user.to_string())
                .env("_CONTAINERS_ROOTLESS_GID", group.to_string());
            command.env("XDG_DATA_HOME", self.storage());
            // The user's own runtime folder holds their registry logins.
            if !std::env::var_os("XDG_RUNTIME_DIR").is_some_and(|folder| Path::new(&folder).is_dir()) {
                command.env("XDG_RUNTIME_DIR", self.scratch.path());
            }
            if self.store.ids.is_single() {
                command.arg(format!("--storage-opt={}.ignore_chown_errors=true", self.driver));
            }
        }
        Ok(command)
    }

    fn quietly(&self, arguments: &[&str]) -> Result<Log> {
        let mut command = self.command()?;
        command.args(arguments);
        self.job.run(command, &|_| {})
    }

    fn must(&self, action: &'static str, arguments: &[&str]) -> Result<()> {
        let Log { succeeded, output } = self.quietly(arguments)?;
        if succeeded { Ok(()) } else { Err(Error::Builder { action, output }) }
    }

    /// Pulls an image and stores its layers.
    pub(crate) fn pull(&self, name: &Name) -> Result<Document> {
        let mut command = self.command()?;
        command.args(["pull", "--policy", "always"]);
        if name.is_on_loopback() {
            // Retries are for flaky networks; here they would only delay the error.
            command.args(["--tls-verify=false", "--retry", "0"]);
        }
        let login = helper_login(name.registry(), self.job.deadline())?;
        if login.is_some() {
            // Its input is a nameless file, so the secret is not left on the disk even if we are killed.
            command.arg("--authfile=/dev/stdin");
        }
        command.arg(format!("docker://{}", name.full()));
        let login = login.unwrap_or_default();
        let buildah = Program::new(&mut command).input(login.as_bytes());
        let Log { succeeded, output } = buildah.log(self.job.deadline(), &|line| self.job.say(line))?;
        let Some(id) = output.lines().rev().find_map(Digest::parse).filter(|_| succeeded) else {
            return Err(Error::Pull { name: name.to_string(), output });
        };
        // `dir:` keeps the configuration byte for byte, and so the id, with Docker's extras such as SHELL.
        self.must("export the image", &["push", "--disable-compression", "--remove-signatures", id.hex(), "dir:out"])?;
        ingest::folder(&self.store.home, &self.path("out/manifest.json"), &self.path("out"), self.job)
    }

    /// Gives buildah a stored image with `env` as its environment, and returns the id that it has there.
    pub(crate) fn load(&self, base: &Document, env: &[String]) -> Result<Digest> {
        const DATE: &str = "2000-01-01T00:00:00Z";
        let mut settings = base.settings.clone();
        settings["Env"] = json!(env);
        // buildah would discard what a step writes in them. The caller gives them back to the result.
        if let Some(settings) = settings.as_object_mut() {
            settings.remove("Volumes");
        }
        // buildah's layer cache compares histories and not settings, so the history has to tell settings apart.
        let step = json!({ "created": DATE, "created_by": Digest::of(settings.to_string()) });
        let config = json!({
            "architecture": architecture(), "os": "linux", "created": DATE, "config": settings,
            "rootfs": { "type": "layers", "diff_ids": base.layers }, "history": vec![step; base.layers.len()],
        })
        .to_string();
        let id = Digest::of(&config);
        let _claim = self.store.home.claim(&format!("load {id}"), self.job)?;
        let marker = self.storage().join(format!("loaded-{}", id.hex()));
        if marker.exists() {
            return Ok(id);
        }

        let folder = self.path(id.short());
        let sizes = self.link_blobs(&base.layers, &folder)?;
        let describe = |kind: &str, digest: &Digest, size: u64| json!({ "mediaType": format!("application/vnd.docker.{kind}"), "digest": digest, "size": size });
        let layers = base.layers.iter().zip(sizes).map(|(layer, size)| describe("image.rootfs.diff.tar", layer, size));
        let manifest = json!({
            "schemaVersion": 2, "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
            "config": describe("container.image.v1+json", &id, config.len() as u64), "layers": layers.collect::<Vec<_>>(),
        });
        fs::write(folder.join(id.hex()), config).at("write in", &folder)?;
        fs::write(folder.join("manifest.json"), manifest.to_string()).at("write in", &folder)?;
        self.must("load a base image", &["pull", "--quiet", &format!("dir:{}", id.short())])?;
        self.store.home.write(&marker, b"")?;
        Ok(id)
    }

    /// Stores the layers of an image that buildah has built. It skips writing those that are `known`.
    pub(crate) fn export(&self, id: &Digest, known: &[Digest]) -> Result<Document> {
        let blobs = self.path("out/blobs/sha256");
        self.link_blobs(known, &blobs)?;
        self.must("export the image", &["push", "--disable-compression", id.hex(), "oci:out"])?;
        let index = self.path("out/index.json");
        let index: Manifest = ingest::json(&fs::read(&index).at("read", &index)?, "buildah's index")?;
        let image = index.manifests.first().ok_or_else(|| Error::BadImage("buildah exported nothing".into()))?;
        ingest::folder(&self.store.home, &blobs.join(image.digest.hex()), &blobs, self.job)
    }

    /// Links blobs into a folder, and returns their sizes.
    fn link_blobs(&self, layers: &[Digest], folder: &Path) -> Result<Vec<u64>> {
        create_private(folder)?;
        let link = |layer: &Digest| {
            let (blob, link) = (self.store.home.path(Area::Blobs, layer), folder.join(layer.hex()));
            if !link.exists() {
                fs::hard_link(&blob, &link).at("link", &blob)?;
            }
            Ok(fs::metadata(&blob).at("read", &blob)?.len())
        };
        layers.iter().map(link).collect()
    }
}
