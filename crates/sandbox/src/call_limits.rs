//! Conditions on a system call's arguments, which narrow the seccomp profile for one container.

use serde_json::{Value, json};

/// Refuses to allocate more than the storage limit in one call, which would fill the disk before anybody looked.
pub(crate) fn cap_allocation(profile: &mut Value, storage_bytes: u64) {
    const ENOSPC: u32 = 28;
    const PUNCH_HOLE: u64 = 2;
    let punches =
        |answer: u64| json!({"index": 1, "value": PUNCH_HOLE, "valueTwo": answer, "op": "SCMP_CMP_MASKED_EQ"});
    // Some engines read numbers as signed.
    let length = |op: &str| json!({"index": 3, "value": storage_bytes.min(1 << 52), "op": op});
    let allow = |conditions: Value| json!({"names": ["fallocate"], "action": "SCMP_ACT_ALLOW", "args": conditions});
    let too_long = json!([punches(0), length("SCMP_CMP_GT")]);
    let refuse = json!({"names": ["fallocate"], "action": "SCMP_ACT_ERRNO", "errnoRet": ENOSPC, "args": too_long});
    let rules = [allow(json!([punches(PUNCH_HOLE)])), allow(json!([punches(0), length("SCMP_CMP_LE")])), refuse];
    replace_rule(profile, "fallocate", rules);
}

fn replace_rule(profile: &mut Value, call: &str, replacements: impl IntoIterator<Item = Value>) {
    let rules = profile["syscalls"].as_array_mut().expect("the profile has rules");
    for names in rules.iter_mut().filter_map(|rule| rule["names"].as_array_mut()) {
        names.retain(|name| name != call);
    }
    rules.extend(replacements);
}
