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
    is_observed: bool,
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

    /// Has refusals recorded even where nothing is allowed, for `learn`.
    pub fn observe(&mut self) {
        self.is_observed = true;
    }

    pub fn needs_relay(&self) -> bool {
        self.is_observed || !self.is_empty()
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

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(allow: &[&str], forward: &[u16]) -> Policy {
        let allow: Vec<String> = allow.iter().map(|&entry| entry.into()).collect();
        Policy::new(&allow, forward).unwrap()
    }

    fn allows(policy: &Policy, host: &str, port: u16) -> bool {
        let host = Host::new(host).unwrap();
        policy.allowing(&Target { host, port }).is_some()
    }

    #[test]
    fn an_empty_policy_carries_nothing_inside() {
        let empty = policy(&[], &[]);
        assert!(empty.is_empty() && empty.environment().is_empty());
        assert!(!policy(&[], &[5432]).is_empty());
    }

    #[test]
    fn a_port_belongs_to_its_own_entry() {
        let policy = policy(&["example.com", "example.org:22", "192.0.2.0/24:25"], &[]);
        let allowed = |host| [22, 25, 80, 443].map(|port| allows(&policy, host, port));
        assert_eq!(allowed("example.com"), [false, false, true, true]);
        assert_eq!(allowed("example.org"), [true, false, false, false]);
        assert_eq!(allowed("192.0.2.9"), [false, true, false, false]);
        assert_eq!(allowed("192.0.3.9"), [false; 4]);
    }

    #[test]
    fn names_match_by_whole_labels() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut labels = |most| -> Vec<&str> {
            let count = random.usize(1..=most);
            let choose = |_| random.choice(["a", "b", "ab", "a-b"]);
            (0..count).flat_map(choose).collect()
        };
        for _ in 0..5000 {
            let (listed, asked) = (labels(2), labels(4));
            let (entry, name) = (listed.join("."), asked.join(".").to_uppercase());
            let exact = policy(&[&entry], &[]);
            assert_eq!(allows(&exact, &name, 443), asked == listed);
            let wildcard = policy(&[&format!("*.{entry}")], &[]);
            let is_below = asked.len() > listed.len() && asked.ends_with(&listed);
            assert_eq!(allows(&wildcard, &name, 443), is_below);
        }
    }

    #[test]
    fn an_inner_address_passes_only_where_it_is_listed() {
        let policy = policy(&["10.0.0.0/24", "192.168.0.1:5432"], &[3000]);
        let passes = |address: &str| policy.vet(address.parse().unwrap(), &[]).is_ok();
        assert!(passes("203.0.113.1:443") && passes("192.168.0.1:5432"));
        assert!(passes("10.0.0.7:8443") && passes("[::ffff:10.0.0.7]:443"));
        assert!(!passes("10.0.1.7:443") && !passes("192.168.0.1:443"));
        assert!(!passes("127.0.0.1:3000"));
    }

    #[test]
    fn a_range_takes_over_the_listeners_of_its_port() {
        let policy = policy(&["example.com", "10.0.0.0/8:22", "192.0.2.1:23"], &[22]);
        let listeners = policy.fixed_listeners();
        let listeners: Vec<_> = listeners.iter().map(SocketAddr::to_string).collect();
        assert_eq!(listeners, ["0.0.0.0:22", "192.0.2.1:23", "[::1]:22"]);
    }

    #[test]
    fn each_entry_is_described_once() {
        let policy = policy(
            &["example.com", "EXAMPLE.com.", "*.example.org:22"],
            &[1, 1],
        );
        let expected = [
            "example.com (ports 80 and 443)",
            "*.example.org:22",
            "localhost:1 (on the host)",
        ];
        assert_eq!(policy.describe(), expected);
    }
}
