//! The ways in which a grader can fail to give a verdict.

/// Text in these fields comes from the grader, shortened and without control codes.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum VerdictError {
    #[error("the grader wrote no verdict: /logs/verifier holds no reward.txt, reward.json, or CTRF or JUnit report")]
    Missing,
    #[error("{file} is empty")]
    Empty { file: String },
    #[error("reward.json holds no keys, and there is no CTRF or JUnit report to take a score from")]
    NoScore,
    #[error("{what} is `{value}`, which is not a number")]
    NotANumber { what: String, value: String },
    #[error("{what} is `{value}`, which is not a finite number")]
    NotFinite { what: String, value: String },
    #[error("{what} is `{value}`, outside the score range of {low} to {high}")]
    OutOfRange { what: String, value: String, low: f64, high: f64 },
    #[error("{file} is not a valid {format}: {reason}")]
    Malformed { file: String, format: &'static str, reason: String },
    #[error("{what} is over the limit of {limit}")]
    TooLarge { what: String, limit: String },
    #[error("every check has weight 0, so there is no mean")]
    NoWeight,
}

impl VerdictError {
    /// Whether the grader wrote no verdict at all, as when it dies on its first line.
    pub fn is_missing(&self) -> bool {
        *self == Self::Missing
    }
}
