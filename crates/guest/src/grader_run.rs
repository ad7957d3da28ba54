//! What `/logs/verifier` is like while a grader's script runs, on every back end.
//!
//! As in Harbor, the script's output is the file `test-stdout.txt`, which it can read at any time. Afterwards the output
//! is handed over. If other users were let into the folder, so is a list of what they put there.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::FallocateFlags;

use crate::message::{BATCH_BYTES, ForeignEntry, OUTPUT_HEAD_BYTES, OUTPUT_TAIL_BYTES, VerdictAccess};
use crate::tree::Tree;
use crate::verdict_watch::VerdictWatch;

const OUTPUT: &str = "/test-stdout.txt";
/// Past this much, the middle of the output becomes a hole, so that endless output fills no disk.
const WHOLE_OUTPUT_BYTES: u64 = 64 << 20;

pub struct GraderRun {
    output: File,
    reader: File,
    /// `None` while the folder is closed to other users.
    watch: Option<VerdictWatch>,
}

impl GraderRun {
    /// Also returns the file that the script is to write to.
    pub fn begin(folder: &Tree, access: VerdictAccess) -> io::Result<(Self, OwnedFd)> {
        let output = folder.create(OUTPUT.as_ref(), 0o600)?;
        let reader = folder.file(OUTPUT.as_ref()).ok_or(io::ErrorKind::NotFound)?;
        let for_script = output.try_clone()?.into();
        let watch = match access {
            VerdictAccess::GraderOnly => None,
            VerdictAccess::EveryUser => Some(VerdictWatch::open(folder, output.metadata()?.uid())?),
        };
        Ok((Self { output, reader, watch }, for_script))
    }

    /// It is readable when [`GraderRun::tend`] should be called at once.
    pub fn news(&self) -> Option<BorrowedFd<'_>> {
        self.watch.as_ref().map(AsFd::as_fd)
    }

    /// Must be called many times a second.
    pub fn tend(&mut self, folder: &Tree) {
        if let Some(watch) = &mut self.watch {
            watch.look(folder);
        }
        let size = self.output.metadata().map_or(0, |found| found.len());
        if let Some(middle @ 1..) = size.checked_sub(WHOLE_OUTPUT_BYTES + OUTPUT_TAIL_BYTES as u64) {
            // Where this fails, the storage limit still holds.
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = rustix::fs::fallocate(&self.output, hole, WHOLE_OUTPUT_BYTES, middle);
        }
    }

    /// Closes the folder, and gives the start and the end of the output to `each`, with their offsets.
    pub fn finish(
        &mut self,
        folder: &Tree,
        each: &mut dyn FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<Vec<ForeignEntry>> {
        let foreign = self.watch.as_mut().map(|watch| watch.close(folder)).transpose()?.unwrap_or_default();
        let written = self.reader.metadata()?;
        let head_end = written.len().min(OUTPUT_HEAD_BYTES);
        let tail_start = written.len().saturating_sub(OUTPUT_TAIL_BYTES as u64).max(head_end);
        for (start, end) in [(0, head_end), (tail_start, written.len())] {
            for offset in (start..end).step_by(BATCH_BYTES) {
                let mut chunk = vec![0; usize::try_from(end - offset).unwrap_or(usize::MAX).min(BATCH_BYTES)];
                let count = self.reader.read_at(&mut chunk, offset)?;
                each(offset, &chunk[..count])?;
            }
        }
        // The caller stores the output, so it need not be among the folder's files too.
        if folder.literal(Path::new(OUTPUT)).is_some_and(|present| present.st_ino == written.ino()) {
            folder.remove_except(OUTPUT.as_ref(), &|_| false)?;
        }
        Ok(foreign)
    }
}
