//! An image's `HEALTHCHECK`.

use std::time::Duration;

use serde_json::Value;

const DEFAULT_TIME: Duration = Duration::from_secs(30);
const DEFAULT_RETRIES: u32 = 3;

/// A check with Docker's defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HealthCheck {
    pub argv: Vec<String>,
    pub interval: Duration,
    pub timeout: Duration,
    pub start_period: Duration,
    pub retries: u32,
}

impl HealthCheck {
    /// Reads `Healthcheck` and `Shell` of an image's settings, in the form that Docker gives them.
    pub(crate) fn of(settings: &Value) -> Option<Self> {
        let words = |list: &Value| serde_json::from_value::<Vec<String>>(list.clone()).ok();
        let check = &settings["Healthcheck"];
        let test = words(&check["Test"])?;
        let (kind, command) = test.split_first().filter(|(_, command)| !command.is_empty())?;
        let mut argv = match kind.as_str() {
            "CMD" => Vec::new(),
            "CMD-SHELL" => words(&settings["Shell"]).unwrap_or_else(|| vec!["/bin/sh".into(), "-c".into()]),
            _ => return None,
        };
        argv.extend_from_slice(command);
        // Zero stands for the default.
        let number = |key: &str| check[key].as_u64().filter(|number| *number > 0);
        Some(Self {
            argv,
            interval: number("Interval").map_or(DEFAULT_TIME, Duration::from_nanos),
            timeout: number("Timeout").map_or(DEFAULT_TIME, Duration::from_nanos),
            start_period: number("StartPeriod").map_or(Duration::ZERO, Duration::from_nanos),
            retries: number("Retries").and_then(|count| count.try_into().ok()).unwrap_or(DEFAULT_RETRIES),
        })
    }
}
