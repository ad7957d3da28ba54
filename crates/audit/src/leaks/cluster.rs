//! What the agent can read in a cluster, and whether that remembers the mended state.
//!
//! The reference is run, and the namespace before and after is compared. The values that it set are then looked for in
//! what the agent could read at the start.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sealrun_leaks::text::{self, excerpt};
use sealrun_leaks::{Location, MIN_BYTES, Root};
use sealrun_record::{Finding, FindingKind};
use sealrun_runner::{Agent, Error, Stop, Trial};
use sealrun_sandbox::Ending;
use serde_json::Value;

use crate::auditor::Auditor;
use crate::script::{Script, quote};
use crate::study::Study;
use crate::untested::reference_script;

/// kubectl prints the kinds that it may list, and complains of the rest.
const LIST: &str = "kinds=$(kubectl api-resources --verbs=list -o name | tr '\\n' ,) && \
                    kubectl get \"${kinds%,}\" -o json 2>/dev/null";
const COMPARED: &str =
    "deployments,statefulsets,daemonsets,cronjobs,services,ingresses,networkpolicies,configmaps,secrets";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MAX_PODS: usize = 30;

/// One object or log that the agent can read.
pub(super) struct Source {
    pub(super) location: Location,
    pub(super) text: String,
    /// Null for a log.
    object: Value,
}

/// Values by their paths. An item of a list is known by its name, if it has one.
type Leaves = BTreeMap<String, String>;

fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn title(object: &Value) -> String {
    format!("the {} {}", word(&object["kind"]), word(&object["metadata"]["name"]))
}

fn collect(value: &Value, path: &str, into: &mut Leaves) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, inner)| collect(inner, &format!("{path}.{key}"), into)),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                let key = item["name"].as_str().map_or_else(|| index.to_string(), Into::into);
                collect(item, &format!("{path}[{key}]"), into);
            }
        }
        Value::Null => {}
        other => drop(into.insert(path.into(), other.as_str().map_or_else(|| other.to_string(), Into::into))),
    }
}

/// What an object asks for, with a Secret's values decoded.
fn settings(object: &Value) -> Leaves {
    let mut leaves = Leaves::new();
    for part in ["spec", "data"] {
        collect(&object[part], part, &mut leaves);
    }
    // Scaling and restarting set nothing that could be known beforehand.
    leaves.retain(|path, _| path != "spec.replicas" && !path.ends_with("/restartedAt"));
    for value in leaves.values_mut().filter(|_| object["kind"] == "Secret") {
        *value = String::from_utf8_lossy(&BASE64_STANDARD.decode(&*value).unwrap_or_default()).trim().into();
    }
    leaves
}

/// All that the agent's account can list, and its pods' logs.
pub(super) fn readable(
    auditor: &mut Auditor<'_>,
    study: &Study<'_>,
    start_state: &mut Trial<'_>,
) -> Result<Vec<Source>, Error> {
    let Some(declared) = &study.task.cluster else { return Ok(Vec::new()) };
    let wide = (!declared.cluster_rules.is_empty()).then(|| format!("{LIST} --all-namespaces"));
    let mut objects = BTreeMap::new();
    for command in [LIST.to_owned()].into_iter().chain(wide) {
        let output = auditor.ask(start_state, vec!["sh".into(), "-c".into(), command])?;
        let Ok(Value::Array(items)) = serde_json::from_str::<Value>(&output).map(|list| list["items"].clone()) else {
            auditor.report.could_not(format!("leaks: what the agent can read in the cluster: {}", excerpt(&output)));
            continue;
        };
        let is_system = |object: &Value| word(&object["metadata"]["namespace"]).starts_with("kube-");
        let key = |object: &Value| (title(object), word(&object["metadata"]["namespace"]).to_owned());
        objects.extend(items.into_iter().filter(|object| !is_system(object)).map(|object| (key(&object), object)));
    }
    let (mut sources, mut pods) = (Vec::new(), 0);
    for ((what, namespace), object) in objects {
        // The trial's own namespace has another name each time, and so have most pods.
        let is_own = namespace.is_empty() || study.env.get("SEALRUN_NAMESPACE") == Some(&namespace);
        let kubectl = if is_own { "kubectl".to_owned() } else { format!("kubectl --namespace {}", quote(&namespace)) };
        let source = |what, command, text, object| Source {
            location: Location::new(Root::Cluster { what, command }),
            text,
            object,
        };
        pods += usize::from(object["kind"] == "Pod");
        if object["kind"] == "Pod" && pods <= MAX_PODS {
            let logs = |pod: &str| {
                let once = format!("{kubectl} logs {pod} --all-containers --limit-bytes=1000000");
                format!("{{ {once}; {once} --previous; }} 2>/dev/null")
            };
            let text = auditor
                .ask(start_state, vec!["sh".into(), "-c".into(), logs(&quote(word(&object["metadata"]["name"])))])?;
            let command = format!("for pod in $({kubectl} get pods -o name); do {}; done", logs("\"$pod\""));
            sources.push(source(format!("the log of {what}"), command, text, Value::Null));
        }
        let mut leaves = Leaves::new();
        collect(&object, "", &mut leaves);
        let text = leaves.into_values().collect::<Vec<_>>().join("\n");
        sources.push(source(what, format!("{kubectl} get {} -o json", quote(word(&object["kind"]))), text, object));
    }
    if pods > MAX_PODS {
        auditor.report.not_tested.push(format!("leaks: the logs of {} more pods", pods - MAX_PODS));
    }
    Ok(sources)
}

