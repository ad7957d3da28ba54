//! The user namespace that keeps a sandbox's root from being the host's, when sealrun itself runs as root.
//!
//! An ordinary user's whole process is in such a namespace already (see `host`). Root's cannot be, since it would lose
//! the right to its own files and to the cgroups. So it stays outside, and its containers join one namespace that it
//! keeps open, in which id 0 is the host's 2^31.
//!
//! The image store holds real owners. Each layer is shown to the overlay through an id-mapped mount, which adds the
//! shift as files are read and costs no copy. What a sandbox writes has shifted owners on disk, and [`Tree`] translates
//! them. Mapping the finished overlay would spare that, but Linux 6 cannot do it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{CWD, Gid, Uid};
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags};
use sealrun_guest::tree::{IdShift, Tree};
use serde_json::{Value, json};

use super::overlay::{MountPoint, Overlay};
use super::{Host, sys};
use crate::error::{Doing, Error};
use crate::files::open_tree;
use crate::scratch::Scratch;
use crate::{Gap, Privilege};

/// The upper half of all ids, from which neither `useradd` nor systemd takes any.
const SHIFT: IdShift = IdShift(1 << 31);
/// The ids that Docker allows, but for the last: shifted, that would be the number which stands for no id.
pub(super) const ID_COUNT: u32 = (1 << 31) - 1;
/// The highest id among the accounts that distributions ship. Graders and `apt` change to it.
const NOBODY: u32 = 65_534;
/// The runtime opens a container's root with the sandbox's ids, which may not enter sealrun's home. So the roots are
/// mounted here. Outside this process's mount namespace the folder is always empty.
const MOUNT_POINTS: &str = "/run/sealrun-mounts";

/// How a sandbox's user and group ids relate to this process's.
#[derive(Debug)]
pub(crate) enum Ids {
    /// They are the same, and this process is not the host's root.
    Unprivileged,
    Shifted(&'static UserNamespace),
    /// They are the host's own, since this machine cannot shift them.
    Unshifted {
        obstacle: String,
    },
}

impl Ids {
    /// Finds out by trying whether this kernel, and the file system of `scratch`, can shift ids. An ordinary user
    /// who lacks some of the ids that every image has is refused.
    pub(crate) fn choose(host: &Host, scratch: &Scratch) -> Result<Self, Error> {
        static NAMESPACE: OnceLock<Result<UserNamespace, Error>> = OnceLock::new();
        match host.privilege {
            // A program that cannot change its user just fails, and nothing tells that from the agent's failure.
            Privilege::Mapped(count) if count <= NOBODY => return Err(Error::TooFewIds(count)),
            Privilege::Mapped(_) => return Ok(Self::Unprivileged),
            Privilege::Root => {}
        }
        let shifted = match NAMESPACE.get_or_init(UserNamespace::create) {
            Ok(namespace) => Self::Shifted(namespace),
            Err(error) => return Ok(Self::Unshifted { obstacle: error.to_string() }),
        };
        let (layer, _) = scratch.folder()?;
        match Overlay::mount(scratch.folder()?.0, vec![layer.0.clone()], &shifted) {
            Ok(_) => Ok(shifted),
            Err(error) => Ok(Self::Unshifted { obstacle: error.to_string() }),
        }
    }

    pub(crate) fn gap(&self) -> Option<Gap> {
        let Self::Unshifted { obstacle } = self else { return None };
        let reason = format!("root in a sandbox is the host's root, with few capabilities ({obstacle})");
        let fix = "run as an ordinary user; or use Linux 5.19 or later with user namespaces allowed, and SEALRUN_HOME on \
            ext4, XFS or Btrfs";
        Some(Gap::new("user-namespace", &reason, fix))
    }

    pub(crate) fn namespace(&self) -> Option<&UserNamespace> {
        match self {
            Self::Shifted(namespace) => Some(namespace),
            Self::Unprivileged | Self::Unshifted { .. } => None,
        }
    }

    /// Opens a folder that holds a sandbox's files.
    pub(crate) fn open_tree(&self, folder: &Path) -> Result<Tree, Error> {
        let shift = if self.namespace().is_some() { SHIFT } else { IdShift::default() };
        Ok(open_tree(folder)?.shifted(shift))
    }

    /// Gives a new folder to the sandbox's root, and opens it.
    pub(crate) fn adopt_folder(&self, folder: &Path) -> Result<Tree, Error> {
        let tree = self.open_tree(folder)?;
        self.adopt(&tree)?;
        Ok(tree)
    }

