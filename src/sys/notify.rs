//! The supervisor's end of seccomp user notification (`seccomp_unotify(2)`).

use super::check;
use nix::{errno::Errno, unistd::Pid};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

pub struct Listener(OwnedFd);

/// A system call that waits for an answer. Once received, only SIGKILL interrupts the wait.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub id: u64,
    /// The calling thread, numbered as the supervisor sees it.
    pub thread: Pid,
    pub number: i64,
    pub args: [u64; 6],
}

#[derive(Clone, Copy, Debug)]
pub enum Answer {
    /// Let the kernel run the call. Memory that its arguments point to may have changed by then.
    Continue,
    Return(i64),
    Fail(Errno),
}

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        // Hands the processor straight over, from Linux 6.6. Without it calls are only slower.
        // SAFETY: this request takes its flags by value.
        unsafe {
            libc::ioctl(
                fd.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
                SYNC_WAKE_UP,
            )
        };
        Self(fd)
    }

    /// Call it when the listener is readable. `None` if the caller has since gone.
    pub fn receive(&self) -> io::Result<Option<Call>> {
        // SAFETY: the struct is all integers, and the kernel requires it zeroed.
        let mut raw: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: `raw` is the struct that this request fills.
        let result =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut raw) };
        Ok(unless_gone(check(result))?.then(|| Call {
            id: raw.id,
            thread: Pid::from_raw(raw.pid as i32),
            number: raw.data.nr.into(),
            args: raw.data.args,
        }))
    }

    /// Whether the thread still waits, so that its number cannot have been reused.
    pub fn is_waiting(&self, call: &Call) -> bool {
        // SAFETY: this request reads one `u64`.
        unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ID_VALID,
                &call.id,
            ) == 0
        }
    }

    /// Returns whether the thread was still there to be answered.
    pub fn answer(&self, call: &Call, answer: Answer) -> io::Result<bool> {
        let (val, error, flags) = match answer {
            Answer::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Return(value) => (value, 0, 0),
            Answer::Fail(errno) => (0, -(errno as i32), 0),
        };
        let id = call.id;
        let mut raw = libc::seccomp_notif_resp {
            id,
            val,
            error,
            flags,
        };
        // SAFETY: `raw` is the struct that this request reads.
        let result =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut raw) };
        unless_gone(check(result))
    }

    /// Answers with a new descriptor in the caller for `file`.
    pub fn answer_with_file(
        &self,
        call: &Call,
        file: BorrowedFd,
        close_on_exec: bool,
    ) -> io::Result<bool> {
        let request = libc::seccomp_notif_addfd {
            id: call.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if close_on_exec {
                libc::O_CLOEXEC as u32
            } else {
                0
            },
        };
        // SAFETY: `request` is the struct that this request reads.
        unless_gone(check(unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ADDFD,
                &request,
            )
        }))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn unless_gone(result: io::Result<i64>) -> io::Result<bool> {
    match result {
        Err(error) if error.raw_os_error() == Some(libc::ENOENT) => Ok(false),
        other => other.map(|_| true),
    }
}
