//! Init: builds the sandbox, starts the command, and reaps. Its end ends everything.

use super::channel::{Order, Report, ToSupervisor};
use super::command::Command;
use super::network::Namespace;
use super::streams::InputFile;
use super::{Setup, identity, root, sources};
use crate::outcome::Usage;
use crate::plan::Identity;
use crate::plan::layout::HOSTNAME;
use crate::plan::paths::open_place;
use crate::sys::{mount::Mount, process, socket::MOST_DESCRIPTORS};
use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::time::TimeValLike;
use nix::unistd::{Pid, sethostname, setsid};
use std::os::fd::{AsFd, AsRawFd};

const ABANDONED: &str = "the launcher ended the run during start-up";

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
    let (input_file, mut command) = match setup.stand_ins {
        None => build_namespaces(setup, supervisor, taken)?,
        Some(_) => {
            prctl::set_child_subreaper(true).context("cannot adopt orphans")?;
            wait_for_id_maps(supervisor)?;
            let command = Command::prepare(setup, supervisor)?;
            supervisor.send(&Report::Built, &[])?;
            (None, command)
        }
    };
    identity::drop_privileges()?;
    prctl::set_dumpable(false).context("cannot shield init's memory")?;
    let Some((Order::Start { processes_counted }, cgroups)) = supervisor.receive()? else {
        bail!(ABANDONED);
    };
    (command.processes_counted, command.cgroups) = (processes_counted, cgroups);
    let children = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_CLOEXEC)
        .context("cannot watch for children")?;
    let pid = command.spawn(supervisor)?;
    // Kept, so that the terminal does not hang up when the command closes it.
    let terminal = command.terminal.take();
    drop(command);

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

fn build_namespaces<'a>(
    setup: &'a Setup,
    supervisor: &ToSupervisor,
    taken: Option<&[Mount]>,
) -> Result<(Option<InputFile>, Command<'a>)> {
    let plan = setup.plan;
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(128 << 10);
        let network = (!plan.host_network)
            .then(|| thread.spawn_scoped(scope, || Namespace::create(&plan.network)));
        let network = network
            .transpose()
            .context("cannot start a thread; is the caller at its process limit?")?;

        wait_for_id_maps(supervisor)?;
        let own;
        let mounts = match taken {
            Some(mounts) => mounts,
            None => {
                own = sources::take(setup.layout.sources.iter().chain(&setup.streams.input_file))?;
                &own
            }
        };
        if setup.enforcement.identity == Identity::Unused {
            identity::become_unused_user(plan.caller.inner_ids())?;
        }
        // After the switch of user, which clears it. If the supervisor is gone already, its channel says so.
        prctl::set_pdeathsig(Signal::SIGKILL).context("cannot tie init to the launcher")?;
        let input_file = mounts
            .get(setup.layout.sources.len())
            .map(InputFile::reopen)
            .transpose();
        let input_file =
            input_file.context("cannot pass the file on stdin read-only; pipe it in instead")?;
        let root = root::enter(plan, setup.layout, mounts)?;
        let command = Command::prepare(setup, supervisor)?;

        if let Some(thread) = network {
            sethostname(HOSTNAME).context("cannot set the host name")?;
            let sockets = thread
                .join()
                .map_err(|_| anyhow!("the network thread failed"))??
                .enter()?;
            for batch in sockets.chunks(MOST_DESCRIPTORS) {
                supervisor.send(
                    &Report::Sockets,
                    &batch.iter().map(AsFd::as_fd).collect::<Vec<_>>(),
                )?;
            }
        }
        let proc = open_place(&root, "proc".as_ref()).context("cannot open the new /proc")?;
        supervisor.send(&Report::Built, &[proc.as_fd(), root.as_fd()])?;
        Ok((input_file, command))
    })
}

fn wait_for_id_maps(supervisor: &ToSupervisor) -> Result<()> {
    ensure!(
        matches!(supervisor.receive()?, Some((Order::Build, _))),
        ABANDONED
    );
    Ok(())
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
