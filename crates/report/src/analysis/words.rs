//! Figures as people read them.

use super::{Amount, Figures, Interval};

const MOST_NAMED: usize = 6;

/// Such as `88%`. Only all is 100%, and only none 0%.
pub fn percent(rate: f64) -> String {
    let whole = (rate * 100.0).round();
    if (whole <= 0.0 && rate > 1e-9) || (whole >= 100.0 && rate < 1.0 - 1e-9) {
        return format!("{:.1}%", (rate * 100.0).clamp(0.1, 99.9));
    }
    format!("{}%", whole.abs())
}

/// Such as `53% to 98%`.
pub fn span((low, high): Interval) -> String {
    format!("{} to {}", percent(low), percent(high))
}

/// Such as `75% (47% to 91%)`, or `-` if there is none. Every command shows a rate in this way.
pub fn rate(rate: Option<f64>, interval: Option<Interval>) -> String {
    rate.zip(interval).map_or_else(|| "-".into(), |(rate, interval)| format!("{} ({})", percent(rate), span(interval)))
}

/// A probability, which is never said to be certain.
pub fn chance(chance: f64) -> String {
    match chance {
        ..0.01 => "under 1%".into(),
        0.99.. => "over 99%".into(),
        _ => percent(chance),
    }
}

/// Such as `97.9%`, or a plain number for a score that is not from 0 to 1.
pub fn score(score: f64) -> String {
    match score {
        1e-9..0.999_999_999 => format!("{:.1}%", (score * 100.0).clamp(0.1, 99.9)),
        -1e-9..1.000_000_001 => percent(score),
        _ => format!("{score:.2}"),
    }
}

/// Whether the scores run from 0 to 1, and so read as percentages.
pub(super) fn has_unit_scores(figures: &Figures) -> bool {
    figures.score_interval.is_none_or(|(low, high)| low >= -1e-9 && high <= 1.0 + 1e-9)
}

/// Such as `97.9%`, or `-` if there is none.
pub fn mean_score(figures: &Figures) -> String {
    let show = |mean: f64| if has_unit_scores(figures) { score(mean) } else { format!("{mean:.2}") };
    figures.mean_score.map_or_else(|| "-".into(), show)
}

/// The mean score's interval, or `-` if there is none.
pub fn score_span(figures: &Figures) -> String {
    let show =
        |(low, high)| if has_unit_scores(figures) { span((low, high)) } else { format!("{low:.2} to {high:.2}") };
    figures.score_interval.map_or_else(|| "-".into(), show)
}

/// Such as `7 of 8 (53% to 98%)`.
pub fn passes(figures: &Figures) -> String {
    let interval = figures.interval.map(|interval| format!(" ({})", span(interval))).unwrap_or_default();
    format!("{} of {}{interval}", figures.passes, figures.graded)
}

fn signed(difference: f64) -> String {
    match (difference * 100.0).abs() {
        ..0.05 => "0".into(),
        ..0.95 => format!("{:+.1}", difference * 100.0),
        _ => format!("{:+.0}", difference * 100.0),
    }
}

/// A difference of two rates, such as `+58 points`.
pub fn points(difference: f64) -> String {
    let number = signed(difference);
    format!("{number} point{}", if number[1..] == *"1" { "" } else { "s" })
}

/// Such as `-78 to -7`.
pub fn points_span((low, high): Interval) -> String {
    format!("{} to {}", signed(low), signed(high))
}

/// Such as `p = 0.077`.
pub fn p_value(p_value: f64) -> String {
    match p_value {
        ..0.001 => "p < 0.001".into(),
        ..0.1 => format!("p = {p_value:.3}"),
        _ => format!("p = {p_value:.2}"),
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..10.0 => format!("{seconds:.2} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

pub fn dollars(dollars: f64) -> String {
    match dollars {
        1e-12..0.0001 => "under $0.0001".into(),
        0.0001..0.1 => format!("${dollars:.4}"),
        _ => format!("${dollars:.2}"),
    }
}

/// Such as `850`, `12.4k` or `3.1M`.
pub fn tokens(tokens: f64) -> String {
    match tokens {
        ..1000.0 => format!("{tokens:.0}"),
        ..999_950.0 => format!("{:.1}k", tokens / 1e3),
        _ => format!("{:.1}M", tokens / 1e6),
    }
}

/// Such as `1 trial` or `8 trials`.
pub fn counted(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `a, b and c`. A long list is cut short.
pub fn listed(names: &[impl AsRef<str>]) -> String {
    let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    match &names[..] {
        [] => String::new(),
        [only] => (*only).into(),
        all if all.len() > MOST_NAMED => {
            format!("{} and {} more", all[..MOST_NAMED - 1].join(", "), all.len() + 1 - MOST_NAMED)
        }
        [others @ .., last] => format!("{} and {last}", others.join(", ")),
    }
}

/// What the trials spent, a line for each of time, tokens and cost that any of them records.
pub fn spending(figures: &Figures) -> Vec<String> {
    let line = |what: &str, amount: Option<Amount>, show: fn(f64) -> String| {
        let Amount { total, mean, known, unknown, .. } = amount?;
        let (each, total) = (show(mean), show(total));
        Some(match unknown {
            0 => format!("{what}: {each} a trial, {total} in all."),
            _ => format!(
                "{what}: {each} a trial, at least {total} in all; unknown for {unknown} of {}.",
                known + unknown
            ),
        })
    };
    let has_tokens = figures.input_tokens.or(figures.output_tokens).is_some();
    let lines = [
        line("Time", figures.seconds, duration),
        line("Input tokens", figures.input_tokens, tokens),
        line("Of those, cached", figures.cached_tokens.filter(|cached| cached.total > 0.0), tokens),
        line("Output tokens", figures.output_tokens, tokens),
        line("Cost", figures.cost_usd, dollars).or(has_tokens.then(|| "Cost: unknown.".into())),
    ];
    lines.into_iter().flatten().collect()
}

/// All that stands beside a rate: the trials with no verdict and how far they could move it, and the incidents.
pub(super) fn beside_the_rate(figures: &Figures) -> Vec<String> {
    let errored = figures.errored_range.map(|(low, high)| {
        let faults: Vec<String> = figures.faults.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        format!(
            "{} errored and gave no verdict ({}). Counted as failed, the pass rate would be {}; as passed, {}.",
            counted(figures.errored, "trial"),
            listed(&faults),
            percent(low),
            percent(high)
        )
    });
    let unfinished = (figures.unfinished > 0).then(|| {
        format!("Not finished: {}. Slow trials may differ from quick ones.", counted(figures.unfinished, "trial"))
    });
    let set_aside = (figures.set_aside > 0).then(|| {
        let trials = counted(figures.set_aside, "trial");
        format!("Like `calibrate`, the rate leaves out {trials} from after its decision, or after a missing trial.")
    });
    errored.into_iter().chain(figures.incidents.sentences()).chain(unfinished).chain(set_aside).collect()
}
