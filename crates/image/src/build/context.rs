//! Digests a build context, and copies it for the builder in the same pass.
//!
//! The digest covers names, modes, link targets and bytes. Times, owners and the folder's own place are left out.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use sha2::{Digest as _, Sha256};

use super::ignore::Ignore;
use crate::digest::Digest;
use crate::error::{At, Result};
use crate::home::{children, create_private, read_if_present};
use crate::job::Job;

pub(super) struct Context<'a> {
    folder: &'a Path,
    ignore: Ignore,
}

impl<'a> Context<'a> {
    pub(super) fn open(folder: &'a Path, dockerfile: &Path) -> Result<Self> {
        let rules = match read_if_present(&dockerfile.with_added_extension("dockerignore"))? {
            Some(rules) => rules,
            None => read_if_present(&folder.join(".dockerignore"))?.unwrap_or_default(),
        };
        Ok(Self { folder, ignore: Ignore::parse(&String::from_utf8_lossy(&rules)) })
    }

    /// Digests all that is not ignored, and copies it to `copy` if that is given.
    pub(super) fn digest(&self, copy: Option<&Path>, job: &Job) -> Result<Digest> {
        let mut hasher = Sha256::new();
        copy.map(create_private).transpose()?;
        self.visit(self.folder, copy, &mut hasher, job)?;
        Ok(Digest::finish(hasher))
    }

    /// Returns whether anything in the folder counted.
    fn visit(&self, folder: &Path, copy: Option<&Path>, hasher: &mut Sha256, job: &Job) -> Result<bool> {
        let mut counted = false;
        for path in children(folder)? {
            let relative = path.strip_prefix(self.folder).expect("the walk stays in the context");
            let ignored = self.ignore.excludes(&relative.to_string_lossy());
            if ignored && !self.ignore.may_keep_inside(&relative.to_string_lossy()) {
                continue;
            }
            let target = copy.map(|copy| copy.join(relative));
            let metadata = path.symlink_metadata().at("read", &path)?;
            let contents = if metadata.is_dir() {
                if !self.visit(&path, copy, hasher, job)? && ignored {
                    continue;
                }
                if let Some(target) = &target {
                    create_private(target)?;
                    copy_attributes(&File::open(target).at("open", target)?, &metadata).at("write", target)?;
                }
                Digest::of("")
            } else if ignored || !(metadata.is_file() || metadata.is_symlink()) {
                continue;
            } else {
                target.as_deref().and_then(Path::parent).map(create_private).transpose()?;
                read_leaf(&path, &metadata, target.as_deref(), job)?
            };
            hasher.update(relative.as_os_str().as_bytes());
            hasher.update(format!("\0{:o} {contents}\0", metadata.mode()));
            counted = true;
        }
        Ok(counted)
    }
}

fn read_leaf(path: &Path, metadata: &Metadata, target: Option<&Path>, job: &Job) -> Result<Digest> {
    if metadata.is_symlink() {
        let link = fs::read_link(path).at("read", path)?;
        target.map(|target| symlink(&link, target).at("write", target)).transpose()?;
        return Ok(Digest::of(link.as_os_str().as_bytes()));
    }
    let mut file = File::open(path).at("read", path)?;
    let Some(target) = target else { return job.copy(&mut file, &mut io::sink())?.at("read", path) };
    let mut copy = File::create_new(target).at("write", target)?;
    let digest = job.copy(&mut file, &mut copy)?.at("copy", path)?;
    copy_attributes(&copy, metadata).at("write", target)?;
    Ok(digest)
}

fn copy_attributes(file: &File, metadata: &Metadata) -> io::Result<()> {
    file.set_modified(metadata.modified()?)?;
    file.set_permissions(metadata.permissions())
}
