//! A task's MCP servers and skills, handed to an agent's program in the form that its definition gives.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use sealrun_sandbox::{Command, Ending};
use sealrun_task::{McpServer, Task, Transport};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Definition;
use super::definition::Part;
use crate::Error;
use crate::trial::{Log, TaskSandbox};

/// The placeholders for all servers by name, in the `args`, `env` and `files` of `[mcp]`.
pub(super) const LISTS: [&str; 2] = ["servers_json", "servers_toml"];
/// Those for one server. Each stands alone in a string of a transport's table.
const FIELDS: [&str; 5] = ["command", "args", "argv", "url", "headers"];
/// How long a server on the sandbox's loopback may take to listen, where no health check has waited for it.
const PATIENCE: Duration = Duration::from_secs(10);
const COPY_TIMEOUT: Duration = Duration::from_secs(60);

/// `[mcp]` of a definition.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Mcp {
    args: Vec<String>,
    env: BTreeMap<String, String>,
    files: BTreeMap<String, String>,
    /// One server's entry, for each transport that the program has.
    stdio: Option<Value>,
    sse: Option<Value>,
    streamable_http: Option<Value>,
}

impl Mcp {
    pub(super) fn part(&self) -> Part {
        Part { args: self.args.clone(), env: self.env.clone(), files: self.files.clone() }
    }

    fn entry(&self, transport: Transport) -> Option<&Value> {
        match transport {
            Transport::Stdio => self.stdio.as_ref(),
            Transport::Sse => self.sse.as_ref(),
            Transport::StreamableHttp => self.streamable_http.as_ref(),
        }
    }

    pub(super) fn problems(&self) -> Vec<String> {
        let fields: Value = FIELDS.iter().map(|field| (*field, Value::Null)).collect();
        let entries = [&self.stdio, &self.sse, &self.streamable_http].into_iter().flatten();
        let unknown = entries.filter(|entry| filled(entry, &fields).to_string().contains("{{"));
        unknown
            .map(|_| format!("a placeholder for a server is a whole string, and one of {}", FIELDS.join(", ")))
            .collect()
    }

    /// The values of [`LISTS`].
    pub(super) fn lists(&self, task: &Task) -> Result<[String; 2], Error> {
        let mut all = serde_json::Map::new();
        for server in &task.agent.mcp_servers {
            let McpServer { target, args, .. } = server;
            let argv: Vec<&String> = [target].into_iter().chain(args).collect();
            let fields = json!({"command": target, "args": args, "argv": argv, "url": target, "headers": headers(server, task)?});
            all.extend(self.entry(server.transport).map(|entry| (server.name.clone(), filled(entry, &fields))));
        }
        let all = Value::Object(all);
        Ok([all.to_string(), inline_toml(&all)])
    }
}

fn filled(entry: &Value, fields: &Value) -> Value {
    match entry {
        Value::String(text) => {
            let name = text.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
            name.and_then(|name| fields.get(name.trim())).unwrap_or(entry).clone()
        }
        Value::Array(items) => items.iter().map(|item| filled(item, fields)).collect(),
        Value::Object(keys) => keys.iter().map(|(key, value)| (key.clone(), filled(value, fields))).collect(),
        _ => entry.clone(),
    }
}

/// JSON's strings are TOML's too, but for DEL.
fn inline_toml(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(inline_toml).collect::<Vec<_>>().join(", ")),
        Value::Object(keys) => {
            let pair =
                |(key, value): (&String, &Value)| format!("{} = {}", inline_toml(&json!(key)), inline_toml(value));
            format!("{{{}}}", keys.iter().map(pair).collect::<Vec<_>>().join(", "))
        }
        _ => value.to_string().replace('\x7f', "\\u007f"),
    }
}

pub(super) fn headers(server: &McpServer, task: &Task) -> Result<BTreeMap<String, String>, Error> {
    server.resolve_headers(|name| std::env::var(name).ok()).map_err(|unset| {
        Error::refused(format!("{}: {unset}", task.dir.join("task.toml").display()), format!("set {}", unset.name))
    })
}

/// What the task's servers and skills add to the digest of its environment.
pub(crate) fn shape(task: &Task) -> Option<Value> {
    let (servers, skills) = (&task.agent.mcp_servers, &task.agent.skills_dir);
    let server = |it: &McpServer| json!([it.name, it.transport.name(), it.target, it.args, it.headers]);
    (!servers.is_empty() || skills.is_some()).then(|| json!([servers.iter().map(server).collect::<Value>(), skills]))
}

