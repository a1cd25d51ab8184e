//! Runs inside: builds the sandbox around the command, starts it, and reaps.
#![forbid(unsafe_code)]

mod build;
pub mod channel;
mod command;
mod identity;
pub mod init;
mod landlock;
mod mount_point;
mod network;
mod root;
pub mod seccomp;
pub mod sources;
pub mod streams;

use crate::job::Job;
use crate::plan::{Enforcement, Plan, layout::Layout};
use crate::scratch::StandIns;
use serde::{Deserialize, Serialize};
use std::io;

/// Everything that init needs, which it gets by being forked.
pub struct Setup<'a> {
    pub plan: &'a Plan,
    pub enforcement: &'a Enforcement,
    pub layout: &'a Layout,
    /// `None` builds the whole sandbox and runs nothing in it.
    pub job: Option<&'a Job>,
    pub gate: bool,
    pub streams: &'a streams::Streams,
    /// Without namespaces: the folders that stand in for the private mounts.
    pub stand_ins: Option<&'a StandIns>,
}

impl Setup<'_> {
    fn working_directory(&self) -> &std::path::Path {
        self.plan.working_directory(
            self.stand_ins
                .map_or(&self.plan.home, |folders| &folders.home),
        )
    }
}

/// The steps at which a host turns namespaces down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Create,
    MapIds,
    Loopback,
    Mount,
    Proc,
    IdMappedMount,
}

/// The host's policy, and not a fault, stopped a step. Another way of enforcing the plan may work.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub step: Step,
    pub errno: i32,
}

impl Step {
    /// Turns the errors that mean "not on this host" into a `Refusal`.
    pub fn failed(self, error: impl Into<io::Error>) -> anyhow::Error {
        let error = error.into();
        let unsupported = matches!(
            self,
            Self::Create | Self::MapIds | Self::Loopback | Self::IdMappedMount
        );
        match error.raw_os_error() {
            Some(errno @ (libc::EPERM | libc::EACCES | libc::ENOSYS)) => {
                Refusal { step: self, errno }.into()
            }
            Some(errno @ (libc::EINVAL | libc::ENOSPC | libc::EROFS | libc::EOPNOTSUPP))
                if unsupported =>
            {
                Refusal { step: self, errno }.into()
            }
            _ => anyhow::Error::new(error).context(format!("cannot {}", self.action())),
        }
    }

    fn action(self) -> &'static str {
        match self {
            Self::Create => "create namespaces",
            Self::MapIds => "map ids in a user namespace",
            Self::Loopback => "set up a network namespace",
            Self::Mount => "mount inside a user namespace",
            Self::Proc => "mount a new /proc",
            Self::IdMappedMount => "make an id-mapped mount",
        }
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "cannot {}: {}",
            self.step.action(),
            io::Error::from_raw_os_error(self.errno)
        )
    }
}

impl std::error::Error for Refusal {}
