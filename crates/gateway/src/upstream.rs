//! Where each provider is, and how it is reached.

use std::sync::Arc;
use std::time::Duration;

use ureq::RequestBuilder;
use ureq::config::Config;
use ureq::http::{HeaderName, HeaderValue, Uri};
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::typestate::WithBody;

use crate::outbound::Outbound;
use crate::relay::ModelRequest;
use crate::secret::Secrets;
use crate::wire::Wire;
use crate::{Ending, Env, GatewayError, Patience, Provider, first_set};

/// The variables that hold real keys.
pub const KEY_VARIABLES: &[&str] =
    &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"];

/// The agent's headers that are passed on, by how their names start. The others could choose an account, or tell of it.
const REQUEST_HEADERS: &[&str] = &[
    "user-agent",
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
    "x-goog-api-client",
    "x-codex-",
    "x-openai-internal-",
];
/// A custom header with one of these in its name holds a secret.
const SECRET_HEADER_WORDS: [&str; 5] = ["auth", "key", "token", "secret", "cookie"];

/// Where Debian, Fedora, SUSE and Alpine keep the certificates that they trust.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub(crate) struct Upstream {
    /// What a route's path is added to.
    base: String,
    /// For messages, since the rest of the URL may hold a secret.
    pub(crate) host: String,
    key_variable: &'static str,
    pub(crate) url_variable: &'static str,
    /// The key, and the other headers that the user has set.
    headers: Vec<(String, String)>,
    pub(crate) config: Config,
    /// What the built-in agent speaks here.
    pub(crate) wire: Wire,
}

impl Upstream {
    pub(crate) fn read(
        provider: Provider,
        env: Env<'_>,
        patience: &Patience,
        secrets: &mut Secrets,
    ) -> Result<Self, GatewayError> {
        let (keys, urls, hosted): (_, &[_], _) = match provider {
            Provider::Anthropic => (&KEY_VARIABLES[..2], &["ANTHROPIC_BASE_URL"], "https://api.anthropic.com"),
            Provider::OpenAi => {
                (&KEY_VARIABLES[2..3], &["OPENAI_BASE_URL", "OPENAI_API_BASE"], "https://api.openai.com/v1")
            }
            Provider::Gemini => {
                (&KEY_VARIABLES[3..], &["GOOGLE_GEMINI_BASE_URL"], "https://generativelanguage.googleapis.com")
            }
        };
        let (url_variable, base) = first_set(env, urls).unwrap_or((urls[0], hosted.to_owned()));
        let bad_url = || GatewayError::Variable {
            name: url_variable,
            wanted: "a URL such as http://localhost:8080/v1, with no password or query",
        };
        let uri = base.parse::<Uri>().map_err(|_| bad_url())?;
        let (Some(scheme @ ("http" | "https")), Some(authority), None) =
            (uri.scheme_str(), uri.authority(), uri.query())
        else {
            return Err(bad_url());
        };
        if authority.as_str().contains('@') {
            return Err(bad_url());
        }
        let base = base.trim_end_matches('/');
        let is_hosted = base == hosted;
        // OpenAI's base URL holds the version and the others' do not, which is easy to get wrong.
        let base = match provider {
            Provider::OpenAi if uri.path() == "/" => format!("{base}/v1"),
            Provider::OpenAi => base.to_owned(),
            _ => base.trim_end_matches("/v1").trim_end_matches("/v1beta").to_owned(),
        };

        let key = first_set(env, keys);
        if key.is_none() && is_hosted {
            return Err(GatewayError::NoKey { provider: provider.name(), key: keys[0], url: urls[0] });
        }
        if let Some((_, key)) = &key {
            secrets.add(key);
        }
        let is_encrypted = scheme == "https";
        let outbound =
            Outbound::read(env).map_err(|name| GatewayError::Variable { name, wanted: "an http:// proxy" })?;
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds in a fraction of the time of AWS-LC"
        )]
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .root_certs(if is_encrypted { roots(env)? } else { RootCerts::WebPki });
        let config = Config::builder()
            .http_status_as_error(false)
            // A redirect would carry the key to another host.
            .max_redirects(0)
            .proxy(outbound.proxy_for(authority.host(), is_encrypted).cloned())
            .tls_config(tls.build())
            .user_agent(concat!("sealrun/", env!("CARGO_PKG_VERSION")))
            .input_buffer_size(64 << 10)
            .output_buffer_size(64 << 10)
            .timeout_resolve(Some(Duration::from_secs(30)))
            .timeout_connect(Some(Duration::from_secs(30)))
            .timeout_per_read(Some(patience.silence))
            .timeout_per_write(Some(patience.silence))
            .timeout_global(Some(patience.call));
        let key_variable = key.as_ref().map_or(keys[0], |(name, _)| name);
        let mut headers = credentials(provider, key, env)?;
        if provider == Provider::Anthropic {
            for (name, value) in custom_headers(env, secrets)? {
                headers.retain(|(known, _)| *known != name);
                headers.push((name, value));
            }
        }
        Ok(Self {
            base,
            host: authority.to_string(),
            key_variable,
            url_variable,
            headers,
            config: config.build(),
            wire: own_wire(provider, is_hosted, env)?,
        })
    }

    /// The request as it goes to the provider, but for its body.
    pub(crate) fn post(&self, client: &ureq::Agent, sent: &ModelRequest) -> RequestBuilder<WithBody> {
        let mut post = client.post(format!("{}{}", self.base, sent.request.route.path));
        for (name, value) in &sent.request.headers {
            // The user's betas add to the agent's. Any other header of the user's takes its place.
            let is_replaced = name != "anthropic-beta" && self.headers.iter().any(|(own, _)| own == name);
            if REQUEST_HEADERS.iter().any(|known| name.starts_with(known)) && value.is_ascii() && !is_replaced {
                post = post.header(name, value);
            }
        }
        for (name, value) in &self.headers {
            post = post.header(name, value);
        }
        post.header("content-type", "application/json").header("accept-encoding", "identity")
    }

    pub(crate) fn bad_key(&self, reason: &str) -> Ending {
        Ending::BadKey(format!("{reason}; check {} and its account", self.key_variable))
    }

    /// Whether it is one of OpenAI's regional hosts, which charge more for some models.
    pub(crate) fn is_regional(&self) -> bool {
        self.host.ends_with(".api.openai.com")
    }
}

