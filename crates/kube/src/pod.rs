//! One pod, from the wait for room to its deletion.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::api::{Failure, Kind, OVER_QUOTA};
use crate::queue::Need;
use crate::session::Session;
use crate::status::{End, Stage, Status};
use crate::watch::Slot;
use crate::{Cancelled, Error, failed, pause};

/// A registry that throttles, or a busy runtime, gets the kubelet's first few tries.
const STUCK_LIMIT: Duration = Duration::from_secs(60);
const REFUSAL_INTERVAL: Duration = Duration::from_millis(500);
/// A controller gives each namespace this account, some time after the namespace is made. Until then no pod is admitted.
const NO_ACCOUNT: &str = "serviceaccount \"default\" not found";

/// Dropping it deletes the pod.
#[derive(Debug)]
pub(crate) struct Pod {
    pub(crate) session: Arc<Session>,
    pub(crate) name: String,
    pub(crate) slot: Arc<Slot>,
    number: u64,
    may_exist: bool,
}

/// Why there is no pod to use.
#[derive(Debug)]
pub(crate) enum Trouble {
    Ended(End),
    Api(Failure),
    Other(Error),
}

impl From<Trouble> for Error {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Ended(End::Lost(why) | End::OverLimit(why)) => failed(why, "try again"),
            Trouble::Ended(End::Broken(why)) => failed(
                format!("the pod could not start: {why}"),
                "check that the node's runtime, or the runtime class, can run the image",
            ),
            Trouble::Ended(End::Exited(code)) => failed(
                format!("the container's first process ended with code {code}, and the cluster did not end it"),
                "see in the logs whether a command killed it",
            ),
            Trouble::Api(failure) => failure.into_error("use a pod"),
            Trouble::Other(error) => error,
        }
    }
}

impl Pod {
    /// Waits while the quota is full, or the namespace is not ready. One of a pair also waits for a node.
    pub(crate) fn create(
        session: &Arc<Session>,
        mut object: Value,
        need: Need,
        cancelled: Cancelled<'_>,
    ) -> Result<Self, Trouble> {
        let number = session.next_number();
        let name = format!("sealrun-{}-{number}", session.objects.run);
        object["metadata"]["name"] = name.as_str().into();
        let mut pod =
            Self { session: session.clone(), slot: session.pods.expect(&name), name, number, may_exist: false };
        let ticket = session.queue.enter(need, number, cancelled).ok_or(Trouble::Api(Failure::Cancelled))?;
        loop {
            let owner =
                session.keeper.owner(&session.api, &session.objects, cancelled).map_err(|failure| match failure {
                    Failure::Refused { .. } => Trouble::Other(failure.into_error("create the run's Job")),
                    other => Trouble::Api(other),
                })?;
            object["metadata"]["ownerReferences"] = json!([owner]);
            pod.may_exist = true;
            let message = match session.api.create(Kind::Pods, &object, cancelled) {
                Ok(_) => break,
                Err(Failure::Refused { message, .. }) if message.contains(OVER_QUOTA) => message,
                Err(Failure::Refused { message, .. }) if message.contains(NO_ACCOUNT) => {
                    if session.is_stuck() {
                        let hint = "create it with `kubectl create serviceaccount default`, or raise --max-wait";
                        return Err(Trouble::Other(failed(format!("cannot create a pod: {message}"), hint)));
                    }
                    session.say_once("the namespace has no default service account yet, so trials wait");
                    if !pause(REFUSAL_INTERVAL, cancelled) {
                        return Err(Trouble::Api(Failure::Cancelled));
                    }
                    continue;
                }
                Err(failure @ Failure::Refused { .. }) => {
                    return Err(Trouble::Other(failure.into_error("create a pod")));
                }
                Err(failure) => return Err(Trouble::Api(failure)),
            };
            // The quota is judged before the name, so it may be this very pod that fills it, made by a try that seemed to fail.
            if pod.slot.is_created() {
                break;
            }
            if is_over_an_empty_quota(&message) || session.is_stuck() {
                let hint = "lower the task's limits, or have the quota raised; --max-wait gives others longer to leave";
                return Err(Trouble::Other(failed(format!("the namespace has no room: {message}"), hint)));
            }
            session.say_once("the namespace's quota is full, so trials wait for room");
            ticket.found_quota_full();
            if !(pause(REFUSAL_INTERVAL, cancelled) && ticket.await_turn(cancelled)) {
                return Err(Trouble::Api(Failure::Cancelled));
            }
        }
        pod.slot.mark_created();
        // Else one of a pair could sit in the room that the other needs.
        if need != Need::Whole {
            pod.until(cancelled, |status| status.has_node.then_some(()))?;
        }
        ticket.placed();
        Ok(pod)
    }

