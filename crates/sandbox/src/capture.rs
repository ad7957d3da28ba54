//! A command's output on its way to a file: the start and the end are kept, byte for byte, in bounded memory.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use sealrun_guest::message::{OUTPUT_HEAD_BYTES as HEAD_BYTES, OUTPUT_TAIL_BYTES as TAIL_BYTES};
use sealrun_record::Captured;

use crate::error::{Doing, Error};

/// Clones write to the same file, so a command's background processes can go on writing after it ends.
#[derive(Debug, Clone)]
pub struct Capture(Arc<Mutex<State>>);

/// Output that a thread reads in the background, and so may not have reached the capture yet.
pub(crate) trait Source: Send + Sync {
    /// Pushes what has been written so far. Returns whether more may come.
    fn catch_up(&self) -> bool;
}

#[derive(Debug)]
struct State {
    sources: Vec<Weak<dyn Source>>,
    path: PathBuf,
    /// `None` once finished.
    file: Option<File>,
    total: u64,
    tail: VecDeque<u8>,
    failure: Option<io::Error>,
}

impl Capture {
    pub fn create(path: &Path) -> Result<Self, Error> {
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        let file = Some(file.doing(format_args!("write {}", path.display()))?);
        Ok(Self(Arc::new(Mutex::new(State {
            sources: Vec::new(),
            path: path.into(),
            file,
            total: 0,
            tail: VecDeque::new(),
            failure: None,
        }))))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has [`Capture::finish`] take in what this source still holds, such as the last words of a process that has ended.
    #[cfg(target_os = "linux")]
    pub(crate) fn follow(&self, source: Weak<dyn Source>) {
        self.state().sources.push(source);
    }

    /// A failure to write is reported by [`Capture::finish`].
    pub fn push(&self, bytes: &[u8]) {
        let state = &mut *self.state();
        let Some(file) = &mut state.file else { return };
        let room = usize::try_from(HEAD_BYTES.saturating_sub(state.total)).unwrap_or(usize::MAX);
        let (head, rest) = bytes.split_at(room.min(bytes.len()));
        if let Err(error) = file.write_all(head) {
            state.failure.get_or_insert(error);
        }
        state.total += bytes.len() as u64;
        let rest = &rest[rest.len().saturating_sub(TAIL_BYTES)..];
        state.tail.drain(..(state.tail.len() + rest.len()).saturating_sub(TAIL_BYTES));
        state.tail.extend(rest);
    }

    /// Takes the pieces of an output by their offsets. What lies between them is counted as cut.
    pub(crate) fn pieces(&self) -> impl FnMut(u64, &[u8]) + '_ {
        let mut expected = 0;
        move |offset, bytes| {
            let mut state = self.state();
            state.total = state.total.saturating_add(offset.saturating_sub(expected)).min(u64::MAX / 2);
            drop(state);
            self.push(bytes);
            expected = offset.saturating_add(bytes.len() as u64);
        }
    }

    /// Completes the file. Later output is dropped.
    pub fn finish(&self) -> Result<Captured, Error> {
        let sources = std::mem::take(&mut self.state().sources);
        for source in sources.iter().filter_map(Weak::upgrade) {
            source.catch_up();
        }
        let state = &mut *self.state();
        let cut_bytes = state.total.saturating_sub(HEAD_BYTES + TAIL_BYTES as u64);
        let mut written = state.failure.take().map_or(Ok(()), Err);
        if let Some(mut file) = state.file.take() {
            if cut_bytes > 0 {
                written =
                    written.and_then(|()| write!(file, "\n[sealrun cut {cut_bytes} of {} bytes here]\n", state.total));
            }
            written = written.and_then(|()| file.write_all(std::mem::take(&mut state.tail).make_contiguous()));
        }
        written.doing(format_args!("write {}", state.path.display()))?;
        Ok(Captured { bytes: state.total, cut_bytes })
    }
}
