//! Translating user and group ids between a sandbox and the process that handles its files.
//!
//! Besides a file's owner and group, two extended attributes hold ids: access control lists, and file capabilities.

use std::io;

use rustix::io::Errno;

use super::Entry;
use super::xattrs::{ACL_PREFIX, CAPABILITY};

/// An access control list is a header and then entries, each a tag, permissions and an id. See `posix_acl_xattr.h`.
const ACL_HEADER_BYTES: usize = 4;
const ACL_ENTRY_BYTES: usize = 8;
/// The tags of the entries that name a user or a group.
const ACL_NAMED_TAGS: [u16; 2] = [0x02, 0x08];

/// Revision 3 of a file's capabilities is revision 2 followed by the id of the root for whom they hold. The revision is
/// in the fourth byte. See "File capability extended attribute versioning" in capabilities(7).
const CAPABILITY_REVISION_2_BYTES: usize = 20;
const CAPABILITY_REVISION_AT: usize = 3;

/// The id by which this process knows a sandbox's root. The sandbox's other ids follow it in order.
///
/// The default is no shift, for a process that is in the sandbox's own user namespace.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct IdShift(pub u32);

impl IdShift {
    /// An id below the sandbox's range stays as it is. The overlay's marks for deleted files have such an owner.
    pub fn to_sandbox(self, id: u32) -> u32 {
        id.checked_sub(self.0).unwrap_or(id)
    }

    pub(super) fn to_host(self, id: u32) -> io::Result<u32> {
        // The largest number is no id: `chown` takes it for "leave as it is".
        id.checked_add(self.0).filter(|id| *id != u32::MAX).ok_or(Errno::INVAL.into())
    }

    /// Makes an entry that was read from outside the sandbox say what the sandbox itself would see.
    pub fn entry_to_sandbox(self, entry: &mut Entry) {
        entry.uid = self.to_sandbox(entry.uid);
        entry.gid = self.to_sandbox(entry.gid);
        for (name, value) in &mut entry.xattrs {
            for id in ids_in(name, value) {
                *id = self.to_sandbox(u32::from_le_bytes(*id)).to_le_bytes();
            }
            if name == CAPABILITY && value.get(CAPABILITY_REVISION_2_BYTES..) == Some(&[0; 4]) {
                value.truncate(CAPABILITY_REVISION_2_BYTES);
                value[CAPABILITY_REVISION_AT] = 2;
            }
        }
    }

    /// The reverse of [`IdShift::entry_to_sandbox`]. It fails if an id is past the sandbox's range.
    pub(super) fn entry_to_host(self, entry: &Entry) -> io::Result<Entry> {
        let mut entry = entry.clone();
        entry.uid = self.to_host(entry.uid)?;
        entry.gid = self.to_host(entry.gid)?;
        for (name, value) in &mut entry.xattrs {
            // Left at revision 2, the capabilities would hold on the host too.
            if name == CAPABILITY && value.len() == CAPABILITY_REVISION_2_BYTES && self.0 != 0 {
                value.extend([0; 4]);
                value[CAPABILITY_REVISION_AT] = 3;
            }
            for id in ids_in(name, value) {
                *id = self.to_host(u32::from_le_bytes(*id))?.to_le_bytes();
            }
        }
        Ok(entry)
    }
}

/// The little-endian ids in the value of an extended attribute.
fn ids_in<'a>(name: &str, value: &'a mut [u8]) -> Vec<&'a mut [u8; 4]> {
    if name.starts_with(ACL_PREFIX) {
        let entries = value.get_mut(ACL_HEADER_BYTES..).unwrap_or_default().chunks_exact_mut(ACL_ENTRY_BYTES);
        let named = entries.filter(|entry| ACL_NAMED_TAGS.contains(&u16::from_le_bytes([entry[0], entry[1]])));
        named.filter_map(|entry| entry.last_chunk_mut()).collect()
    } else if name == CAPABILITY {
        let root = value.get_mut(CAPABILITY_REVISION_2_BYTES..).unwrap_or_default();
        root.first_chunk_mut().into_iter().collect()
    } else {
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::super::{EntryKind, RawPath};
    use super::*;

    const SHIFT: IdShift = IdShift(1 << 31);

    fn entry(uid: u32, name: &str, value: &[u8]) -> Entry {
        let xattrs = [(name.to_owned(), value.to_vec())].into();
        Entry { path: RawPath("/file".into()), kind: EntryKind::Fifo, mode: 0, uid, gid: uid, mtime: (0, 0), xattrs }
    }

    #[test]
    fn ids_in_attributes_are_translated_both_ways() {
        let acl =
            |top: u8| [&[2, 0, 0, 0][..], &[1, 0, 6, 0, 255, 255, 255, 255], &[2, 0, 4, 0, 7, 0, 0, top]].concat();
        let capabilities = |revision: u8, root: &[u8]| [&[1, 0, 0, revision][..], &[1; 16], root].concat();
        let cases = [
            ("system.posix_acl_default", acl(0), acl(128)),
            (CAPABILITY, capabilities(2, &[]), capabilities(3, &[0, 0, 0, 128])),
            (CAPABILITY, capabilities(3, &[7, 0, 0, 0]), capabilities(3, &[7, 0, 0, 128])),
            ("user.note", acl(0), acl(0)),
            ("system.posix_acl_access", vec![2], vec![2]),
        ];
        for (name, inside, outside) in cases {
            let inside = entry(5, name, &inside);
            let mut translated = SHIFT.entry_to_host(&inside).unwrap();
            assert_eq!(translated, entry(SHIFT.0 + 5, name, &outside));
            SHIFT.entry_to_sandbox(&mut translated);
            assert_eq!(translated, inside);
            assert_eq!(IdShift::default().entry_to_host(&inside).unwrap(), inside);
        }
    }

    #[test]
    fn an_id_past_the_range_never_wraps_round_to_the_hosts_root() {
        for id in [(1 << 31) - 1, 1 << 31, u32::MAX] {
            assert!(SHIFT.to_host(id).is_err(), "{id}");
        }
    }
}
