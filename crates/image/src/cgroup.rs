//! Removes the empty cgroups of a build that was killed before runc could tidy up.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::home::children;

/// Where, in a builder's temporary folder, runc keeps its state.
pub(crate) const RUNTIME_STATE: &str = "runc";

/// Best effort: the kernel refuses to remove a cgroup that is in use, and one that stays does little harm.
pub(crate) fn remove_abandoned(scratch: &Path) {
    for container in children(&scratch.join(RUNTIME_STATE)).unwrap_or_default() {
        let state = fs::read(container.join("state.json")).unwrap_or_default();
        let state: Value = serde_json::from_slice(&state).unwrap_or_default();
        let paths = state["cgroup_paths"].as_object().into_iter().flat_map(|paths| paths.values());
        for path in paths.filter_map(Value::as_str).map(Path::new) {
            if path.file_name() == container.file_name() {
                let _ = fs::remove_dir(path);
            }
        }
    }
}
