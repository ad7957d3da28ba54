//! Builds a Dockerfile, unless the same inputs have been built before.
//!
//! The inputs are the Dockerfile, the context and the ids of the base images. buildah is given a copy of the context
//! and bases by id, so it builds exactly what the key describes and never looks at a registry.

mod choice;
mod context;
mod dockerfile;
mod elsewhere;
mod host;
mod ignore;
mod stage;
mod syntax;
mod variables;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use sealrun_host::{Log, require_program};
use serde_json::json;

pub use self::choice::Obstacle;
use self::context::Context;
use self::dockerfile::{Dockerfile, EMPTY_CONTEXT};
use self::host::HostSettings;
pub use self::syntax::Syntax;
use crate::buildah::Buildah;
use crate::builder::Builder;
use crate::cgroup::RUNTIME_STATE;
use crate::digest::Digest;
use crate::error::{At, Error, Result};
use crate::home::create_private;
use crate::image::{Document, Image};
use crate::job::Job;
use crate::store::{Found, Store};

/// What to build.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipe {
    pub context: PathBuf,
    pub dockerfile: PathBuf,
    pub arguments: BTreeMap<String, String>,
    /// The stage to stop at.
    pub target: Option<String>,
}

impl Recipe {
    /// The `Dockerfile` in this folder.
    pub fn plain(folder: &Path) -> Self {
        Self { context: folder.into(), dockerfile: folder.join("Dockerfile"), arguments: BTreeMap::new(), target: None }
    }
}

struct Inputs<'a> {
    arguments: &'a BTreeMap<String, String>,
    target: Option<&'a str>,
    folder: &'a Path,
    dockerfile: Dockerfile,
    context: Context<'a>,
    /// One for each of the Dockerfile's images, in order.
    bases: Vec<Document>,
}

impl Inputs<'_> {
    fn key(&self, context: &Digest) -> Digest {
        let bases: Vec<_> = self.bases.iter().map(Document::id).collect();
        let mut inputs = vec![json!("build 1"), json!(self.dockerfile.text), json!(context), json!(bases)];
        inputs.extend(self.settings());
        Digest::of(json!(inputs).to_string())
    }

    fn settings(&self) -> Option<serde_json::Value> {
        (!self.arguments.is_empty() || self.target.is_some()).then(|| json!([self.arguments, self.target]))
    }
}

/// Finds the image or builds it, and unpacks it.
pub(crate) fn image(store: &Store, recipe: &Recipe, job: &Job) -> Result<Image> {
    let Recipe { context, arguments, target, .. } = recipe;
    let folder = &context.canonicalize().at("read", context)?;
    let name = recipe.dockerfile.strip_prefix(context).unwrap_or(&recipe.dockerfile);
    let file = folder.join(name);
    let dockerfile = Dockerfile::read(&file, arguments)?;
    let bases = dockerfile.images().map(|name| Ok(store.find_or_pull(name, job)?.document)).collect::<Result<_>>()?;
    let context = Context::open(folder, &file)?;
    let inputs = Inputs { arguments, target: target.as_deref(), folder, dockerfile, context, bases };
    // Several images may come from one folder, and each keeps its latest build.
    let is_plain = name == Path::new("Dockerfile") && inputs.settings().is_none();
    let role = if is_plain { String::new() } else { json!([name.to_string_lossy(), inputs.settings()]).to_string() };
    let image = store.unpacked(&find_or_build(store, &inputs, &role, job)?, job)?;
    Ok(Image { health_check: inputs.dockerfile.stage(inputs.target).health_check(&inputs.bases), ..image })
}

