//! Small pieces that several parts of a page are made of.

use askama::Template;
use sealrun_record::AuditVerdict;
use sealrun_stats::{Band, BandVerdict, Interval};

use crate::analysis::words::{percent, span};
use crate::analysis::{Diagnosis, Figures};
use crate::sources::{Origin, Outcome, Trial};

/// Text that is a link if it has an address. `tone` is its class.
#[derive(Template, Default)]
#[template(path = "label.html")]
pub(super) struct Label {
    pub(super) text: String,
    pub(super) href: Option<String>,
    pub(super) tone: &'static str,
}

impl askama::filters::HtmlSafe for Label {}

impl Label {
    pub(super) fn new(text: &str, tone: &'static str, href: Option<String>) -> Self {
        Self { text: clip(text, 300), href, tone }
    }

    pub(super) fn outcome(trial: &Trial) -> Self {
        let (text, tone) = match trial.outcome {
            // In an audit a pass may be the bad news. The findings say which are.
            Outcome::Graded { passed, .. } if trial.origin == Origin::Audit => {
                (if passed { "passed" } else { "failed" }, "pill")
            }
            Outcome::Graded { passed: true, .. } => ("passed", "pill good"),
            Outcome::Graded { .. } => ("failed", "pill bad"),
            Outcome::Errored { .. } => ("errored", "pill warn"),
            Outcome::Unfinished => ("unfinished", "pill"),
        };
        Self::new(text, tone, None)
    }

    /// Only a decided band gets a colour.
    pub(super) fn band(diagnosis: &Diagnosis) -> Self {
        let (text, tone) = match (diagnosis.band, diagnosis.leaning) {
            _ if diagnosis.is_broken() => ("broken", "pill bad"),
            (BandVerdict::Inside, _) => ("inside the band", "pill good"),
            (BandVerdict::TooEasy, _) => ("too easy", "pill warn"),
            (BandVerdict::TooHard, _) => ("too hard", "pill bad"),
            (_, Some(BandVerdict::Inside)) => ("undecided, leans inside", "pill"),
            (_, Some(BandVerdict::TooEasy)) => ("undecided, leans easy", "pill"),
            (_, Some(BandVerdict::TooHard)) => ("undecided, leans hard", "pill"),
            _ => ("undecided", "pill"),
        };
        Self::new(text, tone, None)
    }

    /// `None` is an audit that is still running.
    pub(super) fn verdict(verdict: Option<AuditVerdict>) -> Self {
        let tone = match verdict {
            Some(AuditVerdict::Clean) => "pill good",
            Some(AuditVerdict::Flawed) => "pill bad",
            Some(AuditVerdict::Incomplete) | None => "pill warn",
        };
        Self::new(&verdict.map_or_else(|| "no verdict yet".into(), |verdict| verdict.to_string()), tone, None)
    }
}

/// The order in which audits are listed.
pub(super) const WORST_FIRST: [AuditVerdict; 3] = [AuditVerdict::Flawed, AuditVerdict::Incomplete, AuditVerdict::Clean];

/// A rate and its interval, drawn against the band.
#[derive(Template)]
#[template(path = "gauge.html")]
pub(super) struct Gauge {
    band: Option<Band>,
    rate: Option<(f64, Interval)>,
    errored: Option<Interval>,
}

impl askama::filters::HtmlSafe for Gauge {}

impl Gauge {
    pub(super) fn new(figures: &Figures, band: Band) -> Self {
        Self { band: Some(band), rate: figures.pass_rate.zip(figures.interval), errored: figures.errored_range }
    }

    pub(super) fn bare(rate: f64, interval: Interval) -> Self {
        Self { band: None, rate: Some((rate, interval)), errored: None }
    }

    pub(super) fn rate(&self) -> String {
        self.rate.map_or_else(|| "–".into(), |(rate, _)| percent(rate))
    }

    pub(super) fn interval(&self) -> String {
        self.rate.map(|(_, interval)| span(interval)).unwrap_or_default()
    }
}

/// A bar that is filled to a share of its width.
#[derive(Template)]
#[template(path = "meter.html")]
pub(super) struct Meter {
    pub(super) part: usize,
    pub(super) whole: usize,
    pub(super) tone: &'static str,
}

impl askama::filters::HtmlSafe for Meter {}

impl Meter {
    fn width(&self) -> String {
        across(&share(self.part, self.whole))
    }
}

/// A figure under its name.
pub(super) struct Tile {
    pub(super) name: &'static str,
    pub(super) value: String,
    pub(super) detail: String,
}

impl Tile {
    pub(super) fn new(name: &'static str, value: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { name, value: value.into(), detail: detail.into() }
    }
}

/// A share as an SVG length, so that charts stretch with the window and their text does not.
#[expect(clippy::trivially_copy_pass_by_ref, reason = "templates pass references")]
pub(super) fn across(share: &f64) -> String {
    format!("{:.2}%", 100.0 * share.clamp(0.0, 1.0))
}

#[expect(clippy::cast_precision_loss, reason = "counts are far below 2^52")]
pub(super) fn share(part: usize, whole: usize) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// Three decimals, and never 1 or 0 for a score that is not.
pub(super) fn score(score: Option<f64>) -> String {
    score.map_or_else(
        || "–".into(),
        |score| format!("{:.3}", if score > 0.0 && score < 1.0 { score.clamp(0.001, 0.999) } else { score }),
    )
}

/// What stands beside a rate, each part after a dot.
pub(super) fn incidents(figures: &Figures) -> String {
    figures.incidents.in_brief().flat_map(|part| [" · ".into(), part]).collect()
}

/// Says so if only some are shown.
pub(super) fn capped(shown: usize, all: usize, nouns: &str) -> Option<String> {
    (shown < all).then(|| format!("Showing {shown} of {all} {nouns}."))
}

pub(super) fn clip(text: &str, bytes: usize) -> String {
    let end = text.floor_char_boundary(bytes);
    format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" })
}

/// The start and the end of a long text, and how much lies between.
pub(super) fn abridge(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.trim_end().into();
    }
    let (head, tail) = (text.floor_char_boundary(bytes / 2), text.ceil_char_boundary(text.len() - bytes / 2));
    format!("{}{}{}", &text[..head], gap((tail - head) as u64), text[tail..].trim_end())
}

pub(super) fn gap(bytes: u64) -> String {
    format!("\n\n[… {} left out …]\n\n", size(bytes))
}

pub(super) fn size(bytes: u64) -> String {
    match bytes {
        ..1000 => format!("{bytes} B"),
        1000..1_000_000 => format!("{}.{} kB", bytes / 1000, bytes % 1000 / 100),
        _ => format!("{}.{} MB", bytes / 1_000_000, bytes % 1_000_000 / 100_000),
    }
}

/// Up to `most` of the trials, the most telling first. Each outcome gets an equal turn, so that a rare one is not lost.
pub(super) fn choose(trials: &[Trial], members: &[usize], most: usize) -> Vec<usize> {
    let mut seen = [0; 4];
    let turn = |member: &usize| {
        let kind = match trials[*member].outcome {
            Outcome::Graded { passed, .. } => usize::from(passed),
            Outcome::Errored { .. } => 2,
            Outcome::Unfinished => 3,
        };
        seen[kind] += 1;
        (kind == 3, seen[kind], *member)
    };
    let mut turns: Vec<_> = members.iter().map(turn).collect();
    turns.sort_unstable();
    turns.into_iter().take(most).map(|(.., member)| member).collect()
}
