//! `.dockerignore`: patterns start at the context's root, cover all beneath a match, and the last match wins.
//!
//! See <https://docs.docker.com/build/concepts/context/#dockerignore-files>.

use crate::archive::tidy;

struct Rule {
    /// An exception, written with `!`.
    keeps: bool,
    parts: Vec<Vec<char>>,
}

pub(super) struct Ignore(Vec<Rule>);

impl Ignore {
    pub(super) fn parse(text: &str) -> Self {
        let rule = |line: &str| {
            let (keeps, pattern) = line.trim().strip_prefix('!').map_or((false, line), |rest| (true, rest));
            let pattern = tidy(pattern.trim());
            // Docker reads `**.log` as `**/*.log`.
            let pattern = match pattern.strip_prefix("**") {
                Some(rest) if !rest.is_empty() && !rest.starts_with('/') => format!("**/*{rest}"),
                _ => pattern,
            };
            (!line.starts_with('#') && !pattern.is_empty()).then(|| Rule { keeps, parts: split(&pattern) })
        };
        Self(text.trim_start_matches('\u{feff}').lines().filter_map(rule).collect())
    }

    pub(super) fn excludes(&self, path: &str) -> bool {
        let path = split(path);
        self.0.iter().rev().find(|rule| covers(&rule.parts, &path)).is_some_and(|rule| !rule.keeps)
    }

    /// Whether an exception could apply beneath `folder`. If not, an excluded folder need not even be read.
    pub(super) fn may_keep_inside(&self, folder: &str) -> bool {
        let folder = split(folder);
        self.0.iter().filter(|rule| rule.keeps).any(|rule| {
            let mut fixed = rule.parts.iter().take_while(|part| !is_any_depth(part)).zip(&folder);
            fixed.all(|(part, name)| matches(part, name))
        })
    }
}

fn split(path: &str) -> Vec<Vec<char>> {
    path.split('/').map(|part| part.chars().collect()).collect()
}

fn is_any_depth(part: &[char]) -> bool {
    part == ['*', '*']
}

/// Whether the pattern matches the path or one of its parents.
fn covers(pattern: &[Vec<char>], path: &[Vec<char>]) -> bool {
    match pattern {
        [] => true,
        [part, rest @ ..] if is_any_depth(part) => (0..path.len()).any(|skip| covers(rest, &path[skip..])),
        [part, rest @ ..] => path.split_first().is_some_and(|(name, path)| matches(part, name) && covers(rest, path)),
    }
}

/// Matches one name. Going back only to the last `*` keeps this from taking exponential time.
pub(super) fn matches(mut pattern: &[char], mut name: &[char]) -> bool {
    let mut retry = None;
    loop {
        if let ['*', rest @ ..] = pattern {
            pattern = rest;
            retry = Some((rest, name));
            continue;
        }
        let Some((&c, tail)) = name.split_first() else { return pattern.is_empty() };
        match (step(pattern, c), retry) {
            (Some(rest), _) => (pattern, name) = (rest, tail),
            (None, Some((rest, [_, later @ ..]))) => {
                (pattern, name) = (rest, later);
                retry = Some((rest, later));
            }
            (None, _) => return false,
        }
    }
}

/// The rest of the pattern, if its first element matches `c`.
fn step(pattern: &[char], c: char) -> Option<&[char]> {
    match pattern {
        ['?', rest @ ..] => Some(rest),
        ['[', rest @ ..] if rest.contains(&']') => {
            let end = rest.iter().position(|c| *c == ']')?;
            let (negated, class) =
                rest[..end].strip_prefix(&['^']).map_or((false, &rest[..end]), |class| (true, class));
            (in_class(class, c) != negated).then_some(&rest[end + 1..])
        }
        ['\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == c).then_some(rest),
        [] => None,
    }
}

fn in_class(class: &[char], c: char) -> bool {
    match class {
        [low, '-', high, rest @ ..] => (*low..=*high).contains(&c) || in_class(rest, c),
        [one, rest @ ..] => *one == c || in_class(rest, c),
        [] => false,
    }
}
