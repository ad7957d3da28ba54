//! The way to an API server: straight, or through the proxy that kubectl would use.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::kubectl::text;

const PATIENCE: Duration = Duration::from_secs(20);

/// As much of a URL as a connection needs.
pub(crate) struct Url {
    pub(crate) scheme: String,
    login: Option<String>,
    /// Without brackets.
    pub(crate) host: String,
    port: u16,
    pub(crate) path: String,
}

impl Url {
    pub(crate) fn parse(text: &str, usual_scheme: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or((usual_scheme, text));
        let scheme = scheme.to_ascii_lowercase();
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, place) =
            authority.rsplit_once('@').map_or((None, authority), |(login, place)| (Some(login), place));
        let (host, port) = match (place.rsplit_once(':').filter(|_| !place.ends_with(']')), scheme.as_str()) {
            (Some((host, port)), _) => (host, port.parse().ok()?),
            (None, "https") => (place, 443),
            (None, "http") => (place, 80),
            (None, _) => (place, 1080),
        };
        let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
        (!host.is_empty()).then(|| Self { scheme, login: login.map(unescape), host, port, path: path.to_owned() })
    }

    pub(crate) fn of_server(cluster: &Value) -> Result<Self> {
        let server = text(&cluster["server"]);
        Self::parse(server, "https").ok_or_else(|| Error::failed(format!("the server `{server}` is not a URL")))
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let mut last = Err(io::ErrorKind::NotFound.into());
        for address in (self.host.as_str(), self.port).to_socket_addrs()? {
            last = last.or_else(|_: io::Error| TcpStream::connect_timeout(&address, PATIENCE));
        }
        last
    }
}

fn unescape(text: &str) -> String {
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part.split_at_checked(2).and_then(|(code, rest)| Some((hex::decode(code).ok()?, rest))) {
            Some((byte, rest)) => bytes.extend(byte.into_iter().chain(rest.bytes())),
            None => bytes.extend(format!("%{part}").bytes()),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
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
                "sandboxes cannot reach the API server through its proxy",
                "use an http:// or socks5:// proxy in the kubeconfig's proxy-url or in HTTPS_PROXY",
            )),
        }
    }

    pub(crate) fn connect(&self) -> io::Result<TcpStream> {
        let Some(proxy) = &self.proxy else { return self.server.connect() };
        let mut stream = proxy.connect()?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let open = if proxy.scheme == "http" { open_tunnel } else { open_socks };
        open(&mut stream, &self.server, proxy.login.as_deref())?;
        stream.set_read_timeout(None).map(|()| stream)
    }
}

/// Go's reading of `NO_PROXY`.
fn is_exempt(server: &Url, list: &str) -> bool {
    let (host, address) = (&server.host, server.host.parse::<IpAddr>().ok());
    let in_range = |entry: &str| {
        let (base, length) = entry.split_once('/')?;
        let (difference, width) = match (base.parse().ok()?, address?) {
            (IpAddr::V4(base), IpAddr::V4(address)) => (u128::from(base.to_bits() ^ address.to_bits()), 32),
            (IpAddr::V6(base), IpAddr::V6(address)) => (base.to_bits() ^ address.to_bits(), 128_u32),
            _ => return None,
        };
        Some(difference.checked_shr(width.checked_sub(length.parse().ok()?)?).unwrap_or(0) == 0)
    };
    let covers = |entry: &str| {
        let name = entry.strip_suffix(&format!(":{}", server.port)).unwrap_or(entry).trim_start_matches('*');
        let below = |rest: &str| rest.is_empty() || rest.ends_with('.') || name.starts_with('.');
        entry == "*"
            || in_range(entry).unwrap_or_else(|| !name.is_empty() && host.strip_suffix(name).is_some_and(below))
    };
    host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || list.to_ascii_lowercase().split(',').map(str::trim).any(covers)
}

fn read<const N: usize>(stream: &mut TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

fn require(granted: bool) -> io::Result<()> {
    if granted { Ok(()) } else { Err(io::Error::other("the proxy refused the connection")) }
}

fn open_tunnel(stream: &mut TcpStream, Url { host, port, .. }: &Url, login: Option<&str>) -> io::Result<()> {
    let target = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let login = login.map(|login| format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(login)));
    stream.write_all(
        format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", login.unwrap_or_default()).as_bytes(),
    )?;
    // A byte at a time, since what follows the head belongs to the tunnel.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        require(head.len() < 16 << 10)?;
        head.extend(read::<1>(stream)?);
    }
    require(head.get(8..10) == Some(b" 2"))
}

/// RFC 1928, with the login of RFC 1929.
fn open_socks(stream: &mut TcpStream, server: &Url, login: Option<&str>) -> io::Result<()> {
    let counted = |text: &str| {
        u8::try_from(text.len()).map(|length| [&[length], text.as_bytes()].concat()).map_err(io::Error::other)
    };
    stream.write_all(if login.is_some() { &[5, 2, 0, 2] } else { &[5, 1, 0] })?;
    match (read(stream)?, login) {
        ([5, 2], Some(login)) => {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            stream.write_all(&[vec![1], counted(user)?, counted(password)?].concat())?;
            require(read::<2>(stream)?[1] == 0)?;
        }
        (method, _) => require(method == [5, 0])?,
    }
    stream.write_all(&[&[5, 1, 0, 3], &counted(&server.host)?[..], &server.port.to_be_bytes()].concat())?;
    let [_, status, _, kind] = read(stream)?;
    require(status == 0)?;
    let address = match kind {
        1 => 4,
        4 => 16,
        _ => read::<1>(stream)?[0].into(),
    };
    stream.read_exact(&mut vec![0; address + 2])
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
        let mut stream = Route::to(&json!({"server": "https://k.invalid/x"}), &env).unwrap().connect().unwrap();
        assert_eq!(&read(&mut stream).unwrap(), b"hi");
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
