//! Builds the sandbox around init, up to the point where the command can start.

use super::channel::{Order, Report, ToSupervisor};
use super::command::{Command, Surroundings};
use super::streams::InputFile;
use super::{Setup, identity, network, root, sources};
use crate::plan::Identity;
use crate::plan::paths::open_place;
use crate::sys::mount::Mount;
use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc;

const ABANDONED: &str = "the launcher ended the run during start-up";

pub struct Built<'a> {
    pub command: Command<'a>,
    pub surroundings: Surroundings<'a>,
    pub input_file: Option<InputFile>,
}

struct View<'a> {
    surroundings: Surroundings<'a>,
    input_file: Option<InputFile>,
    root: Mount,
    proc: OwnedFd,
}

pub fn without_namespaces<'a>(setup: &'a Setup, supervisor: &ToSupervisor) -> Result<Built<'a>> {
    prctl::set_child_subreaper(true).context("cannot adopt orphans")?;
    wait_for_id_maps(supervisor)?;
    let surroundings = Surroundings::prepare(setup, supervisor)?;
    let command = give_up_privileges(setup, supervisor)?;
    supervisor.send(&Report::Built, &[])?;
    Ok(Built {
        command,
        surroundings,
        input_file: None,
    })
}

/// The two slow halves run at once. Credentials, a filter and a network namespace belong to one
/// thread, so init's own takes those on while a second, still privileged, builds the shared root.
pub fn with_namespaces<'a>(
    setup: &'a Setup,
    supervisor: &ToSupervisor,
    taken: Option<&[Mount]>,
) -> Result<Built<'a>> {
    let (mapped, when_mapped) = mpsc::sync_channel(1);
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size(256 << 10);
        let builder = builder
            .spawn_scoped(scope, move || build_view(setup, supervisor, taken, mapped))
            .context("cannot start a thread; is the caller at its process limit?")?;
        let command = network::isolate(setup.plan, supervisor).and_then(|()| {
            when_mapped.recv()?;
            take_identity(setup)?;
            // After the switch of user, which clears it. If the supervisor has gone, its channel says so.
            prctl::set_pdeathsig(Signal::SIGKILL).context("cannot tie init to the launcher")?;
            give_up_privileges(setup, supervisor)
        });
        let View {
            surroundings,
            input_file,
            root,
            proc,
        } = builder
            .join()
            .map_err(|_| anyhow!("the root could not be built"))??;
        let command = command?;
        supervisor.send(&Report::Built, &[proc.as_fd(), root.as_fd()])?;
        Ok(Built {
            command,
            surroundings,
            input_file,
        })
    })
}

fn build_view<'a>(
    setup: &'a Setup,
    supervisor: &ToSupervisor,
    taken: Option<&[Mount]>,
    mapped: mpsc::SyncSender<()>,
) -> Result<View<'a>> {
    wait_for_id_maps(supervisor)?;
    mapped.send(())?;
    let own;
    let mounts = match taken {
        Some(mounts) => mounts,
        None => {
            own = sources::take(setup.layout.sources.iter().chain(&setup.streams.input_file))?;
            &own
        }
    };
    take_identity(setup)?;
    let input_file = mounts
        .get(setup.layout.sources.len())
        .map(InputFile::reopen)
        .transpose();
    let input_file =
        input_file.context("cannot pass the file on stdin read-only; pipe it in instead")?;
    let root = root::enter(setup.plan, setup.layout, mounts)?;
    Ok(View {
        surroundings: Surroundings::prepare(setup, supervisor)?,
        input_file,
        proc: open_place(&root, "proc".as_ref()).context("cannot open the new /proc")?,
        root,
    })
}

fn wait_for_id_maps(supervisor: &ToSupervisor) -> Result<()> {
    ensure!(
        matches!(supervisor.receive()?, Some((Order::Build, _))),
        ABANDONED
    );
    Ok(())
}

fn take_identity(setup: &Setup) -> Result<()> {
    match setup.enforcement.identity {
        Identity::Unused => identity::become_unused_user(setup.plan.caller.inner_ids()),
        Identity::Caller | Identity::PowerlessRoot => Ok(()),
    }
}

fn give_up_privileges<'a>(setup: &'a Setup, supervisor: &ToSupervisor) -> Result<Command<'a>> {
    identity::drop_privileges()?;
    let mut command = Command::prepare(setup, supervisor)?;
    let Some((Order::Start { processes_counted }, cgroups)) = supervisor.receive()? else {
        bail!(ABANDONED)
    };
    (command.processes_counted, command.cgroups) = (processes_counted, cgroups);
    Ok(command)
}