/// Refuses an agent that would have to work without something that the task offers. `None` is `shell`.
pub(super) fn admit(name: &str, definition: Option<&Definition>, task: &Task) -> Result<(), Error> {
    if let Some(file) = &task.prior_session {
        let message = format!("{name} cannot continue the session in {}", file.display());
        return Err(Error::refused(message, "put what the agent must know in the instruction, and remove that file"));
    }
    let refuse = |what: String, able: &dyn Fn(&Definition) -> bool| {
        let built_in = super::BUILT_IN.iter().filter_map(|(name, _)| Definition::built_in(name, None).ok());
        let others: Vec<String> = built_in.filter(|other| able(other)).map(|other| other.name).collect();
        let hint = format!("choose an agent that can: {}", others.join(", "));
        Err(Error::refused(format!("{name} cannot use {what} of {}", task.dir.display()), hint))
    };
    for server in &task.agent.mcp_servers {
        let able = |definition: &Definition| definition.mcp.entry(server.transport).is_some();
        if !definition.is_some_and(able) {
            return refuse(format!("the {} MCP server `{}`", server.transport.name(), server.name), &able);
        }
        headers(server, task)?;
    }
    let able = |definition: &Definition| definition.skills.is_some();
    if task.agent.skills_dir.is_some() && !definition.is_some_and(able) {
        return refuse("the skills".into(), &able);
    }
    Ok(())
}

/// Copies the skills into `folder`, and looks for the servers. Returns what the agent would have to do without.
///
/// `agent` has its user and variables.
pub(super) fn provide(
    place: &mut TaskSandbox<'_>,
    task: &Task,
    folder: Option<&Path>,
    agent: &Command,
    log: &Log,
) -> Result<Vec<String>, sealrun_sandbox::Error> {
    let mut lacking = Vec::new();
    if let Some((from, to)) = task.agent.skills_dir.as_deref().zip(folder) {
        let argv = ["sh", "-c", r#"mkdir -p "$2" && cp -RL -- "$1"/. "$2""#, "sh", from, &to.to_string_lossy()];
        let command = Command { argv: argv.map(String::from).into(), timeout: Some(COPY_TIMEOUT), ..agent.clone() };
        match place.sandbox.run(&command, &log.capture, place.cancel) {
            Ok(Ending::Exited(0)) => {}
            Ok(_) | Err(sealrun_sandbox::Error::Launch { .. }) => {
                lacking.push(format!("the skills in {from} cannot be copied"));
            }
            Err(error) => return Err(error),
        }
    }
    let deadline = Instant::now() + PATIENCE;
    for McpServer { name, transport, target, .. } in &task.agent.mcp_servers {
        if *transport == Transport::Stdio {
            let is_there = if target.contains('/') {
                place.sandbox.files().exists(Path::new(&agent.workdir).join(target))
            } else {
                place.has_program(target)
            };
            lacking
                .extend((!is_there).then(|| format!("the MCP server `{name}` needs `{target}`, which is not there")));
        } else if let Some(port) = loopback_port(target) {
            while !place.sandbox.listening_ports()?.contains(&port) {
                if Instant::now() > deadline || place.processes()? == 0 {
                    lacking.push(format!("nothing listens at {target} for the MCP server `{name}`"));
                    break;
                }
                place.pause(Duration::from_millis(50))?;
            }
        }
    }
    Ok(lacking)
}

fn loopback_port(url: &str) -> Option<u16> {
    let (host, port) = url.split_once("://")?.1.split(['/', '?']).next()?.rsplit_once(':')?;
    ["localhost", "127.0.0.1", "[::1]"].contains(&host).then(|| port.parse().ok()).flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    #[test]
    fn inline_toml_reads_back_whatever_the_strings_hold() {
        let servers = json!({"a.b \"c\"": {"args": ["\\ \n \u{7f} \u{1} é 😀", "{{url}}"], "on": true, "headers": {}}});
        let read: Value = toml::from_str(&format!("servers = {}", super::inline_toml(&servers))).unwrap();
        assert_eq!(read["servers"], servers);
    }
}
