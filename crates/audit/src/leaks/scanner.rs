//! Opening whatever a file holds, by its content and not its name: compression, archives, git objects, base64 and hex.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::PathBuf;
use std::rc::Rc;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::git::{self, Packs};
use super::matcher::{Hit, Matcher};
use super::place::{Place, Wrapping};
use crate::study::is_system;

const MAX_DEPTH: usize = 8;
const HEAD_BYTES: u64 = 512;
/// A file may expand to this much, or to `MAX_RATIO` times its size if that is more.
const MIN_ALLOWANCE_BYTES: u64 = 128 << 20;
const MAX_RATIO: u64 = 100;
/// Each member of an archive costs this much of the allowance, so that endless empty ones run out too.
const MEMBER_BYTES: u64 = 1024;
const MAX_ENCODED_BYTES: u64 = 1 << 20;
const MAX_HITS: usize = 2000;

pub(super) struct Scanner<'a> {
    matcher: Matcher<'a>,
    pub(super) hits: Vec<Hit>,
    /// What could not be searched, and why.
    pub(super) skipped: Vec<String>,
    pub(super) packs: Packs,
    /// A folder for copies of inner archives.
    spool: PathBuf,
    allowance: Rc<Cell<u64>>,
}

/// Fails once the file being scanned has expanded past its allowance.
struct Metered<R>(R, Rc<Cell<u64>>);

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.set(self.1.get().saturating_sub(count as u64));
        if self.1.get() == 0 { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(count) }
    }
}

impl<'a> Scanner<'a> {
    pub(super) fn new(matcher: Matcher<'a>, spool: PathBuf) -> Self {
        Self {
            matcher,
            hits: Vec::new(),
            skipped: Vec::new(),
            packs: Packs::new(spool.join("git")),
            spool,
            allowance: Rc::default(),
        }
    }

    pub(super) fn bytes(&mut self, bytes: &[u8], place: &Place) {
        self.within(bytes.len() as u64, place, |scanner| scanner.stream(&mut &*bytes, place));
    }

    /// A name, which is searched and never opened.
    pub(super) fn name(&mut self, name: &[u8], place: &Place) {
        let _ = self.matcher.search(&mut &*name, place, &mut self.hits);
    }

    pub(super) fn file(&mut self, mut file: File, place: &Place) {
        // What it takes on disk: a sparse file expands too.
        let size = file.metadata().map_or(0, |found| std::os::unix::fs::MetadataExt::blocks(&found) * 512);
        self.within(size, place, |scanner| {
            let mut magic = Vec::new();
            file.by_ref().take(4).read_to_end(&mut magic)?;
            file.rewind()?;
            if magic == b"PK\x03\x04" {
                scanner.zip(file, place)
            } else {
                scanner.stream(&mut Metered(file, scanner.allowance.clone()), place)
            }
        });
    }

    fn within(&mut self, size: u64, place: &Place, scan: impl FnOnce(&mut Self) -> io::Result<()>) {
        let allowance = size.saturating_mul(MAX_RATIO).max(MIN_ALLOWANCE_BYTES);
        self.allowance.set(allowance);
        let result = scan(self);
        if self.allowance.get() == 0 {
            self.skipped.push(format!(
                "the rest of {}, which expands past {} MiB like an archive bomb",
                place.describe(),
                allowance >> 20
            ));
        } else if let Err(error) = result
            && !place.path().is_some_and(is_system)
        {
            self.skipped.push(format!("the rest of {}, which cannot be opened: {error}", place.describe()));
        }
        self.hits.truncate(MAX_HITS);
    }

    fn stream(&mut self, source: &mut dyn Read, place: &Place) -> io::Result<()> {
        let mut head = Vec::new();
        source.take(HEAD_BYTES).read_to_end(&mut head)?;
        let mut whole = Cursor::new(&head).chain(source);
        let allowance = self.allowance.clone();
        let mut unwrap = |wrapping, inner: &mut dyn Read| {
            self.inner(&mut Metered(inner, allowance.clone()), &place.inside(wrapping))
        };
        match head[..] {
            [0x1F, 0x8B, 8, ..] => unwrap(Wrapping::Compressed("gzip"), &mut sealrun_image::decompress(whole)?),
            [0x28, 0xB5, 0x2F, 0xFD, ..] => {
                unwrap(Wrapping::Compressed("zstd"), &mut sealrun_image::decompress(whole)?)
            }
            [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => {
                unwrap(Wrapping::Compressed("xz"), &mut sealrun_image::decompress(whole)?)
            }
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', ..] => {
                unwrap(Wrapping::Compressed("bzip2"), &mut bzip2::read::MultiBzDecoder::new(whole))
            }
            [0x78, 0x01 | 0x5E | 0x9C | 0xDA, ..] if std::str::from_utf8(&head).is_err() => {
                let mut inflated = flate2::read::ZlibDecoder::new(whole);
                let wrapping = git::loose_object(place.name(), &mut inflated)?.unwrap_or(Wrapping::Zlib);
                unwrap(wrapping, &mut inflated)
            }
            [b'P', b'K', 3, 4, ..] => {
                let copy = self.spool.join(place.wrappings.len().to_string());
                io::copy(&mut whole, &mut File::create(&copy)?)?;
                self.zip(File::open(copy)?, place)
            }
            _ if head.get(257..262) == Some(b"ustar") => self.tar(&mut whole, place),
            _ if git::is_pack(&head) => {
                let mut objects = self.packs.open(&mut whole, place.wrappings.len())?;
                while let Some((wrapping, mut object)) = objects.next()? {
                    self.member(&mut Metered(&mut object, allowance.clone()), &place.inside(wrapping))?;
                    io::copy(&mut Metered(object, allowance.clone()), &mut io::sink())?;
                }
                Ok(())
            }
            _ if head.contains(&0)
                || place.path().is_some_and(|path| {
                    is_system(path) || path.contains("-packages/") || path.starts_with("/etc/ssl/")
                }) =>
            {
                self.matcher.search(&mut whole, place, &mut self.hits)
            }
            _ => self.text(&mut whole, place),
        }
    }

