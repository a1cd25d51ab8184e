//! The command's process, from its birth to its exec.

use super::Setup;
use super::channel::{Report, ToSupervisor};
use super::landlock::Walls;
use super::seccomp::{Filter, Needs};
use crate::job::Job;
use crate::plan::layout::OWN_FOLDER;
use crate::sys::{process, signal_mask};
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{AccessFlags, Pid, access, execve, setpgid, tcsetpgrp, write};
use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

/// What the command needs that can only be had once the root is built.
pub struct Surroundings<'a> {
    pub walls: Option<Walls<'a>>,
    pub terminal: Option<OwnedFd>,
}

impl<'a> Surroundings<'a> {
    pub fn prepare(setup: &'a Setup, supervisor: &ToSupervisor) -> Result<Self> {
        let terminal = setup.streams.install(supervisor)?;
        let directory = setup.working_directory();
        std::env::set_current_dir(directory)
            .with_context(|| format!("cannot enter {}", directory.display()))?;
        Ok(Self {
            walls: Walls::build(setup)?,
            terminal,
        })
    }
}

pub struct Command<'a> {
    setup: &'a Setup<'a>,
    /// `None` where init has installed it already.
    filter: Option<Filter>,
    environment: Vec<CString>,
    /// `tasks` files of version 1 cgroups.
    pub cgroups: Vec<OwnedFd>,
    /// Whether a cgroup counts the processes, so that no resource limit need.
    pub processes_counted: bool,
}

impl<'a> Command<'a> {
    /// Does in init all that need not wait for the root, or for the command's process.
    pub fn prepare(setup: &'a Setup, supervisor: &ToSupervisor) -> Result<Self> {
        let plan = setup.plan;
        let mut variables = plan.environment.clone();
        let mut own_folder = Path::new(OWN_FOLDER);
        if let Some(stand_ins) = setup.stand_ins {
            own_folder = &stand_ins.run;
            variables.insert("HOME".into(), stand_ins.home.clone().into());
            variables.insert("TMPDIR".into(), stand_ins.tmp.clone().into());
        }
        if plan.git_identity.is_some() {
            variables.insert(
                "GIT_CONFIG_SYSTEM".into(),
                own_folder.join("gitconfig").into(),
            );
        }
        variables.insert("PWD".into(), setup.working_directory().into());

        let needs = Needs::new(setup.enforcement, plan.host_network, setup.gate);
        let mut filter = Some(Filter::new(needs, &plan.profile.syscalls)?);
        // Init can live under the same filter, unless that may refuse or hold up its own calls.
        let suits_init =
            setup.enforcement.has_namespaces() && plan.profile.syscalls.deny.is_empty();
        filter
            .take_if(|_| suits_init)
            .map(|filter| install(&filter, supervisor))
            .transpose()?;
        Ok(Self {
            setup,
            filter,
            environment: variables
                .into_iter()
                .map(as_c_string)
                .collect::<Result<_, _>>()?,
            cgroups: Vec::new(),
            processes_counted: false,
        })
    }

    pub fn spawn(
        self,
        mut walls: Option<Walls>,
        terminal: Option<&OwnedFd>,
        supervisor: &ToSupervisor,
    ) -> Result<Pid> {
        shield_memory()?;
        let child = || {
            let report = match self
                .confine(walls.take(), terminal, supervisor)
                .and_then(|()| self.exec())
            {
                Ok(None) => return,
                Ok(Some(errno)) => Report::ExecFailed(errno as i32),
                Err(error) => Report::of(&error),
            };
            let _ = supervisor.send(&report, &[]);
        };
        // The gate reads the first exec's arguments, so the child's memory is open to it. Where that
        // is also init's, Landlock keeps the command out until init has shielded it again.
        match self.setup.gate && self.setup.enforcement.landlock == 0 {
            true => process::fork_into(CloneFlags::empty(), None, child),
            false => process::vfork(CloneFlags::empty(), child),
        }
        .context("cannot start the command's process; is the caller at its process limit?")
        .and_then(|pid| shield_memory().map(|()| pid))
    }

