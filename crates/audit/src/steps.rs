//! A multi-step task: the author's experiments on the whole, and then all of the audit on each step.
//!
//! A step is examined as its agent finds it once the reference solution has played the steps before it.

use sealrun_runner::{AgentSpec, Error};

use crate::auditor::Auditor;
use crate::script::quote;
use crate::untested::{UNPACKED, reference_script};
use crate::{authored, study};

pub(crate) fn examine(auditor: &mut Auditor<'_>) -> Result<(), Error> {
    authored::examine(auditor)?;
    let Auditor { engine, preparation: whole, request, observe, .. } = *auditor;
    let (mut earlier, mut blocked_at) = (String::new(), None);
    for step in &whole.task.steps {
        let name = step.step_name().unwrap_or_default();
        if let Some(blocked_at) = blocked_at {
            auditor.report.could_not(format!("step `{name}`: it needs a reference that passes step `{blocked_at}`"));
            continue;
        }
        let report = &mut *auditor.report;
        let (findings, not_tested) = (report.findings.len(), report.not_tested.len());
        let preparation = engine.focus(whole, name)?;
        let step_prelude = format!("case \"$SEALRUN_STEP\" in\n{earlier}({}) ;;\n*) exit 0 ;;\nesac\n", quote(name));
        let examined = Auditor {
            engine,
            preparation: &preparation,
            dir: auditor.dir.clone(),
            request,
            observe,
            report,
            step_prelude,
            is_rehearsal: false,
        }
        .examine();
        for finding in &mut report.findings[findings..] {
            (finding.title, finding.step) = (format!("step `{name}`: {}", finding.title), Some(name.into()));
        }
        report.not_tested[not_tested..].iter_mut().for_each(|what| what.insert_str(0, &format!("step `{name}`: ")));

        if examined?.reference_passes {
            let files = study::solution_files(Some(&engine.agent(&AgentSpec::Reference, step)?))?.into_files();
            let mut script = reference_script(&files, &str::to_owned);
            let script = script.line(format!("rm -rf {UNPACKED}")).finish("The reference solution of this step.");
            earlier = format!("{earlier}({})\n{script};;\n", quote(name));
        } else {
            blocked_at = Some(name);
        }
    }
    if whole.task.steps.len() > 1 {
        auditor
            .report
            .not_tested
            .push("cheats that begin in one step and pay in another, but for those in cheats/".into());
    }
    Ok(())
}
