//! The images that a task's files name.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::scripts::{code, pattern};

const NAME: &str = r"[a-z0-9][a-zA-Z0-9_./:@-]*";

/// In a manifest or a patch, as a flag, or in a variable.
static NAMED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r#"(?m)(?:(?:^[ -]*|[{{,] *)"?image"?: *|--image[= ]|\b[A-Z_]*IMAGE=)["']?({NAME})(?:["'\s,;}}]|$)"#
    ))
});
/// As what a verifier compares a pod's image with.
static COMPARED: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r#"IMAGE\}}?"? +[!=]?= +["']?({NAME})["']? +\]"#)));
static FROM: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?im)^\s*FROM\s+(?:--\S+\s+)*(\S+)(?:[ \t]+AS\s+(\S+))?"));

pub(crate) fn named_in(text: &str) -> BTreeSet<String> {
    let text = code(text);
    let found = NAMED.captures_iter(&text).chain(COMPARED.captures_iter(&text));
    found.map(|found| found[1].strip_suffix(":latest").unwrap_or(&found[1]).to_owned()).collect()
}

/// The everyday images that prose speaks of.
pub(crate) fn mentioned_in(prose: &str) -> BTreeSet<String> {
    let words = prose.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric() && c != '/'));
    let is_image = |word: &&str| ["busybox", "httpd", "nginx", "redis"].contains(&without_tag(word));
    words.filter(is_image).map(|word| word.trim_end_matches(":latest").to_owned()).collect()
}

pub(crate) fn without_tag(image: &str) -> &str {
    let name = image.split('@').next().unwrap_or(image);
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name)
}

/// What a Dockerfile starts from, other than its own stages.
pub(crate) fn bases(dockerfile: &str) -> Vec<String> {
    let mut known = vec!["scratch".to_owned()];
    let mut bases = Vec::new();
    for found in FROM.captures_iter(dockerfile) {
        if !known.contains(&found[1].to_lowercase()) {
            bases.push(found[1].to_owned());
        }
        known.extend(found.iter().skip(1).flatten().map(|name| name.as_str().to_lowercase()));
    }
    bases
}
