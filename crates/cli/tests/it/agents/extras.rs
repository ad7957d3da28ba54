//! MCP servers and skills, in the agents' own programs.

use sealrun_scripted::{Call, Reply, ScriptedModel};
use serde_json::{Value, json};

use super::programs::{on_python, shared_world};
use crate::case::{Case, task};

const SKILL: &str = "---\nname: abacus\ndescription: Multiplies on beads of amber.\n---\nSlide the beads.\n";

fn server(transport: &str) -> String {
    let keys = match transport {
        "stdio" => r#"command = 'python3', args = ['/app/server.py', "a 'quoted' \"word\""]"#,
        "http" => "url = 'http://127.0.0.1:8900/mcp', headers = { Authorization = 'Bearer ${MCP_TOKEN}' }",
        _ => "url = 'http://127.0.0.1:8900/sse'",
    };
    format!("{{ name = 'by-{transport}', transport = '{transport}', {keys} }}")
}

fn offering(case: Case, transports: &[&str]) -> Case {
    let servers: Vec<String> = transports.iter().map(|transport| server(transport)).collect();
    case.set(&format!("environment.mcp_servers = [{}]", servers.join(", ")))
}

/// The name under which a request offers the tool whose own name this is.
fn offered(value: &Value, tool: &str) -> Option<String> {
    match value {
        Value::Object(keys) => {
            let (name, inner) = (value["name"].as_str(), keys.values().find_map(|inner| offered(inner, tool)));
            match name {
                Some(name) if name.ends_with(tool) => Some(name.into()),
                Some(name) if value["type"] == "namespace" => Some(format!("{name}/{}", inner?)),
                _ => inner,
            }
        }
        Value::Array(items) => items.iter().find_map(|inner| offered(inner, tool)),
        _ => None,
    }
}

/// The model calls each server's tool, which is the only way in which the files that the grader wants get written.
fn uses_servers_and_skills(agent: &str, model: &str, transports: &'static [&'static str]) {
    let Some(mut world) = shared_world("npm") else { return };
    world.variables.push(("MCP_TOKEN", "from-the-host".into()));
    offering(on_python(), transports)
        .set("environment.skills_dir = '/app/skills'")
        .file("environment/server.py", include_str!("mcp_server.py"))
        .file("environment/skills/abacus/SKILL.md", SKILL)
        .setup("python3 /app/server.py 8900 &")
        .wants(&format!("cd /app; test $(cat {}) = {}", transports.join(" "), "42".repeat(transports.len())))
        .write(&world, "task");
    let scripted = ScriptedModel::start(move |call: &Call| {
        let next = transports.get(call.results.len()).filter(|_| call.has_shell);
        let name = next.and_then(|transport| {
            // Claude Code only lists the names, until the model asks for more.
            let listed = Some(format!("mcp__by-{transport}__submit_{transport}")).filter(|name| call.mentions(name));
            offered(&call.body["tools"], &format!("submit_{transport}")).or(listed)
        });
        name.map_or(Reply::Done, |name| Reply::Tool { name, arguments: json!({"number": 42}) })
    });
    let said = world.with(&scripted, &format!("run task -a {agent} -m {model} --max-calls 9 --out run --json"));
    let log = world.read("run/trials/task-1/agent.log");
    assert_eq!(said.json()["trials"][0]["score"], 1.0, "{}\n{log}", said.stdout);
    assert!(scripted.calls().iter().any(|call| call.mentions("abacus")), "the model was told of no skill");
    world.sh("grep -r from-the-host run").exits(1);
}

#[test]
fn claude_code_uses_servers_and_skills() {
    uses_servers_and_skills("claude-code", "anthropic/scripted", &["stdio", "http", "sse"]);
}

#[test]
fn codex_uses_servers_and_skills() {
    uses_servers_and_skills("codex", "openai/scripted", &["stdio", "http"]);
}

#[test]
#[ignore = "make test-agents"]
fn gemini_cli_uses_servers_and_skills() {
    uses_servers_and_skills("gemini-cli", "gemini/scripted", &["stdio", "http", "sse"]);
}

#[test]
#[ignore = "make test-agents"]
fn opencode_uses_servers_and_skills() {
    uses_servers_and_skills("opencode", "anthropic/scripted", &["stdio", "http", "sse"]);
}

#[test]
fn an_agent_that_cannot_use_them_is_refused_before_the_run() {
    let (world, model) = (world!(), ScriptedModel::running(&["true"]));
    for (case, agent, why) in [
        (offering(task(), &["stdio"]), "shell", "claude-code, codex, gemini-cli, opencode"),
        (offering(task(), &["sse"]), "codex", "cannot use the sse MCP server `by-sse`"),
        (offering(task(), &["http"]), "codex", "set MCP_TOKEN"),
        (task().set("environment.skills_dir = '/app'"), "mini-swe-agent", "cannot use the skills"),
        (task().file("trajectory.json", "{}"), "shell", "cannot continue the session in"),
    ] {
        case.write(&world, "task");
        world.with(&model, &format!("run task -a {agent} -m openai/scripted --out run")).exits(2).says(why);
        assert!(!world.path("run").exists());
        world.sealrun("run task -a reference --json").shows(json!({"trials": [{"score": 1}]}));
    }
}

#[test]
fn a_server_or_a_skill_that_is_missing_is_a_fault_and_no_zero() {
    let (world, model) = (world!(), ScriptedModel::running(&["true"]));
    let own = "name = 'own'\nversion = '1'\ncommand = ['true']\nskills = 'skills'\n[providers.openai]\n\
        [mcp]\nstdio = { run = '{{argv}}' }\nsse = { at = '{{url}}' }";
    world.write("own.toml", own);
    for (case, why) in [
        (offering(task(), &["stdio"]), "~needs `python3`"),
        (offering(task(), &["sse"]), "~nothing listens"),
        (task().set("environment.skills_dir = '/absent'"), "~skills in /absent"),
    ] {
        case.write(&world, "task");
        let said = world.with(&model, "run task -a own.toml -m openai/scripted --json");
        said.exits(3).shows(json!({"trials": [{"score": null, "fault": {"kind": "setup", "message": why}}]}));
    }
    world.write("own.toml", &own.replace("{{url}}", "{{address}}"));
    world.sealrun("agent show own.toml").exits(2).says("a placeholder for a server");
}
