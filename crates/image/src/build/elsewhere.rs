//! A build by a [`Builder`]. It gets the same inputs as buildah would, and its result is as free of the host's settings.

use std::collections::BTreeMap;

use super::Inputs;
use super::host::{HostSettings, MOUNT};
use crate::builder::{self, Build, Builder, StoredImage};
use crate::digest::Digest;
use crate::error::{At, Result};
use crate::image::Document;
use crate::job::Job;
use crate::name::Name;
use crate::store::Store;

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "ftp_proxy", "no_proxy"];

/// Returns the image, and the digest of the context as it was copied.
pub(super) fn build(store: &Store, builder: &dyn Builder, inputs: &Inputs, job: &Job) -> Result<(Document, Digest)> {
    let scratch = store.home.temp_dir()?;
    let context = scratch.path().join("context");
    let copied = inputs.context.digest(Some(&context), job)?;
    let lend = |image: &StoredImage| job.pass_on(|options| builder.lend(image, options));
    let names =
        inputs.bases.iter().map(|base| lend(&StoredImage::of(&store.home, base))).collect::<Result<Vec<_>>>()?;

    let folder = builder.can_mount().then(|| scratch.path().join("host"));
    let host = HostSettings::gather(&inputs.dockerfile, folder.as_deref())?;
    let tar = scratch.path().join("host.tar");
    let mount = if host.pack(&tar).at("write", &tar)? {
        format!(" --mount=type=bind,from={},target={MOUNT}", lend(&StoredImage::of_tar(&tar)?)?)
    } else {
        String::new()
    };
    // Arguments reach the steps, and leave no trace but in the history, which is dropped.
    let own: Vec<String> = inputs.bases.iter().flat_map(Document::env).collect();
    let lent = host.added_to(own.clone()).split_off(own.len());
    let mut arguments: BTreeMap<String, String> = lent
        .iter()
        .filter_map(|entry| entry.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let declarations = arguments.keys().fold(String::new(), |text, name| text + "ARG " + name + "\n");
    let proxies = PROXY_VARIABLES.into_iter().flat_map(|name| [name.to_owned(), name.to_uppercase()]);
    arguments.extend(proxies.filter_map(|name| std::env::var(&name).ok().map(|value| (name, value))));
    arguments.extend(inputs.arguments.clone());

    let dockerfile = inputs.dockerfile.rewritten(&names, &declarations, &mount);
    let build = Build {
        dockerfile: &dockerfile,
        context: &context,
        arguments: &arguments,
        target: inputs.target,
        shown: inputs.folder,
    };
    // People know their bases by name.
    let readable = |text: &str| {
        let bases = names.iter().zip(inputs.dockerfile.images());
        let text = if mount.is_empty() { text.into() } else { text.replace(&mount, "") };
        bases.fold(text, |text, (lent, name)| text.replace(lent, &name.to_string()))
    };
    let built = builder::receive(&store.home, &Name::parse("built")?, job, |archive, options| {
        let progress = |line: &str| (options.progress)(&readable(line));
        builder.build(&build, archive, &crate::Options { progress: &progress, ..*options })
    });
    let built = built.map_err(|error| error.with_output(readable))?;
    Ok((Document::new(built.settings, built.layers), copied))
}
