//! The image of a repository task: the layers that the app's tasks share, then the task's own repository.
//!
//! No shared layer can hold the fixed code unless a package brings it: `install` sees only lock files, and of the
//! database step, which sees a whole tree, only the data is kept. The leak scan then searches every layer all the same.

mod archive;
mod inspect;
mod recipe;
mod seal;
mod snapshot;

use std::fs;
use std::path::Path;

use sealrun_image::{Depot, Filing, Image, Options, Source, Store};
use sealrun_sandbox::{Backend, Cancel};
use sealrun_task::{APP_FOLDER, App, Patterns, Task};
use serde_json::json;

use self::archive::Archive;
pub use self::recipe::containerfile;
use self::seal::{FixedFile, search_image};
use crate::Error;
use crate::checkout::{Checkout, Mode, Tree, changes};
use crate::revisions::Revisions;
use crate::roles::{FileRole, FileRoles};

/// Room for what the app's commands install, beside the copies of the tree that a build makes.
const INSTALL_BYTES: u64 = 1 << 30;
const COPIES: u64 = 8;
const MAX_FIXED_FILES: usize = 500;
const MAX_SKIPPED_SHOWN: usize = 5;

/// What it takes to make an app's image. The back end is needed only to look inside one.
#[derive(Clone, Copy)]
pub struct Builder<'a> {
    pub store: &'a Store,
    pub depot: &'a dyn Depot,
    pub backend: &'a Backend,
    pub cancel: &'a Cancel,
}

struct Build<'a> {
    builder: Builder<'a>,
    task: &'a Task,
    app: &'a App,
    options: &'a Options<'a>,
    checkout: Checkout,
    revisions: Revisions,
    base: Image,
}

impl Builder<'_> {
    /// Finds the image of a repository task, or else builds it and proves its seal.
    ///
    /// # Panics
    /// If the task names no app.
    pub fn build(self, task: &Task, options: &Options<'_>) -> Result<Image, Error> {
        let repository = task.repository().expect("only a repository task is built here");
        let (app, store) = (&repository.app, self.store);
        let checkout = Checkout::of(app)?;
        let revisions = Revisions::of(&checkout, repository)?;
        let base = store.resolve(&Source::Named(app.image.clone()), options)?;

        let waivers: Vec<_> = task.waivers.iter().map(|waiver| json!([waiver.kind, waiver.matching])).collect();
        let database_files = app.database.as_ref().map(|database| database.files.lines());
        let patterns = json!([app.neutralise.lines(), app.lock_files.lines(), app.test_files.lines(), database_files]);
        let commits = json!([revisions.start, revisions.fixed, revisions.base]);
        let recipes = [recipe::shared(app), recipe::own(app)];
        let key = json!(["repository 1", base.id, recipes, patterns, commits, task.agent.user, waivers]).to_string();
        let filing = Filing { key: &key, folder: &task.dir, role: "repository" };
        if let Some(image) = store.recall(filing, options)? {
            return Ok(image);
        }
        let build = Build { builder: self, task, app, options, checkout, revisions, base };
        let tree = build.tree(&build.revisions.start)?;
        let claim = store.claim(filing, COPIES * size(&tree), options)?;
        if let Some(image) = store.recall(filing, options)? {
            return Ok(image);
        }
        let image = build.assemble(&tree, claim.scratch())?;
        build.prove_seal(&image, &tree, claim.scratch())?;
        store.file(filing, &image)?;
        Ok(image)
    }
}

/// The files of a commit that the agent gets.
pub fn visible_files(checkout: &Checkout, app: &App, commit: &str) -> Result<Tree, Error> {
    let mut tree = checkout.tree(commit)?;
    tree.retain(|path, _| !app.neutralise.matches(path));
    Ok(tree)
}

fn size(tree: &Tree) -> u64 {
    tree.values().map(|entry| entry.size + 1024).sum()
}

fn only(tree: &Tree, patterns: &Patterns) -> Tree {
    tree.iter().filter(|(path, _)| patterns.matches(path)).map(|(path, entry)| (path.clone(), entry.clone())).collect()
}

fn identity(tree: &Tree) -> Vec<String> {
    tree.iter().map(|(path, entry)| format!("{} {:?} {}", path.display(), entry.mode, entry.id)).collect()
}

