//! Starting, signalling and reaping processes.

use super::check;
use nix::sched::CloneFlags;
use nix::sys::signal::{SigHandler, Signal};
use nix::unistd::Pid;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Forks into new namespaces, and into a version 2 cgroup. The child runs `child` and exits.
///
/// The caller has one thread, so no lock can be held by a thread that the child lacks.
pub fn fork_into(
    namespaces: CloneFlags,
    cgroup: Option<BorrowedFd>,
    child: impl FnOnce(),
) -> io::Result<Pid> {
    const INTO_CGROUP: u64 = 0x2_0000_0000;
    let flags = namespaces.bits() as u64;
    let signal = libc::SIGCHLD as u64;
    let pid = check(match cgroup {
        // Container runtimes refuse clone3, so it is used only where it is needed.
        // SAFETY: without CLONE_VM the child has its own copy of memory, as after fork.
        None => unsafe { libc::syscall(libc::SYS_clone, flags | signal, 0, 0, 0, 0) },
        Some(cgroup) => {
            // SAFETY: the struct is all integers.
            let mut args: libc::clone_args = unsafe { std::mem::zeroed() };
            args.flags = flags | INTO_CGROUP;
            args.exit_signal = signal;
            args.cgroup = cgroup.as_raw_fd() as u64;
            // SAFETY: as above; `args` is live and its size is passed with it.
            unsafe { libc::syscall(libc::SYS_clone3, &args, size_of_val(&args)) }
        }
    })?;
    if pid == 0 {
        run_and_exit(child);
    }
    Ok(Pid::from_raw(pid as i32))
}

/// Whether `fork_into` can take a cgroup: a container's filter may refuse the call.
pub fn has_clone3() -> bool {
    // SAFETY: the kernel rejects a size of zero before it reads anything.
    let result = check(unsafe { libc::syscall(libc::SYS_clone3, 0usize, 0usize) });
    result.is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
}

/// Runs `child` in a process that borrows our memory, and returns once it has exec'd or exited.
///
/// The caller has one thread, so nothing else touches that memory meanwhile.
pub fn vfork(namespaces: CloneFlags, mut child: impl FnMut()) -> io::Result<Pid> {
    extern "C" fn enter(child: *mut libc::c_void) -> libc::c_int {
        // SAFETY: this is the pointer passed below, whose owner is suspended.
        run_and_exit(unsafe { &mut *child.cast::<&mut dyn FnMut()>() })
    }
    let mut child: &mut dyn FnMut() = &mut child;
    let mut stack = Box::<[u128]>::new_uninit_slice(6 << 10);
    let top = stack.as_mut_ptr_range().end.cast();
    let flags = namespaces.bits() | libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the stack is aligned, and CLONE_VFORK keeps it and `child` alive while they are in use.
    let pid = check(unsafe { libc::clone(enter, top, flags, (&raw mut child).cast()) })?;
    Ok(Pid::from_raw(pid as i32))
}

/// A child never returns, or unwinds, into its parent's code.
fn run_and_exit(child: impl FnOnce()) -> ! {
    let _ = catch_unwind(AssertUnwindSafe(child));
    // SAFETY: `_exit` takes an integer and runs no handlers.
    unsafe { libc::_exit(125) }
}

/// `waitpid` for any child, with the raw status, since `nix` cannot decode real-time signals.
pub fn wait_any(flags: i32) -> io::Result<Option<(Pid, i32)>> {
    let mut status = 0;
    // SAFETY: `status` is a live integer.
    let pid =
        check(unsafe { libc::waitpid(-1, &mut status, flags | libc::__WALL | libc::__WNOTHREAD) })?;
    Ok((pid != 0).then_some((Pid::from_raw(pid as i32), status)))
}

/// Signals the process behind an open /proc/PID folder, whatever has become of its number.
pub fn signal_process(folder: BorrowedFd, signal: Signal) -> io::Result<()> {
    // SAFETY: the call takes only integers; the siginfo pointer is null.
    check(unsafe {
        libc::syscall(
            libc::SYS_pidfd_send_signal,
            folder.as_raw_fd(),
            signal as i32,
            0usize,
            0,
        )
    })
    .map(drop)
}

/// With SIGCHLD ignored, the kernel would discard our children's statuses.
pub fn keep_child_statuses() -> io::Result<()> {
    // SAFETY: the default action runs no handler.
    unsafe { nix::sys::signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    Ok(())
}

pub fn close_others_on_exec() -> io::Result<()> {
    // SAFETY: marking descriptors closes none of them.
    check(unsafe {
        libc::syscall(
            libc::SYS_close_range,
            3,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    })
    .map(drop)
}

/// In a forked child: closes a descriptor whose owner is in a frame that the child never returns to.
pub fn close_inherited(fd: RawFd) -> io::Result<()> {
    // SAFETY: nothing uses or drops the descriptor again, as the caller promises.
    check(unsafe { libc::close(fd) }).map(drop)
}

/// As `close_inherited`, for every descriptor but those to keep.
pub fn close_all_but(keep: &mut [RawFd]) -> io::Result<()> {
    keep.sort_unstable();
    let mut first = 0;
    for end in keep.iter().map(|fd| *fd as u32).chain([u32::MAX]) {
        if first < end {
            // SAFETY: nothing uses or drops the closed descriptors again, as the caller promises.
            check(unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) })?;
        }
        first = end.saturating_add(1);
    }
    Ok(())
}

/// Opens /dev/null on any of 0, 1 and 2 that is closed, so that no later file takes its number.
pub fn fill_standard_descriptors() -> io::Result<()> {
    for fd in 0..3 {
        // SAFETY: F_GETFD only asks; the path is a C string, and the new descriptor stays open for good.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == -1 {
                check(libc::open(c"/dev/null".as_ptr(), libc::O_RDWR))?;
            }
        }
    }
    Ok(())
}

/// A second thread would otherwise map a heap of its own, which costs more than its work.
pub fn share_one_heap() {
    // SAFETY: the call takes only integers.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}
