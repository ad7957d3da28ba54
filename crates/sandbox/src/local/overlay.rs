//! A writable view of read-only layers.

use std::ffi::CString;
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::mount::{MountFlags, UnmountFlags};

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
    _folder: Folder,
}

impl Overlay {
    pub(crate) fn mount(folder: Folder, layers: Vec<PathBuf>) -> Result<Self, Error> {
        let make = |name: &str| {
            let dir = folder.0.join(name);
            make_dir(&dir, 0o755).and_then(|()| File::open(&dir)).doing(format_args!("make {}", dir.display()))
        };
        let (upper, work, _) = (make("upper")?, make("work")?, make("root")?);
        let open = |layer: &PathBuf| File::open(layer).doing(format_args!("open the layer {}", layer.display()));
        let lower = layers.iter().rev().map(open).collect::<Result<Vec<_>, _>>()?;

        // Naming folders by descriptor fits 200 layers into the options' one page, and needs no escaping.
        let name = |dir: &File| format!("/proc/self/fd/{}", dir.as_raw_fd());
        let lower = lower.iter().map(name).collect::<Vec<_>>().join(":");
        // `userxattr` works with and without a user namespace, and turns off `metacopy` and `redirect_dir`, so the
        // upper layer holds whole files. `volatile` skips syncing data that is about to be thrown away.
        let options =
            format!("userxattr,volatile,index=off,lowerdir={lower},upperdir={},workdir={}", name(&upper), name(&work));
        let options = CString::new(options).doing("name the layers")?;
        let mount_point = folder.0.join("root");
        rustix::mount::mount("overlay", &mount_point, "overlay", MountFlags::NODEV, options.as_c_str())
            .map_err(|errno| Error::Overlay { dir: folder.0.clone(), source: errno.into() })?;
        let files = open_tree(&mount_point).inspect_err(|_| unmount(&mount_point))?;
        Ok(Self { files: Arc::new(files), upper: Tree::from(upper), mount_point, layers, _folder: folder })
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

impl Drop for Overlay {
    fn drop(&mut self) {
        unmount(&self.mount_point);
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
