//! Network policies as an nftables table.
//!
//! An agent may have written a policy, so none of its text reaches a rule: only parsed addresses, ports and protocols do.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use sealrun_net::{IpNet, parse_range};
use serde_json::Value;

use super::POD_RANGE;
use crate::fence::FENCED;
use crate::kubectl::{each, name_of, text};

/// For one pod in one direction. Its further rules are left out, which only denies more.
const MOST_RULES: usize = 500;

pub(super) struct View<'a> {
    pub(super) namespaces: Vec<&'a Value>,
    pub(super) pods: BTreeMap<Ipv4Addr, &'a Value>,
    pub(super) policies: Vec<&'a Value>,
}

#[derive(Clone, Copy)]
struct Direction {
    policy_type: &'static str,
    key: &'static str,
    peers: &'static str,
    /// The address of the pod that the policy selects, and that of its peer.
    own: &'static str,
    other: &'static str,
}

const EGRESS: Direction = Direction { policy_type: "Egress", key: "egress", peers: "to", own: "saddr", other: "daddr" };
const INGRESS: Direction =
    Direction { policy_type: "Ingress", key: "ingress", peers: "from", own: "daddr", other: "saddr" };

fn namespace_of(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

fn selects(selector: &Value, object: &Value) -> bool {
    matches_labels(selector, &object["metadata"]["labels"])
}

/// Whether a label selector, as Kubernetes objects hold one, takes these labels.
pub fn matches_labels(selector: &Value, labels: &Value) -> bool {
    let holds = |test: &Value| {
        let value = &labels[text(&test["key"])];
        match text(&test["operator"]) {
            "In" => each(&test["values"]).contains(value),
            "NotIn" => !each(&test["values"]).contains(value),
            "Exists" => !value.is_null(),
            _ => value.is_null(),
        }
    };
    let mut wanted = selector["matchLabels"].as_object().into_iter().flatten();
    wanted.all(|(key, value)| labels[key] == *value) && each(&selector["matchExpressions"]).iter().all(holds)
}

fn set<'a>(addresses: impl IntoIterator<Item = &'a Ipv4Addr>) -> Option<String> {
    let members: Vec<_> = addresses.into_iter().map(Ipv4Addr::to_string).collect();
    (!members.is_empty()).then(|| format!("{{ {} }}", members.join(", ")))
}

/// The first and last address of an IPv4 block.
fn block(cidr: &Value) -> Option<(u32, u32)> {
    let IpNet::V4(range) = parse_range(text(cidr))? else { return None };
    Some((range.network().to_bits(), range.broadcast().to_bits()))
}

/// What is left of a block without its exceptions, as one match.
fn block_match(ip_block: &Value, other: &str) -> Option<String> {
    let (first, last) = block(&ip_block["cidr"])?;
    let holes: BTreeSet<_> = each(&ip_block["except"]).iter().filter_map(block).collect();
    let (mut next, mut ranges) = (Some(first), Vec::new());
    for (start, end) in holes {
        ranges.extend(next.filter(|next| *next < start).map(|next| (next, start - 1)));
        next = next.zip(end.checked_add(1)).map(|(next, after)| next.max(after));
    }
    ranges.extend(next.filter(|next| *next <= last).map(|next| (next, last)));
    // nft refuses a range of one.
    let range = |(first, last): &(u32, u32)| match [*first, *last].map(Ipv4Addr::from_bits) {
        [first, last] if first == last => first.to_string(),
        [first, last] => format!("{first}-{last}"),
    };
    (!ranges.is_empty())
        .then(|| format!("ip {other} {{ {} }}", ranges.iter().map(range).collect::<Vec<_>>().join(", ")))
}

