//! Networks. A sandbox's way out is a bridge that it has to itself, which it joins and leaves as its phases ask.

use serde_json::{Value, json};

use crate::engine::{Docker, Engine, digest, lock};
use crate::error::{Error, Result};

const SUBNET_ATTEMPTS: usize = 8;

impl Docker {
    /// A network with a way out, behind the firewall. Making a bridge is slow, so those that sandboxes have left are used
    /// again.
    pub(crate) fn take_uplink(&self) -> Result<String> {
        let engine = &self.0;
        self.require_firewall()?;
        if let Some(idle) = lock(&engine.idle_uplinks).pop() {
            return Ok(idle);
        }
        let name = engine.owner.name();
        let options = json!({"com.docker.network.bridge.name": engine.bridge_name(&name)});
        engine.create_network(&name, json!({"Options": options}))?;
        Ok(name)
    }
}

impl Engine {
    /// One on which containers reach each other and nothing else. The engine's host has no address on it.
    pub(crate) fn create_closed_network(&self, name: &str) -> Result<()> {
        let options = json!({"com.docker.network.bridge.inhibit_ipv4": "true"});
        self.create_network(name, json!({"Internal": true, "Options": options}))
    }

    fn create_network(&self, name: &str, mut settings: Value) -> Result<()> {
        (settings["Name"], settings["Labels"]) = (name.into(), self.owner.labels());
        (settings["Driver"], settings["EnableIPv6"]) = ("bridge".into(), false.into());
        let mut outcome = self.api.post("create a network", "/networks/create", &settings);
        // The engine's own pools hold about thirty networks.
        let is_crowded = |outcome: &Result<Value>| {
            let signs = ["fully subnetted", "non-overlapping", "overlaps"];
            matches!(outcome, Err(Error::Engine { message, .. }) if signs.iter().any(|sign| message.contains(sign)))
        };
        for attempt in 0..SUBNET_ATTEMPTS {
            if !is_crowded(&outcome) {
                break;
            }
            let drawn = u16::from_str_radix(&digest(format!("{name} {attempt}"))[..3], 16).unwrap_or_default();
            settings["IPAM"] =
                json!({"Config": [{"Subnet": format!("10.{}.{}.0/24", 208 + (drawn >> 8), drawn & 255)}]});
            outcome = self.api.post("create a network", "/networks/create", &settings);
        }
        outcome.map(drop)
    }

    pub(crate) fn join(&self, network: &str, container: &str, endpoint: &Value) -> Result<()> {
        let body = json!({"Container": container, "EndpointConfig": endpoint});
        self.api.post("connect a container", &format!("/networks/{network}/connect"), &body).map(drop)
    }

    pub(crate) fn leave(&self, network: &str, container: &str) -> Result<()> {
        let body = json!({"Container": container});
        self.api.post("disconnect a container", &format!("/networks/{network}/disconnect"), &body).map(drop)
    }
}
