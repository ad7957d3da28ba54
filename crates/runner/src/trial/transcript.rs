//! Giving the grader the transcript of a model's trial, where Harbor's graders look for it.

use std::collections::BTreeMap;
use std::path::Path;

use sealrun_record::names::TRAJECTORY;
use sealrun_sandbox::{Entry, EntryKind, Files, RawPath};

use crate::Error;

const FOLDER: &str = "/logs/agent";
pub(super) const PATH: &str = "/logs/agent/trajectory.json";

/// Whether the trial in the host's folder `dir` has a transcript. One whose agent has no model does not.
pub(super) fn exists_in(dir: &Path) -> bool {
    dir.join(TRAJECTORY).exists()
}

/// Puts the gateway's record of the trial, if there is one, in the place of whatever the agent left at [`PATH`].
pub(super) fn hand_over(dir: &Path, files: &Files) -> Result<(), Error> {
    if !exists_in(dir) {
        return Ok(());
    }
    let record = dir.join(TRAJECTORY);
    let bytes = std::fs::read(&record).map_err(Error::io("read", &record))?;
    // This replaces a link or a file at the folder's path. With the sticky bit, only root can replace the transcript.
    let folder = Entry {
        path: RawPath(FOLDER.into()),
        kind: EntryKind::Directory { replaces: false },
        mode: 0o1777,
        uid: 0,
        gid: 0,
        mtime: (jiff::Timestamp::now().as_second(), 0),
        xattrs: BTreeMap::new(),
    };
    files.restore(&[folder], Path::new("/"), Path::new("/"))?;
    Ok(files.write(PATH, &bytes, 0o444)?)
}
