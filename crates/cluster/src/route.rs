//! The way to an API server: straight, or through the proxy that kubectl would use.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::sync::mpsc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use percent_encoding::percent_decode_str;
use sealrun_net::parse_range;
use serde_json::Value;
use socks::Socks5Stream;

use crate::error::{Error, Result};
use crate::kubectl::text;

const PATIENCE: Duration = Duration::from_secs(20);
const LONGEST_HEAD: usize = 16 << 10;

/// As much of a URL as a connection needs.
#[derive(Clone)]
pub(crate) struct Url {
    scheme: String,
    /// The user and the password.
    login: Option<(String, String)>,
    /// Without brackets.
    host: String,
    port: u16,
    path: String,
}

impl Url {
    fn parse(text: &str, usual_scheme: &str) -> Option<Self> {
        let whole = if text.contains("://") { text.to_owned() } else { format!("{usual_scheme}://{text}") };
        let uri: Uri = whole.parse().ok()?;
        let scheme = uri.scheme_str()?.to_ascii_lowercase();
        let usual_port = match scheme.as_str() {
            "https" => 443,
            "http" => 80,
            _ => 1080,
        };
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let login = uri.authority()?.as_str().rsplit_once('@').map(|(login, _)| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            (decode(user), decode(password))
        });
        Some(Self {
            scheme,
            login,
            host: uri.host()?.trim_matches(['[', ']']).to_ascii_lowercase(),
            port: uri.port_u16().unwrap_or(usual_port),
            path: uri.path().trim_end_matches('/').to_owned(),
        })
    }

    pub(crate) fn of_server(cluster: &Value) -> Result<Self> {
        let server = text(&cluster["server"]);
        Self::parse(server, "https").ok_or_else(|| Error::failed(format!("the server `{server}` is not a URL")))
    }

    /// A kubeconfig's `cluster`, whose server this is, changed to go through a relay on this port of loopback.
    pub(crate) fn through_relay(&self, cluster: &Value, port: u16) -> Value {
        let mut relayed = cluster.clone();
        relayed["server"] = format!("{}://127.0.0.1:{port}{}", self.scheme, self.path).into();
        if text(&cluster["tls-server-name"]).is_empty() {
            relayed["tls-server-name"] = self.host.as_str().into();
        }
        if let Some(fields) = relayed.as_object_mut() {
            fields.remove("proxy-url");
        }
        relayed
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let mut last = Err(io::ErrorKind::NotFound.into());
        for address in (self.host.as_str(), self.port).to_socket_addrs()? {
            last = last.or_else(|_: io::Error| TcpStream::connect_timeout(&address, PATIENCE));
        }
        last
    }
}

pub(crate) struct Route {
    server: Url,
    proxy: Option<Url>,
}

impl Route {
    pub(crate) fn to(cluster: &Value, env: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let server = Url::of_server(cluster)?;
        let variable = |name: String| {
            [name.to_ascii_uppercase(), name].iter().filter_map(|name| env(name)).find(|value| !value.is_empty())
        };
        let exempt = is_exempt(&server, &variable("no_proxy".to_owned()).unwrap_or_default());
        let named = cluster["proxy-url"].as_str().map(str::to_owned);
        let Some(proxy) = named.or_else(|| variable(format!("{}_proxy", server.scheme)).filter(|_| !exempt)) else {
            return Ok(Self { server, proxy: None });
        };
        match Url::parse(&proxy, "http").filter(|url| ["http", "socks5", "socks5h"].contains(&url.scheme.as_str())) {
            Some(proxy) => Ok(Self { server, proxy: Some(proxy) }),
            None => Err(Error::input(
                "sealrun cannot reach the API server through its proxy",
                "use an http:// or socks5:// proxy in the kubeconfig's proxy-url or in HTTPS_PROXY",
            )),
        }
    }

    pub(crate) fn has_proxy(&self) -> bool {
        self.proxy.is_some()
    }

    pub(crate) fn connect(&self) -> io::Result<TcpStream> {
        match &self.proxy {
            None => self.server.connect(),
            Some(proxy) if proxy.scheme == "http" => open_tunnel(proxy, &self.server),
            Some(proxy) => open_socks(proxy.clone(), self.server.clone()),
        }
    }
}

