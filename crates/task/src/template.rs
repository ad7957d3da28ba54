//! Text with placeholders such as `{{ name }}`. Other braces stand for themselves, so JSON needs no escapes.

use std::borrow::Cow;

/// Replaces each placeholder once, so that a value which looks like one stays as it is.
///
/// `is_name` says whether the text between two pairs of braces is meant as a placeholder. The error is the first name
/// that has no value.
pub fn fill<'a, 'v>(
    template: &'a str,
    is_name: impl Fn(&str) -> bool,
    value: impl Fn(&str) -> Option<&'v str>,
) -> Result<String, &'a str> {
    let fill_piece = |piece: &'a str| {
        let placeholder = piece.strip_suffix("}}").and_then(|piece| piece.rsplit_once("{{"));
        match placeholder.map(|(before, name)| (before, name.trim())).filter(|(_, name)| is_name(name)) {
            Some((before, name)) => Ok(Cow::Owned([before, value(name).ok_or(name)?].concat())),
            None => Ok(Cow::Borrowed(piece)),
        }
    };
    template.split_inclusive("}}").map(fill_piece).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_placeholders_are_replaced_and_only_once() {
        let value = |name: &str| [("a", "{{b}}"), ("b", "B")].iter().find(|pair| pair.0 == name).map(|pair| pair.1);
        let fill = |text| super::fill(text, |name| name.starts_with(char::is_alphabetic), value);
        assert_eq!(fill(r#"{"x": {"{{a}}": {{ b }}}}"#).unwrap(), r#"{"x": {"{{b}}": B}}"#);
        assert_eq!(fill("{{{b}}} {{ {{}} {{.Id}}").unwrap(), "{B} {{ {{}} {{.Id}}");
        assert_eq!(fill("{{c}}"), Err("c"));
    }
}
