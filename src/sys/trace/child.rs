//! The gate's two helper processes: the line parser and the approval program.

use crate::sys::{check, new_fd, signal_mask};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::{prctl, wait::waitpid};
use nix::unistd::{ForkResult, fork};
use seccompiler::sock_filter;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Budget {
    /// Processor time, so that a busy machine gives the same answer as an idle one.
    pub time: Duration,
    pub memory: u64,
}

/// Runs `work` in a copy of this process that can only compute, and returns what it produced.
/// The result is empty or cut short if it crashed or overran. Call it before any thread starts.
pub fn compute_confined(budget: Budget, work: impl FnOnce() -> Vec<u8>) -> io::Result<Vec<u8>> {
    let (mut reader, mut writer) = io::pipe()?;
    // SAFETY: the child takes no lock but the allocator's, which libc resets in a fork, and
    // leaves through `_exit`.
    match unsafe { fork() }? {
        ForkResult::Child => {
            let work = std::panic::AssertUnwindSafe(work);
            if confine(budget, &writer).is_ok()
                && let Ok(result) = std::panic::catch_unwind(work)
            {
                let _ = writer.write_all(&result);
            }
            // SAFETY: ends the process without running the parent's destructors.
            unsafe { libc::_exit(0) }
        }
        ForkResult::Parent { child } => {
            drop(writer);
            let mut result = Vec::new();
            let read = reader.by_ref().take(budget.memory).read_to_end(&mut result);
            drop(reader);
            // Fails only where the caller ignores SIGCHLD, and then nothing is left to collect.
            let _ = waitpid(child, None);
            read.map(|_| result)
        }
    }
}

fn confine(budget: Budget, output: &PipeWriter) -> io::Result<()> {
    // A crash must leave no core file.
    prctl::set_dumpable(false)?;
    // A lower limit that is already in force refuses this one, and serves as well.
    let _ = setrlimit(Resource::RLIMIT_DATA, budget.memory, budget.memory);
    // SAFETY: the default action runs no code in this process.
    unsafe { signal(Signal::SIGPROF, SigHandler::SigDfl) }?;
    signal_mask::unblock(Signal::SIGPROF)?;
    let span = |time: Duration| libc::timeval {
        tv_sec: time.as_secs() as _,
        tv_usec: time.subsec_micros().into(),
    };
    let timer = libc::itimerval {
        it_interval: span(Duration::ZERO),
        it_value: span(budget.time),
    };
    // SAFETY: `timer` is valid, and the old value is not asked for.
    check(unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_PROF, &timer, 0usize) })?;
    seccompiler::apply_filter(&compute_only(output.as_raw_fd())).map_err(io::Error::other)
}

/// A filter that allows memory management, hash seeds, exit, and writing to one descriptor.
fn compute_only(output: i32) -> Vec<sock_filter> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data};
    use std::mem::offset_of;
    #[cfg(target_arch = "x86_64")]
    const ARCHITECTURE: u32 = crate::sys::seccomp::AUDIT_ARCH_X86_64;
    #[cfg(target_arch = "aarch64")]
    const ARCHITECTURE: u32 = crate::sys::seccomp::AUDIT_ARCH_AARCH64;

    let step = |code: u32, k, jt, jf| {
        let code = code as u16;
        sock_filter { code, jt, jf, k }
    };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let allow = || step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);
    let refuse = || step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0, 0);
    let allow_if = |value| [step(BPF_JMP | BPF_JEQ, value, 0, 1), allow()];
    let require = |value| [step(BPF_JMP | BPF_JEQ, value, 1, 0), refuse()];

    let mut filter = vec![load(offset_of!(seccomp_data, arch))];
    filter.extend(require(ARCHITECTURE));
    filter.push(load(offset_of!(seccomp_data, nr)));
    for call in [
        libc::SYS_brk,
        libc::SYS_munmap,
        libc::SYS_mremap,
        libc::SYS_mprotect,
        libc::SYS_getrandom,
        libc::SYS_exit_group,
    ] {
        filter.extend(allow_if(call as u32));
    }
    // Without mmap no inherited file can be mapped; the allocator falls back on brk.
    filter.extend(require(libc::SYS_write as u32));
    filter.push(load(offset_of!(seccomp_data, args)));
    filter.extend(require(output as u32));
    filter.push(allow());
    filter
}

/// Starts a program with no signal blocked. The descriptor becomes readable when it ends.
pub fn spawn_watched(command: &mut Command) -> io::Result<(Child, OwnedFd)> {
    // SAFETY: changing the signal mask is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(signal_mask::set(SigSet::empty())?)) };
    let child = command.spawn()?;
    // SAFETY: the call returns a new descriptor or -1.
    let ended = unsafe { new_fd(libc::syscall(libc::SYS_pidfd_open, child.id(), 0)) }?;
    Ok((child, ended))
}