impl Build<'_> {
    fn tree(&self, commit: &str) -> Result<Tree, Error> {
        visible_files(&self.checkout, self.app, commit)
    }

    fn assemble(&self, tree: &Tree, scratch: &Path) -> Result<Image, Error> {
        let (store, options) = (self.builder.store, self.options);
        snapshot::refuse_what_cannot_travel(&self.checkout, tree, self.app)?;
        let shared = self.shared(tree)?;
        (options.progress)("sealing the repository");
        let owner =
            self.task.agent.user.as_ref().map(|name| self.builder.user_in(&shared, name, options)).transpose()?;
        let owner = owner.map_or((0, 0), |user| (user.uid, user.gid));
        let layer = scratch.join(recipe::REPOSITORY);
        let mut archive = Archive::create(&layer, owner)?;
        archive.add_tree(&self.checkout, tree)?;
        archive.add_repository(&snapshot::commit(&self.checkout, tree, &scratch.join("git"))?)?;
        archive.finish()?;
        let image = store.extend(&shared, &layer, APP_FOLDER, options)?;
        let Some(recipe) = recipe::own(self.app) else { return Ok(image) };
        let context = context(&scratch.join("context"), &recipe)?;
        let built = store.build_on(&image, context.as_path(), &self.app.file, options)?;
        // The commands may have touched files or used git, which would show where they worked.
        Ok(store.extend(&built, &layer, APP_FOLDER, options)?)
    }

    fn shared(&self, tree: &Tree) -> Result<Image, Error> {
        let Some(recipe) = recipe::shared(self.app) else { return Ok(self.base.clone()) };
        let (store, options) = (self.builder.store, self.options);
        let locks = if self.app.install.is_empty() { Tree::new() } else { only(tree, &self.app.lock_files) };
        let whole = self.database_tree(tree)?;
        let key = json!(["app 1", self.base.id, recipe, identity(&locks), identity(&whole)]).to_string();
        let filing = Filing { key: &key, folder: &self.task.dir, role: "app" };
        if let Some(image) = store.recall(filing, options)? {
            return Ok(image);
        }
        let claim = store.claim(filing, INSTALL_BYTES + COPIES * size(&whole), options)?;
        if let Some(image) = store.recall(filing, options)? {
            return Ok(image);
        }
        (options.progress)(&format!("building {}", self.app.file.display()));
        let context = context(claim.scratch(), &recipe)?;
        for (name, files) in [(recipe::LOCK_FILES, &locks), (recipe::TREE, &whole)] {
            let mut archive = Archive::create(&context.join(name), (0, 0))?;
            archive.add_tree(&self.checkout, files)?;
            archive.finish()?;
        }
        let image = store.build_on(&self.base, &context, &self.app.file, options)?;
        store.file(filing, &image)?;
        Ok(image)
    }

    /// The base's tree, so that tasks share one database, unless this task's would make another.
    fn database_tree(&self, own: &Tree) -> Result<Tree, Error> {
        let Some(database) = &self.app.database else { return Ok(Tree::new()) };
        let base = self.revisions.base.as_ref().map(|base| self.tree(base)).transpose()?;
        let agrees =
            |base: &Tree| [&database.files, &self.app.lock_files].iter().all(|it| only(base, it) == only(own, it));
        let mut tree = base.filter(agrees).unwrap_or_else(|| own.clone());
        tree.retain(|_, entry| entry.mode != Mode::Submodule);
        Ok(tree)
    }

    fn prove_seal(&self, image: &Image, tree: &Tree, scratch: &Path) -> Result<(), Error> {
        let say = self.options.progress;
        let mut leaks = Vec::new();
        // Our own repository covers it in a sandbox, but the layer would still hold its history.
        if self.base.layers.iter().any(|layer| layer.join("app/.git").symlink_metadata().is_ok()) {
            leaks.push(format!("the base image has a repository of its own at {APP_FOLDER}/.git"));
        }
        if let Some(fixed) = &self.revisions.fixed {
            say("searching every layer for the fix");
            let search = search_image(self, image, &self.fix(tree, fixed)?, scratch)?;
            search.skipped.iter().take(MAX_SKIPPED_SHOWN).for_each(|what| say(&format!("not searched: {what}")));
            leaks.extend(search.leaks);
        } else {
            say(
                "not searched: the task names no `fix` and its app no `base`, so only `sealrun audit` knows the answer",
            );
        }
        if leaks.is_empty() {
            Ok(())
        } else {
            Err(sealrun_image::Error::Unsealed { task: self.task.dir.clone(), leaks }.into())
        }
    }

    fn fix(&self, tree: &Tree, fixed: &str) -> Result<Vec<FixedFile>, Error> {
        let (roles, mut blobs, mut files) = (FileRoles::of(self.app), self.checkout.blobs()?, Vec::new());
        for change in changes(tree, &self.tree(fixed)?) {
            let role = roles.role(&change.path);
            if let (Some(new), FileRole::Code | FileRole::Test) = (&change.new, role) {
                files.push(FixedFile {
                    path: Path::new(APP_FOLDER).join(&change.path).to_string_lossy().into_owned(),
                    old: change.old.as_ref().map(|old| blobs.read(old)).transpose()?,
                    new: blobs.read(new)?,
                    is_test: role == FileRole::Test,
                });
            }
            if files.len() > MAX_FIXED_FILES {
                let message = format!("{}: the fix changes more than {MAX_FIXED_FILES} files", self.task.dir.display());
                return Err(Error::refused(message, "set `fix` in [sealrun] to the commit that holds only this fix"));
            }
        }
        Ok(files)
    }
}

fn context(dir: &Path, recipe: &str) -> Result<std::path::PathBuf, Error> {
    fs::create_dir_all(dir)
        .and_then(|()| fs::write(dir.join("Dockerfile"), recipe))
        .map_err(Error::io("write in", dir))?;
    Ok(dir.to_owned())
}
