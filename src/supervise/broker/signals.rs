//! Calls that name a process: allowed only for processes of the run.

use crate::sys::notify::{Answer, Call};
use crate::tree::Tree;
use nix::errno::Errno;
use nix::unistd::Pid;
use std::io;
use syscalls::Sysno;

/// `None` for a call of another kind.
pub fn decide(call: &Call, tree: &Tree, init: Pid) -> Option<io::Result<Answer>> {
    const IOPRIO_WHO_PROCESS: i32 = 1;
    let int = |argument: usize| call.args[argument] as i32;
    let target = match Sysno::new(call.number as usize)? {
        Sysno::kill if int(0) <= 0 => return Some(signal_group(call, int(0), int(1), tree, init)),
        Sysno::kill
        | Sysno::tkill
        | Sysno::tgkill
        | Sysno::rt_sigqueueinfo
        | Sysno::rt_tgsigqueueinfo => int(0),
        Sysno::prlimit64
        | Sysno::sched_setaffinity
        | Sysno::sched_setparam
        | Sysno::sched_setscheduler
        | Sysno::sched_setattr => int(0),
        Sysno::setpriority if int(0) == libc::PRIO_PROCESS as i32 => int(1),
        Sysno::ioprio_set if int(0) == IOPRIO_WHO_PROCESS => int(1),
        Sysno::fcntl if int(2) >= 0 => int(2),
        Sysno::setpriority | Sysno::ioprio_set | Sysno::fcntl => {
            return Some(Err(Errno::EPERM.into()));
        }
        _ => return None,
    };
    let pid = Pid::from_raw(target);
    Some(match target == 0 || tree.contains(pid) {
        true => Ok(Answer::Continue),
        false if tree.process(pid).is_some() => Err(Errno::EPERM.into()),
        false => Err(Errno::ESRCH.into()),
    })
}

/// Sent from here, since the caller could join init's group between a check and the call.
fn signal_group(
    call: &Call,
    target: i32,
    signal: i32,
    tree: &Tree,
    init: Pid,
) -> io::Result<Answer> {
    let group = match target {
        -1 => return Err(Errno::EPERM.into()),
        0 => tree.process(call.thread).ok_or(Errno::ESRCH)?.group,
        _ => Pid::from_raw(target.saturating_neg()),
    };
    // A group lies within one session, and the run shares no session with the host.
    if group == init || !tree.members()?.iter().any(|process| process.group == group) {
        return Err(Errno::ESRCH.into());
    }
    let signal = (signal != 0)
        .then(|| nix::sys::signal::Signal::try_from(signal))
        .transpose()?;
    nix::sys::signal::killpg(group, signal)?;
    Ok(Answer::Return(0))
}
