//! The order in which pods are created, and how long one waits for room.
//!
//! If agents' pods took all the room, and each needed a grader's pod to finish, none would. So such an agent is let in only
//! once the one before it has its grader. While the quota is full, one pod at a time asks again, and graders go first.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::watch::Pods;
use crate::{Cancelled, TICK, lock};

/// In order of precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    /// It lets an agent's pod finish.
    Grader,
    Whole,
    /// An agent's pod, which a grader's follows.
    Half,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    /// Each with whether it has found the quota full.
    line: BTreeMap<(Need, u64), bool>,
    /// The agent's pod that has no grader yet.
    unpaired: Option<u64>,
    /// The last such pod to get a node.
    last_placed: Option<u64>,
    /// The graders that have no node yet, each of which holds up an agent's pod.
    unplaced: BTreeSet<u64>,
    /// Since when a pod has lacked room while none could make any, and [`Pods::starts`] at that time.
    stuck: Option<(Instant, u64)>,
}

/// A place in the line, until it is dropped.
pub(crate) struct Ticket<'a> {
    queue: &'a Queue,
    key: (Need, u64),
}

impl Queue {
    /// Waits until the pod with this number may be created. `None` if that is cancelled.
    pub(crate) fn enter(&self, need: Need, number: u64, cancelled: Cancelled<'_>) -> Option<Ticket<'_>> {
        let mut state = lock(&self.state);
        state.line.insert((need, number), false);
        state.unplaced.extend((need == Need::Grader).then_some(number));
        drop(state);
        let ticket = Ticket { queue: self, key: (need, number) };
        ticket.await_turn(cancelled).then_some(ticket)
    }

    /// The pod with this number waits for room no more.
    pub(crate) fn settle(&self, number: u64) {
        lock(&self.state).unplaced.remove(&number);
    }

    /// The pod with this number needs no grader, for now.
    pub(crate) fn release(&self, number: u64) {
        if lock(&self.state).unpaired.take_if(|unpaired| *unpaired == number).is_some() {
            self.changed.notify_all();
        }
    }

    /// For how long the run has lacked room, with none of its pods on the way to making any. All pods share this clock, so
    /// a run that cannot go on fails after one wait, and not after one for each trial.
    pub(crate) fn stuck_for(&self, pods: &Pods) -> Duration {
        let (mut state, starts) = (lock(&self.state), pods.starts());
        let one_idles = state.unpaired.is_some() && state.unpaired == state.last_placed;
        if pods.running() > state.unplaced.len().max(one_idles.into()) {
            state.stuck = None;
            return Duration::ZERO;
        }
        state.stuck.take_if(|(_, then)| *then != starts);
        state.stuck.get_or_insert((Instant::now(), starts)).0.elapsed()
    }
}

impl Ticket<'_> {
    pub(crate) fn await_turn(&self, cancelled: Cancelled<'_>) -> bool {
        let (mut state, (need, number)) = (lock(&self.queue.state), self.key);
        while !cancelled() {
            let is_behind = state.line.range(..self.key).any(|(_, is_blocked)| *is_blocked);
            if !is_behind && (need != Need::Half || *state.unpaired.get_or_insert(number) == number) {
                return true;
            }
            state = self.queue.changed.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        false
    }

    pub(crate) fn found_quota_full(&self) {
        lock(&self.queue.state).line.insert(self.key, true);
        self.queue.release(self.key.1);
    }

    /// The pod exists, and has a node if it is one of a pair.
    pub(crate) fn placed(self) {
        let mut state = lock(&self.queue.state);
        match self.key {
            (Need::Grader, _) => state.unpaired = None,
            (Need::Half, number) => state.last_placed = Some(number),
            (Need::Whole, _) => {}
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        lock(&self.queue.state).line.remove(&self.key);
        self.queue.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use super::*;

    /// Gives up after one look.
    fn try_enter(queue: &Queue, need: Need, number: u64) -> Option<Ticket<'_>> {
        let has_looked = AtomicBool::new(false);
        queue.enter(need, number, &|| has_looked.swap(true, SeqCst))
    }

    #[test]
    fn an_agent_waits_until_the_one_before_has_its_grader() {
        let queue = Queue::default();
        try_enter(&queue, Need::Half, 1).unwrap().placed();
        assert!(try_enter(&queue, Need::Half, 2).is_none());

        let grader = try_enter(&queue, Need::Grader, 3).unwrap();
        grader.found_quota_full();
        assert!(try_enter(&queue, Need::Whole, 4).is_none());
        grader.placed();
        try_enter(&queue, Need::Half, 5).unwrap().placed();
        queue.release(5);
        assert!(try_enter(&queue, Need::Half, 6).is_some());
    }
}
