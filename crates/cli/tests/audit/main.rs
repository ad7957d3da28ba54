//! The audit, on a corpus of flawed and sound tasks, and its other features.
//!
//! `make test` audits the first flawed task of each class and every third sound one. The others, the mended forms and
//! the tasks that need npm or cargo are left to `make test-audit`.

mod corpus;
mod features;
mod fixing;
mod watching;
#[expect(dead_code, unused_macros, reason = "it is shared with the other test program")]
#[path = "../it/world.rs"]
mod world;

use std::collections::HashSet;
use std::process::ExitCode;

use corpus::Sample;
use libtest_mimic::{Arguments, Trial};

/// Lists a module's tests.
#[macro_export]
macro_rules! all {
    ($($name:ident),*) => { pub(crate) const ALL: &[(&str, fn())] = &[$((stringify!($name), $name)),*]; };
}

fn main() -> ExitCode {
    let arguments = Arguments::from_args();
    if world::lacks(&["buildah", "git"]) {
        return ExitCode::SUCCESS;
    }
    let mut trials = Vec::new();
    let mut add = |name: String, is_long: bool, test: Box<dyn FnOnce() + Send>| {
        let run = || {
            test();
            Ok(())
        };
        trials.push(Trial::test(name, run).with_ignored_flag(is_long));
    };
    for (index, sample) in Sample::all("sound").into_iter().enumerate() {
        let is_long = sample.needs_tools() || index % 3 != 0;
        add(format!("sound::{}", sample.name), is_long, Box::new(move || sample.gets_no_error()));
    }
    let mut classes = HashSet::new();
    for sample in Sample::all("flawed") {
        let mended = sample.clone();
        add(format!("mended::{}", sample.name), true, Box::new(move || mended.is_gone_once_mended()));
        let is_long = sample.needs_tools() || !classes.insert(sample.class().to_owned());
        add(format!("flawed::{}", sample.name), is_long, Box::new(move || sample.is_found()));
    }
    for (module, tests) in [("features", features::ALL), ("fixing", fixing::ALL), ("watching", watching::ALL)] {
        for (name, test) in tests {
            add(format!("{module}::{name}"), false, Box::new(test));
        }
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}
