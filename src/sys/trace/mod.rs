//! What the gate needs of ptrace and of other processes.

mod child;

pub use child::{Budget, compute_confined, spawn_watched};

use super::check;
use nix::unistd::Pid;
use std::io;

/// What has happened to a traced thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Stopped with a new program loaded, before its first instruction.
    Exec,
    /// Stopped for any other cause. `signal` is 0, or one that it must still receive.
    Stopped {
        signal: i32,
    },
    Ended,
    /// No tracee has this number: a thread that execs takes its process's.
    Unknown,
}

/// Never blocks. `nix` cannot be used here, since it has no names for real-time signals.
pub fn next_event(thread: Pid) -> io::Result<Option<Event>> {
    let mut status = 0;
    // SAFETY: `status` is a valid place for the result.
    let found =
        unsafe { libc::waitpid(thread.as_raw(), &mut status, libc::WNOHANG | libc::__WALL) };
    Ok(Some(match check(found) {
        Ok(0) => return Ok(None),
        Err(error) if error.raw_os_error() == Some(libc::ECHILD) => Event::Unknown,
        Err(error) => return Err(error),
        Ok(_) if !libc::WIFSTOPPED(status) => Event::Ended,
        Ok(_) => match status >> 16 {
            libc::PTRACE_EVENT_EXEC => Event::Exec,
            0 => Event::Stopped {
                signal: libc::WSTOPSIG(status),
            },
            _ => Event::Stopped { signal: 0 },
        },
    }))
}

/// Lets a stopped thread go. False if it was killed meanwhile, and so has still to be waited for.
pub fn detach(thread: Pid, signal: i32) -> bool {
    let signal = libc::c_long::from(signal);
    // SAFETY: this request takes the signal by value and touches no memory.
    unsafe { libc::ptrace(libc::PTRACE_DETACH, thread.as_raw(), 0usize, signal) == 0 }
}

/// Whether the thread's number is also its process's.
pub fn is_main_thread(thread: Pid) -> bool {
    // SAFETY: takes integers only, and signal 0 delivers nothing.
    unsafe { libc::syscall(libc::SYS_tgkill, thread.as_raw(), thread.as_raw(), 0) == 0 }
}