/// `ANTHROPIC_CUSTOM_HEADERS` has a `Name: value` on each line, as for Anthropic's own clients.
fn custom_headers(env: Env<'_>, secrets: &mut Secrets) -> Result<Vec<(String, String)>, GatewayError> {
    let Some((variable, text)) = first_set(env, &["ANTHROPIC_CUSTOM_HEADERS"]) else { return Ok(Vec::new()) };
    let mut headers = Vec::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let bad = || GatewayError::Variable { name: variable, wanted: "one `Name: value` on each line" };
        let (name, value) = line.split_once(':').ok_or_else(bad)?;
        let name = HeaderName::try_from(name.trim()).map_err(|_| bad())?.to_string();
        let value = value.trim();
        HeaderValue::try_from(value).map_err(|_| bad())?;
        if SECRET_HEADER_WORDS.iter().any(|word| name.contains(word)) {
            secrets.add(value.strip_prefix("Bearer ").unwrap_or(value));
        }
        headers.push((name, value.to_owned()));
    }
    Ok(headers)
}

fn credentials(
    provider: Provider,
    key: Option<(&'static str, String)>,
    env: Env<'_>,
) -> Result<Vec<(String, String)>, GatewayError> {
    let account: &[_] = match provider {
        Provider::Anthropic => &["ANTHROPIC_WORKSPACE_ID"],
        Provider::OpenAi => &["OPENAI_ORG_ID", "OPENAI_PROJECT_ID"],
        Provider::Gemini => &[],
    };
    let mut headers = Vec::new();
    for (name, value) in key.into_iter().chain(account.iter().filter_map(|name| first_set(env, &[name]))) {
        if !value.bytes().all(|c| c.is_ascii_graphic()) {
            return Err(GatewayError::Variable { name, wanted: "one word of ASCII characters" });
        }
        let (header, value) = match name {
            "ANTHROPIC_API_KEY" => ("x-api-key", value),
            "ANTHROPIC_WORKSPACE_ID" => ("anthropic-workspace-id", value),
            "GEMINI_API_KEY" | "GOOGLE_API_KEY" => ("x-goog-api-key", value),
            "OPENAI_ORG_ID" => ("openai-organization", value),
            "OPENAI_PROJECT_ID" => ("openai-project", value),
            _ => ("authorization", format!("Bearer {value}")),
        };
        headers.push((header.to_owned(), value));
    }
    Ok(headers)
}

/// Some of OpenAI's models take only responses, and many local servers only chat completions.
fn own_wire(provider: Provider, is_hosted: bool, env: Env<'_>) -> Result<Wire, GatewayError> {
    let name = "SEALRUN_OPENAI_API";
    match (provider, first_set(env, &[name]).map(|(_, value)| value.to_ascii_lowercase()).as_deref()) {
        (Provider::Anthropic, _) => Ok(Wire::Messages),
        (Provider::Gemini, _) => Ok(Wire::Gemini),
        (_, Some("responses")) => Ok(Wire::Responses),
        (_, None) if is_hosted => Ok(Wire::Responses),
        (_, Some("chat") | None) => Ok(Wire::Chat),
        _ => Err(GatewayError::Variable { name, wanted: "`chat` or `responses`" }),
    }
}

fn roots(env: Env<'_>) -> Result<RootCerts, GatewayError> {
    let load = |file: &str| {
        let pem = std::fs::read(file).ok()?;
        let certificates: Vec<_> = ureq::tls::parse_pem(&pem)
            .filter_map(|item| if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None })
            .collect();
        (!certificates.is_empty()).then(|| RootCerts::new_with_certs(&certificates))
    };
    match first_set(env, &["SSL_CERT_FILE"]) {
        Some((name, file)) => {
            load(&file).ok_or(GatewayError::Variable { name, wanted: "a readable file of PEM certificates" })
        }
        None => Ok(SYSTEM_BUNDLES.into_iter().find_map(load).unwrap_or(RootCerts::WebPki)),
    }
}
