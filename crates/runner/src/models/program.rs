//! Running an agent's own program in the sandbox.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sealrun_record::{Fault, FaultKind, NoteKind, Notes, Phase};
use sealrun_sandbox::{Command, Control, Ending, Files, PROGRAM_FOLDER, User};

use super::Definition;
use super::definition::{Runtime, fill};
use super::driver::Turn;
use super::extras::{self, LISTS};
use crate::stop::{During, Stop};
use crate::trial::MAX_VARIABLE_BYTES;

/// It is among the sandbox's files, so the storage limit covers it, and is removed before they are stored or graded.
/// `HOME` stays the user's own, which a task may prepare or ask for work in.
const HOME: &str = "/.sealrun-home";
const SHELL_CHECK_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn run(
    turn: Turn<'_, '_>,
    definition: &Definition,
    port: u16,
    musl: bool,
    notes: &mut Notes,
) -> Result<Ending, Stop> {
    let Turn { place, mut command, task, model, lease, stop, log } = turn;
    let unfit = |why: String, hint: &str| -> Stop {
        Fault::new(Phase::Agent, FaultKind::Agent, format!("{} cannot work here: {why}", definition.name), hint).into()
    };
    if let Some(missing) = definition.needs.iter().find(|program| !place.has_program(program)) {
        return Err(unfit(format!("the image has no `{missing}`"), "add it to the image, or choose another agent"));
    }
    // Some programs work on without a shell. What their tools then say, the model could print too, so it proves nothing.
    for shell in definition.needs.iter().filter(|program| ["sh", "bash"].contains(&program.as_str())) {
        let argv = vec![shell.clone(), "-c".into(), "exit 0".into()];
        let check = Command { argv, timeout: Some(SHELL_CHECK_TIMEOUT), ..command.clone() };
        match place.sandbox.run(&check, &log.capture, place.cancel) {
            Ok(Ending::Exited(0)) => {}
            Ok(_) | Err(sealrun_sandbox::Error::Launch { .. }) => {
                return Err(unfit(
                    format!("the agent's user cannot run `{shell}`"),
                    "mend the image, or choose another agent",
                ));
            }
            Err(error) => return Err(error).during(Phase::Agent),
        }
    }

    let (url, instruction) = (format!("http://127.0.0.1:{port}"), task.instruction.replace('\0', ""));
    let runtime = definition.install.runtime.map(Runtime::launcher).unwrap_or_default();
    let mut values = definition.platform(musl).to_vec();
    values.extend([("program", PROGRAM_FOLDER), ("runtime", &runtime), ("home", HOME), ("url", &url)]);
    values.extend([("token", lease.token()), ("provider", model.provider.name()), ("model", &model.name)]);
    values.push(("instruction", &instruction));
    let lists = definition.mcp.lists(task).during(Phase::Agent)?;
    values.extend(LISTS.into_iter().zip(lists.iter().map(String::as_str)));
    let filled = |text: &String| fill(text, &values).expect("the definition has been checked");
    let whole = definition.assemble(model.provider, &task.agent);
    command.argv = whole.args.iter().map(filled).collect();
    command.env.extend(whole.env.iter().map(|(name, value)| (name.clone(), filled(value))));
    if command.argv.iter().chain(command.env.values()).any(|text| text.len() > MAX_VARIABLE_BYTES) {
        let hint = "have it read the instruction from its input, or from one of its `files`";
        return Err(unfit(format!("an argument or a variable is over {} KiB", MAX_VARIABLE_BYTES >> 10), hint));
    }
    bypass_proxy(&mut command.env);
    let files = whole.files.iter().map(|(path, text)| (Path::new(HOME).join(path), filled(text)));
    make_home(place.sandbox.files(), &command.user, files).during(Phase::Agent)?;
    let skills = definition.skills.as_ref().map(|folder| Path::new(HOME).join(folder));
    let lacking = extras::provide(place, task, skills.as_deref(), &command, log).during(Phase::Agent)?;
    // A later step may bring them, and an earlier step's agent may have removed them.
    if let Some(what) = lacking.first().filter(|_| task.step.is_none()) {
        let hint = "put it in the image, or start it in setup/setup.sh";
        return Err(log.explain(Fault::new(Phase::Setup, FaultKind::Setup, what, hint)));
    }
    notes.add_all(NoteKind::Sandbox, lacking);

    let control = Control { input: instruction.as_bytes(), stop };
    let ending = place.sandbox.run_controlled(&command, control, &log.capture, place.cancel);
    // Whatever the agent does to make this fail must not spare it its grade.
    let _ = place.sandbox.files().remove(HOME);
    match ending {
        Err(error @ sealrun_sandbox::Error::Launch { .. }) => Err(unfit(
            error.to_string(),
            "a program that is there and yet not found lacks its C library: use an image that has it, or another agent",
        )),
        other => other.during(Phase::Agent),
    }
}

fn make_home(
    sandbox: &Files,
    user: &User,
    files: impl Iterator<Item = (PathBuf, String)>,
) -> Result<(), sealrun_sandbox::Error> {
    sandbox.remove(HOME)?;
    sandbox.make_dir(HOME)?;
    sandbox.give(HOME, user)?;
    for (path, text) in files {
        sandbox.write(&path, text.as_bytes(), if text.starts_with("#!") { 0o755 } else { 0o644 })?;
        path.ancestors().take_while(|above| above.starts_with(HOME)).try_for_each(|made| sandbox.give(made, user))?;
    }
    Ok(())
}

/// Keeps the calls to the gateway from going to a proxy that the task or its image names.
fn bypass_proxy(env: &mut BTreeMap<String, String>) {
    if env.keys().any(|name| ["http_proxy", "https_proxy", "all_proxy"].contains(&&*name.to_lowercase())) {
        let listed = env.get("no_proxy").or(env.get("NO_PROXY")).cloned().unwrap_or_default();
        if listed != "*" && !listed.split(',').any(|host| host.trim() == "127.0.0.1") {
            let hosts = format!("127.0.0.1,{listed}").trim_end_matches(',').to_owned();
            env.extend(["no_proxy", "NO_PROXY"].map(|name| (name.into(), hosts.clone())));
        }
    }
}

/// Whether an image's C library is musl. Debian can have musl beside glibc, and Alpine a shim for glibc's loader.
pub(super) fn has_only_musl(layers: &[PathBuf]) -> bool {
    let has = |folders: &[&str], start: &str| {
        let dirs = layers.iter().flat_map(|layer| folders.iter().map(move |folder| layer.join(folder)));
        let real = dirs.filter(|dir| dir.symlink_metadata().is_ok_and(|found| found.is_dir()));
        let mut entries = real.filter_map(|dir| dir.read_dir().ok()).flatten().flatten();
        entries.any(|entry| entry.file_name().to_string_lossy().starts_with(start))
    };
    let libraries = ["lib", "lib64", "usr/lib", "usr/lib64"];
    has(&libraries, "ld-musl-") && (has(&["etc"], "alpine-release") || !has(&libraries, "ld-linux"))
}