    fn inner(&mut self, source: &mut dyn Read, place: &Place) -> io::Result<()> {
        if place.wrappings.len() > MAX_DEPTH {
            return Err(io::Error::other(format!("it is wrapped more than {MAX_DEPTH} times")));
        }
        self.stream(source, place)
    }

    /// A member that cannot be opened is reported, and does not hide those after it.
    fn member(&mut self, source: &mut dyn Read, place: &Place) -> io::Result<()> {
        self.allowance.set(self.allowance.get().saturating_sub(MEMBER_BYTES));
        match self.inner(source, place) {
            _ if self.allowance.get() == 0 => return Err(io::ErrorKind::FileTooLarge.into()),
            Err(error) if !place.path().is_some_and(is_system) => {
                self.skipped.push(format!("{}, which cannot be opened: {error}", place.describe()));
            }
            _ => {}
        }
        Ok(())
    }

    fn tar(&mut self, source: &mut dyn Read, place: &Place) -> io::Result<()> {
        for entry in tar::Archive::new(source).entries()? {
            let entry = entry?;
            let inner = place.inside(Wrapping::Tar(String::from_utf8_lossy(&entry.path_bytes()).into_owned()));
            // A sparse member expands with no compression around it.
            if entry.header().entry_type().is_gnu_sparse() {
                self.member(&mut Metered(entry, self.allowance.clone()), &inner)?;
            } else {
                self.member(&mut { entry }, &inner)?;
            }
        }
        Ok(())
    }

    fn zip(&mut self, file: File, place: &Place) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(io::BufReader::new(file))?;
        for index in 0..archive.len() {
            let inner = place.inside(Wrapping::Zip(archive.name_for_index(index).unwrap_or_default().into()));
            match archive.by_index(index) {
                Ok(entry) => self.member(&mut Metered(entry, self.allowance.clone()), &inner)?,
                Err(error) => self.skipped.push(format!("{}, which cannot be opened: {error}", inner.describe())),
            }
        }
        Ok(())
    }

    /// Searches text as it stands, and then any long runs of base64 or hex near its start.
    fn text(&mut self, source: &mut dyn Read, place: &Place) -> io::Result<()> {
        const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
            .with_decode_allow_trailing_bits(true)
            .with_decode_padding_mode(DecodePaddingMode::Indifferent);
        let mut start = Vec::new();
        source.take(MAX_ENCODED_BYTES).read_to_end(&mut start)?;
        self.matcher.search(&mut Cursor::new(&start).chain(source), place, &mut self.hits)?;

        let text = String::from_utf8_lossy(&start);
        // Encoders break lines at 60 columns or more.
        let runs =
            crate::text::pattern!(r"(?:[A-Za-z0-9+/]{60,}\r?\n)+[A-Za-z0-9+/]*|[A-Za-z0-9+/]{14,}").find_iter(&text);
        let mut decoded = [(Wrapping::Hex, Vec::new()), (Wrapping::Base64, Vec::new())];
        for run in runs.map(|run| run.as_str().replace(['\r', '\n'], "")).filter(|_| place.wrappings.len() < MAX_DEPTH)
        {
            let usable = &run[..run.len() - usize::from(run.len() % 4 == 1)];
            let candidates =
                [hex::decode(&run).ok(), GeneralPurpose::new(&base64::alphabet::STANDARD, LENIENT).decode(usable).ok()];
            for ((wrapping, all), bytes) in decoded.iter_mut().zip(candidates) {
                match bytes {
                    // Most runs are ordinary words and hashes, which decode to noise.
                    Some(bytes) if std::str::from_utf8(&bytes).is_ok() => all.extend(bytes.into_iter().chain(*b"\n")),
                    Some(bytes) if bytes.len() >= 30 => {
                        drop(self.inner(&mut &bytes[..], &place.inside(wrapping.clone())));
                    }
                    _ => {}
                }
            }
        }
        for (wrapping, all) in decoded.into_iter().filter(|(_, all)| !all.is_empty()) {
            let _ = self.inner(&mut &all[..], &place.inside(wrapping));
        }
        Ok(())
    }
}
