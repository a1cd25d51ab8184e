//! One entry of `network.allow`.

use super::host::{Host, Name, WEB_PORTS, split_port};
use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hosts {
    Exactly(Name),
    Below(Name),
    /// A single address is a range of one.
    Range(IpNet),
}

impl Hosts {
    pub fn contain(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Exactly(own), Host::Name(name)) => own == name,
            (Self::Below(parent), Host::Name(name)) => name.is_below(parent.as_str()),
            (Self::Range(range), Host::Address(address)) => range.contains(address),
            _ => false,
        }
    }
}

impl FromStr for Hosts {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(
            text != "*",
            "name each host, or share the host's network with `network.host = true`"
        );
        if let Some((start, _)) = text.split_once('/') {
            ensure!(
                start.parse::<IpAddr>().is_ok(),
                "a path cannot be allowed by itself; write `{start}`"
            );
            let range: IpNet = text
                .parse()
                .ok()
                .context("a range is written as in 192.0.2.0/24")?;
            let (whole, address) = (range.trunc(), range.addr());
            ensure!(
                whole == range,
                "write `{whole}` for the range, or `{address}` for the one address"
            );
            ensure!(
                address.to_canonical() == address,
                "write an IPv4 range as in 192.0.2.0/24"
            );
            return match is_single(&range) {
                true => start.parse(),
                false => Ok(Self::Range(range)),
            };
        }
        if let Some(parent) = text.strip_prefix('.') {
            bail!("write `*.{parent}` for the names below it, and `{parent}` for itself");
        }
        let parent = text.strip_prefix("*.");
        ensure!(
            !parent.unwrap_or(text).contains('*'),
            "`*` stands only for whole leading labels, as in *.example.com"
        );
        match (parent, Host::new(parent.unwrap_or(text))?) {
            (_, Host::Name(name)) if name.is_local() => {
                bail!(
                    "localhost is the sandbox itself; reach a port on the host's loopback \
                     with `--forward PORT` or `network.forward`"
                )
            }
            (None, Host::Name(name)) => Ok(Self::Exactly(name)),
            (Some(_), Host::Name(name)) => Ok(Self::Below(name)),
            (None, Host::Address(address)) => {
                ensure!(
                    !address.is_unspecified() && !address.is_multicast(),
                    "not the address of one host; for the host's loopback use `--forward PORT`"
                );
                Ok(Self::Range(address.into()))
            }
            (Some(_), Host::Address(_)) => bail!("a range is written as in 192.0.2.0/24"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub hosts: Hosts,
    pub port: Option<u16>,
}

impl Entry {
    pub fn ports(&self) -> &[u16] {
        match &self.port {
            Some(port) => std::slice::from_ref(port),
            None => &WEB_PORTS,
        }
    }
}

impl FromStr for Entry {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some((_, rest)) = text.split_once("://") {
            let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
            let host = authority.rsplit('@').next().unwrap_or(authority);
            bail!("a URL is not a host; write `{host}`");
        }
        let (hosts, port) = split_port(text.trim())?;
        let hosts = hosts.parse()?;
        Ok(Self { hosts, port })
    }
}

/// Parses back to the same entry.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = match &self.hosts {
            Hosts::Exactly(name) => name.as_str().into(),
            Hosts::Below(parent) => format!("*.{}", parent.as_str()),
            Hosts::Range(range) if is_single(range) => range.addr().to_string(),
            Hosts::Range(range) => range.to_string(),
        };
        match self.port {
            None => f.write_str(&hosts),
            Some(port) if hosts.contains(':') => write!(f, "[{hosts}]:{port}"),
            Some(port) => write!(f, "{hosts}:{port}"),
        }
    }
}

pub fn is_single(range: &IpNet) -> bool {
    range.prefix_len() == range.max_prefix_len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_normalised() {
        for (typed, normal) in [
            (" Example.COM. ", "example.com"),
            ("example.com.:8443", "example.com:8443"),
            ("*.Example.org:8443", "*.example.org:8443"),
            ("Bücher.example", "xn--bcher-kva.example"),
            ("*.faß.example", "*.xn--fa-hia.example"),
            ("ｅｘａｍｐｌｅ。com", "example.com"),
            ("my_db:5432", "my_db:5432"),
            ("r3---a.example.com", "r3---a.example.com"),
            ("192.0.2.1/32", "192.0.2.1"),
            ("10.0.0.0/8:5432", "10.0.0.0/8:5432"),
            ("::FFFF:192.0.2.1", "192.0.2.1"),
            ("[2001:DB8:0::1]", "2001:db8::1"),
            ("[2001:db8::1]:22", "[2001:db8::1]:22"),
            ("fd00::/8", "fd00::/8"),
            ("fd00::/8:22", "[fd00::/8]:22"),
        ] {
            assert_eq!(typed.parse::<Entry>().unwrap().to_string(), normal);
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_fix() {
        for (typed, advice) in [
            ("", "such as example.com"),
            ("*", "network.host"),
            ("https://example.com/simple", "write `example.com`"),
            ("example.com/simple", "write `example.com`"),
            ("a.example,b.example", "cannot contain ','"),
            ("git@example.com", "cannot contain '@'"),
            ("example.com\0.example.org", "cannot contain '\\0'"),
            ("example..com", "not a host name"),
            (".example.com", "write `*.example.com`"),
            ("*example.com", "whole leading labels"),
            ("a.*.example.com", "whole leading labels"),
            ("example.com:0", "1 to 65535"),
            ("example.com:65536", "1 to 65535"),
            ("example.com:80,443", "its own entry"),
            ("example.com:", "1 to 65535"),
            ("LOCALHOST:3000", "--forward"),
            ("0.0.0.0:3000", "--forward"),
            ("0.0.0.0/32", "--forward"),
            ("::/128", "--forward"),
            ("10.1.2.3/8", "write `10.0.0.0/8`"),
            ("10.0.0.0/33", "192.0.2.0/24"),
            ("::ffff:10.0.0.0/104", "192.0.2.0/24"),
            ("2130706433", "nor an address"),
            ("0x7f.0x1", "nor an address"),
            ("010.0.0.1", "nor an address"),
            ("[example.com]:80", "brackets"),
        ] {
            let message = typed.parse::<Entry>().unwrap_err().to_string();
            assert!(message.contains(advice), "{typed}: {message}");
        }
    }

    #[test]
    fn whatever_parses_is_shown_in_a_form_that_parses_to_the_same() {
        let pieces = [
            "a", "B", "é", "xn--", ".", ".", "*.", ":", "::", "/", "8", "80", "[", "]", "-", " ",
            "10.0.0.0", "fd00::", "0x", "\u{ad}", "。", "１",
        ];
        let mut random = fastrand::Rng::with_seed(7);
        let mut valid = 0;
        for _ in 0..30_000 {
            let length = random.usize(1..7);
            let text: String = (0..length).flat_map(|_| random.choice(pieces)).collect();
            if let Ok(entry) = text.parse::<Entry>() {
                assert_eq!(entry.to_string().parse().ok(), Some(entry), "{text}");
                valid += 1;
            }
        }
        assert!(valid > 1000);
    }
}
