//! A writable view of read-only layers.

use std::ffi::CString;
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::mount::{MountFlags, UnmountFlags};

use super::userns::Ids;
use crate::error::{Doing, Error};
use crate::files::open_tree;
use crate::scratch::Folder;
use sealrun_guest::tree::Tree;

#[derive(Debug)]
pub(crate) struct Overlay {
    pub(crate) files: Arc<Tree>,
    /// The layer that takes the writes.
    pub(crate) upper: Tree,
    pub(crate) mount_point: PathBuf,
    /// Bottom first.
    pub(crate) layers: Vec<PathBuf>,
    // It is unmounted before its folder is removed.
    _mount: MountPoint,
    pub(crate) folder: Folder,
}

impl Overlay {
    pub(crate) fn mount(folder: Folder, layers: Vec<PathBuf>, ids: &Ids) -> Result<Self, Error> {
        let make = |name: &str| {
            let dir = folder.0.join(name);
            make_dir(&dir, 0o755).doing(format_args!("make {}", dir.display())).map(|()| dir)
        };
        let upper = ids.adopt_folder(&make("upper")?)?;
        let work = open_tree(&make("work")?)?;
        let mount = match ids.namespace() {
            Some(namespace) => namespace.mount_point(),
            None => MountPoint::folder(folder.0.join("root")),
        };
        let mount = mount.doing("make a mount point")?;

        // The overlay makes its own copies of these mounts, so they are needed only until it is mounted.
        let mut views = Vec::new();
        let mut lower = Vec::new();
        for layer in layers.iter().rev() {
            let view = ids.namespace().map(|namespace| namespace.view(layer)).transpose();
            let view = view.doing(format_args!("map the ids of the layer {}", layer.display()))?;
            let opened = Tree::open(view.as_ref().map_or(layer.as_path(), MountPoint::path));
            lower.push(opened.doing(format_args!("open the layer {}", layer.display()))?);
            views.extend(view);
        }

        // Naming folders by descriptor fits 200 layers into the options' one page, and needs no escaping.
        let name = |dir: &Tree| format!("/proc/self/fd/{}", dir.as_fd().as_raw_fd());
        let lower = lower.iter().map(name).collect::<Vec<_>>().join(":");
        // `userxattr` works with and without a user namespace, and turns off `metacopy` and `redirect_dir`, so the
        // upper layer holds whole files. `volatile` skips syncing data that is about to be thrown away.
        let options =
            format!("userxattr,volatile,index=off,lowerdir={lower},upperdir={},workdir={}", name(&upper), name(&work));
        let options = CString::new(options).doing("name the layers")?;
        rustix::mount::mount("overlay", mount.path(), "overlay", MountFlags::NODEV, options.as_c_str())
            .map_err(|errno| Error::Overlay { dir: folder.0.clone(), source: errno.into() })?;
        let files = Arc::new(ids.open_tree(mount.path())?);
        Ok(Self { files, upper, mount_point: mount.path().into(), layers, _mount: mount, folder })
    }

    /// The layers' parts of one top-level folder, bottom first: together they show it as the image has it.
    pub(crate) fn image_folder(&self, name: &str) -> Vec<PathBuf> {
        let mut parts = Vec::new();
        for part in self.layers.iter().rev().map(|layer| layer.join(name)) {
            let Ok(metadata) = part.symlink_metadata() else { continue };
            if !metadata.is_dir() {
                break;
            }
            parts.insert(0, part);
            if File::open(&parts[0]).is_ok_and(is_opaque) {
                break;
            }
        }
        parts
    }
}

/// An empty folder or file. Dropping it unmounts what is on it and removes it, but never anything in the mount.
#[derive(Debug)]
pub(crate) struct MountPoint(PathBuf);

impl MountPoint {
    pub(crate) fn folder(path: PathBuf) -> io::Result<Self> {
        make_dir(&path, 0o755).map(|()| Self(path))
    }

    pub(crate) fn file(path: PathBuf) -> io::Result<Self> {
        File::create_new(&path).map(|_| Self(path))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for MountPoint {
    fn drop(&mut self) {
        unmount(&self.0);
        let _ = std::fs::remove_dir(&self.0).or_else(|_| std::fs::remove_file(&self.0));
    }
}

pub(crate) fn unmount(mount_point: &Path) {
    // The mount goes with the process in any case.
    let _ = rustix::mount::unmount(mount_point, UnmountFlags::DETACH);
}

/// Whether a layer's folder hides those of the layers below.
pub(crate) fn is_opaque(dir: impl AsFd) -> bool {
    let mut value = [0];
    rustix::fs::fgetxattr(dir, "user.overlay.opaque", &mut value).is_ok() && value == *b"y"
}

/// Makes a folder with exactly this mode, whatever the umask.
pub(crate) fn make_dir(path: &Path, mode: u32) -> io::Result<()> {
    std::fs::create_dir(path)?;
    std::fs::set_permissions(path, Permissions::from_mode(mode))
}