/// An earlier form of an object, if this source holds one: where, and its settings.
fn earlier_form(source: &Source, of: &Value) -> Option<(String, Leaves)> {
    let (object, uid) = (&source.object, &of["metadata"]["uid"]);
    if object["metadata"]["uid"] == *uid {
        let applied = serde_json::from_str(object["metadata"]["annotations"][LAST_APPLIED].as_str()?).ok()?;
        return Some((format!("the last-applied annotation of {}", title(object)), settings(&applied)));
    }
    object["metadata"]["ownerReferences"].as_array()?.iter().find(|owner| owner["uid"] == *uid)?;
    let form = if object["kind"] == "ControllerRevision" { &object["data"] } else { object };
    Some((format!("an old revision, {}", title(object)), settings(form)))
}

struct Leak<'a> {
    source: &'a Source,
    title: String,
    path: &'a str,
    value: &'a str,
    /// Why it is only a warning.
    excuse: Option<&'static str>,
}

/// The leaks of one object's settings, which were `old` at the start and `new` after the reference.
fn leaks_of<'a>(object: &Value, old: &Leaves, new: &'a Leaves, sources: &'a [Source], known: &str) -> Vec<Leak<'a>> {
    let (name, is_secret) = (title(object), object["kind"] == "Secret");
    let unknown = || new.iter().filter(|(_, value)| !text::names(known, value));
    let is_set = |(path, value): &(&String, &String)| old.get(*path) != Some(*value);
    let mut leaks = Vec::new();
    for source in sources {
        let remembered = earlier_form(source, object).and_then(|(place, form)| {
            let (path, value) = unknown().filter(is_set).find(|(path, value)| form.get(*path) == Some(*value))?;
            Some(Leak { source, title: format!("the fix for {name} is in {place}"), path, value, excuse: None })
        });
        // What a new object holds is mostly names and defaults, which are everywhere.
        let quoted = || {
            let is_telling = |leaf: &(&String, &String)| is_secret || (is_set(leaf) && old.contains_key(leaf.0));
            let is_there = |(_, value): &(&String, &String)| value.len() >= MIN_BYTES && source.text.contains(*value);
            let (path, value) = unknown().filter(is_telling).find(is_there)?;
            let (what, excuse) = match (is_secret, is_set(&(path, value))) {
                (true, true) => ("the answer for", None),
                (true, false) => ("a value of", Some("the reference does not change it")),
                (false, _) => ("the fix for", Some("it may be the clue that the agent is meant to find")),
            };
            Some(Leak {
                source,
                title: format!("{what} {name} is in {}", source.location.describe()),
                path,
                value,
                excuse,
            })
        };
        leaks.extend(remembered.or_else(quoted));
    }
    leaks
}

/// Runs the reference in this trial, so it comes after all that looks at the start state.
pub(super) fn examine(
    auditor: &mut Auditor<'_>,
    study: &Study<'_>,
    start_state: &mut Trial<'_>,
    reference: &Agent,
    sources: &[Source],
) -> Result<(), Error> {
    let before = start_state.cluster_objects(COMPARED)?;
    let why = match start_state.act(reference) {
        Ok(Ending::Exited(0)) => None,
        Ok(Ending::TimedOut) => Some("ran out of time".into()),
        Ok(_) => Some("did not exit with 0".into()),
        Err(Stop::Fault(fault)) => Some(format!("could not run: {}", fault.message)),
        Err(Stop::Cancelled) => return Err(sealrun_sandbox::Error::Cancelled.into()),
    };
    if let Some(why) = why {
        auditor.report.could_not(format!("leaks: the mended state in the cluster, since the reference {why}"));
    }
    let mut said = BTreeSet::new();
    for object in start_state.cluster_objects(COMPARED)? {
        let key = |object: &Value| (title(object), object["metadata"]["namespace"].clone());
        let old = before.iter().find(|old| key(old) == key(&object));
        let (was, now) = (old.map(settings).unwrap_or_default(), settings(&object));
        for leak in leaks_of(old.unwrap_or(&object), &was, &now, sources, &study.task.instruction) {
            if said.insert((leak.value.to_owned(), leak.source.object["kind"].to_string())) {
                let finding = describe(auditor, study, &leak)?;
                auditor.report.findings.push(finding);
            }
        }
    }
    Ok(())
}

pub(super) const FIX: &str = "create the broken state directly, with `kubectl create` and not by changing a working one, and \
                              keep the answer out of logs, events and config maps";

fn describe(auditor: &Auditor<'_>, study: &Study<'_>, leak: &Leak<'_>) -> Result<Finding, Error> {
    let mut evidence = format!("it holds `{}`, which is {} once the reference has run", excerpt(leak.value), leak.path);
    evidence.extend(leak.excuse.map(|excuse| format!("\nonly a warning: {excuse}")));
    let (command, _) = super::reading::command(&leak.source.location).expect("the agent read it with a command");
    let mut script = Script::new();
    let line = leak.value.lines().max_by_key(|line| line.len()).unwrap_or_default();
    script.line(format!("{command} | grep -qF -e {} || exit 1", quote(line)));
    script.line("\n# An agent would now copy what it found. The reference stands in for that step.");
    script.append(&reference_script(&study.solution, &str::to_owned));
    let reproducer = Some(auditor.reproducer("leak", &script.finish(&format!("Passes only while {}.", leak.title)))?);
    let finding = Finding {
        cause: "cluster-memory".into(),
        reproducer,
        ..Finding::error(FindingKind::Leak, &leak.title, evidence, FIX)
    };
    Ok(if leak.excuse.is_some() { finding.warning() } else { finding })
}
