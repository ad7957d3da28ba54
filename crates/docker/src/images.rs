//! Moving images between sealrun's store and the engine, and building and pulling for the store.

use std::fs::{self, File};
use std::io::{self, Read, Write};

use sealrun_http::escape;
use sealrun_image::{Build, Builder, Depot, Image, Options, Store, StoredImage};
use serde_json::Value;

use crate::engine::{Docker, lock};
use crate::error::{Error, Result};
use crate::program::{self, Clock};

/// No registry can have these names, so nothing is ever pulled in place of them.
const REGISTRY: &str = "sealrun.invalid";

impl Docker {
    /// Loads the image unless the engine has it, and returns its name there.
    pub(crate) fn load(&self, image: &StoredImage, clock: &Clock<'_>) -> Result<String> {
        let name = format!("{}:{}", self.repository(), image.id.trim_start_matches("sha256:"));
        if lock(&self.0.loaded).contains(&name) {
            return Ok(name);
        }
        if !self.has_image(&name)? {
            (clock.options.progress)(&format!("loading {} into Docker", &image.id[..19]));
            let image = without_volumes(image);
            // An engine often has all the layers, from building them, or all but the top one. It says so if not.
            let count = image.layers.len();
            let send = |skipped| self.send(&image, &name, skipped, clock);
            let mut attempts = [count, count.saturating_sub(1)].into_iter().filter(|skipped| *skipped > 0);
            if !attempts.any(|skipped| send(skipped).is_ok()) {
                send(0)?;
            }
        }
        lock(&self.0.loaded).insert(name.clone());
        Ok(name)
    }

    /// The name of an image with no files, which is all that the guest needs.
    pub fn empty_image(&self) -> Result<String, Error> {
        // A tar ends with two blocks of zeros.
        let tar = tempfile::NamedTempFile::new().and_then(|mut tar| tar.write_all(&[0; 1024]).map(|()| tar));
        let tar = tar.map_err(Error::io("write in", &std::env::temp_dir()))?;
        self.load(&StoredImage::of_tar(tar.path())?, &Clock::start(&Options::default()))
    }

    /// Each home has its own, so that none removes an image that another is about to use.
    fn repository(&self) -> String {
        format!("{REGISTRY}/{}", self.0.home_id)
    }

    fn send(&self, image: &StoredImage, name: &str, skipped: usize, clock: &Clock<'_>) -> Result<()> {
        let api = &self.0.api;
        let fill = |body: &mut dyn Write| image.write_archive(name, skipped, &mut Timed(body, clock));
        let answer = api.upload("load an image", ("POST", "/images/load?quiet=1"), fill);
        clock.check()?;
        for report in serde_json::Deserializer::from_reader(io::BufReader::new(answer?)).into_iter::<Value>() {
            let report = report.map_err(|error| api.unreachable(error.into()))?;
            if let Some(message) = report["errorDetail"]["message"].as_str().or(report["error"].as_str()) {
                return Err(Error::Engine { action: "load an image".into(), status: 500, message: message.into() });
            }
        }
        Ok(())
    }

    fn has_image(&self, name: &str) -> Result<bool> {
        match self.0.api.get("look for an image", &format!("/images/{name}/json")) {
            Err(error) if error.has_status(404) => Ok(false),
            found => found.map(|_| true),
        }
    }

    fn save(&self, name: &str, archive: &mut File, clock: &Clock<'_>) -> Result<()> {
        let mut answer = self.0.api.download("save an image", &format!("/images/get?names={}", escape(name)))?;
        let mut buffer = vec![0; 256 << 10];
        loop {
            clock.check()?;
            match answer.read(&mut buffer).map_err(|cause| self.0.api.unreachable(cause))? {
                0 => return Ok(()),
                count => archive.write_all(&buffer[..count]).map_err(Error::io("store", name.as_ref()))?,
            }
        }
    }

    /// Whether builds use `BuildKit`. Since version 23 the `docker` program needs its buildx plug-in for that.
    pub fn has_buildkit(&self) -> bool {
        let ask = |arguments| program::output(self.0.api.endpoint.program(), arguments);
        *self.0.has_buildkit.get_or_init(|| {
            ask(&["buildx", "version"]).is_some()
                || ask(&["--version"]).is_some_and(|text| text.contains("version 20."))
        })
    }

