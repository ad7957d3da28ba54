//! Words for the POSIX shell.

/// One word, whatever the bytes are. What is not plain text is made by `printf`, so a script stays readable.
pub(crate) fn quote(bytes: &[u8]) -> String {
    match std::str::from_utf8(bytes) {
        Ok(text) if !text.contains(|c: char| c.is_control() && c != '\n') => {
            format!("'{}'", text.replace('\'', r"'\''"))
        }
        _ => bytes.iter().fold("\"$(printf '".to_owned(), |all, byte| all + &format!("\\{byte:03o}")) + "')\"",
    }
}
