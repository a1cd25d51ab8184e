//! The supervisor's hold on init.

use super::launch::Ends;
use crate::confine::channel::{Report, ToInit};
use crate::scratch::StandIns;
use crate::sys::process;
use crate::tree;
use anyhow::{Result, bail};
use nix::unistd::Pid;
use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

/// Dropping it ends every process inside.
pub struct Init {
    pub pid: Pid,
    pub channel: ToInit,
    pub stand_ins: Option<StandIns>,
    /// Set once init has said that every other process is dead.
    pub has_finished: Cell<bool>,
    pub must_be_reaped: bool,
}

impl Init {
    /// For a sandbox with no job, whose command's process confines itself and exits.
    pub fn wait_until_ended(&self) -> Result<()> {
        loop {
            match self.channel.receive()? {
                Some((Report::Listener, _)) => {}
                Some((Report::Ended { .. }, _)) => break,
                Some((Report::Failed(message), _)) => bail!(message),
                _ => bail!("the sandbox's first process was killed during start-up"),
            }
        }
        self.has_finished.set(true);
        Ok(())
    }

    pub fn wait_until_built(&self, ends: &mut Ends) -> Result<Vec<OwnedFd>> {
        loop {
            match self.channel.receive()? {
                Some((Report::Built, handles)) => return Ok(handles),
                Some((Report::Sockets, sockets)) => ends.sockets.extend(sockets),
                Some((Report::Listener, mut listener)) => ends.listener = listener.pop(),
                Some((Report::Terminal, mut master)) => ends.terminal = master.pop(),
                Some((Report::Refused(refusal), _)) => return Err(refusal.into()),
                Some((Report::Failed(message), _)) => bail!(message),
                _ => bail!("the sandbox's first process was killed during start-up"),
            }
        }
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        // Tearing namespaces down takes a while, which the caller need not wait for.
        if self.has_finished.get() && !self.must_be_reaped {
            return;
        }
        let _ = nix::sys::socket::shutdown(
            self.channel.as_fd().as_raw_fd(),
            nix::sys::socket::Shutdown::Both,
        );
        if self.stand_ins.is_none() || !self.has_finished.get() {
            let _ = nix::sys::signal::kill(self.pid, nix::sys::signal::SIGKILL);
        }
        // Any child: init cannot end before the gate's tracees are collected.
        while process::wait_any(0).is_ok_and(|ended| ended.is_none_or(|(pid, _)| pid != self.pid)) {
        }
        if let Some(stand_ins) = self.stand_ins.as_ref().filter(|_| !self.has_finished.get()) {
            tree::end_descendants();
            stand_ins.remove();
        }
    }
}
