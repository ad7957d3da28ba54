//! The longest route that most of some sequences share, and how each sequence lines up with it.

/// The most steps in a route.
pub(super) const MAX_STEPS: usize = 12;
/// Twice shows a step before and after the work; more only shows a loop.
const MAX_REPEATS: usize = 2;

/// A sequence of numbers below `kinds` that more than half of `sequences` hold in order, with anything between.
///
/// It grows by the one insertion that keeps most sequences, until none keeps a majority. That need not give the longest
/// such route, which is NP-hard to find, but every route that it gives is truly shared.
pub(super) fn shared(sequences: &[&[usize]], kinds: usize) -> Vec<usize> {
    let mut route: Vec<usize> = Vec::new();
    while route.len() < MAX_STEPS {
        // For each gap and kind: how many sequences allow it there, and the last one that did.
        let mut allowed = vec![(0, usize::MAX); (route.len() + 1) * kinds];
        for (index, sequence) in sequences.iter().enumerate() {
            for (gap, room) in rooms(sequence, &route).into_iter().flatten().enumerate() {
                for kind in room {
                    let (count, last) = &mut allowed[gap * kinds + kind];
                    *count += usize::from(std::mem::replace(last, index) != index);
                }
            }
        }
        let uses = |kind| route.iter().filter(|step| **step == kind).count();
        let beside = |gap: usize, kind| route.get(gap) == Some(&kind) || route[..gap].last() == Some(&kind);
        let best = (allowed.iter().enumerate())
            .map(|(place, (count, _))| (*count, place / kinds, place % kinds))
            .filter(|&(count, gap, kind)| 2 * count > sequences.len() && uses(kind) < MAX_REPEATS && !beside(gap, kind))
            .max_by_key(|&(count, gap, kind)| (count, uses(kind) == 0, gap, std::cmp::Reverse(kind)));
        let Some((_, gap, kind)) = best else { break };
        route.insert(gap, kind);
    }
    route
}

/// For each gap in the route, the part of the sequence that could fill it. `None` if it does not hold the route.
fn rooms<'a>(sequence: &'a [usize], route: &[usize]) -> Option<Vec<&'a [usize]>> {
    let (mut starts, mut ends) = (vec![0], vec![sequence.len()]);
    for (first, last) in route.iter().zip(route.iter().rev()) {
        let (start, end) = (starts[starts.len() - 1], ends[ends.len() - 1]);
        starts.push(start + 1 + sequence[start..].iter().position(|kind| kind == first)?);
        ends.push(sequence[..end].iter().rposition(|kind| kind == last)?);
    }
    Some(starts.iter().zip(ends.iter().rev()).map(|(start, end)| &sequence[*start..*end]).collect())
}

/// Where in the sequence each step of the route is taken, with as many taken in order as can be.
pub(super) fn align(sequence: &[usize], route: &[usize]) -> Vec<Option<usize>> {
    // The longest common subsequence of what is left of both.
    let mut most = vec![[0_u8; MAX_STEPS + 1]; sequence.len() + 1];
    for at in (0..sequence.len()).rev() {
        for step in (0..route.len()).rev() {
            let taken = if sequence[at] == route[step] { most[at + 1][step + 1] + 1 } else { 0 };
            most[at][step] = taken.max(most[at + 1][step]).max(most[at][step + 1]);
        }
    }
    let (mut places, mut at, mut step) = (vec![None; route.len()], 0, 0);
    while at < sequence.len() && step < route.len() {
        if sequence[at] == route[step] {
            places[step] = Some(at);
            (at, step) = (at + 1, step + 1);
        } else if most[at + 1][step] >= most[at][step + 1] {
            at += 1;
        } else {
            step += 1;
        }
    }
    places
}
