//! Things that Harbor's format allows but that make a task unsound or fragile.

mod artifacts;
mod downloads;
mod scripts;

pub(crate) use self::artifacts::{artifacts, settled};
pub(crate) use self::scripts::files;
use crate::config::Config;
use crate::diagnostic::Problems;
use crate::model::Network;

pub(crate) fn settings(config: &Config, instruction: &str, problems: &Problems) {
    let place = &config.verifier.mode_place;
    let of_steps = config.steps.iter().map(|step| step.deciding(&config.verifier));
    let mut graders = of_steps.chain(config.steps.is_empty().then_some(&config.verifier));
    if let Some(shared) = graders.find(|grader| grader.separate == Some(false))
        && (!config.sealrun.live || config.verifier.separate != Some(false))
    {
        let warning = shared
            .mode_place
            .warning("shared-grader", "the grader is shared: it runs tools that the agent can replace");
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

    let inherited =
        config.agent.network.as_ref().map_or((&config.environment.network, "environment"), |it| (it, "agent"));
    let of_steps =
        config.steps.iter().map(|step| step.agent.network.as_ref().map_or(inherited, |it| (it, "steps.agent")));
    let mut settings = of_steps.chain(config.steps.is_empty().then_some(inherited));
    if let Some((setting, table)) = settings.find(|(setting, _)| setting.network == Network::Public)
        && let Some(place) = &setting.place
    {
        let warning = place
            .warning("open-network", "the network is open: the agent can reach the internet and look for the answer");
        problems.add(warning.hint(format!("set `network_mode = \"no-network\"` in [{table}]")));
    }
}
