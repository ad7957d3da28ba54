//! Values as bytes, in postcard's format. Both ends come from one source, so there are no field names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::tree::{Entry, EntryKind, RawPath};

pub trait Wire: Serialize + DeserializeOwned {
    fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("every message has a form in postcard")
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        Self::take_from(&mut bytes).filter(|_| bytes.is_empty())
    }

    /// Decodes the first of several values, and leaves the rest.
    fn take_from(bytes: &mut &[u8]) -> Option<Self> {
        let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
        *bytes = rest;
        Some(value)
    }
}

impl<T: Serialize + DeserializeOwned> Wire for T {}

/// Bytes that are copied in one go.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bytes(#[serde(with = "serde_bytes")] pub Vec<u8>);

/// For `#[serde(with)]`. By itself, serde refuses a path that is not UTF-8.
pub(crate) mod path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(crate) fn serialize<S: Serializer>(path: &impl AsRef<Path>, to: S) -> Result<S::Ok, S::Error> {
        path.as_ref().as_os_str().serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>, P: From<PathBuf>>(from: D) -> Result<P, D::Error> {
        OsString::deserialize(from).map(|name| PathBuf::from(name).into())
    }
}

impl AsRef<Path> for RawPath {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl From<PathBuf> for RawPath {
    fn from(path: PathBuf) -> Self {
        Self(path)
    }
}

/// An [`Entry`]'s own form is that of the stored JSON, which needs a format with field names.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Entry")]
pub(crate) struct PlainEntry {
    #[serde(with = "path")]
    path: RawPath,
    #[serde(with = "PlainKind")]
    kind: EntryKind,
    mode: u32,
    uid: u32,
    gid: u32,
    mtime: (i64, i64),
    xattrs: BTreeMap<String, Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "EntryKind")]
enum PlainKind {
    File {
        size: u64,
    },
    Directory {
        replaces: bool,
    },
    Link {
        #[serde(with = "path")]
        target: RawPath,
    },
    HardLink {
        #[serde(with = "path")]
        target: RawPath,
    },
    Fifo,
    Socket,
    Deleted,
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use super::*;
    use crate::message::Piece;

    #[test]
    fn an_entry_with_odd_names_comes_through_and_no_part_of_one_does() {
        let odd = RawPath(OsStr::from_bytes(b"/a\xFF").into());
        let kind = EntryKind::Link { target: odd.clone() };
        let entry = Entry { path: odd, kind, mode: 1, uid: 2, gid: 3, mtime: (-4, 5), xattrs: BTreeMap::new() };
        let piece = Piece::Entry { entry };
        let bytes = piece.encode();
        assert_eq!(Piece::decode(&bytes), Some(piece));
        assert!((0..bytes.len()).all(|length| Piece::decode(&bytes[..length]).is_none()));
    }

    #[test]
    fn a_length_that_is_only_claimed_reserves_no_memory() {
        let claim = (u64::MAX / 2).encode();
        assert_eq!((Bytes::decode(&claim), Vec::<u64>::decode(&claim)), (None, None));
    }
}
