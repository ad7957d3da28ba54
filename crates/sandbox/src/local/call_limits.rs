//! Conditions on a system call's arguments, which narrow the seccomp profile for one container.

use serde_json::{Value, json};

/// Lets a process change no resource limits but its own.
#[cfg(target_os = "linux")]
pub(crate) fn keep_limits_private(profile: &mut Value) {
    let allow_if_zero = |index: u32| {
        let condition = json!({"index": index, "value": 0, "op": "SCMP_CMP_EQ"});
        json!({"names": ["prlimit64"], "action": "SCMP_ACT_ALLOW", "args": [condition]})
    };
    // The first argument is the process, and the third the new limits.
    replace_rule(profile, "prlimit64", [allow_if_zero(0), allow_if_zero(2)]);
}

fn replace_rule(profile: &mut Value, call: &str, replacements: impl IntoIterator<Item = Value>) {
    let rules = profile["syscalls"].as_array_mut().expect("the profile has rules");
    for names in rules.iter_mut().filter_map(|rule| rule["names"].as_array_mut()) {
        names.retain(|name| name != call);
    }
    rules.extend(replacements);
}
