//! Tables of trials, a row each: CSV as spreadsheets save it, and JSONL.
//!
//! A cell that could mean two things is an error that names its line, never a guess.

mod cells;
mod delimited;
mod json;
mod size;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use sealrun_record::FaultKind;

use super::error::quoted;
use super::identity::composed;
use super::trial::role_of_name;
use super::{Error, ErrorKind, Options, Outcome, Results, Revision, Trial, files};

const COLUMNS_HINT: &str =
    "a table has the columns `task` and `score`, and may have `agent`, `version`, `condition` and `check.NAME`";
/// The agent of a table that names none.
const UNNAMED: &str = "unnamed";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Column {
    Task,
    Score,
    Agent,
    Model,
    Version,
    Condition,
    Note,
    Seconds,
    InputTokens,
    CachedTokens,
    OutputTokens,
    ToolCalls,
    Cost,
    Check(String),
}

impl Column {
    /// `None` for a column that means nothing here.
    fn named(header: &str) -> Option<Self> {
        let header = cells::trim(header);
        if let Some((_, name)) = header.split_once('.').filter(|(start, _)| start.eq_ignore_ascii_case("check")) {
            return Some(Self::Check(composed(cells::trim(name))));
        }
        Some(match header.to_ascii_lowercase().replace([' ', '-'], "_").as_str() {
            "task" => Self::Task,
            "score" => Self::Score,
            "agent" => Self::Agent,
            "model" => Self::Model,
            "version" => Self::Version,
            "condition" => Self::Condition,
            "note" => Self::Note,
            "seconds" => Self::Seconds,
            "input_tokens" => Self::InputTokens,
            "cached_tokens" => Self::CachedTokens,
            "output_tokens" => Self::OutputTokens,
            "tool_calls" => Self::ToolCalls,
            "cost_usd" => Self::Cost,
            _ => return None,
        })
    }
}

/// Turns rows into trials.
struct Table<'a> {
    path: &'a Path,
    options: Options,
    decimal_marks: cells::DecimalMarks,
    size: size::Size,
    trials: Vec<Trial>,
    /// The names of columns that were not read.
    ignored: BTreeSet<String>,
    /// The names of rows of totals.
    summaries: Vec<String>,
}

pub(super) fn read(path: &Path, bytes: &[u8], options: Options, results: &mut Results) -> Result<(), Error> {
    let text = text::decode(path, bytes)?;
    let mut table = Table {
        path,
        options,
        decimal_marks: cells::DecimalMarks::default(),
        size: size::Size::default(),
        trials: Vec::new(),
        ignored: BTreeSet::new(),
        summaries: Vec::new(),
    };
    if json::is_json(&text) {
        json::read(&json::tidied(&text), &mut table)?;
    } else {
        delimited::read(&text, &mut table)?;
    }
    let warnings = table.finish()?;
    results.warnings.extend(warnings.into_iter().map(|warning| format!("{}: {warning}", path.display())));
    if results.trials.is_empty() {
        // Appending would hold a large table twice.
        results.trials = table.trials;
    } else {
        results.trials.append(&mut table.trials);
    }
    Ok(())
}

/// Whether a row is named like one of totals. A task may well be called `sum`, but seldom `Sum`.
fn is_named_as_summary(row: &Trial, above: &[Trial]) -> bool {
    const NAMES: [&str; 6] = ["total", "totals", "sum", "average", "mean", "overall"];
    let name = row.task.trim_end_matches(':');
    // Excel calls a subtotal `TASK Average`, and the last one `Grand Average`.
    let (group, word) = name.rsplit_once(' ').unwrap_or(("", name));
    let is_group = || {
        group.eq_ignore_ascii_case("grand")
            || above.last().is_some_and(|last| last.task == group || last.agent == group)
    };
    NAMES.iter().any(|known| word.eq_ignore_ascii_case(known))
        && (word.starts_with(char::is_uppercase) || word.starts_with("total"))
        && !above.is_empty()
        && (group.is_empty() || is_group())
}

/// Whether a row holds totals: by its name, and by having no agent or the mean of that agent's rows.
fn is_summary(row: &Trial, above: &[Trial]) -> bool {
    let is_mean = |of_last_task: bool| {
        let counts = |other: &&Trial| {
            other.agent == row.agent && (!of_last_task || above.last().is_some_and(|last| last.task == other.task))
        };
        let mean = sealrun_stats::mean(&above.iter().filter(counts).filter_map(Trial::score).collect::<Vec<_>>());
        mean.zip(row.score()).is_some_and(|(mean, score)| (mean - score).abs() < 0.006)
    };
    is_named_as_summary(row, above) && (row.agent == UNNAMED || is_mean(false) || is_mean(true))
}

