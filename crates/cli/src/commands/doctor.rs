//! `sealrun doctor`

use console::style;
use sealrun_record::FORMAT;
use sealrun_runner::{Health, diagnose};
use serde_json::json;

use super::Answer;
use crate::context::{self, Context};
use crate::failure::Status;
use crate::terminal::{safe_line, table};

pub(crate) fn run(context: &Context) -> Answer {
    let found = diagnose(context.enter(), &context::home()?);
    let ready = found.iter().all(|diagnosis| diagnosis.status != Health::Error);
    context.answer(&json!({"format": FORMAT, "ready": ready, "checks": found}), || {
        let mut rows = Vec::new();
        for diagnosis in &found {
            let status = match diagnosis.status {
                Health::Ok => style("ok").green(),
                Health::Warning => style("warning").yellow(),
                Health::Error => style("error").red(),
            };
            rows.push(vec![status.to_string(), diagnosis.name.clone(), safe_line(&diagnosis.detail)]);
            rows.extend(
                diagnosis
                    .fix
                    .as_ref()
                    .map(|fix| vec![String::new(), String::new(), format!("fix: {}", safe_line(fix))]),
            );
        }
        table(&[], &rows)
            + if ready { "\nThis machine can run trials." } else { "\nThis machine cannot run trials yet." }
    });
    Ok(if ready { Status::Done } else { Status::No })
}
