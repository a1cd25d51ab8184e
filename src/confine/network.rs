//! The network and IPC namespaces, which are slow to make and so are not part of the fork.

use super::Step;
use super::channel::{Report, ToSupervisor};
use crate::plan::Plan;
use crate::plan::layout::HOSTNAME;
use crate::sys::socket::{self, MOST_DESCRIPTORS};
use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use std::os::fd::AsFd;

/// Moves the calling thread, and only that.
pub fn isolate(plan: &Plan, supervisor: &ToSupervisor) -> Result<()> {
    let create = || -> std::io::Result<()> {
        if plan.host_network {
            return Ok(unshare(CloneFlags::CLONE_NEWIPC)?);
        }
        unshare(CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWNET)?;
        let any = socket(
            AddressFamily::Inet,
            SockType::Datagram,
            SockFlag::SOCK_CLOEXEC,
            None,
        )?;
        socket::raise_loopback(any.as_fd())
    };
    create().map_err(|error| Step::Loopback.failed(error))?;
    if !plan.host_network {
        nix::unistd::sethostname(HOSTNAME).context("cannot set the host name")?;
    }
    if plan.network.needs_relay() {
        for batch in crate::network::listen(&plan.network)?.chunks(MOST_DESCRIPTORS) {
            supervisor.send(
                &Report::Sockets,
                &batch.iter().map(AsFd::as_fd).collect::<Vec<_>>(),
            )?;
        }
    }
    Ok(())
}
