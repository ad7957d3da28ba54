//! Walks an uncompressed tar file, giving each entry's metadata and where its bytes lie.
//!
//! The tar crate decodes the headers. Its own walk is not used because it misreads PAX values that hold a newline
//! byte, as file capabilities can, and does not know PAX sparse files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use rustix::fs::Timespec;
use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

use crate::error::invalid;

const BLOCK: u64 = 512;
/// Caps what one entry can make us hold in memory.
const MAX_METADATA: u64 = 16 << 20;

type Pax = BTreeMap<Vec<u8>, Vec<u8>>;

pub(crate) struct Entry {
    pub(crate) kind: EntryType,
    pub(crate) path: Vec<u8>,
    pub(crate) link: Vec<u8>,
    pub(crate) attributes: Attributes,
    /// Where the stored bytes start in the tar, and how many there are.
    pub(crate) offset: u64,
    pub(crate) size: u64,
    pub(crate) sparse: Option<Sparse>,
}

pub(crate) struct Attributes {
    pub(crate) mode: u32,
    pub(crate) user: u64,
    pub(crate) group: u64,
    pub(crate) modified: Timespec,
    pub(crate) xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

pub(crate) struct Sparse {
    pub(crate) length: u64,
    /// The offset and length in the file of each stored piece, in order.
    pub(crate) pieces: Vec<(u64, u64)>,
}

pub(crate) struct TarStream<'a> {
    file: &'a File,
    length: u64,
    position: u64,
    /// Whether the end marker was seen. Some tools leave it out of layers.
    pub(crate) ended: bool,
}

impl<'a> TarStream<'a> {
    pub(crate) fn new(file: &'a File) -> io::Result<Self> {
        Ok(Self { file, length: file.metadata()?.len(), position: 0, ended: false })
    }

