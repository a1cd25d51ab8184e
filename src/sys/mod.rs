//! Thin wrappers over the kernel: the only unsafe code.

pub mod credentials;
pub mod glob;
pub mod mount;
pub mod net;
pub mod notify;
pub mod process;
pub mod seccomp;
pub mod signal_mask;
pub mod socket;
pub mod terminal;
pub mod trace;
pub mod xattr;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

/// How many symbolic links the kernel follows in one path.
pub const MOST_LINKS: usize = 40;

/// Turns the C convention of -1 and `errno` into a `Result`.
fn check(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Takes the descriptor that a system call has just returned.
///
/// # Safety
/// `result` is -1, or an open descriptor that nothing else owns.
pub unsafe fn new_fd(result: impl Into<i64>) -> io::Result<OwnedFd> {
    let fd = check(result)?;
    // SAFETY: the caller promises that the descriptor is open and unowned.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}
