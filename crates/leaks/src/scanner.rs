//! Opening whatever a file holds, by its content and not its name: compression, archives, git objects, base64 and hex.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::PathBuf;
use std::rc::Rc;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use crate::encoded::{EncodedRuns, MAX_RUN_BYTES};
use crate::git::{self, Packs};
use crate::location::{Location, Wrapping};
use crate::matcher::{Hit, Matcher};
use crate::{Secret, is_system};

const MAX_DEPTH: usize = 8;
const HEAD_BYTES: u64 = 512;
/// A file may expand to this much, or to `MAX_RATIO` times its size if that is more.
const MIN_ALLOWANCE_BYTES: u64 = 128 << 20;
const MAX_RATIO: u64 = 100;
/// Each member of an archive costs this much of the allowance, so that endless empty ones run out too.
const MEMBER_BYTES: u64 = 1024;
const MAX_HITS: usize = 2000;

/// Searches whatever it is given, and collects the results.
pub struct Scanner<'a> {
    matcher: Matcher<'a>,
    pub hits: Vec<Hit>,
    /// What could not be searched, and why.
    pub skipped: Vec<String>,
    /// Whether some of that is past a limit here, and could be opened by an agent.
    pub was_cut_short: bool,
    /// Whether there were too many hits to keep.
    pub has_dropped_hits: bool,
    packs: Packs,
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
    /// `spool` is an empty folder that the scanner may use.
    pub fn new(secrets: &'a [Secret], spool: PathBuf) -> Self {
        Self {
            matcher: Matcher::new(secrets),
            hits: Vec::new(),
            skipped: Vec::new(),
            was_cut_short: false,
            has_dropped_hits: false,
            packs: Packs::new(spool.join("git")),
            spool,
            allowance: Rc::default(),
        }
    }

    /// Names a folder of git objects, in which a bundle that holds only recent commits may find the rest.
    pub fn add_git_objects(&mut self, folder: PathBuf) {
        self.packs.stores.push(folder);
    }

    /// Whether a pack went unsearched because git is not installed.
    pub fn lacked_git(&self) -> bool {
        self.packs.lacked_git
    }

    pub fn bytes(&mut self, bytes: &[u8], location: &Location) {
        self.within(bytes.len() as u64, location, |scanner| scanner.stream(&mut &*bytes, location));
    }

    /// A name, which is searched and never opened.
    pub fn name(&mut self, name: &[u8], location: &Location) {
        let _ = self.matcher.search(&mut &*name, location, &mut self.hits);
    }

    pub fn file(&mut self, mut file: File, location: &Location) {
        // What it takes on disk: a sparse file expands too.
        let size = file.metadata().map_or(0, |found| std::os::unix::fs::MetadataExt::blocks(&found) * 512);
        self.within(size, location, |scanner| {
            let mut magic = Vec::new();
            file.by_ref().take(4).read_to_end(&mut magic)?;
            file.rewind()?;
            if magic == b"PK\x03\x04" {
                scanner.zip(file, location)
            } else {
                scanner.stream(&mut Metered(file, scanner.allowance.clone()), location)
            }
        });
    }

    fn within(&mut self, size: u64, location: &Location, scan: impl FnOnce(&mut Self) -> io::Result<()>) {
        let allowance = size.saturating_mul(MAX_RATIO).max(MIN_ALLOWANCE_BYTES);
        self.allowance.set(allowance);
        let result = scan(self);
        if self.allowance.get() == 0 {
            self.was_cut_short = true;
            self.skipped.push(format!(
                "the rest of {}, which expands past {} MiB like an archive bomb",
                location.describe(),
                allowance >> 20
            ));
        } else if let Err(error) = result
            && !location.path().is_some_and(is_system)
        {
            self.skipped.push(format!("the rest of {}, which cannot be opened: {error}", location.describe()));
        }
        if self.hits.len() > MAX_HITS {
            self.hits.truncate(MAX_HITS);
            self.has_dropped_hits = true;
        }
    }

    fn stream(&mut self, source: &mut dyn Read, location: &Location) -> io::Result<()> {
        let mut head = Vec::new();
        source.take(HEAD_BYTES).read_to_end(&mut head)?;
        let mut whole = Cursor::new(&head).chain(source);
        let allowance = self.allowance.clone();
        let mut unwrap = |wrapping, inner: &mut dyn Read| {
            self.inner(&mut Metered(inner, allowance.clone()), &location.inside(wrapping))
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
                let wrapping = git::loose_object(location.name(), &mut inflated)?.unwrap_or(Wrapping::Zlib);
                unwrap(wrapping, &mut inflated)
            }
            [b'P', b'K', 3, 4, ..] => {
                let copy = self.spool.join(location.wrappings.len().to_string());
                io::copy(&mut whole, &mut File::create(&copy)?)?;
                self.zip(File::open(copy)?, location)
            }
            _ if head.get(257..262) == Some(b"ustar") => self.tar(&mut whole, location),
            _ if git::is_pack(&head) => {
                let mut objects = self.packs.open(&mut whole, location.wrappings.len())?;
                while let Some((wrapping, mut object)) = objects.next()? {
                    self.member(&mut Metered(&mut object, allowance.clone()), &location.inside(wrapping))?;
                    io::copy(&mut Metered(object, allowance.clone()), &mut io::sink())?;
                }
                Ok(())
            }
            _ if head.contains(&0)
                || location.path().is_some_and(|path| {
                    is_system(path) || path.contains("-packages/") || path.starts_with("/etc/ssl/")
                }) =>
            {
                self.matcher.search(&mut whole, location, &mut self.hits)
            }
            _ => self.text(&mut whole, location),
        }
    }

    fn inner(&mut self, source: &mut dyn Read, location: &Location) -> io::Result<()> {
        if location.wrappings.len() > MAX_DEPTH {
            self.was_cut_short = true;
            return Err(io::Error::other(format!("it is wrapped more than {MAX_DEPTH} times")));
        }
        self.stream(source, location)
    }

    /// A member that cannot be opened is reported, and does not hide those after it.
    fn member(&mut self, source: &mut dyn Read, location: &Location) -> io::Result<()> {
        self.allowance.set(self.allowance.get().saturating_sub(MEMBER_BYTES));
        match self.inner(source, location) {
            _ if self.allowance.get() == 0 => return Err(io::ErrorKind::FileTooLarge.into()),
            Err(error) if !location.path().is_some_and(is_system) => {
                self.skipped.push(format!("{}, which cannot be opened: {error}", location.describe()));
            }
            _ => {}
        }
        Ok(())
    }

    fn tar(&mut self, source: &mut dyn Read, location: &Location) -> io::Result<()> {
        for entry in tar::Archive::new(source).entries()? {
            let entry = entry?;
            let inner = location.inside(Wrapping::Tar(String::from_utf8_lossy(&entry.path_bytes()).into_owned()));
            // A sparse member expands with no compression around it.
            if entry.header().entry_type().is_gnu_sparse() {
                self.member(&mut Metered(entry, self.allowance.clone()), &inner)?;
            } else {
                self.member(&mut { entry }, &inner)?;
            }
        }
        Ok(())
    }

    fn zip(&mut self, file: File, location: &Location) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(io::BufReader::new(file))?;
        for index in 0..archive.len() {
            let inner = location.inside(Wrapping::Zip(archive.name_for_index(index).unwrap_or_default().into()));
            match archive.by_index(index) {
                Ok(entry) => self.member(&mut Metered(entry, self.allowance.clone()), &inner)?,
                Err(error) => self.skipped.push(format!("{}, which cannot be opened: {error}", inner.describe())),
            }
        }
        Ok(())
    }

    /// Searches text as it stands, and then any long runs of base64 or hex near its start.
    fn text(&mut self, source: &mut dyn Read, location: &Location) -> io::Result<()> {
        const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
            .with_decode_allow_trailing_bits(true)
            .with_decode_padding_mode(DecodePaddingMode::Indifferent);
        let mut runs = EncodedRuns::new(source);
        self.matcher.search(&mut runs, location, &mut self.hits)?;
        let (runs, is_whole) = runs.finish();
        if !is_whole {
            self.was_cut_short = true;
            self.skipped.push(format!(
                "the base64 and hex in {} past {} MiB",
                location.describe(),
                MAX_RUN_BYTES >> 20
            ));
        }
        let mut decoded = [(Wrapping::Hex, Vec::new()), (Wrapping::Base64, Vec::new())];
        for run in runs.lines().filter(|_| location.wrappings.len() < MAX_DEPTH) {
            let usable = &run[..run.len() - usize::from(run.len() % 4 == 1)];
            let candidates =
                [hex::decode(run).ok(), GeneralPurpose::new(&base64::alphabet::STANDARD, LENIENT).decode(usable).ok()];
            for ((wrapping, all), bytes) in decoded.iter_mut().zip(candidates) {
                match bytes {
                    // Most runs are ordinary words and hashes, which decode to noise.
                    Some(bytes) if std::str::from_utf8(&bytes).is_ok() => all.extend(bytes.into_iter().chain(*b"\n")),
                    Some(bytes) if bytes.len() >= 30 => {
                        drop(self.inner(&mut &bytes[..], &location.inside(wrapping.clone())));
                    }
                    _ => {}
                }
            }
        }
        for (wrapping, all) in decoded.into_iter().filter(|(_, all)| !all.is_empty()) {
            let _ = self.inner(&mut &all[..], &location.inside(wrapping));
        }
        Ok(())
    }
}
