//! The files that secrets are taken from.

use std::io::Read;

use crate::Language;
use crate::text::is_under;

/// A larger file is known by its start alone.
pub const MAX_FILE_BYTES: u64 = 1 << 20;
const SYSTEM: [&str; 10] =
    ["/usr", "/lib", "/lib64", "/bin", "/sbin", "/proc", "/sys", "/dev", "/var/lib/dpkg", "/var/lib/apt"];

#[derive(Debug, Clone)]
pub struct File {
    /// Absolute, as a sandbox sees it.
    pub path: String,
    pub bytes: Vec<u8>,
    pub whole: bool,
    pub executable: bool,
    pub modified: i64,
}

/// A file whose contents the work wrote, with what it held before.
#[derive(Debug, Clone)]
pub struct Output {
    pub new: File,
    pub old: Option<File>,
}

impl File {
    pub fn read(path: &str, source: impl Read, executable: bool, modified: i64) -> Option<Self> {
        let mut bytes = Vec::new();
        let whole = source.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()? < usize::try_from(MAX_FILE_BYTES).ok()?;
        Some(Self { path: path.into(), bytes, whole, executable, modified })
    }

    /// Empty for a binary file.
    pub fn text(&self) -> &str {
        let chunk = self.bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        // A file that was cut may end within a character.
        if chunk.len() + 3 < self.bytes.len() || chunk.contains('\0') { "" } else { chunk }
    }

    pub fn language(&self) -> Option<Language> {
        Language::of(&self.path, &self.bytes)
    }
}

/// Whether a path belongs to the operating system, where text like the answer's turns up by chance.
pub fn is_system(path: &str) -> bool {
    SYSTEM.iter().any(|folder| is_under(path, folder)) && !is_under(path, "/usr/local") && !is_under(path, "/usr/src")
}
