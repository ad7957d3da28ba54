//! `cluster/`, which holds a cluster task's manifests and its scripts.

use std::path::{Path, PathBuf};

use super::Folder;
use crate::cluster::{Cluster, Scope};
use crate::diagnostic::Place;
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
        if let Err(error) = text::read(folder.root, &format!("{DIR}/{name}")) {
            folder.problems.add(error);
        }
    }
    if !files.is_empty() && !folder.has_file("cluster/setup.sh") {
        let message = "nothing proves that the manifests have taken effect before the agent starts";
        let hint = "add cluster/setup.sh, which waits for the start state and fails if it does not come";
        folder.problems.add(Place::file(DIR).warning("unproven-start", message).hint(hint));
    }
    if cluster.scope == Scope::Namespace && folder.has("cluster/cleanup.sh") {
        let warning = Place::file("cluster/cleanup.sh").warning("ignored-file", "`cluster/cleanup.sh` is ignored");
        folder.problems.add(warning.hint("remove it; the trial's namespace goes with all that is in it"));
    }
    Cluster { folder: dir.is_dir().then_some(dir), ..cluster }
}
