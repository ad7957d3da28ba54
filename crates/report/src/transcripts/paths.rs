//! Paths as an agent wrote them. They are compared as text, and never opened.

/// Linux takes no longer path.
pub(super) const MAX_PATH_BYTES: usize = 4096;

/// `path` as seen from `dir`, without `.` and `..`. An empty `dir` is the unknown working directory.
pub(super) fn resolve(dir: &str, path: &str) -> String {
    let dir = if path.starts_with(['/', '~']) { "" } else { dir };
    let absolute = path.starts_with('/') || dir.starts_with('/');
    let mut parts: Vec<&str> = Vec::new();
    for part in dir.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            ".." if absolute => {}
            _ => parts.push(part),
        }
    }
    let mut resolved = format!("{}{}", if absolute { "/" } else { "" }, parts.join("/"));
    resolved.truncate(resolved.floor_char_boundary(MAX_PATH_BYTES));
    resolved
}

/// Whether `path`, which may hold wildcards, names `file`. A relative one stands for any path that ends with it.
pub(super) fn names(path: &str, file: &str) -> bool {
    let split = |path| str::split(path, '/').filter(|part| !part.is_empty()).collect::<Vec<_>>();
    let (pattern, wanted) = (split(path), split(file));
    let (mut pattern, mut wanted) = (pattern.as_slice(), wanted.as_slice());
    if let Some(any) = pattern.iter().position(|part| *part == "**") {
        let (before, after) = (&pattern[..any], &pattern[any + 1..]);
        let begins = !path.starts_with('/') || !file.starts_with('/') || all_fit(before, wanted.get(..any));
        let start = wanted.len().checked_sub(after.len());
        return begins && all_fit(after, start.map(|start| &wanted[start..]));
    }
    match (path.starts_with('/'), file.starts_with('/')) {
        (true, false) => pattern = &pattern[pattern.len().saturating_sub(wanted.len())..],
        (false, true) => wanted = &wanted[wanted.len().saturating_sub(pattern.len())..],
        _ => {}
    }
    !pattern.is_empty() && all_fit(pattern, Some(wanted))
}

fn all_fit(patterns: &[&str], names: Option<&[&str]>) -> bool {
    names.is_some_and(|names| {
        names.len() == patterns.len() && patterns.iter().zip(names).all(|(pattern, name)| fits(pattern, name))
    })
}

/// Whether a name fits a pattern in which `*` is any text.
fn fits(pattern: &str, name: &str) -> bool {
    let Some((first, others)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = others.rsplit_once('*').unwrap_or(("", others));
    let inner = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    inner.is_some_and(|inner| {
        middle.split('*').try_fold(inner, |rest, piece| Some(&rest[rest.find(piece)? + piece.len()..])).is_some()
    })
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