    fn confine(
        &self,
        walls: Option<Walls>,
        terminal: Option<&OwnedFd>,
        supervisor: &ToSupervisor,
    ) -> Result<()> {
        for tasks in &self.cgroups {
            write(tasks, b"0").context("cannot join the run's cgroup")?;
        }
        // A group of its own, whose parent is in the session, is one that job control can stop.
        setpgid(Pid::from_raw(0), Pid::from_raw(0)).context("cannot start a process group")?;
        if let Some(terminal) = terminal {
            tcsetpgrp(terminal, Pid::this()).context("cannot take the terminal")?;
        }
        if self.setup.stand_ins.is_some() {
            // With no pid namespace, nothing else ends the command if init is killed too.
            nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL)
                .context("cannot tie the command to init")?;
        }
        if self.setup.gate {
            nix::sys::prctl::set_dumpable(true).context("cannot open the command to the gate")?;
        }
        nix::sys::stat::umask(self.setup.plan.caller.umask);
        process::close_others_on_exec().context("cannot close inherited descriptors")?;
        walls.map(Walls::enforce).transpose()?;
        self.filter
            .as_ref()
            .map(|filter| install(filter, supervisor))
            .transpose()?;
        self.set_resource_limits()
            .context("cannot set resource limits")?;
        signal_mask::set(SigSet::empty()).context("cannot unblock signals")
    }

    fn set_resource_limits(&self) -> nix::Result<()> {
        // The host's crash handler runs outside, and keeps the dump on the host's disk. The kernel
        // takes a limit of 1 as the sign not to call it.
        let core = getrlimit(Resource::RLIMIT_CORE)?.1.min(1);
        setrlimit(Resource::RLIMIT_CORE, core, core)?;
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(
            Resource::RLIMIT_NOFILE,
            self.setup.plan.caller.open_files.min(most_files),
            most_files,
        )?;
        let counts = self.setup.enforcement.kernel_counts_processes() && !self.processes_counted;
        if let Some(limit) = self.setup.plan.limits.processes.filter(|_| counts) {
            // One more for init.
            let count = getrlimit(Resource::RLIMIT_NPROC)?.1.min(limit.0 + 1);
            setrlimit(Resource::RLIMIT_NPROC, count, count)?;
        }
        Ok(())
    }

    /// Returns only with the reason why the program did not start, or when there is none to start.
    fn exec(&self) -> Result<Option<Errno>> {
        let plan = self.setup.plan;
        let shell = || {
            ["bash", "sh"]
                .into_iter()
                .find_map(|name| Some((find(name.as_ref(), &plan.trusted_path)?, name)))
        };
        let errno = match self.setup.job {
            None => return Ok(None),
            Some(Job::Shell { line, .. }) => {
                let (file, name) = shell().context(
                    "this line needs a shell, and PATH has neither bash nor sh; add /bin to it",
                )?;
                // After `--`, a line that starts with a dash is not an option.
                self.execve(
                    &file,
                    [
                        name.as_ref(),
                        "-c".as_ref(),
                        "--".as_ref(),
                        line.as_os_str(),
                    ],
                )?
            }
            Some(Job::Program(words)) => {
                let is_path = words[0].as_encoded_bytes().contains(&b'/');
                let file = if is_path {
                    Some(words[0].clone().into())
                } else {
                    find(&words[0], &plan.search_path())
                };
                let Some(file) = file else {
                    return Ok(Some(Errno::ENOENT));
                };
                let errno = self.execve(&file, words.iter().map(OsString::as_os_str))?;
                // As in a shell, a script with no `#!` line is a shell script.
                match shell().filter(|_| {
                    errno == Errno::ENOEXEC && plan.profile.commands.shell == Some(true)
                }) {
                    Some((shell, name)) => {
                        let start = [name.as_ref(), "--".as_ref(), file.as_os_str()];
                        self.execve(
                            &shell,
                            start
                                .into_iter()
                                .chain(words[1..].iter().map(OsString::as_os_str)),
                        )?
                    }
                    None => errno,
                }
            }
        };
        Ok(Some(errno))
    }

    fn execve<'w>(&self, file: &Path, words: impl IntoIterator<Item = &'w OsStr>) -> Result<Errno> {
        // One buffer, since a line may have tens of thousands of words. Arguments hold no NUL.
        let mut bytes = Vec::new();
        for word in words {
            bytes.extend_from_slice(word.as_encoded_bytes());
            bytes.push(0);
        }
        let words = bytes.split_inclusive(|byte| *byte == 0);
        let words = words
            .map(CStr::from_bytes_with_nul)
            .collect::<Result<Vec<_>, _>>()?;
        let file = CString::new(file.as_os_str().as_encoded_bytes())?;
        let Err(errno) = execve(&file, &words, &self.environment);
        Ok(errno)
    }
}

fn shield_memory() -> Result<()> {
    nix::sys::prctl::set_dumpable(false).context("cannot shield init's memory")
}

fn install(filter: &Filter, supervisor: &ToSupervisor) -> Result<()> {
    filter.install()?.map_or(Ok(()), |listener| {
        supervisor.send(&Report::Listener, &[listener.as_fd()])
    })
}

fn as_c_string((name, value): (OsString, OsString)) -> Result<CString, std::ffi::NulError> {
    CString::new([name.as_encoded_bytes(), b"=", value.as_encoded_bytes()].concat())
}

fn find(name: &OsStr, folders: &[PathBuf]) -> Option<PathBuf> {
    let mut files = folders.iter().map(|folder| folder.join(name));
    files.find(|file| access(file, AccessFlags::X_OK).is_ok() && file.is_file())
}
