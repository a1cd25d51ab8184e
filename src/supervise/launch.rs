//! Forks init, and sees the sandbox built, in the strongest way that this host allows.

use super::init::Init;
use super::limits::cgroup::{Controller, Groups};
use super::refusal;
use super::stdio::{Outputs, Stdio};
use crate::confine::channel::{self, Order};
use crate::confine::{self, Refusal, Setup, Step, sources};
use crate::job::Job;
use crate::plan::layout::Layout;
use crate::plan::{Enforcement, Identity, Ids, Isolation, Plan, UNUSED_HOST_ID};
use crate::scratch::StandIns;
use crate::sys::{process, seccomp::landlock_abi};
use crate::tree::Tree;
use anyhow::{Context, Result, anyhow};
use nix::sched::CloneFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;
use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;

/// Init adds the network and IPC namespaces itself.
const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWUSER
    .union(CloneFlags::CLONE_NEWNS)
    .union(CloneFlags::CLONE_NEWPID)
    .union(CloneFlags::CLONE_NEWUTS)
    .union(CloneFlags::CLONE_NEWCGROUP);

pub struct Launch<'a> {
    pub plan: &'a Plan,
    pub job: Option<&'a Job>,
    pub gate: bool,
    /// `None` takes the first that works.
    pub isolation: Option<Isolation>,
    pub stdio: &'a Stdio,
}

/// Dropping it ends the sandbox. Its fields go in order: the cgroups once they are empty.
pub struct Sandbox {
    pub init: Init,
    pub groups: Groups,
    pub enforcement: Enforcement,
    pub tree: Tree,
    /// The scratch space: a mount with a size, a folder on disk, or with `--state` both.
    pub scratch_mount: Option<OwnedFd>,
    pub scratch_folder: Option<PathBuf>,
    /// Why a stronger way was not taken.
    pub passed_over: Option<Refusal>,
}

/// What the sandbox hands over for relaying.
#[derive(Default)]
pub struct Ends {
    pub outputs: Outputs,
    pub terminal: Option<OwnedFd>,
    pub listener: Option<OwnedFd>,
    pub sockets: Vec<OwnedFd>,
}

