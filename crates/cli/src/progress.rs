//! Progress on stderr: a live line in a terminal, and plain lines elsewhere.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use sealrun_runner::Event;

use crate::terminal::{self, safe_line};

/// Without a terminal, a long run shows that it is alive this often.
const HEARTBEAT: Duration = Duration::from_secs(10);

pub(crate) struct Progress {
    bar: ProgressBar,
    state: Mutex<State>,
}

struct State {
    said: HashSet<String>,
    running: Vec<String>,
    errored: usize,
    last_line: Instant,
}

impl Progress {
    pub(crate) fn new() -> Self {
        let state = State { said: HashSet::new(), running: Vec::new(), errored: 0, last_line: Instant::now() };
        Self { bar: ProgressBar::new(0), state: Mutex::new(state) }
    }

    fn show(&self, template: &str, message: String) {
        if !self.bar.is_hidden() {
            self.bar.set_style(
                ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> "),
            );
            self.bar.set_message(message);
            self.bar.enable_steady_tick(Duration::from_millis(100));
        }
    }

    /// A line from making an image.
    pub(crate) fn image(&self, name: &str, line: &str) {
        let line = safe_line(&format!("{name}: {line}"));
        if self.bar.is_hidden() {
            terminal::note(&line);
        }
        self.show("{spinner} {elapsed} {msg:70!}", line);
    }

    pub(crate) fn observe(&self, event: Event<'_>) {
        let state = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let mut warn_once = |text: String| {
            if state.said.insert(text.clone()) {
                self.bar.suspend(|| terminal::warn(&text));
            }
        };
        match event {
            Event::Image { task: name, line } | Event::Install { agent: name, line } => return self.image(name, line),
            Event::Unenforced(gap) => return warn_once(format!("{}; to fix that, {}", gap.reason, gap.fix)),
            Event::StandIn(name) => return warn_once(format!("{name} is a stand-in here, not the real image")),
            Event::Notice(text) => return warn_once(text.into()),
            Event::Queued(count) => self.bar.inc_length(count as u64),
            Event::Started { id } => state.running.push(id.into()),
            Event::Finished(trial) => {
                state.running.retain(|id| *id != trial.id);
                state.errored += usize::from(trial.fault().is_some());
                self.bar.inc(1);
                if self.bar.is_hidden() && state.last_line.elapsed() > HEARTBEAT {
                    state.last_line = Instant::now();
                    terminal::note(&format!(
                        "{} of {} trials done",
                        self.bar.position(),
                        self.bar.length().unwrap_or(0)
                    ));
                }
            }
        }
        let errored = if state.errored > 0 { format!("{} errored; ", state.errored) } else { String::new() };
        self.show(
            "{spinner} [{bar:24}] {pos}/{len} {elapsed} {msg:36!}",
            format!("{errored}{}", state.running.join(", ")),
        );
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Runs `work` with a progress display, which is gone by the time that anything else is printed.
pub(crate) fn watching<T>(work: impl FnOnce(sealrun_runner::Observer<'_>) -> T) -> T {
    let progress = Progress::new();
    work(&|event| progress.observe(event))
}
