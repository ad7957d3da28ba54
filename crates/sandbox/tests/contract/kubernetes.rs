//! The cluster that `scripts/with-kubernetes` has started.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sealrun_cluster::{Byo, Watch};
use sealrun_image::Depot;
use sealrun_kube::{Kubernetes, Settings};
use sealrun_sandbox::provider::Provider;

pub(crate) fn open() -> (Arc<dyn Provider>, Arc<dyn Depot>) {
    let variable = |name| std::env::var(name).expect("scripts/with-kubernetes sets this");
    let byo = Byo {
        kubeconfig: Some(variable("SEALRUN_TEST_KUBECONFIG").into()),
        context: None,
        acknowledge: &|name| Some(name.into()),
        most_unusual_workloads: 0,
    };
    let settings = Settings {
        namespace: "trials".into(),
        registry: variable("SEALRUN_TEST_REGISTRY").parse().unwrap(),
        runtime_class: None,
        pull_secret: None,
        overcommit: 100.0,
        max_wait: Duration::from_secs(240),
        calls_file: None,
    };
    let home = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/test-home");
    let cluster = Arc::new(Kubernetes::open(&home, &byo, settings, Watch::NONE, Arc::new(|_| {})).unwrap());
    (cluster.clone(), cluster)
}