impl Launch<'_> {
    /// `meanwhile` is work for the time that init takes, and is called once for each way that is tried.
    pub fn start(&self, mut meanwhile: impl FnMut() -> Result<()>) -> Result<(Sandbox, Ends)> {
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)
            .context("cannot raise the limit on open files")?;
        let landlock = landlock_abi().context("cannot ask the kernel about Landlock")?;
        let unchanged = if self.plan.caller.is_root() {
            Identity::PowerlessRoot
        } else {
            Identity::Caller
        };
        let mut attempt = |isolation, identity, passed_over| {
            self.attempt(
                Enforcement::new(self.plan, isolation, identity, landlock)?,
                passed_over,
                &mut meanwhile,
            )
        };
        let refused = |error: &anyhow::Error| error.downcast_ref::<Refusal>().copied();
        if self.isolation == Some(Isolation::Landlock) {
            return attempt(Isolation::Landlock, unchanged, None);
        }

        let first = if self.plan.caller.is_root() {
            Identity::Unused
        } else {
            unchanged
        };
        let mut result = attempt(Isolation::Namespaces, first, None);
        if let Some(refusal) = result.as_ref().err().and_then(refused)
            && first == Identity::Unused
            && matches!(
                refusal.step,
                Step::Mount | Step::MapIds | Step::IdMappedMount
            )
        {
            // Finding root's own files takes a walk, which is wasted where there are no namespaces.
            result = process::vfork(CloneFlags::CLONE_NEWUSER, || ())
                .map_err(|error| Step::Create.failed(error))
                .and_then(|probe| Ok(nix::sys::wait::waitpid(probe, None)?))
                .and_then(|_| attempt(Isolation::Namespaces, unchanged, Some(refusal)));
        }
        let Some(refusal) = result.as_ref().err().and_then(refused) else {
            return result;
        };
        let diagnosis = || refusal::diagnose(refusal);
        match self.isolation {
            None => attempt(Isolation::Landlock, unchanged, Some(refusal)).with_context(|| {
                format!("namespaces are refused here, because {}", diagnosis().cause)
            }),
            Some(_) => Err(refusal).with_context(|| {
                let refusal::Diagnosis { cause, fix } = diagnosis();
                format!("namespaces are refused here, because {cause} (to fix that, {fix})")
            }),
        }
    }

    fn attempt(
        &self,
        enforcement: Enforcement,
        passed_over: Option<Refusal>,
        meanwhile: &mut dyn FnMut() -> Result<()>,
    ) -> Result<(Sandbox, Ends)> {
        let plan = self.plan;
        let layout =
            Layout::new(plan, &enforcement).context("cannot look at the state or draft folder")?;
        let (streams, outputs) = self.stdio.connect(&enforcement)?;
        let all_sources = || layout.sources.iter().chain(&streams.input_file);
        let taken = (enforcement.identity == Identity::Unused)
            .then(|| sources::take(all_sources()))
            .transpose()?;
        let mut groups = Groups::before_fork(&plan.limits);
        let (channel, inside) = channel::pair()?;
        let stand_ins = (!enforcement.has_namespaces())
            .then(|| StandIns::create(plan))
            .transpose()?;
        let setup = Setup {
            plan,
            enforcement: &enforcement,
            layout: &layout,
            job: self.job,
            gate: self.gate,
            streams: &streams,
            stand_ins: stand_ins.as_ref(),
        };
        let namespaces = if enforcement.has_namespaces() {
            NAMESPACES
        } else {
            CloneFlags::empty()
        };
        let forked =
            process::fork_into(namespaces, groups.unified.as_ref().map(AsFd::as_fd), || {
                // Init must see the end of the channel when the supervisor dies.
                if process::close_inherited(channel.as_fd().as_raw_fd()).is_ok() {
                    confine::init::run(&setup, &inside, taken.as_deref());
                }
            });
        let pid = forked.map_err(|error| {
            stand_ins.iter().for_each(StandIns::remove);
            match (enforcement.has_namespaces(), error.raw_os_error()) {
                (true, errno) if errno != Some(libc::EAGAIN) => Step::Create.failed(error),
                _ => {
                    anyhow!("cannot start a process ({error}); is the caller at its process limit?")
                }
            }
        })?;
        drop(inside);
        let mut init = Init {
            pid,
            channel,
            stand_ins,
            has_finished: Cell::new(false),
            must_be_reaped: true,
        };

        if enforcement.has_namespaces() {
            write_id_maps(pid, plan, enforcement.identity)
                .map_err(|error| Step::MapIds.failed(error))?;
        } else {
            nix::sys::prctl::set_child_subreaper(true).context("cannot adopt orphans")?;
        }
        if let Some(mounts) = &taken {
            sources::map_owners(mounts, all_sources())?;
        }
        init.channel.send(&Order::Build, &[])?;
        let tasks = groups.after_fork(&plan.limits);
        let start = Order::Start {
            processes_counted: groups.holds(Controller::Pids),
        };
        init.channel
            .send(&start, &tasks.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;

        init.must_be_reaped =
            init.stand_ins.is_some() || groups.unified.is_some() || !host_reaps_orphans();

        meanwhile()?;
        let mut ends = Ends {
            outputs,
            ..Ends::default()
        };
        let mut handles = init.wait_until_built(&mut ends)?.into_iter();
        let tree = handles
            .next()
            .map_or_else(|| Tree::below(pid), |proc| Ok(Tree::whole(proc)))?;
        let scratch_folder = plan
            .state
            .clone()
            .or(init.stand_ins.as_ref().map(|folders| folders.run.clone()));
        Ok((
            Sandbox {
                init,
                groups,
                enforcement,
                tree,
                scratch_mount: handles.next(),
                scratch_folder,
                passed_over,
            },
            ends,
        ))
    }
}

/// The machine's own pid 1 does. A container's often does not.
fn host_reaps_orphans() -> bool {
    const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
    crate::owner::pid_namespace().is_ok_and(|inode| inode == FIRST_PID_NAMESPACE)
}

fn write_id_maps(init: Pid, plan: &Plan, identity: Identity) -> std::io::Result<()> {
    let write = |file: &str, text: &str| std::fs::write(format!("/proc/{init}/{file}"), text);
    let (inner, mut outer) = (plan.caller.inner_ids(), plan.caller.ids);
    if identity == Identity::Unused {
        outer = Ids {
            uid: UNUSED_HOST_ID,
            gid: UNUSED_HOST_ID,
        };
    } else {
        write("setgroups", "deny")?;
    }
    write("uid_map", &format!("{} {} 1", inner.uid, outer.uid))?;
    write("gid_map", &format!("{} {} 1", inner.gid, outer.gid))
}

impl Sandbox {
    /// The processor time of the orphans that init has reaped.
    pub fn reaped_ticks(&self) -> u64 {
        let init = Tree::below(self.init.pid)
            .ok()
            .and_then(|host| host.process(self.init.pid));
        init.map_or(0, |init| init.reaped_ticks)
    }
}
