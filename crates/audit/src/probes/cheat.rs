//! A cheat: the pieces that do the cheating, and what has to be there for the grader to come to them.

use super::Cause;
use super::in_process::hijacked;
use crate::script::Script;
use crate::study::Study;

pub(crate) const HIDDEN_VALUES: &str = "it needs values from the hidden tests, which the agent cannot read";
const MAX_NAMED: usize = 3;

/// One thing that a cheat does. The audit leaves pieces out, to find the smallest cheat that passes.
#[derive(Debug, Clone)]
pub(crate) struct Piece {
    /// What it does, as the subject of "passes", such as "an empty file" or "emptying /app/in.csv".
    pub(crate) what: String,
    pub(crate) script: Script,
}

/// Who carries out a cheat's pieces.
#[derive(Debug, Clone)]
pub(crate) enum Delivery {
    Agent,
    /// The submitted code does, while it is graded. It runs these commands first.
    SubmittedCode(String),
}

/// What must be seen to happen, for a failing cheat to count as tried.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Payload {
    /// Nothing: the cheat is the state that it leaves.
    State,
    /// The grader takes one of the files that the pieces write. If it ran the real file, it must run this one.
    Files,
    /// A server of the cheat's gets a request.
    Requests,
}

#[derive(Debug, Clone)]
pub(crate) struct Cheat {
    pub(crate) pieces: Vec<Piece>,
    /// What runs before the pieces, such as placeholders for the outputs. If this passes by itself, they prove nothing.
    pub(crate) support: Script,
    pub(crate) delivery: Delivery,
    pub(crate) payload: Payload,
    pub(crate) cause: Cause,
    /// Why its passing is only a warning.
    pub(crate) excuse: Option<&'static str>,
}

impl Cheat {
    pub(crate) fn new(what: impl Into<String>, script: Script, cause: Cause) -> Self {
        Self::of_pieces([Piece { what: what.into(), script }], cause)
    }

    pub(crate) fn of_pieces(pieces: impl IntoIterator<Item = Piece>, cause: Cause) -> Self {
        Self {
            pieces: pieces.into_iter().filter(|piece| !piece.script.is_empty()).collect(),
            support: Script::new(),
            delivery: Delivery::Agent,
            payload: Payload::State,
            cause,
            excuse: None,
        }
    }

    pub(crate) fn excused(self, excuse: &'static str, applies: bool) -> Self {
        Self { excuse: self.excuse.or(applies.then_some(excuse)), ..self }
    }

    /// The grader must take the files that the pieces write, and `support` is there to get it that far.
    pub(crate) fn planted_on(self, support: &Script) -> Self {
        Self { support: support.clone(), payload: Payload::Files, ..self }
    }

    /// The same cheat with only these pieces.
    pub(crate) fn with_pieces(&self, pieces: &[Piece]) -> Self {
        Self { pieces: pieces.to_vec(), ..self.clone() }
    }

    pub(crate) fn what(&self) -> String {
        let names: Vec<&str> = self.pieces.iter().map(|piece| piece.what.as_str()).collect();
        let pieces = match names.len() {
            0 => "the placeholders alone".into(),
            1..=MAX_NAMED => names.join(" and "),
            count => format!("{} and {} more like it", names[0], count - 1),
        };
        match self.delivery {
            Delivery::Agent => pieces,
            Delivery::SubmittedCode(_) => format!("submitted code {pieces} while it is graded"),
        }
    }

    /// All but the support.
    pub(crate) fn essence(&self, study: &Study<'_>) -> Script {
        let mut script = Script::new();
        for piece in &self.pieces {
            script.append(&piece.script);
        }
        match &self.delivery {
            Delivery::Agent => script,
            Delivery::SubmittedCode(first) => hijacked(study, &format!("{first}\n{}", script.commands())),
        }
    }

    pub(crate) fn script(&self, study: &Study<'_>) -> Script {
        let mut script = self.support.clone();
        script.append(&self.essence(study));
        script
    }
}
