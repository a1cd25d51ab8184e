//! Init: builds the sandbox, starts the command, and reaps. Its end ends everything.

use super::Setup;
use super::build::{self, Built};
use super::channel::{Order, Report, ToSupervisor};
use super::command::Surroundings;
use super::streams::InputFile;
use crate::outcome::Usage;
use crate::sys::{mount::Mount, process, signal_mask};
use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::time::TimeValLike;
use nix::unistd::{Pid, setsid};
use std::os::fd::{AsFd, AsRawFd};

/// `taken` holds the sources, where the supervisor has taken them.
pub fn run(setup: &Setup, supervisor: &ToSupervisor, taken: Option<&[Mount]>) {
    let report = supervise_command(setup, supervisor, taken).unwrap_or_else(|error| {
        kill_and_reap(setup);
        Report::of(&error)
    });
    if let Some(stand_ins) = setup.stand_ins {
        stand_ins.remove();
    }
    // Nobody is left to tell if this fails, and the supervisor notices the silence.
    let _ = supervisor.send(&report, &[]);
}

fn supervise_command(
    setup: &Setup,
    supervisor: &ToSupervisor,
    taken: Option<&[Mount]>,
) -> Result<Report> {
    // Out of the caller's session: no access to its terminal, and none of its group's signals.
    setsid().context("cannot start a session")?;
    let Built {
        command,
        surroundings,
        input_file,
    } = match setup.stand_ins {
        None => build::with_namespaces(setup, supervisor, taken)?,
        Some(_) => build::without_namespaces(setup, supervisor)?,
    };
    let children = signal_mask::block(Signal::SIGCHLD)
        .and_then(|()| SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_CLOEXEC))
        .context("cannot watch for children")?;
    // The terminal is kept, so that it does not hang up when the command closes it.
    let Surroundings { walls, terminal } = surroundings;
    let pid = command.spawn(walls, terminal.as_ref(), supervisor)?;

    // A pipe that init kept open would keep its reader or writer waiting.
    let mut keep = vec![supervisor.as_fd().as_raw_fd(), children.as_raw_fd()];
    keep.extend(input_file.iter().flat_map(InputFile::descriptors));
    keep.extend(terminal.iter().map(AsRawFd::as_raw_fd));
    process::close_all_but(&mut keep).context("cannot close inherited descriptors")?;

    let status = wait_for(pid, supervisor, &children)?;
    let leftovers = kill_and_reap(setup);
    input_file
        .map(|file| file.hand_back())
        .transpose()
        .context("cannot move stdin past what was read")?;
    let used = getrusage(UsageWho::RUSAGE_CHILDREN).context("cannot read the command's usage")?;
    let usage = Usage {
        cpu_ms: (used.user_time() + used.system_time()).num_milliseconds() as u64,
        peak_memory_bytes: used.max_rss() as u64 * 1024,
    };
    Ok(Report::Ended {
        status,
        usage,
        leftovers,
    })
}

/// Returns the command's wait status.
fn wait_for(command: Pid, supervisor: &ToSupervisor, children: &SignalFd) -> Result<i32> {
    loop {
        let mut watched =
            [supervisor.as_fd(), children.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut watched, PollTimeout::NONE) {
            Err(nix::errno::Errno::EINTR) => continue,
            result => result.context("cannot wait for the command")?,
        };
        if watched[1].any() == Some(true) {
            children.read_signal()?;
            while let Some((pid, status)) = process::wait_any(libc::WNOHANG | libc::WUNTRACED)? {
                match (pid == command, libc::WIFSTOPPED(status)) {
                    (true, false) => return Ok(status),
                    (true, true) => supervisor.send(&Report::Stopped(pid.as_raw()), &[])?,
                    (false, _) => {}
                }
            }
        } else if let Some((Order::Signal(number), _)) = supervisor.receive()? {
            // The whole group, as a terminal does: a shell would otherwise sit on the signal.
            let signal = Signal::try_from(number)?;
            let _ = killpg(command, signal).or_else(|_| kill(command, signal));
        } else {
            return Ok(libc::SIGKILL);
        }
    }
}

/// Returns how many processes were left.
fn kill_and_reap(setup: &Setup) -> u64 {
    if setup.stand_ins.is_some() {
        return crate::tree::end_descendants();
    }
    assert_eq!(
        Pid::this().as_raw(),
        1,
        "only init may signal every process"
    );
    // In a pid namespace this reaches every other process at once. Waiting ends when there is no child.
    let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
    std::iter::from_fn(|| process::wait_any(0).ok()).count() as u64
}
