//! The cgroups that hold a node. Its file `cgroups` has a line for each: its controllers, or `unified`, and its folder.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Doing, Result};
use crate::names::random;
use crate::wait::Watch;

const MOUNT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "sealrun-node-";

/// Under version 1 they are below this process's own, so that its limits hold. Version 2 allows no children beside processes.
fn parents() -> Result<Vec<(String, PathBuf)>> {
    let mount = Path::new(MOUNT);
    if let Ok(controllers) = fs::read_to_string(mount.join("cgroup.controllers")) {
        for controller in controllers.split_whitespace() {
            // The kubelet names any that it then lacks.
            let _ = fs::write(mount.join("cgroup.subtree_control"), format!("+{controller}"));
        }
        return Ok(vec![("unified".to_owned(), mount.to_owned())]);
    }
    let parent = |line: &str| {
        let (controllers, path) =
            line.split_once(':')?.1.split_once(':').filter(|(controllers, _)| !controllers.is_empty())?;
        let top = mount.join(controllers.trim_start_matches("name="));
        // Inside a container, the mount may show only the process's own cgroup.
        let own = [top.join(path.trim_start_matches('/')), top].into_iter().find(|folder| folder.is_dir())?;
        Some((controllers.to_owned(), own))
    };
    Ok(fs::read_to_string("/proc/self/cgroup")
        .doing("read this process's cgroups")?
        .lines()
        .filter_map(parent)
        .collect())
}

pub(super) fn make(node: &Path) -> Result<()> {
    let (parents, name) = (parents()?, format!("{PREFIX}{}", random(4)));
    let lines: Vec<_> = parents
        .iter()
        .map(|(controllers, parent)| format!("{controllers} {}\n", parent.join(&name).display()))
        .collect();
    fs::write(node.join("cgroups"), lines.concat()).doing("record the node's cgroups")?;
    for (controllers, parent) in parents {
        let folder = parent.join(&name);
        fs::create_dir(&folder).doing(format_args!("make the cgroup {}", folder.display()))?;
        for file in ["cpuset.cpus", "cpuset.mems"].iter().filter(|_| controllers.contains("cpuset")) {
            fs::read(parent.join(file))
                .and_then(|all| fs::write(folder.join(file), all))
                .doing(format_args!("set {file}"))?;
        }
    }
    Ok(())
}

/// A cgroup can be removed only when empty, so this also waits for the node's processes to end.
pub(super) fn remove(node: &Path) -> Result<()> {
    let listed = fs::read_to_string(node.join("cgroups")).unwrap_or_default();
    let folders = listed.lines().filter_map(|line| Some(Path::new(line.split_once(' ')?.1)));
    let is_ours = |folder: &&Path| {
        folder.starts_with(MOUNT) && folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
    };
    for folder in folders.filter(is_ours) {
        Watch::NONE.until(&format!("the cgroup {} was empty", folder.display()), 120, || Ok(remove_tree(folder)))?;
    }
    Ok(())
}

fn remove_tree(folder: &Path) -> bool {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir()) {
        remove_tree(&entry.path());
    }
    fs::remove_dir(folder).is_ok() || !folder.exists()
}
