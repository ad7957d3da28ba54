//! `cluster/`, which holds a cluster task's manifests and its scripts.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Folder;
use crate::cluster::{Cluster, Scope};
use crate::diagnostic::Location;
use crate::discover::sorted_names;
use crate::text;

const DIR: &str = "cluster";

/// The manifests at the top of a `cluster/` folder, in the order in which they are created.
pub fn manifests(dir: &Path) -> Vec<PathBuf> {
    let is_manifest = |file: &PathBuf| {
        let ending = file.extension().unwrap_or_default();
        file.is_file() && ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known))
    };
    sorted_names(dir).unwrap_or_default().into_iter().map(|name| dir.join(name)).filter(is_manifest).collect()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    api_version: Option<String>,
    kind: Option<String>,
}

/// Whether the objects are valid is left to the API server.
fn check_manifest(text: &str) -> Result<(), String> {
    let text = text.replace("${NAMESPACE}", "namespace").replace("${IMAGE}", "image");
    // kubectl takes JSON objects one after another, which is no YAML.
    let as_json = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<Vec<Option<Object>>, _>>();
    let documents = as_json.or_else(|_| serde_saphyr::from_multiple(&text));
    let documents = documents.map_err(|error| error.without_snippet().to_string())?;
    let objects: Vec<_> = documents.into_iter().flatten().collect();
    match objects.iter().position(|object| object.api_version.is_none() || object.kind.is_none()) {
        Some(index) => Err(format!("its object {} lacks `apiVersion` or `kind`", index + 1)),
        None if objects.is_empty() => Err("it holds no object".into()),
        None => Ok(()),
    }
}

pub(crate) fn read(folder: &Folder<'_>, cluster: Cluster) -> Cluster {
    for meant in [DIR, "cluster/setup.sh", "cluster/cleanup.sh"].map(Path::new) {
        if let Some(found) = folder.misnamed(meant) {
            folder.warn_ignored(&found, meant);
        }
    }
    let dir = folder.path(DIR);
    let files = manifests(&dir);
    for file in &files {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let path = format!("{DIR}/{name}");
        match text::read(folder.home(DIR), &path).map(|text| check_manifest(&text)) {
            Err(error) => folder.problems.add(error),
            Ok(Err(why)) => {
                let error = Location::file(&path).error("bad-manifest", format!("`{path}` is no manifest: {why}"));
                folder
                    .problems
                    .add(error.hint("mend it, or move it to a subfolder, which is left to cluster/setup.sh"));
            }
            Ok(Ok(())) => {}
        }
    }
    if !files.is_empty() && !folder.has_file("cluster/setup.sh") {
        let message = "nothing proves that the manifests have taken effect before the agent starts";
        let hint = "add cluster/setup.sh, which waits for the start state and fails if it does not come";
        folder.problems.add(Location::file(DIR).warning("unproven-start", message).hint(hint));
    }
    if cluster.scope == Scope::Namespace && folder.has("cluster/cleanup.sh") {
        let warning = Location::file("cluster/cleanup.sh").warning("ignored-file", "`cluster/cleanup.sh` is ignored");
        folder.problems.add(warning.hint("remove it; the trial's namespace goes with all that is in it"));
    }
    let context = |(key, dir): (String, PathBuf)| {
        folder.require(dir.join("Dockerfile"), "missing-image", "add it, or name another folder in `builds`");
        (key, folder.path(dir))
    };
    let builds = cluster.builds.into_iter().map(context).collect();
    Cluster { folder: dir.is_dir().then_some(dir), builds, ..cluster }
}