    /// Removes the engine's copies of stored images, but for those whose ids are in `kept` and those in use. Returns how
    /// many went. A copy that is needed again is loaded again.
    pub fn remove_images(&self, kept: &[String]) -> Result<usize, Error> {
        let mut removed = 0;
        for image in self.0.api.list("/images/json?", "reference", &format!("{}:*", self.repository()))? {
            for name in image["RepoTags"].as_array().into_iter().flatten().filter_map(Value::as_str) {
                let Some(id) = name.strip_prefix(&self.repository()) else { continue };
                if !kept.contains(&format!("sha256{id}")) {
                    removed += usize::from(self.0.api.delete("remove an image", &format!("/images/{name}")).is_ok());
                }
            }
        }
        Ok(removed)
    }

    /// The name of the image that a build makes, until it is in the store.
    pub(crate) fn build_name(owned: &str) -> String {
        format!("{REGISTRY}/build:{owned}")
    }
}

/// A `VOLUME` would put part of a sandbox's files on another file system, which `local` does not.
fn without_volumes(image: &StoredImage) -> StoredImage {
    let mut config: Value = serde_json::from_slice(&image.config).unwrap_or_default();
    let had = config.get_mut("config").and_then(Value::as_object_mut).and_then(|settings| settings.remove("Volumes"));
    StoredImage { config: had.map_or_else(|| image.config.clone(), |_| config.to_string().into()), ..image.clone() }
}

struct Timed<'a>(&'a mut dyn Write, &'a Clock<'a>);

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.check().map_err(io::Error::other)?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Depot for Docker {
    fn deliver(&self, _: &Store, image: &Image, options: &Options) -> Result<String, sealrun_image::Error> {
        self.lend(image.stored(), options)
    }
}

impl Builder for Docker {
    fn can_mount(&self) -> bool {
        self.has_buildkit()
    }

    fn lend(&self, image: &StoredImage, options: &Options<'_>) -> Result<String, sealrun_image::Error> {
        Ok(self.load(image, &Clock::start(options))?)
    }

    /// An image that the engine already has under this name is taken as it is.
    fn pull(&self, name: &str, archive: &mut File, options: &Options<'_>) -> Result<(), sealrun_image::Error> {
        let clock = Clock::start(options);
        if !self.has_image(name)? {
            let mut command = self.0.api.endpoint.program();
            command.args(["pull", "--", name]);
            program::run(command, &clock)?
                .map_err(|output| sealrun_image::Error::Pull { name: name.into(), output })?;
        }
        Ok(self.save(name, archive, &clock)?)
    }

    fn build(&self, build: &Build<'_>, archive: &mut File, options: &Options<'_>) -> Result<(), sealrun_image::Error> {
        let (clock, name) = (Clock::start(options), Self::build_name(&self.0.owner.name()));
        let file = build.context.with_file_name("Dockerfile");
        for (path, text) in [(&file, build.dockerfile), (&file.with_extension("dockerignore"), "# Nothing.\n")] {
            fs::write(path, text).map_err(Error::io("write", path))?;
        }
        let mut command = self.0.api.endpoint.program();
        command.env("DOCKER_BUILDKIT", if self.has_buildkit() { "1" } else { "0" });
        command
            .env("BUILDKIT_PROGRESS", "plain")
            .env("BUILDX_NO_DEFAULT_ATTESTATIONS", "1")
            .env("BUILDX_GIT_INFO", "0");
        command
            .args(["build", "--network=host", "--force-rm", "--tag", &name])
            .args(options.no_cache.then_some("--no-cache"));
        command.args(build.arguments.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
        command.args(build.target.map(|stage| format!("--target={}", stage.to_lowercase())));
        command.arg("--file").arg(file).arg(build.context);
        program::run(command, &clock)?.map_err(|mut output| {
            if !self.has_buildkit() {
                output += "\nThis was Docker's old builder, with no heredocs, mounts or CA bundle: install buildx.";
            }
            sealrun_image::Error::Build { context: build.shown.into(), output }
        })?;
        // The name stays until this process ends, so that the engine keeps the layers that it will be asked to run.
        Ok(self.save(&name, archive, &clock)?)
    }
}
