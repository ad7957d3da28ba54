//! Finds the word that was probably meant.

/// The candidate nearest to `word`, if a slip of the hand explains the difference.
pub(crate) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > 64 {
        return None;
    }
    let word = fold(word);
    let distances = candidates.into_iter().filter_map(|candidate| {
        let folded = fold(candidate);
        // People leave out the unit, as in `timeout` for `timeout_sec`, and often mistype the rest too.
        let stem = candidate.rsplit_once('_').map_or_else(|| folded.clone(), |(stem, _)| fold(stem));
        let allowed = (word.len() / 3).clamp(1, 3);
        let whole = strsim::osa_distance(&word, &folded);
        if whole <= allowed {
            return Some((whole, candidate));
        }
        let shares_stem = stem.len() >= 4 && (word.starts_with(&stem) || strsim::osa_distance(&word, &stem) <= 1);
        shares_stem.then_some((whole + allowed, candidate))
    });
    distances.min().map(|(_, candidate)| candidate)
}

/// Drops the differences of letter case and of `_` against `-` or nothing.
pub(crate) fn fold(word: &str) -> String {
    word.to_lowercase().replace(['_', '-', ' '], "")
}