    pub(crate) fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        let mut pax = Pax::new();
        while let Some(header) = self.header()? {
            let kind = header.entry_type();
            let long_key = match kind {
                EntryType::GNULongName => "path",
                EntryType::GNULongLink => "linkpath",
                EntryType::XHeader | EntryType::XGlobalHeader => "",
                _ => return self.entry(&header, &pax).map(Some),
            };
            let size = header.entry_size()?;
            if size + pax.iter().map(|(key, value)| (key.len() + value.len()) as u64).sum::<u64>() > MAX_METADATA {
                return Err(invalid("a tar header is too large"));
            }
            let mut bytes = Vec::new();
            section(self.file, self.advance(size)?, size)?.read_to_end(&mut bytes)?;
            if kind == EntryType::XHeader {
                parse_pax(&bytes, &mut pax).ok_or_else(|| invalid("a PAX header is malformed"))?;
            } else if !long_key.is_empty() {
                pax.insert(long_key.into(), bytes.into_iter().take_while(|byte| *byte != 0).collect());
            }
        }
        Ok(None)
    }

    fn header(&mut self) -> io::Result<Option<Header>> {
        if self.position >= self.length {
            return Ok(None);
        }
        let problem = if self.position == 0 { "it is not a tar archive" } else { "the tar is cut short or damaged" };
        let mut header = Header::new_old();
        let offset = self.advance(BLOCK).map_err(|_| invalid(problem))?;
        self.file.read_exact_at(header.as_mut_bytes(), offset)?;
        if header.as_bytes() == &[0; 512] {
            self.ended = true;
            return Ok(None);
        }
        let mut expected = header.clone();
        expected.set_cksum();
        if header.cksum().ok() == expected.cksum().ok() { Ok(Some(header)) } else { Err(invalid(problem)) }
    }

    /// Steps over `size` bytes and their padding, and returns where they start.
    fn advance(&mut self, size: u64) -> io::Result<u64> {
        let start = self.position;
        let end = start.checked_add(size).filter(|end| *end <= self.length);
        self.position = end.ok_or_else(|| invalid("the tar is cut short"))?.next_multiple_of(BLOCK);
        Ok(start)
    }

    fn entry(&mut self, header: &Header, pax: &Pax) -> io::Result<Entry> {
        let get = |key: &str| pax.get(key.as_bytes());
        let kind = header.entry_type();
        let old_sparse = if kind.is_gnu_sparse() { Some(self.old_sparse(header)?) } else { None };
        // As in Go's reader, these kinds have no bytes whatever their header says.
        let empty = matches!(kind, EntryType::Directory | EntryType::Link | EntryType::Symlink);
        let size = if empty { 0 } else { get("size").map_or_else(|| header.entry_size(), |text| number(text))? };
        let modified = get("mtime").and_then(|text| timestamp(text)).unwrap_or_else(|| Timespec {
            tv_sec: header.mtime().ok().and_then(|time| time.try_into().ok()).unwrap_or(0),
            tv_nsec: 0,
        });
        let xattr =
            |(key, value): (&Vec<u8>, &Vec<u8>)| Some((key.strip_prefix(b"SCHILY.xattr.")?.into(), value.clone()));
        let mut entry = Entry {
            kind,
            path: get("GNU.sparse.name").or(get("path")).cloned().unwrap_or_else(|| header.path_bytes().into()),
            link: get("linkpath").cloned().or_else(|| header.link_name_bytes().map(Vec::from)).unwrap_or_default(),
            attributes: Attributes {
                mode: header.mode().unwrap_or(0) & 0o7777,
                user: get("uid").map_or(Ok(header.uid().unwrap_or(0)), |text| number(text))?,
                group: get("gid").map_or(Ok(header.gid().unwrap_or(0)), |text| number(text))?,
                modified,
                xattrs: pax.iter().filter_map(xattr).collect(),
            },
            offset: self.advance(size)?,
            size,
            sparse: old_sparse,
        };
        if let Some(length) = get("GNU.sparse.realsize").or(get("GNU.sparse.size")) {
            let numbers = match get("GNU.sparse.map") {
                Some(map) => map.split(|byte| *byte == b',').map(number).collect::<io::Result<_>>()?,
                None => self.leading_map(&mut entry)?,
            };
            let pieces = numbers.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect();
            entry.sparse = Some(Sparse { length: number(length)?, pieces });
        }
        Ok(entry)
    }

    /// The old GNU format lists the pieces in the header, and in blocks that follow it.
    fn old_sparse(&mut self, header: &Header) -> io::Result<Sparse> {
        let gnu = header.as_gnu().ok_or_else(|| invalid("a sparse file has no GNU header"))?;
        let read = |listed: &[GnuSparseHeader]| -> io::Result<Vec<_>> {
            listed
                .iter()
                .filter(|piece| !piece.is_empty())
                .map(|piece| Ok((piece.offset()?, piece.length()?)))
                .collect()
        };
        let mut pieces = read(&gnu.sparse)?;
        let mut more = gnu.is_extended();
        while more && (pieces.len() as u64) < MAX_METADATA / 16 {
            let mut block = GnuExtSparseHeader::new();
            self.file.read_exact_at(block.as_mut_bytes(), self.advance(BLOCK)?)?;
            pieces.extend(read(block.sparse())?);
            more = block.is_extended();
        }
        Ok(Sparse { length: gnu.real_size()?, pieces })
    }

    /// PAX sparse format 1.0 lists the pieces at the start of the data, a number on each line.
    fn leading_map(&self, entry: &mut Entry) -> io::Result<Vec<u64>> {
        let mut reader = BufReader::new(section(self.file, entry.offset, entry.size.min(MAX_METADATA))?);
        let mut used = 0;
        let mut next = || {
            let mut line = Vec::new();
            used += reader.read_until(b'\n', &mut line)? as u64;
            number(line.trim_ascii_end())
        };
        let numbers = (0..next()?.saturating_mul(2)).map(|_| next()).collect::<io::Result<_>>()?;
        let used = used.next_multiple_of(BLOCK).min(entry.size);
        entry.offset += used;
        entry.size -= used;
        Ok(numbers)
    }
}

/// Reads part of a file. It moves the file's cursor, so use one section at a time.
pub(crate) fn section(mut file: &File, offset: u64, size: u64) -> io::Result<io::Take<&File>> {
    file.seek(SeekFrom::Start(offset))?;
    Ok(file.take(size))
}

/// Records are `LENGTH key=value\n`, where the length counts the whole record.
fn parse_pax(mut bytes: &[u8], pax: &mut Pax) -> Option<()> {
    while bytes.first().is_some_and(|byte| *byte != 0) {
        let space = bytes.iter().position(|byte| *byte == b' ')?;
        let (record, rest) = bytes.split_at_checked(number(&bytes[..space]).ok()?.try_into().ok()?)?;
        let record = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = record.iter().position(|byte| *byte == b'=')?;
        let (key, value) = (&record[..equals], &record[equals + 1..]);
        if key == b"GNU.sparse.offset" || key == b"GNU.sparse.numbytes" {
            // Sparse format 0.0 repeats these keys; format 0.1 joins the same numbers with commas.
            let map = pax.entry(b"GNU.sparse.map".into()).or_default();
            if !map.is_empty() {
                map.push(b',');
            }
            map.extend(value);
        } else {
            pax.insert(key.into(), value.into());
        }
        bytes = rest;
    }
    Some(())
}

fn number(text: &[u8]) -> io::Result<u64> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(|| invalid("a tar header has a bad number"))
}

fn timestamp(text: &[u8]) -> Option<Timespec> {
    let text = str::from_utf8(text).ok()?;
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds: u32 = format!("{fraction:0<9.9}").parse().ok()?;
    Some(Timespec { tv_sec: seconds.parse().ok()?, tv_nsec: nanoseconds.into() })
}
