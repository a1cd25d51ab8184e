//! Without namespaces: answers the system calls that Landlock leaves open.
//!
//! A call whose arguments are all in registers is checked and let through. One that points into
//! the caller's memory is made here instead, on what was checked, since that memory can change.

mod caller;
mod metadata;
mod shared_memory;
mod signals;

use crate::plan::{Access, Plan};
use crate::scratch::StandIns;
use crate::sys::notify::{Answer, Call, Listener};
use crate::tree::Tree;
use anyhow::{Context, Result};
use caller::Caller;
use caps::CapSet;
use nix::errno::Errno;
use nix::unistd::Pid;
use std::io;
use std::path::PathBuf;

pub struct Broker<'a> {
    writable: Vec<PathBuf>,
    shared_memory: PathBuf,
    tree: &'a Tree,
    init: Pid,
    is_root: bool,
}

impl<'a> Broker<'a> {
    pub fn new(plan: &Plan, stand_ins: &StandIns, tree: &'a Tree, init: Pid) -> Self {
        let granted = plan
            .view
            .grants
            .iter()
            .filter(|(_, grant)| grant.access == Access::Write)
            .map(|(path, _)| path);
        let shared_memory = stand_ins.run.join("shm");
        let writable = granted
            .chain([&stand_ins.home, &stand_ins.tmp, &shared_memory])
            .cloned()
            .collect();
        Self {
            writable,
            shared_memory,
            tree,
            init,
            is_root: plan.caller.is_root(),
        }
    }

    pub fn answer(&self, listener: &Listener, call: Call) -> Result<()> {
        // The launcher must do no more for the command than the command's own credentials could.
        let held = self
            .is_root
            .then(|| caps::read(None, CapSet::Effective))
            .transpose()?;
        if held.is_some() {
            caps::clear(None, CapSet::Effective)?;
        }
        let decided = self.decide(&Caller { call, listener });
        if let Some(held) = held {
            caps::set(None, CapSet::Effective, &held)?;
        }
        let failure = |error: io::Error| {
            Some(Answer::Fail(
                error.raw_os_error().map_or(Errno::EINVAL, Errno::from_raw),
            ))
        };
        if let Some(answer) = decided.unwrap_or_else(failure) {
            listener
                .answer(&call, answer)
                .context("cannot answer the command's system call")?;
        }
        Ok(())
    }

    /// `None` where the call has been answered already.
    fn decide(&self, caller: &Caller) -> io::Result<Option<Answer>> {
        if let Some(request) = metadata::Request::read(caller)? {
            return request
                .carry_out(caller, &self.writable)
                .map(|()| Some(Answer::Return(0)));
        }
        match signals::decide(&caller.call, self.tree, self.init) {
            Some(answer) => answer.map(Some),
            None => shared_memory::decide(caller, &self.shared_memory),
        }
    }
}
