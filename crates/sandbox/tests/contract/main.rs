//! The sandbox contract, on a real back end. On `local`, as root, it then runs again as an ordinary user.
#![expect(clippy::unnecessary_wraps, reason = "every case has the same signature")]

mod backends;
mod commands;
mod cores;
mod damage;
mod files;
mod grading;
mod harbor;
mod ids;
mod isolation;
mod kubernetes;
mod limits;
mod link;
mod ping;
mod world;

use std::process::{Command, ExitCode};
use std::sync::Arc;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use sealrun_sandbox::Privilege;
use world::World;

/// `Err` names what this machine lacks for the case.
type Outcome = Result<(), &'static str>;
/// For a case that has no meaning on this back end, however the machine is set up.
const OTHER_BACKEND: &str = "another kind of back end";
type Case = (&'static str, fn(&World) -> Outcome);

#[macro_export]
macro_rules! cases {
    ($($name:ident),* $(,)?) => { pub(crate) const CASES: &[$crate::Case] = &[$((stringify!($name), $name)),*]; };
}

fn main() -> ExitCode {
    let arguments = Arguments::from_args();
    let chosen = backends::chosen();
    let world = Arc::new(World::enter(&chosen));
    let is_root = world.privilege == Some(Privilege::Root);
    let all = [
        commands::CASES,
        cores::CASES,
        damage::CASES,
        files::CASES,
        grading::CASES,
        harbor::CASES,
        ids::CASES,
        isolation::CASES,
        limits::CASES,
        link::CASES,
        ping::CASES,
    ]
    .concat();
    let mut trials = Vec::new();
    for (name, case) in all {
        let world = world.clone();
        trials
            .push(Trial::ignorable_test(name, move || case(&world).map_or_else(skip, |()| Ok(Completion::Completed))));
    }
    if chosen == "local" && std::env::var_os("CONTRACT_NESTED").is_none() {
        for (name, target) in backends::REMOTE {
            let elsewhere = move || Ok(Completion::ignored_with(format!("`make {target}` runs them")));
            trials.push(Trial::ignorable_test(format!("all_on_{name}"), elsewhere));
        }
        let as_ordinary_user = move || if is_root { as_user() } else { skip("root") };
        trials.push(Trial::ignorable_test("all_as_an_ordinary_user", as_ordinary_user));
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn skip(lacking: &str) -> Result<Completion, Failed> {
    let reason = format!("cannot run without {lacking}");
    if lacking != OTHER_BACKEND && std::env::var("CI").is_ok_and(|value| value == "true") {
        Err(reason.into())
    } else {
        Ok(Completion::ignored_with(reason))
    }
}

fn as_user() -> Result<Completion, Failed> {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/as-user"));
    let output = command.arg(std::env::current_exe()?).env("CONTRACT_NESTED", "1").output()?;
    if output.status.success() {
        return Ok(Completion::Completed);
    }
    Err(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}
