//! Whether it was the memory limit that ended a container.
//!
//! The engine sets `OOMKilled` for good once any process in a container has been killed for memory, even if the container
//! ran on and was much later killed from outside. Its log of events says when the last such kill was.

use std::io::BufReader;

use sealrun_http::escape;
use serde_json::{Value, json};

use crate::engine::Engine;

/// How long a container may take to end once its first process has been killed.
const DYING_SECONDS: i64 = 2;

impl Engine {
    /// For a container whose `state` has `OOMKilled`. Where the log cannot tell, that is believed.
    pub(crate) fn ended_by_memory_kill(&self, name: &str, state: &Value) -> bool {
        let actions = self.last_actions(name, state).unwrap_or_default();
        actions.iter().any(|action| action == "oom") || !actions.iter().any(|action| action == "die")
    }

    /// The engine remembers only its latest few hundred events.
    fn last_actions(&self, name: &str, state: &Value) -> Option<Vec<Value>> {
        let ended = state["FinishedAt"].as_str()?.parse::<jiff::Timestamp>().ok()?.as_second();
        let filters = escape(&json!({"type": ["container"], "container": [name]}).to_string());
        let path =
            format!("/events?since={}&until={}&filters={filters}", ended - DYING_SECONDS, ended + DYING_SECONDS + 1);
        let answer = self.api.download("list its events", &path).ok()?;
        let events = serde_json::Deserializer::from_reader(BufReader::new(answer)).into_iter::<Value>();
        Some(events.map_while(Result::ok).map(|mut event| event["Action"].take()).collect())
    }
}