impl View<'_> {
    fn peer_match(&self, peer: &Value, policy: &Value, other: &str) -> Option<String> {
        if peer["ipBlock"].is_object() {
            return block_match(&peer["ipBlock"], other);
        }
        let is_in_reach = |pod: &Value| match peer.get("namespaceSelector") {
            Some(selector) => {
                self.namespaces.iter().any(|space| name_of(space) == namespace_of(pod) && selects(selector, space))
            }
            None => namespace_of(pod) == namespace_of(policy),
        };
        let chosen = self.pods.iter().filter(|(_, pod)| is_in_reach(pod) && selects(&peer["podSelector"], pod));
        set(chosen.map(|(address, _)| address)).map(|set| format!("ip {other} {set}"))
    }

    /// A port's name means a number on each pod that receives.
    fn port_matches(&self, port: &Value, receiver: Option<Ipv4Addr>) -> Vec<String> {
        let protocol = ["UDP", "SCTP"].into_iter().find(|name| port["protocol"] == *name).unwrap_or("TCP");
        let word = protocol.to_ascii_lowercase();
        let number = |value: &Value| value.as_u64().and_then(|number| u16::try_from(number).ok());
        if port["port"].is_null() {
            return vec![format!("meta l4proto {word}")];
        }
        if let Some(first) = number(&port["port"]) {
            let last = number(&port["endPort"]).filter(|last| *last > first).map(|last| format!("-{last}"));
            return vec![format!("{word} dport {first}{}", last.unwrap_or_default())];
        }
        let on_pod = |(address, pod): (&Ipv4Addr, &&Value)| {
            let mut ports = each(&pod["spec"]["containers"]).iter().flat_map(|container| each(&container["ports"]));
            let named = ports.find(|named| {
                named["name"] == port["port"] && named["protocol"].as_str().unwrap_or("TCP") == protocol
            })?;
            Some(format!("ip daddr {address} {word} dport {}", number(&named["containerPort"])?))
        };
        self.pods
            .iter()
            .filter(|(address, _)| receiver.is_none_or(|only| only == **address))
            .filter_map(on_pod)
            .collect()
    }

    /// The matches of what a pod allows, or nothing if no policy restricts it.
    fn allowed(&self, address: Ipv4Addr, pod: &Value, way: Direction) -> Option<Vec<String>> {
        let applies = |policy: &&&Value| {
            namespace_of(policy) == namespace_of(pod)
                && each(&policy["spec"]["policyTypes"]).iter().any(|kind| kind == way.policy_type)
                && selects(&policy["spec"]["podSelector"], pod)
        };
        let policies: Vec<_> = self.policies.iter().filter(applies).collect();
        let mut matches = Vec::new();
        for (policy, rule) in
            policies.iter().flat_map(|policy| each(&policy["spec"][way.key]).iter().map(move |rule| (policy, rule)))
        {
            if matches.len() == MOST_RULES {
                break;
            }
            let any_or = |list: &Value, to_matches: &dyn Fn(&Value) -> Vec<String>| match each(list) {
                [] => vec![String::new()],
                some => some.iter().take(MOST_RULES).flat_map(to_matches).collect(),
            };
            let peers = any_or(&rule[way.peers], &|peer| Vec::from_iter(self.peer_match(peer, policy, way.other)));
            let ports =
                any_or(&rule["ports"], &|port| self.port_matches(port, (way.key == INGRESS.key).then_some(address)));
            let both = peers.iter().flat_map(|peer| ports.iter().map(move |port| format!("{peer} {port}")));
            matches.extend(both.take(MOST_RULES - matches.len()));
        }
        (!policies.is_empty()).then_some(matches)
    }

    /// A packet that its pod allows returns from the chain.
    fn chain(&self, way: Direction) -> Vec<String> {
        let mut rules = Vec::new();
        for (address, pod) in &self.pods {
            let Some(allowed) = self.allowed(*address, pod, way) else { continue };
            let own = format!("ip {} {address}", way.own);
            rules.push(format!("{own} ip {} {address} return", way.other));
            rules.extend(allowed.iter().map(|allowed| format!("{own} {} return", allowed.trim())));
            rules.push(format!("{own} drop"));
        }
        rules
    }

    /// Fenced namespaces never reach each other, whatever their policies allow.
    fn walls(&self) -> Vec<String> {
        let fenced = self.namespaces.iter().filter(|space| space["metadata"]["labels"][FENCED] == "true");
        let fenced: Vec<_> = fenced.map(|space| name_of(space)).collect();
        let pods = |wanted: &dyn Fn(&str) -> bool| {
            set(self.pods.iter().filter(|(_, pod)| wanted(namespace_of(pod))).map(|(address, _)| address))
        };
        let wall = |name: &&str| {
            let (inside, outside) =
                (pods(&|space| space == *name)?, pods(&|space| space != *name && fenced.contains(&space))?);
            Some(format!("ip saddr {inside} ip daddr {outside} drop"))
        };
        fenced.iter().filter_map(wall).collect()
    }
}

