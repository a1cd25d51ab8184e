//! The calling thread's signal mask. `nix`'s own methods for it report every failure as success.

use nix::sys::signal::{SigSet, SigmaskHow, sigprocmask};

pub fn set(signals: impl Into<SigSet>) -> nix::Result<()> {
    sigprocmask(SigmaskHow::SIG_SETMASK, Some(&signals.into()), None)
}

pub fn block(signals: impl Into<SigSet>) -> nix::Result<()> {
    sigprocmask(SigmaskHow::SIG_BLOCK, Some(&signals.into()), None)
}

pub fn unblock(signals: impl Into<SigSet>) -> nix::Result<()> {
    sigprocmask(SigmaskHow::SIG_UNBLOCK, Some(&signals.into()), None)
}
