//! What keeps even a cluster's administrator from the machine that a `local` cluster runs on.
//!
//! Pod Security alone would not, since a namespace's labels can lower it. An admission policy alone would not, since it
//! can be deleted and no policy can prevent that. So there are three parts in `assets/`, each of which holds up the one
//! before: `admission.yaml`, `node-policy.yaml` and `authorization.yaml`. The first and the last are the API server's own
//! files, which no request can change.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddrV4, TcpListener, TcpStream};
use std::time::Duration;

use serde_json::json;

use super::Node;
use crate::error::{Doing, Result};
use crate::kubeconfig::with_token;
use crate::kubectl::Kubectl;
use crate::wait::Watch;

/// `node.sh` starts the API server with the lockdown if this file is there.
const ADMISSION: &str = "admission.yaml";
/// On the node's loopback, which no pod shares.
const WEBHOOK: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 6444);
const REFUSAL: &str = "it could lead to the machine, and the cluster was started without --allow-privileged";

/// The files for a node's folder, each with its name.
pub(super) fn files() -> [(&'static str, String); 3] {
    let webhook = json!({"server": format!("http://{WEBHOOK}")});
    [
        (ADMISSION, include_str!("../../assets/admission.yaml").to_owned()),
        ("authorization.yaml", include_str!("../../assets/authorization.yaml").to_owned()),
        ("refusals.conf", with_token("refusals", &webhook, "default", "")),
    ]
}

impl Node {
    pub(crate) fn is_locked_down(&self) -> bool {
        self.folder.join(ADMISSION).exists()
    }
}

/// Installs the policy, and returns once it is in force.
pub(super) fn install_policy(kubectl: &Kubectl, watch: Watch<'_>) -> Result<()> {
    let policy = include_str!("../../assets/node-policy.yaml");
    kubectl.feed(&["apply", "--server-side", "--force-conflicts", "--filename=-"], policy)?;
    let metadata = json!({"generateName": "trial-", "labels": {"pod-security.kubernetes.io/enforce": "privileged"}});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    watch.until("a privileged namespace was refused", 120, || Ok(kubectl.dry_run(&namespace)?.is_forbidden()))
}

/// Starts the webhook of `authorization.yaml`. Without it the same requests fail, but slowly and with no reason.
pub(super) fn serve_refusals() -> Result<()> {
    let listener = TcpListener::bind(WEBHOOK).doing("open the port of the authorization webhook")?;
    let serve = move || {
        for stream in listener.incoming().flatten() {
            let _ = refuse(stream);
        }
    };
    std::thread::Builder::new().spawn(serve).map(drop).doing("start the authorization webhook")
}

/// Every request gets the same answer, so none is parsed.
fn refuse(mut stream: TcpStream) -> io::Result<()> {
    let status = json!({"allowed": false, "denied": true, "reason": REFUSAL});
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "status": status});
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.read_exact(&mut [0])?;
    write!(stream, "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n{review}")?;
    stream.shutdown(Shutdown::Write)?;
    // Closing a socket that has unread bytes would reset it, and could lose the answer.
    io::copy(&mut stream, &mut io::sink()).map(drop)
}
