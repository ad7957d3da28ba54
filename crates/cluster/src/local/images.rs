//! Getting images into a node's containerd, as Docker archives.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use sealrun_host::{Deadline, Lock, LockMode};
use sealrun_image::Image;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use super::Node;
use crate::error::{Doing, Error, Result};
use crate::{TOOLS_IMAGE, programs};

pub(super) const PAUSE: &str = "localhost/pause:local";
const DNS: &str = "localhost/coredns:local";

type Layer<'a> = Builder<Hashing<'a>>;
type Fill<'a> = Box<dyn Fn(&mut Layer<'_>) -> io::Result<()> + 'a>;

struct Hashing<'a>(BufWriter<&'a mut dyn Write>, Sha256);

impl Write for Hashing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|written| self.1.update(&bytes[..*written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// A program that needs libraries names their loader near its start.
pub(super) fn is_static(program: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(program).and_then(|file| io::Read::read_to_end(&mut io::Read::take(file, 4096), &mut start));
    read.is_ok() && !start.windows(4).any(|bytes| bytes == b"/ld-")
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn add_file(archive: &mut Builder<impl Write>, path: impl AsRef<Path>, mode: u32, bytes: &[u8]) -> io::Result<()> {
    archive.append_data(&mut header(EntryType::Regular, mode, bytes.len()), path, bytes)
}

/// Adds an unpacked layer, with overlayfs's marks of removal turned back into an archive's.
fn add_tree(layer: &mut Layer<'_>, root: &Path, folder: &Path) -> io::Result<()> {
    let mut opaque = [0];
    if rustix::fs::getxattr(root.join(folder), "user.overlay.opaque", &mut opaque).is_ok() && opaque == *b"y" {
        add_file(layer, folder.join(".wh..wh..opq"), 0, b"")?;
    }
    let mut entries = fs::read_dir(root.join(folder))?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (about, path) = (entry.metadata()?, folder.join(entry.file_name()));
        if about.file_type().is_char_device() && about.rdev() == 0 {
            let mut name = std::ffi::OsString::from(".wh.");
            name.push(entry.file_name());
            add_file(layer, folder.join(name), 0, b"")?;
        } else if about.is_file() || about.is_dir() || about.is_symlink() {
            layer.append_path_with_name(entry.path(), &path)?;
        }
        if about.is_dir() {
            add_tree(layer, root, &path)?;
        }
    }
    Ok(())
}

fn write_archive(file: &File, name: &str, config: &Value, layers: &[Fill<'_>]) -> io::Result<()> {
    let (mut archive, mut digests, mut paths) = (Builder::new(file), Vec::new(), Vec::new());
    for (number, fill) in layers.iter().enumerate() {
        let (path, mut header) = (format!("{number}.tar"), header(EntryType::Regular, 0o644, 0));
        let mut entry = archive.append_writer(&mut header, &path)?;
        let mut layer = Builder::new(Hashing(BufWriter::with_capacity(1 << 18, &mut entry), Sha256::new()));
        layer.follow_symlinks(false);
        layer.sparse(false);
        fill(&mut layer)?;
        let Hashing(buffer, hash) = layer.into_inner()?;
        buffer.into_inner().map_err(io::IntoInnerError::into_error)?;
        entry.finish()?;
        digests.push(format!("sha256:{}", hex::encode(hash.finalize())));
        paths.push(path);
    }
    let architecture = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    let config = json!({"architecture": architecture, "os": "linux", "config": config, "rootfs": {"type": "layers", "diff_ids": digests}});
    let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": paths}]);
    add_file(&mut archive, "config.json", 0o644, config.to_string().as_bytes())?;
    add_file(&mut archive, "manifest.json", 0o644, manifest.to_string().as_bytes())?;
    archive.finish()
}

impl Node {
    pub(super) fn ctr(&self, arguments: &[&str], doing: &str) -> Result<String> {
        let mut command = Command::new(self.folder.join("bin/ctr"));
        command.arg("--address").arg(self.socket().ok_or_else(|| Error::failed("the node has ended"))?);
        command.args(["--connect-timeout=60s", "--namespace=k8s.io"]).args(arguments);
        programs::run(&mut command, "", Duration::from_secs(900))?.or_fail(doing)
    }

    /// Does nothing if this version already has the name.
    fn import(&self, name: &str, version: &str, config: &Value, layers: &[Fill<'_>]) -> Result<()> {
        self.check()?;
        let folder = self.folder.join("images");
        let _lock = Lock::wait(&folder, LockMode::Exclusive, Deadline::never())?;
        let mark = folder.join(hex::encode(Sha256::digest(name)));
        if fs::read_to_string(&mark).is_ok_and(|loaded| loaded == version) {
            return Ok(());
        }
        let file = tempfile::NamedTempFile::new_in(&folder).doing("make an archive")?;
        write_archive(file.as_file(), name, config, layers).doing(format_args!("pack the image {name}"))?;
        self.ctr(&["images", "import", &file.path().to_string_lossy()], &format!("loading the image {name}"))?;
        fs::write(mark, version).doing("record an image")
    }

    pub(crate) fn load(&self, name: &str, image: &Image) -> Result<()> {
        let env: Vec<_> = image.config.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let sealrun_image::Config { user, workdir, entrypoint, .. } = &image.config;
        let config =
            json!({"Env": env, "User": user, "WorkingDir": workdir, "Entrypoint": entrypoint, "Cmd": image.command});
        let layers =
            image.layers.iter().map(|root| -> Fill<'_> { Box::new(move |layer| add_tree(layer, root, Path::new(""))) });
        self.import(name, &image.id, &config, &layers.collect::<Vec<_>>())
    }

    /// The images that are made from the machine's own programs.
    pub(super) fn load_own(&self) -> Result<()> {
        let (busybox, coredns) = (self.folder.join("bin/busybox"), self.folder.join("bin/coredns"));
        let applets =
            programs::run(Command::new(&busybox).arg("--list"), "", Duration::from_secs(60))?.or_fail("busybox")?;
        let tools: [Fill<'_>; 1] = [Box::new(|layer| {
            for (folder, mode) in [("bin", 0o755), ("etc", 0o755), ("root", 0o700), ("tmp", 0o1777)] {
                layer.append_data(&mut header(EntryType::Directory, mode, 0), folder, io::empty())?;
            }
            add_file(layer, "bin/busybox", 0o755, &fs::read(&busybox)?)?;
            add_file(layer, "etc/passwd", 0o644, b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")?;
            add_file(layer, "etc/group", 0o644, b"root:x:0:\nnobody:x:65534:\n")?;
            let mut links = applets.lines().filter(|name| *name != "busybox");
            links.try_for_each(|name| {
                layer.append_link(&mut header(EntryType::Symlink, 0o777, 0), format!("bin/{name}"), "busybox")
            })
        })];
        let path = ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"];
        self.import(
            PAUSE,
            "own",
            &json!({"Entrypoint": ["/bin/sleep", i32::MAX.to_string()], "User": "65534"}),
            &tools,
        )?;
        self.import(TOOLS_IMAGE, "own", &json!({"Env": path, "Cmd": ["sh"]}), &tools)?;
        let dns: Fill<'_> = Box::new(|layer| add_file(layer, "coredns", 0o755, &fs::read(&coredns)?));
        self.import(DNS, "own", &json!({"Entrypoint": ["/coredns"]}), &[dns])
    }
}
