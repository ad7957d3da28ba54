//! The keys of task.toml and app.toml, as editors see them. A test holds them to the readers, key by key.

#[cfg(test)]
mod agreement;

use serde_json::{Value, json};

use super::cluster::VERBS;
use super::environment::MAX_MEGABYTES;
use super::sealrun::{MAX_MAGNITUDE, MAX_PROCESSES};
use super::value::MAX_SECONDS;
use super::waivers::KINDS;
use crate::schema::{Key, Schema};
use crate::{NEEDS, RUNGS};

/// The schema of task.toml.
pub fn task() -> Value {
    Schema::table([
        ("schema_version", "The version of Harbor's format; not interpreted", string()),
        ("version", "The old spelling of `schema_version`", old(string())),
        ("source", "Where the task comes from; not interpreted", string()),
        ("metadata", "Any keys of your own", Schema::of("object")),
        ("task", "The task's name and authors. Without this table it has its folder's name.", identity()),
        ("environment", "The agent's sandbox", environment()),
        ("agent", "The agent's user, time and network", agent()),
        ("verifier", "The grader", verifier()),
        ("solution", "The reference solution", Schema::table([variables()])),
        artifacts(),
        ("steps", "The steps of a task that has several, in order", step().list()),
        (
            "multi_step_reward_strategy",
            "How the steps' scores make the trial's",
            Schema::choice(&["mean", "final"]).by_default("mean"),
        ),
        ("sealrun", "sealrun's own settings, which Harbor ignores", sealrun()),
    ])
    .document("task.toml")
}

/// The schema of app.toml.
pub fn app() -> Value {
    let lines = || Schema::text().or(Schema::text().list());
    let path = || Schema::matching("^/+[^/]", "/var/lib/postgresql");
    let database = Schema::table([
        ("prepare", "Commands that see a whole tree. They start the server, fill it and stop it.", lines()),
        ("data", "The paths that are kept of that step", path().or(path().list().with("minItems", 1))),
        ("files", "More patterns for the files that decide what is in the database", lines()),
    ]);
    let services = Schema::table([
        ("start", "Commands that start servers in the background, in each trial and each grader", lines()),
        ("ready", "A command that exits with 0 once they are up", Schema::text()),
    ]);
    Schema::table([
        ("checkout", "A clone or a bare repository, from this file's folder, or `${VAR}`", Schema::text()),
        ("image", "The base image", image()),
        ("test", "The test command", Schema::text()),
        ("prefix", "The app has the branches PREFIX/base and PREFIX/TASK-ID.", revision()),
        ("base", "The code with no bug planted; by default PREFIX/base", revision()),
        ("system", "Commands that see no file of the repository", lines()),
        ("install", "Commands that see only the lock files", lines()),
        ("build", "Commands that run once for each task, on its own files", lines()),
        ("lock_files", "More patterns for the files that `install` sees", lines()),
        ("test_files", "More patterns for tests", lines()),
        ("neutralise", "More patterns for files that the agent does not get", lines()),
        ("env", "Variables for the build and the trials", string().by_name()),
        ("database", "Data that is prepared once", database.requiring(&["prepare", "data"])),
        ("services", "Servers that the app needs", services.requiring(&["start", "ready"])),
    ])
    .requiring(&["checkout", "image", "test"])
    .document("app.toml")
}

fn string() -> Schema {
    Schema::of("string")
}

fn old(value: Schema) -> Schema {
    value.with("deprecated", true)
}

fn image() -> Schema {
    Schema::matching(r"^[^\s-]\S*$", "debian:13")
}

fn revision() -> Schema {
    Schema::matching(r"^[^\s:-][^\s:]*$", "main")
}

fn timeout() -> Schema {
    Schema::number(0.001, MAX_SECONDS)
}

fn user() -> Key {
    ("user", "A name or a number; by default the image's", Schema::text().or(Schema::whole(0, u32::MAX - 1)))
}

fn variables() -> Key {
    ("env", "Variables. A whole value of `${VAR}` or `${VAR:-default}` is read from the host.", string().by_name())
}

fn network() -> [Key; 2] {
    let host = Schema::matching(r"^([A-Za-z0-9*.-]+|[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*)(/[0-9]+)?$", "*.example.org");
    [
        (
            "network_mode",
            "What can be reached. An environment is public by default, and a phase has its environment's mode.",
            Schema::choice(&["public", "no-network", "allowlist"]),
        ),
        ("allowed_hosts", "For an allowlist: names, `*.suffix`, addresses and CIDR ranges", host.list()),
    ]
}

