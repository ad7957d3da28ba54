//! Builds a Dockerfile, unless the same inputs have been built before.
//!
//! The inputs are the Dockerfile, the context and the ids of the base images. buildah is given a copy of the context
//! and bases by id, so it builds exactly what the key describes and never looks at a registry.

mod context;
mod dockerfile;
mod host;
mod ignore;
mod variables;

use std::fs;
use std::path::Path;

use serde_json::json;

use self::context::Context;
use self::dockerfile::Dockerfile;
use self::host::HostSettings;
use crate::buildah::Buildah;
use crate::cgroup::RUNTIME_STATE;
use crate::digest::Digest;
use crate::error::{At, Error, Result};
use crate::image::Document;
use crate::job::Job;
use crate::program::{self, Outcome};
use crate::store::{Found, Store};

struct Inputs<'a> {
    folder: &'a Path,
    dockerfile: Dockerfile,
    context: Context<'a>,
    /// One for each of the Dockerfile's images, in order.
    bases: Vec<Document>,
}

impl Inputs<'_> {
    fn key(&self, context: &Digest) -> Digest {
        let bases: Vec<_> = self.bases.iter().map(Document::id).collect();
        Digest::of(json!(["build 1", self.dockerfile.text, context, bases]).to_string())
    }
}

pub(crate) fn find_or_build(store: &Store, folder: &Path, job: &Job) -> Result<Found> {
    let folder = &folder.canonicalize().at("read", folder)?;
    let dockerfile = Dockerfile::read(&folder.join("Dockerfile"))?;
    let bases = dockerfile.images().map(|name| Ok(store.find_or_pull(name, job)?.document)).collect::<Result<_>>()?;
    let inputs = Inputs { folder, dockerfile, context: Context::open(folder)?, bases };

    let key = inputs.key(&inputs.context.digest(None, job)?);
    let stored = || -> Result<Option<Found>> {
        let Some(document) = store.home.built(&key)?.filter(|_| !job.no_cache()) else { return Ok(None) };
        store.home.set_latest(folder, "", &key)?;
        Ok(Some(Found { document, cached: true }))
    };
    if let Some(found) = stored()? {
        return Ok(found);
    }
    let _claim = store.home.claim(&format!("build {key}"), job)?;
    if let Some(found) = stored()? {
        return Ok(found);
    }

    job.say(&format!("building {}", folder.display()));
    program::require("runc")?;
    let buildah = Buildah::start(store, job)?;
    // The folder may have been edited since it was read, so the result is filed under what was copied.
    let key = inputs.key(&inputs.context.digest(Some(&buildah.path("context")), job)?);
    let document = build(store, &buildah, &inputs, job)?;
    store.home.add_document(&document, job)?;
    store.home.set_built(&key, folder, document.id())?;
    store.home.set_latest(folder, "", &key)?;
    Ok(Found { document, cached: false })
}

/// Builds the Dockerfile in `context` with `base` for every image that it names. Errors speak of `shown`.
pub(crate) fn on_base(store: &Store, context: &Path, base: &Document, shown: &Path, job: &Job) -> Result<Document> {
    let dockerfile = Dockerfile::read(&context.join("Dockerfile"))?;
    let bases = dockerfile.images().map(|_| base.clone()).collect();
    let inputs = Inputs { folder: shown, dockerfile, context: Context::open(context)?, bases };
    program::require("runc")?;
    let buildah = Buildah::start(store, job)?;
    inputs.context.digest(Some(&buildah.path("context")), job)?;
    build(store, &buildah, &inputs, job)
}

fn build(store: &Store, buildah: &Buildah, inputs: &Inputs, job: &Job) -> Result<Document> {
    let Inputs { folder, dockerfile, bases, .. } = inputs;
    let host = HostSettings::gather(dockerfile, &buildah.path("host"))?;
    let ids = bases.iter().map(|base| buildah.load(base, &host.added_to(base.env()))).collect::<Result<Vec<_>>>()?;
    for (name, text) in [("Dockerfile", dockerfile.pinned(&ids)), ("ignore-nothing", String::new())] {
        fs::write(buildah.path(name), text).at("write", &buildah.path(name))?;
    }

    let mut command = buildah.command()?;
    command.args(["build", "--runtime", "runc", "--format", "docker", "--network", "host", "--pull-never"]);
    command.args(["--layers", "--force-rm", "--identity-label=false", "--iidfile", "id"]);
    command.args(["--isolation", if store.ids.rootless().is_some() { "rootless" } else { "oci" }]);
    // If we are killed, runc's state is then among what gc removes.
    command.arg(format!("--runtime-flag=root={}", buildah.path(RUNTIME_STATE).display()));
    command.arg("--file").arg(buildah.path("Dockerfile")).arg("--ignorefile").arg(buildah.path("ignore-nothing"));
    command.args(host.volume()).args(job.no_cache().then_some("--no-cache")).arg(buildah.path("context"));

    // People know their bases by name.
    let readable = |text: &str| {
        let names = ids.iter().zip(dockerfile.images());
        names.fold(text.to_owned(), |text, (id, name)| text.replace(id.hex(), &name.to_string()))
    };
    let Outcome { succeeded, output } = program::run(command, job, &|line| job.say(&readable(line)))?;
    if !succeeded {
        // A buildah that knows heredocs takes their lines for part of the step; an older one, for instructions.
        let heredoc_rejected = dockerfile.has_heredoc && !knows_heredocs(buildah, job)?;
        return Err(Error::Build { context: folder.to_path_buf(), output: readable(&output), heredoc_rejected });
    }

    let id = fs::read_to_string(buildah.path("id")).at("read", &buildah.path("id"))?;
    let id = Digest::parse(id.trim()).ok_or(Error::Builder { action: "name the image", output })?;
    let known: Vec<_> = bases.iter().flat_map(|base| base.layers.clone()).collect();
    let mut built = buildah.export(&id, &known)?;
    built.settings["Env"] = json!(host.removed_from(built.env(), bases));
    Ok(Document::new(built.settings, built.layers).with_stand_ins(bases.iter().flat_map(Document::stand_ins)))
}

fn knows_heredocs(buildah: &Buildah, job: &Job) -> Result<bool> {
    let mut command = buildah.command()?;
    command.arg("--version");
    let output = program::run(command, job, &|_| {})?.output;
    let version = output.split_whitespace().nth(2).unwrap_or_default();
    Ok(version.split('.').map_while(|part| part.parse::<u32>().ok()).ge([1, 33]))
}
