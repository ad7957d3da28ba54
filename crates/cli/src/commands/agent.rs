//! `sealrun agent`

use sealrun_record::FORMAT;
use sealrun_runner::{AgentSpec, BUILT_IN, Definition, Error, Installation, SHELL, installations};
use serde_json::json;

use super::Answer;
use crate::context::{self, Context};
use crate::failure::Status;
use crate::progress::watching;
use crate::terminal::{safe, safe_line, size, table};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the agents that use a model, and what is installed
    #[command(visible_alias = "ls")]
    List,
    /// Install agents now; `run` does it when it first needs one
    Install {
        /// NAME, NAME@VERSION or FILE.toml
        #[arg(required = true, value_name = "AGENT")]
        agents: Vec<AgentSpec>,
        /// The build for images with musl, such as Alpine
        #[arg(long)]
        musl: bool,
    },
    /// Check and print an agent's definition, which is also the form for one of your own
    Show {
        /// NAME, NAME@VERSION or FILE.toml
        agent: AgentSpec,
    },
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    match &args.action {
        Action::List => list(context),
        Action::Install { agents, musl } => install(agents, *musl, context),
        Action::Show { agent } => {
            let definition = definition(agent)?;
            let document = json!({"format": FORMAT, "agent": definition, "text": definition.text});
            context.answer(&document, || safe(&definition.text));
            Ok(Status::Done)
        }
    }
}

fn definition(agent: &AgentSpec) -> Result<Definition, Error> {
    agent.definition()?.ok_or_else(|| {
        let message = format!("`{agent}` is part of sealrun: it has no definition, and needs no installation");
        Error::refused(message, "`sealrun agent list` shows the others")
    })
}

fn list(context: &Context) -> Answer {
    let installed = installations(&context::home()?);
    let providers = ["anthropic", "gemini", "openai"];
    let mut agents =
        vec![json!({"name": SHELL, "version": null, "providers": providers, "needs": ["sh"], "installed": true})];
    let mut rows = vec![[SHELL, "-", &providers.join(", "), "sh", "built in"].map(String::from).to_vec()];
    for (name, _) in BUILT_IN {
        let definition = definition(&AgentSpec::BuiltIn { name: name.into(), version: None })?;
        let (Definition { version, needs, .. }, providers) = (&definition, definition.providers());
        let is_installed = installed.iter().any(|found| found.name == name && found.version == *version);
        agents.push(
            json!({"name": name, "version": version, "providers": providers, "needs": needs, "installed": is_installed}),
        );
        let state = if is_installed { "yes" } else { "on first use" };
        rows.push(vec![name.into(), version.clone(), providers.join(", "), needs.join(", "), state.into()]);
    }
    context.answer(&json!({"format": FORMAT, "agents": agents, "installations": installed}), || {
        let lines: Vec<String> = installed.iter().map(describe).collect();
        table(&["AGENT", "VERSION", "PROVIDERS", "IMAGE NEEDS", "INSTALLED"], &rows) + "\n" + &lines.join("\n")
    });
    Ok(Status::Done)
}

fn install(agents: &[AgentSpec], musl: bool, context: &Context) -> Answer {
    let engine = context.engine()?;
    let definitions = agents.iter().map(definition).collect::<Result<Vec<_>, _>>()?;
    let installed = watching(|observe| {
        definitions.iter().map(|definition| engine.install(definition, musl, observe)).collect::<Result<Vec<_>, _>>()
    })?;
    context.answer(&json!({"format": FORMAT, "installations": installed.iter().flatten().collect::<Vec<_>>()}), || {
        let line = |(definition, found): (&Definition, &Option<Installation>)| {
            found.as_ref().map_or_else(|| format!("{} has nothing to install", definition.name), describe)
        };
        definitions.iter().zip(&installed).map(line).collect::<Vec<_>>().join("\n")
    });
    Ok(Status::Done)
}

fn describe(installation: &Installation) -> String {
    let Installation { name, version, runtime, bytes, dir, .. } = installation;
    let runtime = runtime.as_ref().map(|runtime| format!(" with {runtime}")).unwrap_or_default();
    safe_line(&format!("{name} {version}{runtime} is installed: {} in {}", size(*bytes), dir.display()))
}