fn identity() -> Schema {
    let name = Schema::matching("^[A-Za-z0-9][A-Za-z0-9._-]*/[A-Za-z0-9][A-Za-z0-9._-]*$", "org/name");
    let author = Schema::table([("name", "The author's name", string()), ("email", "An address", string())]);
    Schema::table([
        ("name", "Of the form org/name", name),
        ("version", "The task's own version", Schema::text()),
        ("description", "What the task is about; the agent does not see it", string()),
        ("keywords", "Words to find it by", string().list()),
        ("authors", "Who wrote it", author.requiring(&["name"]).list()),
    ])
    .requiring(&["name"])
}

fn environment() -> Schema {
    let size = || old(Schema::matching("^[0-9.]+ *[GMKgmk]$", "2G"));
    let tpu = Schema::table([
        ("type", "The kind of TPU", Schema::text()),
        ("topology", "Its shape", Schema::matching("^[1-9][0-9]*(x[1-9][0-9]*)+$", "2x4")),
    ]);
    let keys = [
        ("docker_image", "An image, which wins over environment/Dockerfile", image()),
        ("build_timeout_sec", "Seconds for the build", timeout().by_default(600)),
        ("cpus", "The most CPUs", Schema::number(0.001, 4096.0)),
        ("memory_mb", "The most memory, in megabytes", Schema::whole(1, MAX_MEGABYTES)),
        ("storage_mb", "The most that may be written, in megabytes", Schema::whole(1, MAX_MEGABYTES)),
        ("memory", "The old spelling of `memory_mb`, with a unit", size()),
        ("storage", "The old spelling of `storage_mb`, with a unit", size()),
        ("allow_internet", "The old spelling of `network_mode`", old(Schema::of("boolean"))),
        ("workdir", "An absolute path; by default the image's", Schema::matching("^(/|.:)", "/app")),
        variables(),
        healthcheck(),
        ("os", "The image's system", Schema::choice(&["linux", "windows"]).by_default("linux")),
        ("gpus", "How many GPUs", Schema::whole(0, 4096)),
        ("gpu_types", "The kinds of GPU that will do", string().list()),
        ("tpu", "A TPU", tpu.requiring(&["type", "topology"])),
        ("skills_dir", "A folder in the sandbox that holds skills for the agent", Schema::text().example("/skills")),
        ("mcp_servers", "MCP servers for the agent", mcp_server().list()),
    ];
    Schema::table(keys.into_iter().chain(network()))
}

fn healthcheck() -> Key {
    let pause = |seconds: u32| Schema::number(0.0, MAX_SECONDS).by_default(seconds);
    let table = Schema::table([
        ("command", "Exits with 0 once the sandbox is ready", Schema::text()),
        ("interval_sec", "Seconds between tries", pause(5)),
        ("timeout_sec", "Seconds for one try", timeout().by_default(30)),
        ("start_period_sec", "Seconds in which failures do not count", pause(0)),
        ("start_interval_sec", "Seconds between tries in that period", pause(5)),
        ("retries", "How many failures in a row end the wait", Schema::whole(0, 1_000_000).by_default(3)),
    ]);
    ("healthcheck", "What the agent waits for", table.requiring(&["command"]))
}

fn mcp_server() -> Schema {
    let transport = Schema::choice(&["sse", "streamable-http", "http", "stdio"]).by_default("sse");
    let is_stdio = json!({"properties": {"transport": {"const": "stdio"}}, "required": ["transport"]});
    Schema::table([
        ("name", "What the agent calls it", Schema::text()),
        ("transport", "How it is reached", transport),
        ("url", "Its address, unless it uses stdio", Schema::text().example("http://localhost:8000/mcp")),
        ("command", "The program of a stdio server", Schema::text()),
        ("args", "That program's arguments", string().list()),
        ("headers", "HTTP headers. A credential must be `${VAR}`.", string().by_name()),
    ])
    .requiring(&["name"])
    .with("if", is_stdio)
    .with("then", json!({"required": ["command"]}))
    .with("else", json!({"required": ["url"]}))
}

fn agent() -> Schema {
    let keys = [("timeout_sec", "Seconds for the agent; unlimited by default", timeout()), user()];
    Schema::table(keys.into_iter().chain(network()))
}

fn service() -> Key {
    ("service", "A Compose service", Schema::text().by_default("main"))
}

fn verifier() -> Schema {
    let hook = Schema::table([
        ("command", "A shell command", Schema::text()),
        service(),
        ("timeout_sec", "Seconds for the command", timeout().by_default(60)),
        user(),
    ]);
    let keys = [
        ("timeout_sec", "Seconds for the grader", timeout().by_default(600)),
        user(),
        variables(),
        (
            "environment_mode",
            "A separate grader gets a clean image and the artifacts. A shared one sees all that the agent left.",
            Schema::choice(&["shared", "separate"]),
        ),
        ("environment", "A separate grader's sandbox. It replaces [environment] as a whole.", environment()),
        ("collect", "Commands that run before the artifacts are collected", hook.requiring(&["command"]).list()),
    ];
    Schema::table(keys.into_iter().chain(network()))
}

