//! The back ends that the contract runs on. `SEALRUN_CONTRACT` names one; the default is `local`.

use std::path::Path;
use std::sync::{Arc, Mutex, RwLock};

use sealrun_image::Depot;
use sealrun_sandbox::provider::{Abilities, Group, GroupRequest, Member, Provider, Stream};
use sealrun_sandbox::{Cancel, Error, Gap, Needs};

/// Each with the make target that runs the contract on it.
pub(crate) const REMOTE: [(&str, &str); 2] = [("docker", "test-docker"), ("kubernetes", "test-kubernetes")];

/// The network namespace of the tests' own Docker engine.
pub(crate) const ENGINE_NETWORK: &str = "SEALRUN_TEST_ENGINE_NETWORK";

pub(crate) fn chosen() -> String {
    std::env::var("SEALRUN_CONTRACT").unwrap_or_else(|_| "local".into())
}

pub(crate) fn open(name: &str, home: &Path) -> (Arc<dyn Provider>, Arc<dyn Depot>) {
    if name == "kubernetes" {
        return crate::kubernetes::open();
    }
    if name == "docker" {
        assert!(std::env::var_os(ENGINE_NETWORK).is_some(), "run this through `make test-docker`");
        let docker = Arc::new(sealrun_docker::Docker::connect(home).unwrap());
        return (docker.clone(), docker);
    }
    panic!("SEALRUN_CONTRACT names no back end: {name}")
}

/// A real provider, with a hand on the streams and the groups that it gives.
#[derive(Debug)]
pub(crate) struct Saboteur {
    provider: Arc<dyn Provider>,
    hold: Arc<Hold>,
}

#[derive(Default)]
struct Hold {
    streams: Mutex<Vec<Arc<dyn Fn() + Send + Sync>>>,
    /// While this is locked, no stream is given.
    outage: RwLock<()>,
}

impl std::fmt::Debug for Hold {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Hold")
    }
}

#[derive(Debug)]
struct Held(Box<dyn Group>, Arc<Hold>);

impl Saboteur {
    pub(crate) fn new(provider: Arc<dyn Provider>) -> Arc<Self> {
        Arc::new(Self { provider, hold: Arc::default() })
    }

    /// Closes every stream, and gives no new one until `meanwhile` has returned.
    pub(crate) fn cut(&self, meanwhile: impl FnOnce()) {
        let _outage = self.hold.outage.write().unwrap();
        self.hold.streams.lock().unwrap().drain(..).for_each(|close| close());
        meanwhile();
    }
}

impl Provider for Saboteur {
    fn name(&self) -> &'static str {
        self.provider.name()
    }

    fn abilities(&self) -> Abilities {
        self.provider.abilities()
    }

    fn gaps(&self, needs: &Needs) -> Vec<Gap> {
        self.provider.gaps(needs)
    }

    fn create(&self, request: &GroupRequest, cancel: &Cancel) -> Result<Box<dyn Group>, Error> {
        Ok(Box::new(Held(self.provider.create(request, cancel)?, self.hold.clone())))
    }
}

impl Group for Held {
    fn connect(&self, member: &Member, cancel: &Cancel) -> Result<Stream, Error> {
        let _open = self.1.outage.try_read().map_err(|_| Error::Unreachable("an outage".into()))?;
        let Stream { reader, writer, close } = self.0.connect(member, cancel)?;
        let close: Arc<dyn Fn() + Send + Sync> = close.into();
        self.1.streams.lock().unwrap().push(close.clone());
        Ok(Stream { reader, writer, close: Box::new(move || close()) })
    }

    fn set_outbound(&self, open: bool) -> Result<(), Error> {
        self.0.set_outbound(open)
    }
}
