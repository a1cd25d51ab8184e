//! Which hosts and ports a run may reach. Every decision is a pure function of the profile.

use super::entry::{Entry, Hosts, is_single};
use super::guard;
use super::host::{Host, Target};
use super::trust::Trust;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::OnceLock;

pub const LOOPBACKS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

#[derive(Clone, Debug, Default)]
pub struct Policy {
    entries: Vec<Entry>,
    forward: BTreeSet<u16>,
    trust: OnceLock<Trust>,
}

impl Policy {
    pub fn new(allow: &[String], forward: &[u16]) -> Result<Self> {
        ensure!(
            !forward.contains(&0),
            "cannot forward port 0: a port is a number from 1 to 65535"
        );
        let mut policy = Self::default();
        policy.forward.extend(forward);
        let mut seen = BTreeSet::new();
        for text in allow {
            let entry: Entry = text
                .parse()
                .with_context(|| format!("cannot allow the host `{text}`"))?;
            if seen.insert(entry.to_string()) {
                policy.entries.push(entry);
            }
        }
        Ok(policy)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.forward.is_empty()
    }

    /// One short text for each entry.
    pub fn describe(&self) -> Vec<String> {
        let allowed = self.entries.iter().map(|entry| match entry.port {
            Some(_) => entry.to_string(),
            None => format!("{entry} (ports 80 and 443)"),
        });
        let forwarded = self.forward.iter();
        let forwarded = forwarded.map(|port| format!("localhost:{port} (on the host)"));
        allowed.chain(forwarded).collect()
    }

    /// The caller's CA variables, so that clients inside trust what the caller trusts.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        self.trust().variables.clone()
    }

    /// The certificates that [`Self::environment`] names outside the system's own store.
    pub fn readable_files(&self) -> Vec<PathBuf> {
        self.trust().paths.iter().cloned().collect()
    }

    pub(super) fn trust(&self) -> &Trust {
        self.trust.get_or_init(|| match self.is_empty() {
            true => Trust::default(),
            false => Trust::of(|name| std::env::var_os(name)),
        })
    }

    fn entries_for(&self, host: &Host) -> impl Iterator<Item = &Entry> {
        let entries = self.entries.iter();
        entries.filter(move |entry| entry.hosts.contain(host))
    }

    pub(super) fn ports_of(&self, host: &Host) -> BTreeSet<u16> {
        let ports = self.entries_for(host).flat_map(Entry::ports);
        ports.copied().collect()
    }

    /// The first entry that allows `target`.
    pub(super) fn allowing(&self, target: &Target) -> Option<&Entry> {
        self.entries_for(&target.host)
            .find(|entry| entry.ports().contains(&target.port))
    }

    pub(super) fn forwards(&self, address: SocketAddr) -> bool {
        self.forward.contains(&address.port()) && LOOPBACKS.contains(&address.ip())
    }

    /// May an allowed name lead to `address`? Gives the entry that this depends on, if any,
    /// or else the kind of address that it is. `own` holds the host's interface addresses.
    pub(super) fn vet(
        &self,
        address: SocketAddr,
        own: &[IpAddr],
    ) -> Result<Option<&Entry>, &'static str> {
        let Some(kind) = guard::inner_kind(address.ip(), own) else {
            return Ok(None);
        };
        // The name's own entry has chosen the port, so a range need not repeat it.
        self.entries_for(&Host::Address(address.ip().to_canonical()))
            .find(|entry| entry.port.is_none_or(|port| port == address.port()))
            .map(Some)
            .ok_or(kind)
    }

    /// Where to listen inside for connections that no query announces.
    pub(super) fn fixed_listeners(&self) -> BTreeSet<SocketAddr> {
        let mut all = BTreeSet::new();
        for &port in &self.forward {
            all.extend(LOOPBACKS.map(|address| SocketAddr::new(address, port)));
        }
        for entry in &self.entries {
            if let Hosts::Range(range) = &entry.hosts {
                let address = match is_single(range) {
                    true => range.addr(),
                    false => any_address(range.addr()),
                };
                let ports = entry.ports().iter();
                all.extend(ports.map(|&port| SocketAddr::new(address, port)));
            }
        }
        let is_covered = |one: &SocketAddr| {
            let any = SocketAddr::new(any_address(one.ip()), one.port());
            any != *one && all.contains(&any)
        };
        all.iter().copied().filter(|one| !is_covered(one)).collect()
    }
}

fn any_address(of_family: IpAddr) -> IpAddr {
    match of_family {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    }
}
