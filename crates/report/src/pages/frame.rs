//! What surrounds every page: its style, its script, and the policy that allows nothing else.

use std::sync::LazyLock;

use askama::Template;
use base64::Engine;
use sha2::{Digest, Sha256};

const STYLE: &str = concat!(include_str!("../../assets/base.css"), include_str!("../../assets/parts.css"));
const SCRIPT: &str = include_str!("../../assets/page.js");

static FILE_POLICY: LazyLock<String> = LazyLock::new(|| {
    let hash = |text: &str| base64::engine::general_purpose::STANDARD.encode(Sha256::digest(text));
    format!(
        "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; img-src data:; base-uri 'none'; \
         form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
        hash(STYLE),
        hash(SCRIPT)
    )
});

/// The Content-Security-Policy. A served page may also ask its own server for news.
pub(super) fn policy(served: bool) -> String {
    format!("{}{}", *FILE_POLICY, if served { "; connect-src 'self'" } else { "" })
}

/// An address and its text.
pub(super) type Section = (String, &'static str);

#[derive(Template)]
#[template(path = "frame.html")]
struct Frame<'a> {
    title: &'a str,
    sections: &'a [Section],
    body: &'a str,
    served: Option<Served<'a>>,
    policy: String,
}

/// What only the viewer's pages have.
pub(super) struct Served<'a> {
    /// The path that all of the viewer's addresses start with.
    pub(super) root: &'a str,
    /// What the page sends back, to learn whether it has changed.
    pub(super) stamp: &'a str,
}

pub(super) fn page(title: &str, sections: &[Section], body: &str, served: Option<Served<'_>>) -> String {
    spell_out(&render(&Frame { title, sections, body, policy: policy(served.is_some()), served }))
}

pub(super) fn render(template: &impl Template) -> String {
    template.render().expect("templates only write to a string")
}

/// A short name that stays the same for the same bytes, and is safe in an address or an id.
pub(super) fn key(bytes: &[u8]) -> String {
    hex::encode(&Sha256::digest(bytes)[..8])
}

/// Makes control and reordering characters visible, so that none can hide or disguise text, even in `cat page.html`.
fn spell_out(page: &str) -> String {
    let steers = |next: char| {
        (next.is_control() && !matches!(next, '\n' | '\t'))
            || matches!(next, '\u{61C}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
    };
    let (mut shown, mut done) = (String::with_capacity(page.len()), 0);
    for (at, found) in page.match_indices(steers) {
        shown.push_str(&page[done..at]);
        done = at + found.len();
        match found.as_bytes() {
            b"\r" if page[done..].starts_with('\n') => {}
            // Unicode has a picture for each of these, such as ␛.
            &[code @ ..0x20] => shown.extend(char::from_u32(0x2400 + u32::from(code))),
            _ => shown.extend(found.escape_unicode()),
        }
    }
    shown + &page[done..]
}
