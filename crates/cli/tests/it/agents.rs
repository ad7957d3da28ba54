//! Agents that use a model. The model is scripted and on loopback; all else is real.

mod allowlist;
mod blame;
mod budgets;
mod definitions;
mod extras;
mod programs;
mod replay;
mod shell;
mod steps;

use sealrun_scripted::ScriptedModel;
use serde_json::Value;

use crate::world::{Said, World};

const SOLVE: &str = "echo $((6 * 7)) > /app/answer";
/// One dollar for each call of the scripted model's.
const PRICES: &str = "[\"openai/scripted\"]\ninput = 9000\ncached_input = 9000\noutput = 10000\n";

impl World {
    /// Runs sealrun with every provider's address and key set to the scripted model's.
    fn with(&self, model: &ScriptedModel, arguments: &str) -> Said {
        self.command(arguments).envs(model.env()).output().unwrap().into()
    }

    /// Runs `shell` on the folder `task`, into the folder `run`.
    fn shell_run(&self, model: &ScriptedModel, options: &str) -> Said {
        self.with(model, &format!("run task --agent shell --model openai/scripted --out run --json {options}"))
    }

    fn first_result(&self) -> Value {
        self.json("run/trials/task-1/result.json")
    }

    #[track_caller]
    fn assert_key_is_in_no(&self, folder: &str, said: &Said) {
        let key = sealrun_scripted::KEY;
        assert!(!said.stdout.contains(key) && !said.stderr.contains(key));
        self.sh(&format!("grep -r {key} {folder}")).exits(1);
    }
}
