//! The system call filter: an allow-list as data, compiled to a search tree.

pub mod calls;
mod compile;
mod policy;
mod rule;
#[cfg(test)]
mod tests;

pub use calls::Arch;
pub use policy::{Needs, check_names};

use crate::profile::Syscalls;
use anyhow::{Context, Result};
use seccompiler::BpfProgram;
use std::os::fd::OwnedFd;

pub struct Filter {
    program: BpfProgram,
    notifies: bool,
}

impl Filter {
    pub fn new(needs: Needs, changes: &Syscalls) -> Result<Self> {
        let table = policy::table(Arch::NATIVE, needs, changes)?;
        Ok(Self {
            program: compile::compile(Arch::NATIVE, &table),
            notifies: needs.notifies(),
        })
    }

    /// Returns the listener, where the supervisor answers some calls.
    pub fn install(&self) -> Result<Option<OwnedFd>> {
        if self.notifies {
            let listener = crate::sys::seccomp::install_with_listener(&self.program).context(
                "cannot install the exec gate's filter, which takes Linux 5.19 or later and no seccomp supervisor around the launcher",
            )?;
            return Ok(Some(listener));
        }
        seccompiler::apply_filter(&self.program)
            .context("cannot install the system call filter")?;
        Ok(None)
    }
}
