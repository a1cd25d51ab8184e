//! The run's cgroups, always beneath the caller's own. What cannot be set up here is left to sampling.

use crate::owner::Owner;
use crate::plan::Limits;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

const MOUNTS: &str = "/sys/fs/cgroup";
/// The kernel's default, and so the longest that a tree runs ahead of its share. Sampling keeps to it too.
pub const CPU_PERIOD: Duration = Duration::from_millis(100);
const PERIOD_MICROS: f64 = CPU_PERIOD.as_micros() as f64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controller {
    Memory,
    Cpu,
    Pids,
}

impl Controller {
    fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Cpu => "cpu",
            Self::Pids => "pids",
        }
    }
}

#[derive(Default)]
pub struct Groups {
    /// The caller's /proc/self/cgroup.
    membership: String,
    wanted: Vec<Controller>,
    held: Vec<(Controller, PathBuf)>,
    made: Vec<PathBuf>,
    /// The version 2 group, which init is born into: moving a process there takes milliseconds.
    pub unified: Option<OwnedFd>,
    /// The leaf that the launcher moved to, and what it then switched on in its own group.
    stepped_aside: Option<(PathBuf, Vec<Controller>)>,
}

impl Groups {
    /// Makes the version 2 group, if that is possible here.
    pub fn before_fork(limits: &Limits) -> Self {
        let asked = [
            (Controller::Memory, limits.memory.is_some()),
            (Controller::Cpu, limits.cpus.is_some()),
            (Controller::Pids, limits.processes.is_some()),
        ];
        let mut groups = Self::default();
        groups.wanted.extend(
            asked
                .into_iter()
                .filter_map(|(controller, asked)| asked.then_some(controller)),
        );
        let is_unified = || Path::new(MOUNTS).join("cgroup.controllers").exists();
        if !groups.wanted.is_empty() && is_unified() && groups.add_unified(limits).is_err() {
            groups.held.clear();
        }
        groups
    }

    /// Makes the version 1 groups, and returns the files that the command adds itself to.
    pub fn after_fork(&mut self, limits: &Limits) -> Vec<OwnedFd> {
        let unheld: Vec<_> = self
            .wanted
            .iter()
            .copied()
            .filter(|controller| !self.holds(*controller))
            .collect();
        unheld
            .into_iter()
            .filter_map(|controller| self.add_legacy(controller, limits).ok())
            .collect()
    }

    pub fn holds(&self, controller: Controller) -> bool {
        self.held.iter().any(|(held, _)| *held == controller)
    }

    pub fn versions(&self) -> Vec<(Controller, u8)> {
        self.held
            .iter()
            .map(|(controller, _)| (*controller, if self.unified.is_some() { 2 } else { 1 }))
            .collect()
    }

