//! What a reader of a trial's outcome should know, such as that the agent ran out of time.

use serde::{Deserialize, Serialize};

/// What a note is about. Programs go by this, and never by a note's words.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoteKind {
    /// The agent timed out, crashed, or reached a limit of its sandbox.
    Agent,
    /// The agent spent what its trial may ask of the model.
    Budget,
    /// A model call was refused or held up, or the transcript is incomplete.
    Model,
    /// An allowlist refused a host.
    Network,
    /// The sandbox or a service was out of reach, or had ended.
    Sandbox,
    /// A collect hook failed, or something that the agent left was not stored.
    Collect,
    /// The grader crashed or reached a limit, and still gave a verdict.
    Grader,
    /// How the score came about.
    Score,
    /// What showed who was to blame.
    Blame,
    /// The cluster could not be tidied.
    Cleanup,
    /// A note that was stored without its kind, or has one from a later release.
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Note {
    pub kind: NoteKind,
    /// It may quote what ran in a sandbox, and is untrusted.
    pub text: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredNotes", into = "StoredNotes")]
pub struct Notes(pub Vec<Note>);

impl Notes {
    /// A note that is there already, as when a trial is graded twice, is not added again.
    pub fn add(&mut self, kind: NoteKind, text: impl Into<String>) {
        let note = Note { kind, text: text.into() };
        if !self.0.contains(&note) {
            self.0.push(note);
        }
    }

    pub fn add_all(&mut self, kind: NoteKind, texts: impl IntoIterator<Item = String>) {
        texts.into_iter().for_each(|text| self.add(kind, text));
    }

    pub fn texts(&self) -> Vec<String> {
        self.0.iter().map(|note| note.text.clone()).collect()
    }
}

/// In JSON the notes are a list of sentences, and their kinds a second list in the same order.
#[derive(Serialize, Deserialize)]
struct StoredNotes {
    #[serde(default)]
    notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    note_kinds: Vec<NoteKind>,
}

impl From<Notes> for StoredNotes {
    fn from(Notes(all): Notes) -> Self {
        let (notes, note_kinds) = all.into_iter().map(|note| (note.text, note.kind)).unzip();
        Self { notes, note_kinds }
    }
}

impl From<StoredNotes> for Notes {
    fn from(StoredNotes { notes, note_kinds }: StoredNotes) -> Self {
        let mut kinds = note_kinds.into_iter();
        // The first results of format 1 have no kinds. Their wording is fixed for good, and a regrade needs this one.
        let unstored = |text: &str| {
            if text.starts_with("the agent spent its budget") { NoteKind::Budget } else { NoteKind::Other }
        };
        let note = |text: String| Note { kind: kinds.next().unwrap_or_else(|| unstored(&text)), text };
        Self(notes.into_iter().map(note).collect())
    }
}
