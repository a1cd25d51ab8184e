//! What the relay tells the caller: refusals, failures, and the entries that `learn` proposes.

use super::entry::Entry;
use super::host::{Name, Target};
use crate::outcome::{Denial, DenialKind};
use crate::supervise::journal::Journal;
use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// One attempt by a client is often several queries or connections, and deserves one line.
const SAME_ATTEMPT: Duration = Duration::from_secs(1);
const MOST_REMEMBERED: usize = 1000;

#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    subject: String,
    reason: String,
    /// The entry that would allow it.
    entry: Option<String>,
}

impl Refusal {
    pub fn name(name: &Name) -> Self {
        let name = name.as_str();
        Self::for_want_of(name.into(), name.into(), "this host is not allowed")
    }

    pub fn target(target: &Target) -> Self {
        let cause = "this host is not allowed on this port";
        Self::for_want_of(target.to_string(), target.entry(), cause)
    }

    pub fn named_within(named: &Target, dialled: &Target) -> Self {
        let cause = format!("a connection to {dialled} asked for this other host");
        Self::for_want_of(named.to_string(), named.entry(), &cause)
    }

    pub fn inner_address(target: &Target, address: SocketAddr, kind: &str) -> Self {
        let address = Target::address(address.ip(), address.port());
        let cause = format!("it resolves to {}, {kind}", address.host);
        Self::for_want_of(target.to_string(), address.entry(), &cause)
    }

    /// Something that no entry allows.
    pub fn outright(subject: impl ToString, reason: impl Into<String>) -> Self {
        Self {
            subject: subject.to_string(),
            reason: reason.into(),
            entry: None,
        }
    }

    fn for_want_of(subject: String, entry: String, cause: &str) -> Self {
        // Such as 0.0.0.0, which a blocking resolver gives: advice to allow it would be an error.
        if entry.parse::<Entry>().is_err() {
            return Self::outright(subject, cause);
        }
        let option = shell_words::quote(&entry);
        Self {
            subject,
            reason: format!("{cause}; the caller can allow it with --allow-host {option}"),
            entry: Some(entry),
        }
    }

    pub fn denial(&self) -> Denial {
        Denial {
            kind: DenialKind::Network,
            subject: self.subject.clone(),
            rule: "network.allow".into(),
            reason: self.reason.clone(),
        }
    }
}

pub struct Report {
    journal: Arc<Journal>,
    recent: RefCell<VecDeque<(Instant, String)>>,
    remarks: RefCell<BTreeSet<String>>,
    used: RefCell<BTreeSet<String>>,
    wanted: RefCell<BTreeSet<String>>,
}

impl Report {
    pub fn new(journal: Arc<Journal>) -> Self {
        Self {
            journal,
            recent: RefCell::default(),
            remarks: RefCell::default(),
            used: RefCell::default(),
            wanted: RefCell::default(),
        }
    }

    pub fn used(&self, entry: &Entry) {
        self.used.borrow_mut().insert(entry.to_string());
    }

    pub fn refuse(&self, refusal: &Refusal) {
        if let Some(entry) = &refusal.entry {
            remember(&self.wanted, entry);
        }
        let denial = refusal.denial();
        let line = denial.to_string();
        let mut recent = self.recent.borrow_mut();
        recent.retain(|(time, _)| time.elapsed() < SAME_ATTEMPT);
        if recent.iter().all(|(_, earlier)| *earlier != line) {
            self.journal.deny(denial);
            recent.truncate(MOST_REMEMBERED);
            recent.push_front((Instant::now(), line));
        }
    }

    /// Says, once in a run, why something that is allowed did not work.
    pub fn remark(&self, message: &str) {
        if remember(&self.remarks, message) {
            self.journal.say(message);
        }
    }

    /// The entries that were used, or would have been needed.
    pub fn entries(&self) -> BTreeSet<String> {
        &*self.used.borrow() | &*self.wanted.borrow()
    }
}

fn remember(set: &RefCell<BTreeSet<String>>, text: &str) -> bool {
    let mut set = set.borrow_mut();
    set.len() < MOST_REMEMBERED && set.insert(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_entry_that_can_be_given_is_advised() {
        let advised = |address: &str| {
            let target = Target::address(address.parse().unwrap(), 80);
            let refusal = Refusal::target(&target);
            let has_advice = refusal.reason.contains("--allow-host");
            assert_eq!(has_advice, refusal.entry.is_some());
            refusal.entry
        };
        assert_eq!(advised("2001:db8::1").unwrap(), "[2001:db8::1]:80");
        assert_eq!(advised("0.0.0.0"), None);
    }
}