/// Go's reading of `NO_PROXY`.
fn is_exempt(server: &Url, list: &str) -> bool {
    let address = server.host.parse::<IpAddr>().ok();
    let covers = |entry: &str| {
        if let Some(range) = parse_range(entry) {
            return address.is_some_and(|address| range.contains(&address));
        }
        let name = entry.strip_suffix(&format!(":{}", server.port)).unwrap_or(entry).trim_start_matches('*');
        let is_below = |rest: &str| rest.is_empty() || rest.ends_with('.') || name.starts_with('.');
        entry == "*" || (!name.is_empty() && server.host.strip_suffix(name).is_some_and(is_below))
    };
    server.host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || list.to_ascii_lowercase().split(',').map(str::trim).any(covers)
}

fn open_tunnel(proxy: &Url, Url { host, port, .. }: &Url) -> io::Result<TcpStream> {
    let target = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let login = proxy.login.as_ref().map(|(user, password)| {
        format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(format!("{user}:{password}")))
    });
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", login.unwrap_or_default());
    let mut stream = proxy.connect()?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(request.as_bytes())?;
    // A byte at a time, since what follows the head belongs to the tunnel.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < LONGEST_HEAD {
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        head.extend(byte);
    }
    if head.len() == LONGEST_HEAD || head.get(8..10) != Some(b" 2") {
        return Err(io::Error::other("the proxy refused the connection"));
    }
    stream.set_read_timeout(None)?;
    Ok(stream)
}

/// The SOCKS client has no deadline of its own, so it gets a thread that can be left behind.
fn open_socks(proxy: Url, server: Url) -> io::Result<TcpStream> {
    let (sender, outcome) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let via = (proxy.host.as_str(), proxy.port);
        let target = (server.host.as_str(), server.port);
        let _ = sender.send(match &proxy.login {
            Some((user, password)) => Socks5Stream::connect_with_password(via, target, user, password),
            None => Socks5Stream::connect(via, target),
        });
    })?;
    let stream = outcome.recv_timeout(PATIENCE).map_err(|_| io::Error::from(io::ErrorKind::TimedOut))??;
    Ok(stream.into_inner())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use serde_json::json;

    use super::*;

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        for (server, list, exempt) in [
            ("https://127.0.0.1:6443", "", true),
            ("https://[::1]", "", true),
            ("https://api.lab.invalid", "", false),
            ("https://api.lab.invalid", "x, LAB.invalid", true),
            ("https://api.lab.invalid", ".lab.invalid:443", true),
            ("https://api.lab.invalid", "lab.invalid:80,ab.invalid", false),
            ("https://192.0.2.9", "192.0.2.0/24", true),
            ("https://192.0.2.9", "192.0.2.0/29", false),
            ("https://192.0.2.9", "*", true),
        ] {
            assert_eq!(is_exempt(&Url::parse(server, "https").unwrap(), list), exempt, "{server} {list}");
        }
    }

    /// The proxy on loopback expects and answers each pair in turn. The server's name is never looked up.
    fn assert_opens(proxy: &str, talk: &'static [(&[u8], &[u8])]) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("{proxy}{}", listener.local_addr().unwrap());
        let peer = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            for (expected, answer) in talk {
                let mut heard = vec![0; expected.len()];
                stream.read_exact(&mut heard).unwrap();
                assert_eq!(heard, *expected);
                stream.write_all(answer).unwrap();
            }
        });
        let env = |name: &str| (name == "https_proxy").then(|| url.clone());
        let stream = Route::to(&json!({"server": "https://k.invalid/x"}), &env).unwrap().connect().unwrap();
        assert_eq!(io::read_to_string(stream).unwrap(), "hi");
        peer.join().unwrap();
    }

    #[test]
    fn connections_go_through_either_kind_of_proxy() {
        const ASK: &[u8] =
            b"CONNECT k.invalid:443 HTTP/1.1\r\nHost: k.invalid:443\r\nProxy-Authorization: Basic YTpiQA==\r\n\r\n";
        assert_opens("http://a:b%40@", &[(ASK, b"HTTP/1.1 200 OK\r\n\r\nhi")]);
        assert_opens(
            "socks5://",
            &[(&[5, 1, 0], &[5, 0]), (b"\x05\x01\0\x03\x09k.invalid\x01\xbb", b"\x05\0\0\x01\0\0\0\0\0\0hi")],
        );
    }
}
