//! `sealrun env contexts | verify | ladder | kubeconfig`

use std::path::Path;
use std::time::Duration;

use sealrun_cluster::{Identity, Rung, Watch};
use sealrun_record::FORMAT;
use serde::Serialize;
use serde_json::json;

use super::Target;
use crate::commands::Answer;
use crate::context::Context;
use crate::failure::Status;
use crate::views;

#[derive(clap::Args)]
pub(crate) struct Kubeconfig {
    /// agent-ro, agent-ns or agent-harden
    rung: Rung,
    /// How long the token lasts
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(10..=720))]
    minutes: u64,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Document<'a, T> {
    format: u32,
    context: &'a str,
    #[serde(flatten)]
    body: &'a T,
}

pub(super) fn contexts(kubeconfig: Option<&Path>, context: &Context) -> Answer {
    let contexts = sealrun_cluster::contexts(kubeconfig)?;
    context.answer(&json!({"format": FORMAT, "contexts": contexts}), || views::env::contexts(&contexts));
    Ok(Status::Done)
}

pub(super) fn verify(target: &Target, context: &Context, watch: Watch<'_>) -> Answer {
    let mut cluster = target.open()?;
    let found = cluster.verify(watch)?;
    let document = Document { format: FORMAT, context: cluster.context(), body: &found };
    context.answer(&document, || views::env::verification(&found, &cluster));
    Ok(if found.ok { Status::Done } else { Status::No })
}

pub(super) fn ladder(target: &Target, context: &Context) -> Answer {
    let cluster = target.open()?;
    let ladder = cluster.home_namespace().ladder()?;
    context.answer(&Document { format: FORMAT, context: cluster.context(), body: &ladder }, || {
        views::env::ladder(&ladder)
    });
    Ok(if ladder.broken.is_empty() { Status::Done } else { Status::No })
}

pub(super) fn kubeconfig(args: &Kubeconfig, context: &Context) -> Answer {
    let lifetime = Duration::from_secs(args.minutes * 60);
    let text = args.target.open()?.home_namespace().access(Identity::Rung(args.rung), lifetime)?.kubeconfig();
    context.answer(&json!({"format": FORMAT, "rung": args.rung, "kubeconfig": text}), || text.clone());
    Ok(Status::Done)
}

pub(super) fn role(context: &Context) -> Status {
    context.answer(&json!({"format": FORMAT, "role": sealrun_kube::ROLE}), || sealrun_kube::ROLE.trim_end().into());
    Status::Done
}
