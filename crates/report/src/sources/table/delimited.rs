//! CSV and its relatives. The header is the first row that names `task` and `score`, and it shows the separator.

use csv::{ReaderBuilder, StringRecord};

use super::cells::DecimalMarks;
use super::text::{Lines, is_remark};
use super::{COLUMNS_HINT, Column, Table, cells};
use crate::sources::Error;
use crate::sources::error::quoted;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many lines of titles may stand above the header.
const MOST_TITLES: usize = 50;
/// A last row, which a quote that is never closed swallows. No text holds this character.
const END: &str = "\0";

pub(super) fn read(text: &str, table: &mut Table<'_>) -> Result<(), Error> {
    let path = table.path;
    let (start, separator) = find_header(text).ok_or_else(|| Error::invalid(path, no_header(text), COLUMNS_HINT))?;
    let body = format!("{}\n{END}", &text[start..]);
    let mut lines = Lines::new(text);
    table.decimal_marks = decimal_marks(&body, separator);
    let mut header: Option<(StringRecord, Vec<Option<Column>>)> = None;
    for record in records(&body, separator) {
        let offset = record.position().and_then(|it| usize::try_from(it.byte()).ok()).unwrap_or(0);
        let line = lines.at(start + offset);
        let is_remark = record.len() == 1 && is_remark(&record[0]);
        if record.as_slice() == END || is_remark || record.iter().all(|cell| cells::trim(cell).is_empty()) {
            continue;
        }
        if record.as_slice().ends_with(END) {
            return Err(Error::at(path, line, "a quote is opened and never closed", "close it, or remove it"));
        }
        let Some((names, columns)) = &header else {
            let columns = table.columns(line, record.iter())?;
            header = Some((record, columns));
            continue;
        };
        // Files that were joined repeat their header.
        if record == *names {
            continue;
        }
        if let Some(later) = swallowed_row(&record, &body[offset..], separator, columns) {
            let cause = format!("a quote that opens here takes in the row on line {}", line + later);
            return Err(Error::at(path, line, cause, "close the quote on its own line, or remove it"));
        }
        let spills = record.iter().skip(columns.len()).any(|cell| !cells::trim(cell).is_empty());
        let is_cut = columns.iter().skip(record.len()).any(Option::is_some);
        if spills || is_cut {
            let cause = format!("the header has {} cells, and this row has {}", columns.len(), record.len());
            let hint = if spills {
                "put quotes around a cell that holds the separator, such as \"0,5\""
            } else {
                "give the row all its cells, even empty ones, or remove it if it is not a trial"
            };
            return Err(Error::at(path, line, cause, hint));
        }
        table.row(line, columns.iter().zip(&record).filter_map(|(column, cell)| Some((column.as_ref()?, cell))))?;
    }
    Ok(())
}

/// Which decimal marks the scores, times and costs have. `body` starts with the header.
fn decimal_marks(body: &str, separator: u8) -> DecimalMarks {
    let mut marks = DecimalMarks::default();
    marks.has_semicolons = separator == b';';
    let mut rows = records(body, separator);
    let holds_decimals =
        |name| matches!(Column::named(name), Some(Column::Score | Column::Check(_) | Column::Seconds | Column::Cost));
    let header = rows.next().unwrap_or_default();
    let columns: Vec<bool> = header.iter().map(holds_decimals).collect();
    for row in rows {
        for (cell, _) in row.iter().zip(&columns).filter(|(_, holds_decimals)| **holds_decimals) {
            marks.observe(cells::trim(cell));
        }
    }
    marks
}

/// A stray quote joins all lines up to the next quote into one cell. That differs from a cell with line breaks in that
/// its first line and a later one are each a whole row. Returns how many lines later. `text` starts with the record.
fn swallowed_row(record: &StringRecord, text: &str, separator: u8, columns: &[Option<Column>]) -> Option<usize> {
    let line_breaks = record.as_slice().matches('\n').count();
    if line_breaks == 0 {
        return None;
    }
    let fills_the_columns = |cells: Vec<&str>| {
        columns.iter().enumerate().all(|(index, column)| match (column, cells.get(index)) {
            (Some(Column::Score), Some(cell)) => {
                let cell = cells::trim(cell).trim_matches('"');
                cell.is_empty() || cells::score("", cell).is_ok()
            }
            (Some(_), None) => false,
            _ => true,
        })
    };
    let is_row = |line: &str| {
        fills_the_columns(line.split(char::from(separator)).collect())
            || records(line, separator).any(|record| fills_the_columns(record.iter().collect()))
    };
    let mut lines = text.trim_start_matches('\n').lines();
    lines.next().filter(|first| is_row(first))?;
    lines.take(line_breaks).position(is_row).map(|index| index + 1)
}

/// Reading text from memory, with rows of any length, cannot fail.
fn records(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let reader =
        ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    reader.into_records().map_while(Result::ok)
}

fn has(line: &str, separator: u8, column: &Column) -> bool {
    records(line, separator).any(|record| record.iter().any(|cell| Column::named(cell).as_ref() == Some(column)))
}

/// The header's offset, and the separator.
fn find_header(text: &str) -> Option<(usize, u8)> {
    let mut start = 0;
    for line in text.split_inclusive('\n').take(MOST_TITLES + 1) {
        let fits = |separator: &u8| has(line, *separator, &Column::Task) && has(line, *separator, &Column::Score);
        if let Some(separator) = SEPARATORS.into_iter().find(fits) {
            return Some((start, separator));
        }
        start += line.len();
    }
    None
}

fn no_header(text: &str) -> String {
    let lines = || text.lines().take(MOST_TITLES + 1).filter(|line| !line.trim().is_empty());
    let with = |column| lines().find(|line| SEPARATORS.into_iter().any(|separator| has(line, separator, column)));
    match (with(&Column::Task), with(&Column::Score), lines().next()) {
        (Some(line), ..) => format!("there is no column `score` in {}", quoted(line)),
        (_, Some(line), _) => format!("there is no column `task` in {}", quoted(line)),
        (.., Some(line)) => format!("no header names `task` and `score`; the file starts with {}", quoted(line)),
        _ => "the file is empty".into(),
    }
}