fn artifacts() -> Key {
    let path = || Schema::matching(r"^(?!(.*/)?\.\.(/|$)).*\S", "/app");
    let table = Schema::table([
        ("source", "A path in the sandbox, without `..`", path()),
        ("destination", "A relative path to keep it under", Schema::matching("^([^/]|$)", "app")),
        ("exclude", "Patterns as for tar; `!` takes one back", string().list()),
        service(),
    ]);
    let list = path().or(table.requiring(&["source"])).list();
    ("artifacts", "The paths that are kept, and that a separate grader gets", list)
}

fn step() -> Schema {
    let least = Schema::of("number").or(Schema::of("number").by_name());
    Schema::table([
        ("name", "Its folder under steps/", Schema::matching(r#"^[^/\\:*?"<>|]*[^/\\:*?"<>|. ]$"#, "first")),
        ("agent", "The agent's settings for this step", agent()),
        ("verifier", "This step's grader", verifier()),
        ("min_reward", "The least score, or the least of each check, with which the trial goes on", least),
        healthcheck(),
        artifacts(),
    ])
    .requiring(&["name"])
}

fn sealrun() -> Schema {
    let off = || Schema::of("boolean").by_default(false);
    let range = Schema::number(-MAX_MAGNITUDE, MAX_MAGNITUDE).list().with("minItems", 2).with("maxItems", 2);
    let waiver = Schema::table([
        ("kind", "The kind of finding", Schema::choice(&KINDS)),
        ("reason", "Why it does no harm; the audit shows this", Schema::text()),
        ("probe", "Only the findings of this probe", Schema::text()),
        ("matching", "Only the findings with this text in their title", Schema::text()),
    ]);
    Schema::table([
        ("live", "A separate grader also joins the agent's network.", off()),
        ("allow_web", "The model's provider may search and fetch for the agent.", off()),
        ("max_processes", "The most processes and threads", Schema::whole(1, MAX_PROCESSES).by_default(4096)),
        ("pass_score", "The least score that passes", Schema::of("number").by_default(1)),
        ("score_range", "A score outside it is a grader error.", range.by_default(json!([0, 1]))),
        (
            "axes",
            "Checks for one kind of difficulty, each with the checks that it gates",
            Schema::text().list().by_name(),
        ),
        ("checks", "Declares checks, each with weight 1", Schema::text().list()),
        (
            "weights",
            "Declares checks by name, with their weights. A name with dots needs quotes.",
            Schema::number(0.0, MAX_MAGNITUDE).by_name(),
        ),
        ("waive", "Audit findings that you accept", waiver.requiring(&["kind", "reason"]).list()),
        ("app", "An app.toml or its folder, in place of an image", Schema::text()),
        ("ref", "The app's commit to start from; by default PREFIX/ and the task's folder's name", revision()),
        ("fix", "The commit that holds the answer", revision()),
        ("defect_files", "Where the bug is, for experiments", string().list()),
        ("cluster", "Makes this a task that is worked in Kubernetes", cluster()),
    ])
}

fn cluster() -> Schema {
    let names = || Schema::matching("^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", "name").list();
    let rules = || {
        Schema::table([
            ("resources", "Kinds of object, in the plural", string().list().with("minItems", 1)),
            ("verbs", "What the agent may do to them", Schema::choice(&VERBS).list().with("minItems", 1)),
            ("api_groups", "Their groups; by default the core group", string().list().with("minItems", 1)),
            ("resource_names", "Only the objects with these names", string().list()),
        ])
        .requiring(&["resources", "verbs"])
        .list()
    };
    let services = || Schema::matching("^([a-z0-9.-]+/)?[a-z0-9.-]+:[0-9]+$", "shop/web:80").list();
    Schema::table([
        ("rung", "The agent's place on the ladder", Schema::choice(&RUNGS).by_default("agent-ns")),
        ("scope", "What the task may touch", Schema::choice(&["namespace", "cluster"]).by_default("namespace")),
        ("needs", "Capabilities, as `sealrun env verify` names them", Schema::choice(&NEEDS).list()),
        ("secrets", "The Secrets that the agent's pods may use", names()),
        ("accounts", "The service accounts that its pods may run as", names()),
        ("images", "The pods' images, beside the base image", image().list()),
        ("rules", "Further rights in the namespace", rules()),
        ("cluster_rules", "With cluster scope: rights over the whole cluster", rules()),
        ("services", "With cluster scope: the Services to reach, as [NAMESPACE/]SERVICE:PORT", services()),
        ("registries", "With cluster scope: the Services that the node may pull images from", services()),
        ("builds", "Images for pods, each by name with the folder of its Dockerfile", Schema::text().by_name()),
        (
            "default_namespace",
            "With cluster scope: the namespace of the agent's context",
            Schema::matching("^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", "default"),
        ),
    ])
}