    /// Waits for a status in which `look` finds something.
    pub(crate) fn until<T>(&self, cancelled: Cancelled<'_>, look: impl Fn(&Status) -> Option<T>) -> Result<T, Trouble> {
        let (limit, mut scheduled, mut stuck) = (self.session.objects.settings.max_wait, Instant::now(), None);
        let give_up = |message: String, hint: &str| Err(Trouble::Other(failed(message, hint)));
        loop {
            let status = self.slot.status();
            if let Some(found) = look(&status) {
                self.session.queue.settle(self.number);
                return Ok(found);
            }
            match &status.stage {
                _ if cancelled() => return Err(Trouble::Api(Failure::Cancelled)),
                Stage::Over(end) => {
                    self.session.keeper.doubt();
                    return Err(Trouble::Ended(end.clone()));
                }
                Stage::Started(ended) if !ended.is_empty() => return Err(Trouble::Ended(ended[0].1.clone())),
                Stage::Unschedulable(why) if self.session.is_stuck() => {
                    let hint = "lower the task's limits or raise --overcommit; --max-wait gives an autoscaler longer";
                    return give_up(format!("no node has taken the pod within {} s: {why}", limit.as_secs()), hint);
                }
                Stage::Unschedulable(_) => {
                    self.session.say_once("no node has room for a pod, so trials wait");
                    scheduled = Instant::now();
                }
                Stage::Stuck { is_pull, why }
                    if stuck.get_or_insert_with(Instant::now).elapsed() > STUCK_LIMIT.min(limit) =>
                {
                    return if *is_pull {
                        let hint =
                            "the nodes must reach --registry by the same name; give them a login with --pull-secret";
                        give_up(format!("the node cannot pull an image: {why}"), hint)
                    } else {
                        Err(Trouble::Ended(End::Broken(why.clone())))
                    };
                }
                Stage::Starting | Stage::Started(_) if scheduled.elapsed() > limit => {
                    if self.session.api.was_away_since(scheduled) {
                        return Err(Trouble::Api(Failure::Away(
                            "the API server was away while the pod started".into(),
                        )));
                    }
                    let hint = "`kubectl get events` has the cause, such as a runtime class that the node lacks; \
                        --max-wait gives a large image longer";
                    return give_up(format!("the pod {} was not up within {} s", self.name, limit.as_secs()), hint);
                }
                _ => {}
            }
            self.slot.await_change(&status);
        }
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        self.session.pods.forget(&self.name);
        if self.may_exist {
            self.session.delete_pod(&self.name);
        }
        self.session.queue.settle(self.number);
        self.session.queue.release(self.number);
    }
}

/// The message ends `requested: A=1,B=2, used: A=0,B=0, limited: …`, with those resources that would pass their limits.
fn is_over_an_empty_quota(message: &str) -> bool {
    let used = message.split_once(", used: ").and_then(|(_, rest)| rest.split_once(", limited: "));
    used.is_some_and(|(used, _)| used.split(',').any(|amount| amount.ends_with("=0")))
}
