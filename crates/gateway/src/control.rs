//! The experiment that settles a failure which a command may have staged.
//!
//! When a trial ends on such a failure, the gateway repeats two requests itself. The control is the first request that
//! the provider answered, which the model had no hand in. If that is answered again, and the failed request fails
//! again, then the provider works and the request was at fault. Any other result shows a fault of the provider's.

use std::io::Read;

use crate::fault::{self, Cause};
use crate::lease::Trial;
use crate::ledger::Failure;
use crate::relay::{MAX_ANSWER_BYTES, ModelRequest, meter};
use crate::wire::AnswerReader;
use crate::{Ending, Usage, lock};

enum Repeat {
    Answered,
    Failed,
    KeyRefused,
}

/// How the trial ends, given that nothing was answered after `failure`.
pub(crate) fn settle(trial: &Trial, failure: Failure) -> Ending {
    let control = lock(&trial.ledger).first_answered.clone();
    let Some(control) = control else { return Ending::Outage(failure.reason) };
    match repeat(trial, &control) {
        Repeat::KeyRefused => {
            let ending = trial.run.upstreams[&control.model.provider].bad_key(&failure.reason);
            trial.run.stop(&ending);
            ending
        }
        Repeat::Failed => Ending::Outage(failure.reason),
        Repeat::Answered => match repeat(trial, &failure.request) {
            Repeat::Answered => Ending::Outage(failure.reason),
            Repeat::Failed | Repeat::KeyRefused => {
                lock(&trial.ledger).note_refusal(&failure.reason);
                Ending::Fine
            }
        },
    }
}

/// Sends a request again, and books its cost. The answer goes to nobody.
fn repeat(trial: &Trial, request: &ModelRequest) -> Repeat {
    let upstream = &trial.run.upstreams[&request.model.provider];
    let stall = trial.run.settings.patience.stall;
    // The trial's own clients have been shut down.
    let post = upstream.post(&upstream.config.new_agent(), request);
    let post = post.config().timeout_per_read(Some(stall)).timeout_global(Some(stall * 10)).build();
    let Ok(response) = post.send(&request.request.body) else { return Repeat::Failed };
    let status = response.status();
    let is_events = request.request.expects_events(&response);
    let mut bytes = Vec::new();
    // What was cut short is judged as far as it came.
    let _ = response.into_body().into_reader().take(MAX_ANSWER_BYTES).read_to_end(&mut bytes);

    let mut usage = Usage { failed_calls: 1, ..Usage::default() };
    let mut cause = Some(Cause::Provider);
    if status.is_success() {
        let mut reader = AnswerReader::new(request.request.route.wire, is_events);
        reader.feed(&bytes);
        let answer = reader.finish();
        usage = meter(&trial.run, request, &answer);
        if let Some(error) = &answer.error {
            cause = Some(fault::cause(fault::status_of(error), error, true));
        } else if answer.is_whole {
            cause = None;
        }
        usage.calls = u64::from(cause.is_none());
        usage.failed_calls = u64::from(cause.is_some());
    } else if let Ok(body) = serde_json::from_slice(&bytes) {
        cause = Some(fault::cause(status.as_u16(), fault::error_in(&body), true));
    }
    lock(&trial.ledger).usage += &usage;
    lock(&trial.run.ledger).usage += &usage;
    match cause {
        None => Repeat::Answered,
        Some(Cause::Key) => Repeat::KeyRefused,
        Some(_) => Repeat::Failed,
    }
}
