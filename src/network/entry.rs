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
            return Ok(Self::Range(range));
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