fn find_or_build(store: &Store, inputs: &Inputs, role: &str, job: &Job) -> Result<Found> {
    let folder = inputs.folder;
    let key = inputs.key(&inputs.context.digest(None, job)?);
    let stored = || -> Result<Option<Found>> {
        let Some(document) = store.home.built(&key)?.filter(|_| !job.no_cache()) else { return Ok(None) };
        store.home.set_latest(folder, role, &key)?;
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
    let (document, copied) = make(store, inputs, job)?;
    // The folder may have been edited since it was read, so the result is filed under what was copied.
    let key = inputs.key(&copied);
    store.home.add_document(&document, job)?;
    store.home.set_built(&key, folder, document.id())?;
    store.home.set_latest(folder, role, &key)?;
    Ok(Found { document, cached: false })
}

/// Builds the Dockerfile in `context` with `base` for every image that it names. Errors speak of `shown`.
pub(crate) fn on_base(store: &Store, context: &Path, base: &Document, shown: &Path, job: &Job) -> Result<Document> {
    let Recipe { dockerfile: file, arguments, .. } = &Recipe::plain(context);
    let dockerfile = Dockerfile::read(file, arguments)?;
    let bases = dockerfile.images().map(|_| base.clone()).collect();
    let context = Context::open(context, file)?;
    Ok(make(store, &Inputs { arguments, target: None, folder: shown, dockerfile, context, bases }, job)?.0)
}

/// Returns the image, and the digest of the context that it was built from.
fn make(store: &Store, inputs: &Inputs, job: &Job) -> Result<(Document, Digest)> {
    let (tool, obstacles) = choice::choose(store, inputs, job)?;
    let (document, copied) = tool.build(store, inputs, job).map_err(|error| match error {
        Error::Build { context, output } if !obstacles.is_empty() => {
            Error::UnknownSyntax { context, output, obstacles }
        }
        other => other,
    })?;
    let document = document.with_stand_ins(inputs.bases.iter().flat_map(Document::stand_ins));
    Ok((if inputs.bases.iter().any(Document::is_private) { document.into_private() } else { document }, copied))
}

/// What carries a build out.
#[derive(Clone, Copy)]
enum Tool<'a> {
    Buildah,
    Other(&'a dyn Builder),
}

impl Tool<'_> {
    fn name(self) -> &'static str {
        match self {
            Self::Buildah => "buildah",
            Self::Other(_) => "Docker",
        }
    }

    /// Returns the image, and the digest of the context as it was copied.
    fn build(self, store: &Store, inputs: &Inputs, job: &Job) -> Result<(Document, Digest)> {
        if let Self::Other(builder) = self {
            return elsewhere::build(store, builder, inputs, job);
        }
        require_program("runc")?;
        let buildah = Buildah::start(store, job)?;
        let copied = inputs.context.digest(Some(&buildah.path("context")), job)?;
        Ok((build_with_buildah(store, &buildah, inputs, &inputs.key(&copied), job)?, copied))
    }
}

fn build_with_buildah(store: &Store, buildah: &Buildah, inputs: &Inputs, key: &Digest, job: &Job) -> Result<Document> {
    let Inputs { folder, dockerfile, bases, .. } = inputs;
    let host = HostSettings::gather(dockerfile, Some(&buildah.path("host")))?;
    let ids = bases.iter().map(|base| buildah.load(base, &host.added_to(base.env()))).collect::<Result<Vec<_>>>()?;
    for (name, text) in [("Dockerfile", dockerfile.pinned(&ids, bases, key)), ("ignore-nothing", String::new())] {
        fs::write(buildah.path(name), text).at("write", &buildah.path(name))?;
    }

    let mut command = buildah.command()?;
    command.args(["build", "--runtime", "runc", "--format", "docker", "--network", "host", "--pull-never"]);
    command.args(["--layers", "--force-rm", "--identity-label=false", "--iidfile", "id"]);
    command.args(["--isolation", if store.ids.rootless().is_some() { "rootless" } else { "oci" }]);
    // If we are killed, runc's state is then among what gc removes.
    command.arg(format!("--runtime-flag=root={}", buildah.path(RUNTIME_STATE).display()));
    command.arg("--file").arg(buildah.path("Dockerfile")).arg("--ignorefile").arg(buildah.path("ignore-nothing"));
    create_private(&buildah.path(EMPTY_CONTEXT))?;
    command.arg(format!("--build-context={EMPTY_CONTEXT}={}", buildah.path(EMPTY_CONTEXT).display()));
    command.args(inputs.arguments.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
    command.args(inputs.target.map(|stage| format!("--target={}", stage.to_lowercase())));
    if job.no_cache() {
        command.arg("--no-cache");
    }
    command.args(host.volume()).arg(buildah.path("context"));

    // People know their bases by name.
    let readable = |text: &str| {
        let names = ids.iter().zip(dockerfile.images());
        names.fold(text.to_owned(), |text, (id, name)| text.replace(id.hex(), &name.to_string()))
    };
    let Log { succeeded, output } = job.run(command, &|line| job.say(&readable(line)))?;
    if !succeeded {
        return Err(Error::Build { context: folder.to_path_buf(), output: readable(&output) });
    }

    let id = fs::read_to_string(buildah.path("id")).at("read", &buildah.path("id"))?;
    let id = Digest::parse(id.trim()).ok_or(Error::Builder { action: "name the image", output })?;
    let known: Vec<_> = bases.iter().flat_map(|base| base.layers.clone()).collect();
    let mut built = buildah.export(&id, &known)?;
    built.settings["Env"] = json!(host.removed_from(built.env(), bases));
    let inherited = dockerfile.stage(None).setting("Volumes", bases).and_then(serde_json::Value::as_object);
    for volume in inherited.into_iter().flat_map(serde_json::Map::keys) {
        built.settings["Volumes"][volume] = json!({});
    }
    Ok(Document::new(built.settings, built.layers))
}
