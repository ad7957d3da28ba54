//! The files that a task is made of, within its folder and outside it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use sealrun_task::{APP_FILE, EnvValue};

/// The kernel's limit on links in one path.
const MAX_LINKS: usize = 40;

/// Every path is absolute, and has no link before its last part.
#[derive(Default)]
pub(super) struct Inputs {
    /// Files, and folders with all that is in them.
    pub(super) trees: BTreeSet<PathBuf>,
    /// Paths that count without what is under them, such as a link on the way to a file.
    pub(super) entries: BTreeSet<PathBuf>,
}

impl Inputs {
    /// With the task's real path. The task need not load, since the change may be what broke it.
    pub(super) fn of_task(dir: &Path) -> (PathBuf, Self) {
        let mut inputs = Self::default();
        let real = inputs.add(dir);
        // The search does not enter a task, so removing one brings to light those within it.
        inputs.entries.extend(real.ancestors().map(|outer| outer.join("task.toml")));
        let owner = sealrun_task::task_of_version(&real).map(|owner| inputs.add(&owner));
        let named = owner.iter().chain([&real]).filter_map(|dir| Some((dir, sealrun_task::app_named_by(dir)?)));
        for (dir, app) in named {
            let app = inputs.follow(&dir.join(app));
            let file = inputs.add(&if app.is_dir() { app.join(APP_FILE) } else { app });
            // Only a checkout's commits are used. If it is a submodule, its entry tells when they move.
            if let Ok(EnvValue::Literal(checkout)) = sealrun_task::load_app(&file).map(|app| app.checkout) {
                let checkout = inputs.follow(&file.with_file_name(checkout));
                inputs.entries.insert(checkout);
            }
        }
        (real, inputs)
    }

    /// Adds a file or folder, and all that its links and Compose files lead to. Returns its real path.
    pub(super) fn add(&mut self, path: &Path) -> PathBuf {
        let top = self.follow(path);
        let mut pending = vec![top.clone()];
        while let Some(tree) = pending.pop() {
            if self.trees.iter().any(|known| tree.starts_with(known)) {
                continue;
            }
            self.trees.insert(tree.clone());
            // A link in a build context may name a place in the image, such as `/usr`, which is not ours to walk.
            if tree == top || tree.ancestors().any(|folder| folder.join(".git").exists()) {
                pending.extend(leads(tree).iter().map(|lead| self.follow(lead)));
            }
        }
        top
    }

    /// Resolves an absolute path as far as it exists, and keeps each link that it crosses.
    pub(super) fn follow(&mut self, path: &Path) -> PathBuf {
        let (mut real, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
        loop {
            let mut parts = rest.components();
            match parts.next() {
                None => return real,
                Some(Component::ParentDir) => drop(real.pop()),
                Some(Component::CurDir) => {}
                Some(part) => real.push(part),
            }
            rest = parts.collect();
            if let Some(target) = fs::read_link(&real).ok().filter(|_| links < MAX_LINKS) {
                self.entries.insert(real.clone());
                real.pop();
                (rest, links) = (target.join(rest), links + 1);
            }
        }
    }
}

/// The links under a path, and the paths in its Compose files that climb out of their folder.
fn leads(tree: PathBuf) -> Vec<PathBuf> {
    let (mut found, mut pending) = (Vec::new(), vec![tree]);
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.contains("compose") && name.ends_with("ml") && path.is_file() {
            let text = sealrun_task::read_text(&path).unwrap_or_default();
            let words = text.split(|c: char| c.is_whitespace() || "\"':,=[]{}".contains(c));
            found.extend(words.filter(|word| word.contains("../")).map(|word| path.with_file_name(word)));
        }
        if metadata.is_symlink() {
            found.push(path);
        } else if metadata.is_dir() && name != ".git" {
            pending.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    found
}