    /// The caller's group in the hierarchy that has `controller`. The unified one has "".
    fn callers_group(&mut self, controller: &str) -> io::Result<PathBuf> {
        if self.membership.is_empty() {
            self.membership = fs::read_to_string("/proc/self/cgroup")?;
        }
        let mut lines = self
            .membership
            .lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(":/"));
        let found = lines.find(|(names, path)| {
            names.split(',').any(|name| name == controller) && !path.starts_with("..")
        });
        let group = Path::new(MOUNTS)
            .join(controller)
            .join(found.ok_or(ErrorKind::NotFound)?.1);
        nix::unistd::eaccess(&group, nix::unistd::AccessFlags::W_OK)?;
        Ok(group)
    }

    fn make_in(&mut self, parent: &Path) -> io::Result<PathBuf> {
        let owner = Owner::this()?;
        let leftovers = owner
            .leftovers_in(parent)
            .filter(|group| !self.made.contains(group));
        leftovers.for_each(|group| drop(fs::remove_dir(group)));
        let group = parent.join(owner.name());
        fs::create_dir(&group)?;
        self.made.push(group.clone());
        Ok(group)
    }

    fn add_legacy(&mut self, controller: Controller, limits: &Limits) -> io::Result<OwnedFd> {
        let parent = self.callers_group(controller.name())?;
        let group = self.make_in(&parent)?;
        match (controller, limits.memory, limits.cpus, limits.processes) {
            (Controller::Memory, Some(bytes), ..) => {
                set(&group, "memory.limit_in_bytes", bytes.0)?;
                unless_absent(set(&group, "memory.memsw.limit_in_bytes", bytes.0))?;
            }
            (Controller::Cpu, _, Some(cores), _) => {
                set(&group, "cpu.cfs_quota_us", (cores.0 * PERIOD_MICROS) as u64)?
            }
            (Controller::Pids, .., Some(count)) => set(&group, "pids.max", count.0)?,
            _ => {}
        }
        let tasks = File::options().write(true).open(group.join("tasks"))?;
        self.held.push((controller, group));
        Ok(tasks.into())
    }

    fn add_unified(&mut self, limits: &Limits) -> io::Result<()> {
        let parent = self.callers_group("")?;
        let listed_in = |file, wanted: &[Controller]| -> io::Result<Vec<Controller>> {
            let names = fs::read_to_string(parent.join(file))?;
            Ok(wanted
                .iter()
                .copied()
                .filter(|controller| {
                    names
                        .split_whitespace()
                        .any(|name| name == controller.name())
                })
                .collect())
        };
        let mut usable = listed_in("cgroup.subtree_control", &self.wanted)?;
        // A group that holds processes cannot hand controllers down, so the launcher must be alone in it.
        let is_alone = usable.is_empty()
            && fs::read_to_string(parent.join("cgroup.procs"))?
                == format!("{}\n", std::process::id());
        if is_alone {
            usable = listed_in("cgroup.controllers", &self.wanted)?;
        }
        if usable.is_empty() || !crate::sys::process::has_clone3() {
            return Ok(());
        }
        // Starting a process in a group counts as moving it out of this one.
        nix::unistd::eaccess(&parent.join("cgroup.procs"), nix::unistd::AccessFlags::W_OK)?;
        let group = self.make_in(&parent)?;
        // Beneath a group that shares its controllers among threads, a new group can hold nothing.
        if fs::read_to_string(group.join("cgroup.type"))? != "domain\n" {
            return Ok(());
        }
        if is_alone {
            let leaf = group.with_extension("launcher");
            fs::create_dir(&leaf)?;
            self.stepped_aside = Some((leaf.clone(), usable.clone()));
            set(&leaf, "cgroup.procs", 0)?;
            switch(&parent, '+', &usable)?;
        }
        for controller in usable {
            match (controller, limits.memory, limits.cpus, limits.processes) {
                (Controller::Memory, Some(bytes), ..) => {
                    set(&group, "memory.max", bytes.0)?;
                    unless_absent(set(&group, "memory.swap.max", 0))?;
                }
                (Controller::Cpu, _, Some(cores), _) => {
                    set(&group, "cpu.max", (cores.0 * PERIOD_MICROS) as u64)?
                }
                // One more for init.
                (Controller::Pids, .., Some(count)) => set(&group, "pids.max", count.0 + 1)?,
                _ => {}
            }
            self.held.push((controller, group.clone()));
        }
        self.unified = Some(File::open(group)?.into());
        Ok(())
    }

    /// A number from one of a group's files: the one after `key`, or the only one.
    fn read(&self, controller: Controller, [legacy, unified]: [&str; 2], key: &str) -> Option<u64> {
        let (_, group) = self.held.iter().find(|(held, _)| *held == controller)?;
        let text = fs::read_to_string(group.join(if self.unified.is_some() {
            unified
        } else {
            legacy
        }))
        .ok()?;
        text.lines()
            .find_map(|line| line.strip_prefix(key)?.parse().ok())
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.read(
            Controller::Memory,
            ["memory.oom_control", "memory.events"],
            "oom_kill ",
        ) > Some(0)
    }

    pub fn refused_a_fork(&self) -> bool {
        self.read(Controller::Pids, ["pids.events"; 2], "max ") > Some(0)
    }

    pub fn peak_memory(&self) -> Option<u64> {
        self.read(
            Controller::Memory,
            ["memory.max_usage_in_bytes", "memory.peak"],
            "",
        )
    }
}

impl Drop for Groups {
    /// What cannot be removed now is swept by a later run.
    fn drop(&mut self) {
        for group in &self.made {
            // A reaped process may take a moment to leave its group.
            for _ in 0..500 {
                match fs::remove_dir(group) {
                    Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                        std::thread::sleep(Duration::from_micros(200))
                    }
                    _ => break,
                }
            }
        }
        if let Some((leaf, controllers)) = &self.stepped_aside
            && let Some(parent) = leaf.parent()
        {
            let _ = switch(parent, '-', controllers)
                .and(set(parent, "cgroup.procs", 0))
                .and(fs::remove_dir(leaf));
        }
    }
}

/// Never creates the file, so a folder that is not a cgroup fails here.
fn set(group: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    File::options()
        .write(true)
        .open(group.join(file))?
        .write_all(value.to_string().as_bytes())
}

fn switch(group: &Path, sign: char, controllers: &[Controller]) -> io::Result<()> {
    let changes: Vec<_> = controllers
        .iter()
        .map(|controller| format!("{sign}{}", controller.name()))
        .collect();
    set(group, "cgroup.subtree_control", changes.join(" "))
}

/// A kernel that does not account swap has no file for it.
fn unless_absent(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| {
        if error.kind() == ErrorKind::NotFound {
            Ok(())
        } else {
            Err(error)
        }
    })
}
