//! The network namespace. Making one is the slowest step, so a thread does it beside the mounts.

use super::Step;
use crate::network::Policy;
use crate::sys::socket;
use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use std::os::fd::{AsFd, OwnedFd};

pub struct Namespace {
    handle: OwnedFd,
    /// Where the supervisor's relay listens.
    sockets: Vec<OwnedFd>,
}

impl Namespace {
    /// Moves the calling thread, and only that, into a new namespace.
    pub fn create(policy: &Policy) -> Result<Self> {
        let create = || -> std::io::Result<OwnedFd> {
            unshare(CloneFlags::CLONE_NEWNET)?;
            let probe = socket(
                AddressFamily::Inet,
                SockType::Datagram,
                SockFlag::SOCK_CLOEXEC,
                None,
            )?;
            socket::raise_loopback(probe.as_fd())?;
            socket::namespace_of(probe.as_fd())
        };
        let handle = create().map_err(|error| Step::Loopback.failed(error))?;
        let sockets = if policy.needs_relay() {
            crate::network::listen(policy)?
        } else {
            Vec::new()
        };
        Ok(Self { handle, sockets })
    }

    pub fn enter(self) -> Result<Vec<OwnedFd>> {
        setns(self.handle, CloneFlags::CLONE_NEWNET)
            .context("cannot enter the network namespace")?;
        Ok(self.sockets)
    }
}
