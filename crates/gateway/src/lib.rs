//! The one way out of a sealed sandbox: to the run's models, and to the hosts of an allowlist.
//!
//! A [`Gateway`] holds a run's keys, prices and limits. Each trial takes a [`Lease`], whose token stands in for the key,
//! and closes it for an [`Account`]. Nothing here sees a score.

mod chat;
mod control;
mod ending;
mod fault;
mod front;
mod gateway;
mod http;
mod json;
mod lease;
mod ledger;
mod outbound;
mod policy;
mod prices;
mod proxy;
mod relay;
mod route;
mod secret;
mod sender;
mod trajectory;
mod upstream;
mod usage;
mod wire;

use std::io;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use chat::{Chat, ChatError, ShellCall, Turn};
pub use ending::Ending;
pub use gateway::{Gateway, GatewayError, Patience, Settings};
pub use lease::{Account, Lease, ProgramEnd, Terms};
pub use prices::{PriceError, Prices};
pub use proxy::{Asked, Proxy, ProxyError};
pub use sealrun_record::{Limits, Model, ModelError, Provider, Spent as Usage};
pub use upstream::KEY_VARIABLES;

/// Looks up an environment variable.
type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The first of `names` that is set and not blank, with its value.
fn first_set(env: Env<'_>, names: &[&'static str]) -> Option<(&'static str, String)> {
    names.iter().find_map(|&name| Some((name, env(name)?.trim().to_owned())).filter(|(_, value)| !value.is_empty()))
}

/// A text file, in any of the encodings that editors save.
fn read_text(file: &Path, most_mebibytes: u64) -> io::Result<String> {
    let about = std::fs::metadata(file)?;
    if !about.is_file() || about.len() > most_mebibytes << 20 {
        return Err(io::Error::other(format!("it is not a regular file of at most {most_mebibytes} MiB")));
    }
    Ok(sealrun_task::decode(&std::fs::read(file)?).to_string())
}

/// One connection's panic must not take the other trials with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `text` on one line, without control codes, and cut short.
fn excerpt(text: &str) -> String {
    const MOST: usize = 400;
    let mut line: String = text.trim().chars().take(MOST).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if text.trim().chars().nth(MOST).is_some() {
        line.push('…');
    }
    line
}
