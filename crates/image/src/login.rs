//! The registry logins that `docker login` keeps in a credential helper.
//!
//! buildah and skopeo read Docker's `config.json`, but ignore its `credsStore`, and ask a helper for Docker Hub under
//! another name than Docker does. So we ask the helper, by Docker's protocol, and hand them the answer.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use sealrun_host::{Deadline, Program, printable};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::name::DEFAULT_REGISTRY;

/// The name under which Docker keeps the login for Docker Hub.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";
/// The protocol's own words for "no such login".
const NOT_FOUND: &str = "credentials not found in native keychain";
/// A user name that marks the secret as an identity token.
const TOKEN_USER: &str = "<token>";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    /// `docker login` adds an entry here, which is empty if a helper has the secret.
    auths: BTreeMap<String, Value>,
    creds_store: String,
    cred_helpers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    username: String,
    secret: String,
}

/// The text of an `--authfile` with the login that a credential helper has for `registry`, such as `ghcr.io`.
///
/// `None` leaves the program to find a login by itself, as it also does if the user has set `REGISTRY_AUTH_FILE`.
pub fn helper_login(registry: &str, deadline: Deadline<'_>) -> Result<Option<String>, Error> {
    if variable("REGISTRY_AUTH_FILE").is_some() {
        return Ok(None);
    }
    let config = read_config().unwrap_or_default();
    let server = if registry == DEFAULT_REGISTRY { DOCKER_HUB } else { registry };
    let helper = config.cred_helpers.get(server).unwrap_or(&config.creds_store);
    if helper.is_empty() {
        return Ok(None);
    }
    let helper = format!("docker-credential-{helper}");
    let is_logged_in = config.auths.contains_key(server) || config.cred_helpers.contains_key(server);

    let asked = Program::new(Command::new(&helper).arg("get")).input(server.as_bytes()).output(deadline);
    let reason = match asked {
        Ok(output) if output.status.success() => match serde_json::from_slice::<Answer>(&output.stdout) {
            Ok(answer) if answer.secret.is_empty() => return Ok(None),
            Ok(answer) => return Ok(Some(auth_file(registry, &answer))),
            // The parser's message could quote the secret.
            Err(_) => "its answer is not a login".to_owned(),
        },
        Ok(output) if output.stdout_text().trim() == NOT_FOUND => return Ok(None),
        Ok(output) => {
            let said = format!("{} {}", output.stdout_text().trim(), output.stderr.trim());
            format!("{} ({})", printable(said.trim()), output.status)
        }
        Err(sealrun_host::Error::Missing { .. }) => "it is not installed".to_owned(),
        Err(other) => return Err(other.into()),
    };
    // A locked keychain is no reason to refuse a public image from a registry that the user never logged in to.
    if is_logged_in { Err(Error::Login { registry: registry.into(), helper, reason }) } else { Ok(None) }
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// buildah and skopeo read the same file, and report what is wrong with it.
fn read_config() -> Option<DockerConfig> {
    let folder = variable("DOCKER_CONFIG").or_else(|| Some(variable("HOME")?.join(".docker")))?;
    serde_json::from_slice(&std::fs::read(folder.join("config.json")).ok()?).ok()
}

fn auth_file(registry: &str, Answer { username, secret }: &Answer) -> String {
    let login = if username == TOKEN_USER {
        json!({"auth": BASE64_STANDARD.encode(format!("{username}:")), "identitytoken": secret})
    } else {
        json!({"auth": BASE64_STANDARD.encode(format!("{username}:{secret}"))})
    };
    json!({"auths": {registry: login}}).to_string()
}
