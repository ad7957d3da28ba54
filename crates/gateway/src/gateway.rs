//! What a run's trials share: keys, prices, the run's limits, and what the providers have said of themselves.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::lease::Trial;
use crate::secret::Secrets;
use crate::upstream::Upstream;
use crate::wire::Wire;
use crate::{Ending, Env, Lease, Limits, Model, Prices, Provider, Terms, Usage, lock};

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub models: Vec<Model>,
    pub prices: Prices,
    pub run_limits: Limits,
    /// Only checked, so that a limit that cannot be kept is an error before any trial. Each lease has its own.
    pub trial_limits: Limits,
    /// By the earlier legs of a resumed run. It counts against the run's limits.
    pub spent: Usage,
    pub patience: Patience,
}

/// How long the gateway waits for a provider.
#[derive(Debug, Clone, Copy)]
pub struct Patience {
    /// For the next byte of an answer.
    pub silence: Duration,
    /// For a whole call.
    pub call: Duration,
    /// On behalf of one call, for `Retry-After`. A longer wait is left to the agent.
    pub retry_after: Duration,
    /// For a provider that keeps failing, before the lease ends.
    pub outage: Duration,
    /// A call that has been silent for this long when its lease closes, and for half of the lease's life, is an outage.
    pub stall: Duration,
    /// The built-in agent's first pause after a fault. It doubles each time.
    pub backoff: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        let seconds = Duration::from_secs;
        Self {
            silence: seconds(600),
            call: seconds(3600),
            retry_after: seconds(60),
            outage: seconds(300),
            stall: seconds(60),
            backoff: Duration::from_millis(500),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum GatewayError {
    #[error("there is no key for {provider}: set {key}, or set {url} to a server that needs none")]
    NoKey { provider: &'static str, key: &'static str, url: &'static str },
    /// The value is left out, since it may be a secret.
    #[error("{name} cannot be used: set it to {wanted}")]
    Variable { name: &'static str, wanted: &'static str },
    #[error("a cost limit cannot be kept, because {0} has no price: add it to a price file, or limit tokens or calls")]
    NoPrice(Model),
    #[error("the cost limit {0} cannot be used: give a number of dollars, 0 or more")]
    CostLimit(f64),
    #[error("{0} is not one of the run's models")]
    NotInRun(Model),
    #[error("cannot start the gateway: {0}")]
    Io(#[from] io::Error),
}

/// Clones share everything.
#[derive(Clone)]
pub struct Gateway(Arc<Run>);

pub(crate) struct Run {
    pub(crate) settings: Settings,
    pub(crate) upstreams: HashMap<Provider, Upstream>,
    pub(crate) secrets: Arc<Secrets>,
    /// Taken after a trial's ledger, never before.
    pub(crate) ledger: Mutex<RunLedger>,
}

#[derive(Default)]
pub(crate) struct RunLedger {
    pub(crate) usage: Usage,
    pub(crate) pending: u64,
    pub(crate) stopped: Option<Ending>,
    /// Until when each model has asked to be left alone.
    pub(crate) holds: HashMap<Model, Instant>,
    pub(crate) has_answered: HashSet<(Model, Wire)>,
    /// The models that refused to be asked for their encrypted reasoning.
    pub(crate) without_reasoning: HashSet<Model>,
    pub(crate) trials: Vec<Weak<Trial>>,
}

impl Gateway {
    /// Reads keys, base URLs, proxies and `SSL_CERT_FILE` through `env`. It contacts nobody.
    pub fn new(settings: Settings, env: Env<'_>) -> Result<Self, GatewayError> {
        for limits in [settings.run_limits, settings.trial_limits] {
            check_limits(limits, &settings.models, &settings.prices)?;
        }
        let (mut upstreams, mut secrets) = (HashMap::new(), Secrets::default());
        for model in &settings.models {
            upstreams.insert(model.provider, Upstream::read(model.provider, env, &settings.patience, &mut secrets)?);
        }
        let ledger = Mutex::new(RunLedger { usage: settings.spent.clone(), ..RunLedger::default() });
        Ok(Self(Arc::new(Run { settings, upstreams, secrets: Arc::new(secrets), ledger })))
    }

    /// Serves one trial on `listener`. The built-in agent needs none.
    pub fn lease(&self, listener: Option<TcpListener>, mut terms: Terms) -> Result<Lease, GatewayError> {
        let settings = &self.0.settings;
        if let Some(model) = terms.models.iter().find(|model| !settings.models.contains(model)) {
            return Err(GatewayError::NotInRun(model.clone()));
        }
        if terms.models.is_empty() {
            terms.models.clone_from(&settings.models);
        }
        check_limits(terms.limits, &terms.models, &settings.prices)?;
        Ok(Lease::open(Arc::clone(&self.0), listener, terms)?)
    }

    /// The whole run's, earlier legs included.
    pub fn usage(&self) -> Usage {
        lock(&self.0.ledger).usage.clone()
    }

    /// Why no more trials should start: a bad key, or the run's budget.
    pub fn stopped(&self) -> Option<Ending> {
        let ledger = lock(&self.0.ledger);
        ledger.stopped.clone().or_else(|| self.0.spent(&ledger.usage, 0))
    }
}

impl Run {
    pub(crate) fn spent(&self, usage: &Usage, pending: u64) -> Option<Ending> {
        let limit = self.settings.run_limits.reached(usage, pending)?;
        Some(Ending::RunBudget(format!("the run reached its {limit}")))
    }

    /// Ends every lease, now and to come.
    pub(crate) fn stop(&self, ending: &Ending) {
        let trials = {
            let mut ledger = lock(&self.ledger);
            ledger.stopped = Some(ending.clone());
            ledger.trials.clone()
        };
        for trial in trials.iter().filter_map(Weak::upgrade) {
            trial.end(ending.clone());
        }
    }
}

fn check_limits(limits: Limits, models: &[Model], prices: &Prices) -> Result<(), GatewayError> {
    match (limits.cost_usd, models.iter().find(|model| prices.of(model).is_none())) {
        (Some(most), _) if !(most.is_finite() && most >= 0.0) => Err(GatewayError::CostLimit(most)),
        (Some(_), Some(model)) => Err(GatewayError::NoPrice(model.clone())),
        _ => Ok(()),
    }
}