/// A script that replaces the table at once. A pod that is not yet known sends and receives nothing.
pub(super) fn render(view: &View<'_>) -> String {
    let known = |side: &str| {
        format!(
            "ip {side} {POD_RANGE} {}drop",
            set(view.pods.keys()).map(|set| format!("ip {side} != {set} ")).unwrap_or_default()
        )
    };
    let hook = |name: &str, rest: &[String]| {
        let start = [format!("type filter hook {name} priority -1;"), "ct state established,related accept".to_owned()];
        [&start, rest].concat()
    };
    let from_pods = [
        "iifname != \"cni0\" accept".to_owned(),
        "meta nfproto ipv6 drop".to_owned(),
        known("saddr"),
        "jump egress".to_owned(),
    ];
    let chains = [
        ("egress", view.chain(EGRESS)),
        ("ingress", view.chain(INGRESS)),
        (
            "forward",
            hook(
                "forward",
                &[&from_pods[1..], &[known("daddr")], &view.walls(), &["jump ingress".to_owned()]].concat(),
            ),
        ),
        ("input", hook("input", &from_pods)),
    ];
    let chains = chains
        .map(|(name, rules)| format!("chain pod-{name} {{\n{}\n}}\n", rules.join("\n").replace("jump ", "jump pod-")));
    format!("table inet sealrun\ndelete table inet sealrun\ntable inet sealrun {{\n{}}}\n", chains.concat())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with_view<T>(spec: &Value, look: impl FnOnce(&View<'_>) -> T) -> T {
        let space = |name, fenced| json!({"metadata": {"name": name, "labels": {"name": name, FENCED: fenced}}});
        let pod = |namespace, app, port| {
            let spec = json!({"containers": [{"ports": [{"name": "http", "containerPort": port}]}]});
            json!({"metadata": {"namespace": namespace, "labels": {"app": app}}, "spec": spec})
        };
        let spaces = [space("a", "true"), space("b", "true"), space("system", "false")];
        let pods = [pod("a", "web", 80), pod("a", "db", 81), pod("b", "web", 82), pod("system", "dns", 83)];
        let policy = json!({"metadata": {"namespace": "a"}, "spec": spec});
        let pods = (1..).map(|last| Ipv4Addr::new(10, 0, 0, last)).zip(&pods).collect();
        look(&View { namespaces: spaces.iter().collect(), pods, policies: vec![&policy] })
    }

    #[track_caller]
    fn assert_web_allows(way: Direction, rule: &Value, expected: &[&str]) {
        let spec =
            json!({"podSelector": {"matchLabels": {"app": "web"}}, "policyTypes": [way.policy_type], way.key: [rule]});
        with_view(&spec, |view| {
            let found: Vec<_> = view.pods.iter().map(|(address, pod)| view.allowed(*address, pod, way)).collect();
            assert_eq!(found[0].as_ref().unwrap().iter().map(|text| text.trim()).collect::<Vec<_>>(), expected);
            assert_eq!(found[1..], [None, None, None], "other pods and namespaces are not restricted");
            assert!(view.chain(if way.key == EGRESS.key { INGRESS } else { EGRESS }).is_empty());
        });
    }

    #[test]
    fn peers_are_chosen_as_kubernetes_defines() {
        let web = json!({"matchLabels": {"app": "web"}});
        let not_a = json!({"matchExpressions": [{"key": "name", "operator": "NotIn", "values": ["a"]}]});
        for (peer, expected) in [
            (json!({"podSelector": {}}), &["ip saddr { 10.0.0.1, 10.0.0.2 }"][..]),
            (json!({"podSelector": web, "namespaceSelector": {}}), &["ip saddr { 10.0.0.1, 10.0.0.3 }"]),
            (json!({"namespaceSelector": not_a}), &["ip saddr { 10.0.0.3, 10.0.0.4 }"]),
            (json!({"podSelector": {"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]}}), &[]),
            (json!({"ipBlock": {"cidr": "::/0"}}), &[]),
            (json!({"ipBlock": {"cidr": "192.0.2.1/32"}}), &["ip saddr { 192.0.2.1 }"]),
            (json!({"ipBlock": {"cidr": "10.0.0.0/8; flush ruleset"}}), &[]),
            (
                json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8", "10.1.0.0/16", "128.0.0.0/1"]}}),
                &["ip saddr { 0.0.0.0-9.255.255.255, 11.0.0.0-127.255.255.255 }"],
            ),
        ] {
            assert_web_allows(INGRESS, &json!({"from": [peer]}), expected);
        }
        assert_web_allows(INGRESS, &json!({}), &[""]);
    }

    #[test]
    fn ports_may_be_ranges_protocols_or_the_receivers_names() {
        let ports =
            json!([{"port": 53, "protocol": "UDP"}, {"port": 1, "endPort": 9}, {"protocol": "SCTP"}, {"port": "http"}]);
        let expected = ["udp dport 53", "tcp dport 1-9", "meta l4proto sctp", "ip daddr 10.0.0.1 tcp dport 80"];
        assert_web_allows(INGRESS, &json!({"ports": ports}), &expected);
        assert_web_allows(EGRESS, &json!({"ports": [{"port": "http", "protocol": "UDP"}]}), &[]);
        let many: Vec<_> = (1..2000).map(|port| json!({"port": port})).collect();
        let spec = json!({"policyTypes": ["Egress"], "egress": [{"ports": many}, {"ports": many}]});
        assert_eq!(with_view(&spec, |view| view.chain(EGRESS).len()), 2 * (MOST_RULES + 2));
    }

    #[test]
    fn fenced_namespaces_are_walled_off_from_each_other_alone() {
        let expected = [
            "ip saddr { 10.0.0.1, 10.0.0.2 } ip daddr { 10.0.0.3 } drop",
            "ip saddr { 10.0.0.3 } ip daddr { 10.0.0.1, 10.0.0.2 } drop",
        ];
        with_view(&json!({}), |view| assert_eq!(view.walls(), expected));
    }
}