    /// Gives a folder, a pipe or a terminal that this process has made to the sandbox's root.
    pub(crate) fn adopt(&self, file: impl AsFd) -> Result<(), Error> {
        if self.namespace().is_none() {
            return Ok(());
        }
        let action = "give a file to the sandbox's root";
        // A terminal has the sandbox's `tty` group already.
        let group = rustix::fs::fstat(&file).doing(action)?.st_gid.max(SHIFT.0);
        rustix::fs::fchown(file, Some(Uid::from_raw(SHIFT.0)), Some(Gid::from_raw(group))).doing(action)
    }

    /// Changes a runtime's `config.json` so that the container joins the namespace. The mounts that are returned must
    /// last until it is up.
    pub(crate) fn apply(&self, config: &mut Value) -> Vec<MountPoint> {
        let Some(namespace) = self.namespace() else { return Vec::new() };
        let linux = &mut config["linux"];
        let path = format!("/proc/{}/fd/{}", std::process::id(), namespace.file.as_raw_fd());
        let namespaces = linux["namespaces"].as_array_mut().expect("a container has namespaces");
        namespaces.push(json!({"type": "user", "path": path}));
        // runc 1.1 wants the maps even of a namespace that it only joins.
        for key in ["uidMappings", "gidMappings"] {
            linux[key] = json!([{"containerID": 0, "hostID": SHIFT.0, "size": ID_COUNT}]);
        }

        // The host's own files are mounted read-only. Where they cannot be mapped, they belong to `nobody`.
        let mut views = Vec::new();
        for mount in config["mounts"].as_array_mut().expect("a container has mounts") {
            let has =
                |option: &str| mount["options"].as_array().is_some_and(|options| options.contains(&option.into()));
            let source = Path::new(mount["source"].as_str().unwrap_or_default());
            if has("bind")
                && has("ro")
                && source.metadata().is_ok_and(|metadata| metadata.uid() < SHIFT.0)
                && let Ok(view) = namespace.view(source)
            {
                mount["source"] = json!(view.path());
                views.push(view);
            }
        }
        views
    }
}

#[derive(Debug)]
pub(crate) struct UserNamespace {
    file: File,
    next_mount_point: AtomicU64,
}

impl UserNamespace {
    fn create() -> Result<Self, Error> {
        let file = open_new_namespace().doing("make a user namespace")?;
        prepare_mount_points().doing(format_args!("mount on {MOUNT_POINTS}"))?;
        Ok(Self { file, next_mount_point: AtomicU64::new(0) })
    }

    fn next_path(&self) -> PathBuf {
        Path::new(MOUNT_POINTS).join(self.next_mount_point.fetch_add(1, Ordering::Relaxed).to_string())
    }

    /// An empty folder that the sandbox's ids can reach.
    pub(crate) fn mount_point(&self) -> io::Result<MountPoint> {
        MountPoint::folder(self.next_path())
    }

    /// Mounts a file or a folder read-only, so that an owner on disk is the user of the same number in a sandbox.
    pub(crate) fn view(&self, source: &Path) -> io::Result<MountPoint> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let view = rustix::mount::open_tree(CWD, source, flags)?;
        sys::map_ids_read_only(view.as_fd(), self.file.as_fd())?;
        let mount_point = if source.is_dir() { self.mount_point()? } else { MountPoint::file(self.next_path())? };
        rustix::mount::move_mount(view, "", CWD, mount_point.path(), MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        Ok(mount_point)
    }
}

/// Only a process with one thread can make a user namespace, so a child does. The open file outlasts it.
fn open_new_namespace() -> io::Result<File> {
    let mut command = Command::new("/bin/sh");
    command.env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = sys::spawn_in_user_namespace(command)?;
    let folder = PathBuf::from(format!("/proc/{}", child.id()));
    let map = format!("0 {} {ID_COUNT}", SHIFT.0);
    let opened = std::fs::write(folder.join("uid_map"), &map)
        .and_then(|()| std::fs::write(folder.join("gid_map"), &map))
        .and_then(|()| File::open(folder.join("ns/user")));
    child.kill()?;
    child.wait()?;
    opened
}

fn prepare_mount_points() -> io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    std::fs::create_dir_all(MOUNT_POINTS)?;
    rustix::mount::mount("sealrun", MOUNT_POINTS, "tmpfs", flags, c"mode=711")?;
    // A user namespace may mount these two only if it can see a mount of each with no part covered. Containers and
    // systemd's hardened services cover parts of /proc and /sys. See `mount_too_revealing` in the kernel.
    for kind in ["proc", "sysfs"] {
        let folder = Path::new(MOUNT_POINTS).join(kind);
        std::fs::create_dir(&folder)?;
        rustix::mount::mount(kind, &folder, kind, flags, None)?;
    }
    Ok(())
}
