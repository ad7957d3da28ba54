//! `network_mode`, `allowed_hosts` and the old `allow_internet`.

use std::net::IpAddr;

use super::tree::Table;
use super::value::Value;
use crate::diagnostic::Location;
use crate::model::Network;

/// A network and the line that chose it.
pub(crate) struct NetworkSetting {
    pub(crate) network: Network,
    /// `None` when the value was refused, so that no lint speaks of a default that the author did not ask for.
    pub(crate) place: Option<Location>,
    /// The task wrote it, and it is no default.
    pub(crate) is_stated: bool,
}

/// The network of an environment, which is public unless it says otherwise.
pub(super) fn baseline(table: &Table<'_>) -> NetworkSetting {
    let old = table.get("allow_internet").and_then(|value| {
        let network = if value.boolean()? { Network::Public } else { Network::None };
        Some((network, value.place()))
    });
    let new = phase(table);
    let is_overridden = new.is_some() || table.get("allowed_hosts").is_some();
    let setting = new.unwrap_or_else(|| NetworkSetting {
        network: Network::Public,
        place: Some(table.place()),
        is_stated: false,
    });
    match old {
        Some((network, place)) if !is_overridden => {
            return NetworkSetting { network, place: Some(place), is_stated: true };
        }
        Some((network, place)) if network != setting.network => {
            let message = "`allow_internet` is ignored, because `network_mode` or `allowed_hosts` is set";
            table.problems().add(place.warning("ignored-key", message).hint("remove `allow_internet`"));
        }
        _ => {}
    }
    setting
}

/// The network that a table sets for itself, if any.
pub(super) fn phase(table: &Table<'_>) -> Option<NetworkSetting> {
    let hosts = table.read("allowed_hosts", |value| value.list(host)).unwrap_or_default();
    let value = table.get("network_mode");
    let mode = value.as_ref().map(|value| value.choice(&["public", "no-network", "allowlist"]));
    if !hosts.is_empty()
        && matches!(mode, None | Some(Some("public" | "no-network")))
        && let Some(list) = table.get("allowed_hosts")
    {
        let error = list.place().error("conflicting-keys", "`allowed_hosts` needs an allowlist");
        list.report(error.hint("set `network_mode = \"allowlist\"` in the same table"));
    }
    let value = value?;
    let network = match mode? {
        None => return Some(NetworkSetting { network: Network::None, place: None, is_stated: true }),
        Some("public") => Network::Public,
        Some("no-network") => Network::None,
        Some(_) => Network::Allowlist(hosts),
    };
    Some(NetworkSetting { network, place: Some(value.place()), is_stated: true })
}

fn host(value: &Value<'_>) -> Option<String> {
    let host = value.string()?.trim().trim_end_matches('.').to_ascii_lowercase();
    if host.parse::<IpAddr>().is_ok() || is_strict_cidr(&host) || is_host_name(&host) {
        return Some(host);
    }
    value.refuse_with(
        "a list of host names, `*.suffix` patterns, addresses or CIDR ranges",
        "leave out the scheme, port and path; a range has no bits set after its prefix",
    )
}

fn is_host_name(host: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.trim_matches('-') == label
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    host.strip_prefix("*.").unwrap_or(host).split('.').all(is_label)
}

fn is_strict_cidr(text: &str) -> bool {
    let Some((address, prefix)) = text.split_once('/') else { return false };
    let (bits, width) = match address.parse() {
        Ok(IpAddr::V4(address)) => (u128::from(address.to_bits()), 32),
        Ok(IpAddr::V6(address)) => (address.to_bits(), 128),
        Err(_) => return false,
    };
    prefix.parse::<u32>().is_ok_and(|prefix| prefix <= width && bits.trailing_zeros() >= width - prefix)
}
