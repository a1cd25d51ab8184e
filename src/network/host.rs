//! Host names and addresses in one spelling, so that what is checked is what is dialled.

use anyhow::{Context, Result, bail, ensure};
use idna::uts46::{AsciiDenyList, DnsLength, Hyphens, Uts46};
use std::fmt;
use std::net::IpAddr;

/// The ports whose traffic names its host, and the ones an entry means when it gives none.
pub const WEB_PORTS: [u16; 2] = [80, 443];

/// A valid DNS name: ASCII, lower case, no trailing dot, and not readable as an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name(String);

impl Name {
    pub fn new(text: &str) -> Result<Self> {
        let ascii = Uts46::new()
            .to_ascii(
                text.as_bytes(),
                AsciiDenyList::EMPTY,
                Hyphens::Allow,
                DnsLength::VerifyAllowRootDot,
            )
            .ok()
            .context("not a host name; write one such as example.com")?;
        let name = ascii.strip_suffix('.').unwrap_or(&ascii);
        let is_foreign = |c: &char| !c.is_ascii_alphanumeric() && !"-_.".contains(*c);
        if let Some(foreign) = name.chars().find(is_foreign) {
            bail!("a host name cannot contain {foreign:?}; give one host, such as example.com");
        }
        // Resolvers read `2130706433` and `0x7f.1` as addresses.
        let last = name.rsplit('.').next().unwrap_or(name);
        let is_number = match last.strip_prefix("0x") {
            Some(digits) => digits.chars().all(|c| c.is_ascii_hexdigit()),
            None => last.chars().all(|c| c.is_ascii_digit()),
        };
        ensure!(
            !is_number,
            "not a host name, nor an address written as in 192.0.2.1"
        );
        Ok(Self(name.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Such a name always means the machine that it is used on.
    pub fn is_local(&self) -> bool {
        self.0 == "localhost" || self.is_below("localhost")
    }

    /// True at any depth, and false for `parent` itself.
    pub fn is_below(&self, parent: &str) -> bool {
        let start = self.0.strip_suffix(parent);
        start.is_some_and(|start| start.ends_with('.'))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Name(Name),
    Address(IpAddr),
}

impl Host {
    pub fn new(text: &str) -> Result<Self> {
        match text.parse::<IpAddr>() {
            Ok(address) => Ok(Self::Address(address.to_canonical())),
            Err(_) => Name::new(text).map(Self::Name),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name.as_str()),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// What a command asked to reach.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

impl Target {
    pub fn address(address: IpAddr, port: u16) -> Self {
        let host = Host::Address(address.to_canonical());
        Self { host, port }
    }

    pub fn is_loopback(&self) -> bool {
        matches!(self.host, Host::Address(address) if address.is_loopback())
    }

    /// The entry that a person would write to allow this.
    pub fn entry(&self) -> String {
        match &self.host {
            Host::Name(name) if WEB_PORTS.contains(&self.port) => name.as_str().into(),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Splits `host`, `host:port`, `[v6]`, `[v6]:port` or a bare IPv6 address or range.
pub fn split_port(text: &str) -> Result<(&str, Option<u16>)> {
    let (host, port) = if let Some(bracketed) = text.strip_prefix('[') {
        match bracketed.split_once(']') {
            Some((host, rest)) if host.contains(':') && rest.is_empty() => (host, None),
            Some((host, rest)) if host.contains(':') && rest.starts_with(':') => {
                (host, Some(&rest[1..]))
            }
            _ => bail!("brackets hold an IPv6 address, as in [2001:db8::1]:443"),
        }
    } else {
        match text.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.contains('/') => (host, Some(port)),
            _ => (text, None),
        }
    };
    let port = port.map(|port| {
        let number = port.parse().ok();
        number
            .filter(|&number| number != 0 && !port.starts_with('+'))
            .context("a port is one number from 1 to 65535; give each port its own entry")
    });
    Ok((host, port.transpose()?))
}
