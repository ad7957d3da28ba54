//! Things that Harbor's format allows but that make a task unsound or fragile.

mod artifacts;
mod downloads;
mod scripts;
mod shell;

pub(crate) use self::artifacts::artifacts;
pub(crate) use self::scripts::files;
use crate::config::Config;
use crate::diagnostic::Problems;
use crate::model::Network;

pub(crate) fn settings(config: &Config, instruction: &str, problems: &Problems) {
    let place = &config.verifier.mode_place;
    let every_step_is_separate =
        !config.steps.is_empty() && config.steps.iter().all(|step| step.verifier.separate == Some(true));
    if config.verifier.separate == Some(false) && !config.sealrun.live && !every_step_is_separate {
        let warning = place.warning("shared-grader", "the grader is shared: it runs tools that the agent can replace");
        problems.add(
            warning
                .hint("set `environment_mode = \"separate\"` in [verifier], and list the `artifacts` that it grades"),
        );
    }

    // /logs/artifacts is collected without being declared, so a task that sends the agent there is complete.
    let hands_over_files = !config.artifacts.is_empty()
        || config.sealrun.cluster.is_some()
        || config.steps.iter().any(|step| !step.artifacts.is_empty())
        || instruction.contains(artifacts::ALWAYS_COLLECTED);
    if config.verifier.separate == Some(true) && !config.sealrun.live && !hands_over_files {
        let message = "the grader is separate and no artifacts are declared, so it sees only /logs/artifacts";
        let hint =
            "list the agent's work in `artifacts = [...]` above the first table, or set `live = true` in [sealrun]";
        problems.add(place.warning("no-artifacts", message).hint(hint));
    }

    let setting = config.agent.network.as_ref().unwrap_or(&config.environment.network);
    if setting.network == Network::Public
        && let Some(place) = &setting.place
    {
        let table = if config.agent.network.is_some() { "agent" } else { "environment" };
        let warning = place
            .warning("open-network", "the network is open: the agent can reach the internet and look for the answer");
        problems.add(warning.hint(format!("set `network_mode = \"no-network\"` in [{table}]")));
    }
}
