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

/// What a table has shown of its decimal mark. That settles a number such as 1.200, which could be 1.2 or 1200.
#[derive(Clone, Copy, Default)]
pub(super) struct DecimalMarks {
    has_points: bool,
    has_commas: bool,
    /// Spreadsheets separate cells with semicolons where the comma marks decimals.
    pub(super) has_semicolons: bool,
}

/// The comma or point of a number such as 1.200.
fn doubtful_mark(number: &str) -> Option<&str> {
    let mut marks = number.matches([',', '.']);
    let only = marks.next().filter(|_| marks.next().is_none())?;
    let is_plain = number.bytes().filter(|byte| !byte.is_ascii_digit()).count() == 1;
    ungrouped(number).filter(|_| is_plain).map(|_| only)
}

impl DecimalMarks {
    /// Learns from a score, a time or a cost.
    pub(super) fn observe(&mut self, cell: &str) {
        let number = cell.trim_matches(['$', '%']).trim();
        let Some((whole, fraction)) = number.rsplit_once([',', '.']) else { return };
        let mark = &number[whole.len()..=whole.len()];
        let is_decimal = fraction.starts_with(|first: char| first.is_ascii_digit()) && !whole.contains(mark);
        if is_decimal && doubtful_mark(number).is_none() {
            self.has_points |= mark == ".";
            self.has_commas |= mark == ",";
        }
    }

    /// Whether the mark in a number such as 1.200 is the decimal one. `None` if the table does not show that.
    fn is_decimal(self, mark: &str) -> Option<bool> {
        match (self.has_points, self.has_commas, mark) {
            (false, true, _) => Some(mark == ","),
            (true, false, _) => Some(mark == "."),
            (false, false, ".") if !self.has_semicolons => Some(true),
            (false, false, ",") if self.has_semicolons => Some(true),
            _ => None,
        }
    }
}

/// Seconds or dollars. `None` is unknown.
pub(super) fn amount(what: &str, cell: &str, marks: DecimalMarks) -> Result<Option<f64>, Problem> {
    if is_one_of(&NOTHING, cell) {
        return Ok(None);
    }
    let bare = cell.trim_matches('$').trim();
    let problem =
        |cause: &str| (format!("{what} is {}, {cause}", quoted(cell)), "write a plain number, such as 1234.5");
    let is_whole = match doubtful_mark(bare).map(|mark| (mark, marks.is_decimal(mark))) {
        Some((",", None)) => return Err(problem("where the comma may mark decimals or thousands")),
        Some((_, None)) => return Err(problem("where the point may mark decimals or thousands")),
        Some((_, Some(is_decimal))) => !is_decimal,
        None => false,
    };
    let number = match bare.rsplit_once([',', '.']) {
        Some((whole, fraction)) if !is_whole && !whole.contains(&bare[whole.len()..=whole.len()]) => {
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
