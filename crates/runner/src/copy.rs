//! Copying and moving the files of results, which are only ever plain files and folders.

use std::fs::{self, File};
use std::io;
use std::path::Path;

/// Gives each file a second name where it can, so that either name can be deleted. Neither may be written to.
pub(crate) fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    each_file(from, to, &|from, to| fs::hard_link(from, to).or_else(|_| copy_file(from, to)))
}

pub(crate) fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    each_file(from, to, &copy_file)
}

/// Moves all that is in one folder into another, which may be on another file system, and removes the first.
pub(crate) fn move_contents(from: &Path, to: &Path) -> io::Result<()> {
    link_tree(from, to)?;
    fs::remove_dir_all(from)
}

/// Removes a file or a folder, if it is there.
pub(crate) fn remove(path: &Path) {
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
}

fn each_file(from: &Path, to: &Path, carry: &dyn Fn(&Path, &Path) -> io::Result<()>) -> io::Result<()> {
    if !from.symlink_metadata()?.is_dir() {
        return carry(from, to);
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        each_file(&from.join(&name), &to.join(&name), carry)?;
    }
    Ok(())
}

/// A sparse file stays sparse.
fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    let source = File::open(from)?;
    let found = source.metadata()?;
    let copy = File::create_new(to)?;
    copy.set_permissions(found.permissions())?;
    sealrun_guest::tree::copy_sparse(&source, &copy, found.len())
}
