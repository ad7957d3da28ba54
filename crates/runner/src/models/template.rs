//! `{{name}}` in a definition's strings. Other braces stand for themselves, so JSON needs no escapes.

/// Replaces each placeholder once, so that a value which looks like one stays as it is. `Err` is the unknown name.
pub(super) fn fill<'a>(text: &'a str, values: &[(&str, &str)]) -> Result<String, &'a str> {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("{{") {
        filled += before;
        let is_word = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if let Some((name, after)) = after.split_once("}}").filter(|(name, _)| is_word(name.trim())) {
            filled += values.iter().find(|(known, _)| *known == name.trim()).ok_or(name)?.1;
            rest = after;
        } else {
            filled.push('{');
            rest = &rest[before.len() + 1..];
        }
    }
    Ok(filled + rest)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_placeholders_are_replaced_and_only_once() {
        let fill = |text| super::fill(text, &[("a", "{{b}}"), ("b", "B")]);
        assert_eq!(fill(r#"{"x": {"{{a}}": {{ b }}}}"#).unwrap(), r#"{"x": {"{{b}}": B}}"#);
        assert_eq!(fill("{{{b}}} {{ {{}} {{.Id}}").unwrap(), "{B} {{ {{}} {{.Id}}");
        assert_eq!(fill("{{c}}"), Err("c"));
    }
}
