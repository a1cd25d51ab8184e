//! How a run ended. Every field comes from the launcher, never from the command's output.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Exited,
    Signaled,
    Denied,
    NeedsApproval,
    NotFound,
    TimedOut,
    OutOfMemory,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Ending {
    pub status: Status,
    pub exit_code: u8,
}

impl Ending {
    pub const TIMED_OUT: Self = Self::new(Status::TimedOut, 124);
    pub const ERROR: Self = Self::new(Status::Error, 125);
    pub const DENIED: Self = Self::new(Status::Denied, 126);
    pub const NEEDS_APPROVAL: Self = Self::new(Status::NeedsApproval, 126);
    pub const NOT_FOUND: Self = Self::new(Status::NotFound, 127);
    pub const OUT_OF_MEMORY: Self = Self::new(Status::OutOfMemory, 128 + libc::SIGKILL as u8);

    const fn new(status: Status, exit_code: u8) -> Self {
        Self { status, exit_code }
    }

    pub fn from_wait_status(status: i32) -> Self {
        if libc::WIFSIGNALED(status) {
            Self::signaled(libc::WTERMSIG(status))
        } else {
            Self::new(Status::Exited, libc::WEXITSTATUS(status) as u8)
        }
    }

    pub fn signaled(signal: i32) -> Self {
        Self::new(Status::Signaled, 128 + signal as u8)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DenialKind {
    /// A deny rule, or `default = "deny"`.
    Command,
    /// An ask rule that nobody agreed to.
    Approval,
    /// Shell syntax under `shell = false`.
    Shell,
    Network,
    Limit,
}

/// One thing that the launcher refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Denial {
    pub kind: DenialKind,
    /// What was refused: a command, a `host:port`, a resource.
    pub subject: String,
    /// The rule, key or option that decided.
    pub rule: String,
    /// Why, and what can be done instead.
    pub reason: String,
}

impl std::fmt::Display for Denial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            subject,
            rule,
            reason,
            ..
        } = self;
        match self.kind {
            DenialKind::Limit => write!(f, "{subject} limit reached ({rule}): {reason}"),
            DenialKind::Approval => write!(f, "`{subject}` needs approval ({rule}): {reason}"),
            _ => write!(f, "refused `{subject}` ({rule}): {reason}"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_ms: u64,
    pub peak_memory_bytes: u64,
}
