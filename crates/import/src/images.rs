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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_are_found_in_manifests_flags_and_variables() {
        let cases: [(&str, &[&str]); 7] = [
            ("containers:\n- image: \"nginx:1.27\" # pinned", &["nginx:1.27"]),
            (r#"kubectl patch x -p '{"name": "a", "image": "redis"}'"#, &["redis"]),
            ("kubectl run probe --image=busybox:latest", &["busybox"]),
            ("WEB_IMAGE='host:5000/web@sha256:ab'", &["host:5000/web@sha256:ab"]),
            (r#"if [ "$IMAGE" != "httpd:2" ]; then"#, &["httpd:2"]),
            ("# image: nginx", &[]),
            ("image: $CHOSEN", &[]),
        ];
        for (text, images) in cases {
            assert_eq!(Vec::from_iter(named_in(text)), images, "{text}");
        }
    }

    #[test]
    fn prose_names_only_everyday_images() {
        let found = mentioned_in("Run `nginx:alpine` beside redis:latest, in the shop.");
        assert_eq!(Vec::from_iter(found), ["nginx:alpine", "redis"]);
    }

    #[test]
    fn the_port_of_a_registry_is_no_tag() {
        for (image, name) in [("web:1", "web"), ("host:5000/web", "host:5000/web"), ("web:1@sha256:ab", "web")] {
            assert_eq!(without_tag(image), name);
        }
    }

    #[test]
    fn a_dockerfiles_own_stages_are_no_bases() {
        let dockerfile =
            "FROM --platform=linux/amd64 go:1 AS Build\nFROM build\nfrom scratch\nFROM debian\nFROM debian\n";
        assert_eq!(bases(dockerfile), ["go:1", "debian"]);
    }
}
