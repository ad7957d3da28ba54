//! Tables of trials, a row each: CSV as spreadsheets save it, and JSONL.
//!
//! A cell that could mean two things is an error that names its line, never a guess.

mod cells;
mod delimited;
mod json;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::error::quoted;
use super::{Error, Options, Outcome, Results, Revision, Trial, files};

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
            return Some(Self::Check(cells::trim(name).into()));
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
    /// Whether a comma in a number is surely a decimal one.
    decimal_commas: bool,
    trials: Vec<Trial>,
    /// The names of columns that were not read.
    ignored: BTreeSet<String>,
    /// The names of rows of totals.
    summaries: Vec<String>,
}

pub(super) fn read(path: &Path, bytes: &[u8], options: Options, results: &mut Results) -> Result<(), Error> {
    let text = text::decode(path, bytes)?;
    let (trials, ignored, summaries) = Default::default();
    let mut table = Table { path, options, decimal_commas: false, trials, ignored, summaries };
    if json::is_json(&text) {
        json::read(&json::tidied(&text), &mut table)?;
    } else {
        delimited::read(&text, &mut table)?;
    }
    let warnings = table.finish()?;
    results.warnings.extend(warnings.into_iter().map(|warning| format!("{}: {warning}", path.display())));
    results.trials.append(&mut table.trials);
    Ok(())
}

/// Whether a row holds totals. A task may well be called `sum`, but seldom `Sum`, and then with no agent.
fn is_summary(row: &Trial, above: &[Trial]) -> bool {
    const NAMES: [&str; 7] = ["total", "totals", "grand total", "sum", "average", "mean", "overall"];
    NAMES.iter().any(|name| row.task.trim_end_matches(':').eq_ignore_ascii_case(name))
        && (row.task.starts_with(char::is_uppercase) || row.task.starts_with("total"))
        && row.agent == UNNAMED
        && !above.is_empty()
        && above.iter().all(|other| other.task != row.task)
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
            outcome: Outcome::Errored { kind: "no-verdict".into(), message: "its row has no score".into() },
            ..Trial::default()
        };
        let mut problem = None;
        for (column, cell) in row.map(|(column, cell)| (column, cells::trim(cell))).filter(|it| !it.1.is_empty()) {
            problem = problem.or(self.fill(&mut trial, column, cell).err());
        }
        if problem.is_some() && is_summary(&trial, &self.trials) {
            self.summaries.push(trial.task);
            return Ok(());
        } else if let Some((cause, hint)) = problem {
            return Err(Error::at(self.path, line, cause, hint));
        }
        if trial.task.is_empty() {
            let hint = "name the task in every row, and remove rows that are not trials, such as totals";
            return Err(Error::at(self.path, line, "the row names no task", hint));
        }
        self.trials.push(trial);
        Ok(())
    }

    fn fill(&self, trial: &mut Trial, column: &Column, cell: &str) -> Result<(), cells::Problem> {
        match column {
            Column::Task => trial.task = cell.into(),
            Column::Agent => trial.agent = cell.into(),
            Column::Model => trial.model = Some(cell.into()),
            Column::Version => trial.revision = Revision::Named(cell.into()),
            Column::Condition => trial.condition = Some(cell.into()),
            Column::Note => trial.run_note = Some(cell.into()),
            Column::Score => {
                if let Some(score) = cells::score("the score", cell)? {
                    let hint = "write percentages with %, or give the passing score with --pass-score";
                    let off_scale = || (format!("the score {} is not from 0 to 1", quoted(cell)), hint);
                    trial.outcome = self.options.grade(score).ok_or_else(off_scale)?;
                }
            }
            Column::Check(name) => trial.checks.extend(cells::score("a check", cell)?.map(|it| (name.clone(), it))),
            Column::Seconds => trial.seconds = cells::amount("the time", cell, self.decimal_commas)?,
            Column::Cost => trial.usage.cost_usd = cells::amount("the cost", cell, self.decimal_commas)?,
            Column::InputTokens => trial.usage.input_tokens = cells::count(cell)?,
            Column::CachedTokens => trial.usage.cached_tokens = cells::count(cell)?,
            Column::OutputTokens => trial.usage.output_tokens = cells::count(cell)?,
            Column::ToolCalls => trial.usage.tool_calls = cells::count(cell)?,
        }
        Ok(())
    }

    /// Returns warnings about what may not be as its writer meant it.
    fn finish(&mut self) -> Result<Vec<String>, Error> {
        while self.trials.split_last().is_some_and(|(last, above)| is_summary(last, above)) {
            self.summaries.extend(self.trials.pop().map(|last| last.task));
        }
        let left_out = |name: &String| format!("the row {} was taken for a summary, and left out", quoted(name));
        let mut warnings: Vec<String> = self.summaries.iter().map(left_out).collect();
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