impl Table<'_> {
    /// What each header means. No meaning may come twice.
    fn columns<'h>(
        &mut self,
        line: usize,
        headers: impl Iterator<Item = &'h str>,
    ) -> Result<Vec<Option<Column>>, Error> {
        let (mut columns, mut seen) = (Vec::new(), BTreeSet::new());
        for header in headers {
            let column = Column::named(header);
            match &column {
                Some(column) if !seen.insert(column.clone()) => {
                    let cause = format!("the column {} is there twice", quoted(header));
                    return Err(Error::at(self.path, line, cause, "rename or remove one of them"));
                }
                None if !self.ignored.contains(header) => drop(self.ignored.insert(header.into())),
                _ => {}
            }
            columns.push(column);
        }
        Ok(columns)
    }

    fn row<'c>(&mut self, line: usize, row: impl Iterator<Item = (&'c Column, &'c str)>) -> Result<(), Error> {
        let mut trial = Trial {
            id: format!("{}:{line}", files::name(self.path)),
            source: self.path.into(),
            agent: UNNAMED.into(),
            outcome: Outcome::Errored {
                kind: ErrorKind::Fault(FaultKind::NoVerdict),
                message: "its row has no score".into(),
            },
            ..Trial::default()
        };
        let mut problem = None;
        for (column, cell) in row.map(|(column, cell)| (column, cells::trim(cell))).filter(|it| !it.1.is_empty()) {
            problem = problem.or(self.fill(&mut trial, column, cell).err());
        }
        if is_summary(&trial, &self.trials) {
            self.summaries.push(trial.task);
            return Ok(());
        } else if let Some((cause, hint)) = problem {
            return Err(Error::at(self.path, line, cause, hint));
        }
        if trial.task.is_empty() {
            let hint = "name the task in every row, and remove rows that are not trials, such as totals";
            return Err(Error::at(self.path, line, "the row names no task", hint));
        }
        self.size.add(&trial).map_err(|(cause, hint)| Error::at(self.path, line, cause, hint))?;
        self.trials.push(trial);
        Ok(())
    }

    fn fill(&self, trial: &mut Trial, column: &Column, cell: &str) -> Result<(), cells::Problem> {
        match column {
            Column::Task => trial.task = composed(cell),
            Column::Agent => {
                trial.agent = composed(cell);
                trial.role = role_of_name(cell);
            }
            Column::Model => trial.model = Some(composed(cell)),
            Column::Version => trial.revision = Revision::Named(composed(cell)),
            Column::Condition => trial.condition = Some(composed(cell)),
            Column::Note => trial.run_note = Some(cell.into()),
            Column::Score => {
                if let Some(score) = cells::score("the score", cell)? {
                    let hint = "write percentages with %, or give the passing score with --pass-score";
                    let off_scale = || (format!("the score {} is not from 0 to 1", quoted(cell)), hint);
                    trial.outcome = self.options.grade(score).ok_or_else(off_scale)?;
                }
            }
            Column::Check(name) => {
                let value = cells::score("a check", cell)?;
                if value.is_some_and(|value| self.options.grade(value).is_none()) {
                    return Err((format!("the check {} is not from 0 to 1", quoted(cell)), "write percentages with %"));
                }
                trial.checks.extend(value.map(|it| (name.clone(), it)));
            }
            Column::Seconds => trial.seconds = cells::amount("the time", cell, self.decimal_marks)?,
            Column::Cost => trial.usage.cost_usd = cells::amount("the cost", cell, self.decimal_marks)?,
            Column::InputTokens => trial.usage.input_tokens = cells::count(cell)?,
            Column::CachedTokens => trial.usage.cached_tokens = cells::count(cell)?,
            Column::OutputTokens => trial.usage.output_tokens = cells::count(cell)?,
            Column::ToolCalls => trial.usage.tool_calls = cells::count(cell)?,
        }
        Ok(())
    }

    /// Returns warnings about what may not be as its writer meant it.
    fn finish(&mut self) -> Result<Vec<String>, Error> {
        let left_out = |name: &String| format!("the row {} was taken for a summary, and left out", quoted(name));
        let mut warnings: Vec<String> = BTreeSet::from_iter(&self.summaries).into_iter().map(left_out).collect();
        let doubtful = (0..self.trials.len()).find(|at| is_named_as_summary(&self.trials[*at], &self.trials[..*at]));
        warnings.extend(doubtful.map(|at| {
            format!("the row {} is counted as a trial; remove it if it is a summary", quoted(&self.trials[at].task))
        }));
        if self.trials.is_empty() {
            return Err(Error::invalid(self.path, "the table has no rows", "add a row for each trial"));
        }
        // Such a column may be what keeps two versions or agents apart.
        let stems = ["agent", "check", "condition", "model", "version"];
        let near = |name: &&String| stems.iter().any(|stem| name.to_lowercase().contains(stem));
        for name in self.ignored.iter().filter(near).take(5) {
            warnings.push(format!("the column {} is not read: {COLUMNS_HINT}", quoted(name)));
        }
        let names: BTreeSet<&str> = self.trials.iter().flat_map(|it| [it.task.as_str(), it.agent.as_str()]).collect();
        let mut spellings = BTreeMap::new();
        let twins = names.into_iter().filter_map(|name| Some((spellings.insert(name.to_lowercase(), name)?, name)));
        for (one, other) in twins.take(5) {
            warnings.push(format!("{} and {} are counted apart", quoted(one), quoted(other)));
        }
        Ok(warnings)
    }
}
