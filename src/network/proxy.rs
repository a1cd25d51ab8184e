//! The caller's own upstream proxy. Its address and password stay in the supervisor.

use super::entry::Hosts;
use super::host::{Host, Target, split_port};
use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use std::net::IpAddr;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const LONGEST_REPLY: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Protocol {
    Http,
    Socks,
}

/// Has no `Debug`, so that the password cannot reach a message.
pub struct Proxy {
    /// The variable that named it.
    pub variable: String,
    pub server: Target,
    protocol: Protocol,
    login: Option<[Vec<u8>; 2]>,
}

/// The proxy would not open a tunnel, and gave this status.
#[derive(Debug, PartialEq, Eq)]
pub struct Declined(pub u16);

impl Proxy {
    /// The proxy that the caller's variables choose for `target`.
    pub fn choose(
        target: &Target,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>> {
        let either_case = |name: &str| {
            [name.to_owned(), name.to_uppercase()]
                .into_iter()
                .find_map(|name| Some((variable(&name).filter(|v| !v.trim().is_empty())?, name)))
        };
        let names: &[&str] = match target.port {
            80 => &["http_proxy", "all_proxy"],
            443 => &["https_proxy", "all_proxy"],
            _ => &["https_proxy", "all_proxy", "http_proxy"],
        };
        let Some((url, name)) = names.iter().find_map(|name| either_case(name)) else {
            return Ok(None);
        };
        let (exempt, _) = either_case("no_proxy").unwrap_or_default();
        if target.is_loopback() || exempt.split([',', ' ']).any(|one| exempts(one, target)) {
            return Ok(None);
        }
        let proxy = Self::parse(&name, url.trim()).with_context(|| {
            format!("{name} must look like http://[USER:PASSWORD@]HOST[:PORT], or socks5://...")
        })?;
        Ok(Some(proxy))
    }

    fn parse(variable: &str, url: &str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let (protocol, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (Protocol::Http, 80),
            "socks5" | "socks5h" => (Protocol::Socks, 1080),
            _ => return None,
        };
        let (login, server) = match rest.rsplit_once('@') {
            Some((login, server)) => (Some(login.split_once(':').unwrap_or((login, ""))), server),
            None => (None, rest),
        };
        let (host, port) = split_port(server.trim_end_matches('/')).ok()?;
        let decode = |part| percent_decode_str(part).collect();
        Some(Self {
            variable: variable.into(),
            server: Target {
                host: Host::new(host).ok()?,
                port: port.unwrap_or(default_port),
            },
            protocol,
            login: login.map(|(user, password)| [user, password].map(decode)),
        })
    }

    /// May the command's own requests go to the proxy? Not with a password on them: a proxy's
    /// error page, or its answer to TRACE, can quote the request back.
    pub fn takes_requests(&self) -> bool {
        self.protocol == Protocol::Http && self.login.is_none()
    }

    /// Turns a connection to the proxy into one to `target`. No byte of the proxy's is kept.
    pub async fn tunnel(
        &self,
        stream: &mut TcpStream,
        target: &Target,
    ) -> Result<Result<(), Declined>> {
        match self.protocol {
            Protocol::Http => self.http_tunnel(stream, target).await,
            Protocol::Socks => self.socks_tunnel(stream, target).await,
        }
    }

    async fn http_tunnel(
        &self,
        stream: &mut TcpStream,
        target: &Target,
    ) -> Result<Result<(), Declined>> {
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
        if let Some(login) = &self.login {
            let login = BASE64_STANDARD.encode(login.join(&b':'));
            request += &format!("Proxy-Authorization: Basic {login}\r\n");
        }
        stream.write_all((request + "\r\n").as_bytes()).await?;
        // Byte by byte, because what follows the reply is the server's.
        let mut reply = Vec::new();
        while !reply.ends_with(b"\n\r\n") && !reply.ends_with(b"\n\n") {
            ensure!(reply.len() < LONGEST_REPLY, "its reply is too long");
            reply.push(stream.read_u8().await?);
        }
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut response = httparse::Response::new(&mut headers);
        match response.parse(&reply).ok().and(response.code) {
            Some(200..=299) => Ok(Ok(())),
            Some(status) => Ok(Err(Declined(status))),
            None => bail!("its reply is not HTTP"),
        }
    }

    /// RFC 1928, with the login of RFC 1929.
    async fn socks_tunnel(
        &self,
        stream: &mut TcpStream,
        target: &Target,
    ) -> Result<Result<(), Declined>> {
        const VERSION: u8 = 5;
        const NO_LOGIN: u8 = 0;
        const PASSWORD: u8 = 2;
        const CONNECT: u8 = 1;
        const IPV4: u8 = 1;
        const NAME: u8 = 3;
        const IPV6: u8 = 4;
        let counted = |bytes: &[u8]| {
            let length = u8::try_from(bytes.len()).context("the login is too long")?;
            anyhow::Ok([&[length], bytes].concat())
        };
        stream.write_all(&[VERSION, 2, NO_LOGIN, PASSWORD]).await?;
        match (stream.read_u16().await?.to_be_bytes(), &self.login) {
            ([VERSION, NO_LOGIN], _) => {}
            ([VERSION, PASSWORD], Some([user, password])) => {
                let login = [vec![1], counted(user)?, counted(password)?];
                stream.write_all(&login.concat()).await?;
                let [_, status] = stream.read_u16().await?.to_be_bytes();
                ensure!(status == 0, "it did not accept the password");
            }
            ([VERSION, _], _) => bail!("it asks for a login"),
            _ => bail!("its reply is not SOCKS5"),
        }
        let (kind, host) = match &target.host {
            Host::Name(name) => (NAME, counted(name.as_str().as_bytes())?),
            Host::Address(IpAddr::V4(address)) => (IPV4, address.octets().into()),
            Host::Address(IpAddr::V6(address)) => (IPV6, address.octets().into()),
        };
        let port = target.port.to_be_bytes();
        let request = [&[VERSION, CONNECT, 0, kind], &host[..], &port];
        stream.write_all(&request.concat()).await?;
        let bound_length = match stream.read_u32().await?.to_be_bytes() {
            [_, 0, _, IPV4] => 4,
            [_, 0, _, IPV6] => 16,
            [_, 0, _, _] => stream.read_u8().await?.into(),
            [_, status, ..] => return Ok(Err(Declined(status.into()))),
        };
        let mut bound = vec![0; bound_length + port.len()];
        stream.read_exact(&mut bound).await?;
        Ok(Ok(()))
    }
}

/// Does one item of `no_proxy` cover `target`? A name there covers the names below it too.
fn exempts(item: &str, target: &Target) -> bool {
    let Ok((hosts, port)) = split_port(item.trim()) else {
        return false;
    };
    let covered = match (hosts.trim_start_matches(['*', '.']).parse(), &target.host) {
        _ if hosts == "*" => true,
        (Ok(Hosts::Exactly(parent)), Host::Name(name)) => {
            parent == *name || name.is_below(parent.as_str())
        }
        (Ok(hosts), host) => hosts.contain(host),
        (Err(_), _) => false,
    };
    covered && port.is_none_or(|port| port == target.port)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(host: &str, port: u16, variables: &[(&str, &str)]) -> Result<Option<Proxy>> {
        let host = Host::new(host).unwrap();
        Proxy::choose(&Target { host, port }, |name| {
            let found = variables.iter().find(|(own, _)| *own == name);
            found.map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn the_port_picks_the_variable() {
        let all = [
            ("http_proxy", "a.example:1"),
            ("https_proxy", ""),
            ("HTTPS_PROXY", "http://b.example/"),
            ("ALL_PROXY", "socks5h://[::1]"),
        ];
        let server = |port, variables| {
            let proxy = choose("example.com", port, variables).unwrap();
            proxy.map_or("none".into(), |proxy| proxy.server.to_string())
        };
        assert_eq!(server(80, &all), "a.example:1");
        assert_eq!(server(443, &all), "b.example:80");
        assert_eq!(server(22, &all), "b.example:80");
        assert_eq!(server(80, &all[1..]), "[::1]:1080");
        assert_eq!(server(443, &all[..1]), "none");
    }

    #[test]
    fn no_proxy_covers_names_below_ranges_and_ports() {
        let exempt =
            "localhost, .example.com,*.example.org example.net:22,192.0.2.0/24,2001:db8::1";
        let is_direct = |host, port, exempt| {
            let variables = [("all_proxy", "proxy.example"), ("NO_PROXY", exempt)];
            choose(host, port, &variables).unwrap().is_none()
        };
        let hosts = "example.com a.b.example.com a.example.org 192.0.2.9 2001:db8::1 127.0.0.1";
        assert!(hosts.split(' ').all(|host| is_direct(host, 443, exempt)));
        let hosts = "anexample.com example.net 192.0.3.9";
        assert!(hosts.split(' ').all(|host| !is_direct(host, 443, exempt)));
        assert!(is_direct("example.net", 22, exempt) && is_direct("example.net", 443, "*"));
    }

    #[test]
    fn a_password_is_read_whole_and_never_shown() {
        let mut random = fastrand::Rng::with_seed(7);
        let pieces = [("x", "x"), ("@", "@"), (":", ":"), ("%40", "@"), ("/", "/")];
        for _ in 0..2000 {
            let chosen = (0..4).flat_map(|_| random.choice(pieces));
            let (typed, meant): (String, String) = chosen.unzip();
            let with = |scheme| {
                let url = format!("{scheme}://me:secret{typed}@proxy.example:3128");
                choose("example.com", 443, &[("https_proxy", &url)])
            };
            let login = with("http").unwrap().unwrap().login.unwrap();
            assert_eq!(login.join(&b':'), format!("me:secret{meant}").as_bytes());
            let error = format!("{:#}", with("ftp").err().unwrap());
            assert!(error.contains("https_proxy") && !error.contains("secret"));
        }
    }
}
