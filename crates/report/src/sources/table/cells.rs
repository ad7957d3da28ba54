//! Numbers as people and spreadsheets write them.

use crate::sources::error::quoted;

/// A cause and a hint.
pub(super) type Problem = (String, &'static str);

const NOTHING: [&str; 10] = ["-", "–", "—", "#n/a", "n/a", "na", "nan", "none", "null", "\\n"];
/// With the words that spreadsheets in some other languages save for TRUE and FALSE.
const PASSED: [&str; 8] = ["true", "pass", "passed", "yes", "wahr", "vrai", "verdadero", "vero"];
const FAILED: [&str; 7] = ["false", "fail", "failed", "no", "falsch", "faux", "falso"];

/// Without the space around it, or quotes that a space after the separator kept the reader from seeing.
pub(super) fn trim(cell: &str) -> &str {
    let bare = cell.trim_matches(|it: char| it.is_whitespace() || it == '\u{200B}');
    let unquoted = bare.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    unquoted.filter(|_| cell.starts_with(' ')).or_else(|| bare.strip_prefix("=\"")?.strip_suffix('"')).unwrap_or(bare)
}

fn is_one_of(words: &[&str], cell: &str) -> bool {
    words.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// A comma or a point is the decimal mark. A leading apostrophe is how a spreadsheet marks text.
fn decimal(text: &str) -> Option<f64> {
    let plain = text.trim_start_matches('\'').trim().replace(',', ".").replace('−', "-");
    plain.parse().ok().filter(|number: &f64| number.abs() < 1e15)
}

/// `None` is no verdict.
pub(super) fn score(what: &str, cell: &str) -> Result<Option<f64>, Problem> {
    if is_one_of(&NOTHING, cell) {
        return Ok(None);
    } else if is_one_of(&PASSED, cell) || is_one_of(&FAILED, cell) {
        return Ok(Some(f64::from(is_one_of(&PASSED, cell))));
    }
    let number = cell.strip_suffix('%').map_or_else(|| decimal(cell), |percent| Some(decimal(percent)? / 100.0));
    let hint = "write a number such as 0.5 or 50%, or leave the cell empty if there was no verdict";
    number.map(Some).ok_or_else(|| (format!("{what} is {}, which is not a number", quoted(cell)), hint))
}

/// The digits of a whole number that is written in groups of three, such as 1,234,567.
fn ungrouped(text: &str) -> Option<String> {
    let groups: Vec<&str> = text.split([',', '.', ' ', '\'', '’', '\u{A0}', '\u{202F}']).collect();
    let (first, rest) = groups.split_first()?;
    let is_grouped = (1..=3).contains(&first.len()) && !first.starts_with('0') && rest.iter().all(|it| it.len() == 3);
    Some(groups.concat()).filter(|digits| is_grouped && digits.bytes().all(|digit| digit.is_ascii_digit()))
}

/// Seconds or dollars. `None` is unknown.
pub(super) fn amount(what: &str, cell: &str, decimal_commas: bool) -> Result<Option<f64>, Problem> {
    if is_one_of(&NOTHING, cell) {
        return Ok(None);
    }
    let bare = cell.trim_matches('$').trim();
    let problem =
        |cause: &str| (format!("{what} is {}, {cause}", quoted(cell)), "write a plain number, such as 1234.5");
    let number = match bare.rsplit_once([',', '.']) {
        Some((whole, _)) if !decimal_commas && bare[whole.len()..].starts_with(',') && ungrouped(bare).is_some() => {
            return Err(problem("where the comma may mark decimals or thousands"));
        }
        Some((whole, fraction)) if !whole.contains(&bare[whole.len()..=whole.len()]) => {
            decimal(&format!("{}.{fraction}", ungrouped(whole).as_deref().unwrap_or(whole)))
        }
        _ => decimal(ungrouped(bare).as_deref().unwrap_or(bare)),
    };
    number.filter(|number| *number >= 0.0).map(Some).ok_or_else(|| problem("which is not a number from 0 up"))
}

/// Tokens or calls. `None` is unknown.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is whole, and from 0 to 1e15")]
pub(super) fn count(cell: &str) -> Result<Option<u64>, Problem> {
    if is_one_of(&NOTHING, cell) {
        return Ok(None);
    }
    let number = decimal(ungrouped(cell).as_deref().unwrap_or(cell)).filter(|it| *it >= 0.0 && it.fract() == 0.0);
    let hint = "write a whole number, or leave the cell empty if it is not known";
    number.map(|number| Some(number as u64)).ok_or_else(|| (format!("{} is not a count", quoted(cell)), hint))
}
