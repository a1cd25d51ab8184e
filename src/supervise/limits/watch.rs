//! Samples the tree, enforces the limits that the kernel does not, and notices those that it does.

use super::cgroup::{CPU_PERIOD, Controller, Groups};
use super::{disk, memory, reached};
use crate::outcome::{Ending, Usage};
use crate::plan::Limits;
use crate::supervise::journal::Journal;
use crate::supervise::launch::Sandbox;
use crate::tree::{Process, Tree};
use anyhow::{Context, Result};
use nix::sys::statvfs::fstatvfs;
use nix::time::{ClockId, clock_gettime};
use std::time::{Duration, Instant};

/// Short commands end before the first sample, and pay nothing for it.
const SHORTEST_PAUSE: Duration = Duration::from_millis(15);
const IDLE_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The unit of /proc's times on every architecture that Linux still supports.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Watch<'a> {
    limits: Limits,
    sandbox: &'a Sandbox,
    groups: &'a Groups,
    journal: &'a Journal,
    pub next_sample: Instant,
    last_sample: Instant,
    memory: memory::Meter,
    disk: Option<disk::Folder>,
    ticks: u64,
    /// Processor seconds that the tree may use before it is stopped.
    credit: f64,
    frozen: Option<Vec<Process>>,
    told_processes: bool,
    told_scratch: bool,
}

impl<'a> Watch<'a> {
    pub fn new(limits: Limits, sandbox: &'a Sandbox, journal: &'a Journal) -> Result<Self> {
        let on_disk = sandbox.scratch_folder.clone().zip(limits.scratch);
        let disk = on_disk
            .map(|(folder, limit)| disk::Folder::new(folder, limit.0))
            .transpose();
        Ok(Self {
            limits,
            sandbox,
            groups: &sandbox.groups,
            journal,
            next_sample: Instant::now() + SHORTEST_PAUSE,
            last_sample: Instant::now(),
            memory: memory::Meter::default(),
            disk: disk.context("cannot measure the scratch folder")?,
            ticks: 0,
            credit: limits
                .cpus
                .map_or(0.0, |cores| cores.0 * CPU_PERIOD.as_secs_f64()),
            frozen: None,
            told_processes: false,
            told_scratch: false,
        })
    }

    fn tree(&self) -> &'a Tree {
        &self.sandbox.tree
    }

    /// Returns the ending, if a limit ends the run.
    pub fn sample(&mut self) -> Result<Option<Ending>> {
        let spent_before = own_processor_time()?;
        let memory = self
            .limits
            .memory
            .filter(|_| !self.groups.holds(Controller::Memory));
        let cores = self
            .limits
            .cpus
            .filter(|_| !self.groups.holds(Controller::Cpu));
        let counts = self.limits.processes.is_some() && !self.groups.holds(Controller::Pids);
        let members = match memory.is_some() || cores.is_some() || counts {
            true => self
                .tree()
                .members()
                .context("cannot list the sandbox's processes")?,
            false => Vec::new(),
        };

        let in_files = self.check_scratch_mount();
        if self.groups.ran_out_of_memory()
            || memory.is_some_and(|limit| {
                self.memory
                    .exceeds(limit.0, self.tree(), &members, in_files)
            })
        {
            return Ok(Some(self.out_of_memory()));
        }
        if self.check_processes(members.iter().map(|process| process.threads).sum())
            || self.check_disk(
                "the command was killed; remove files from the home and temporary folders",
            )?
        {
            return Ok(Some(Ending::signaled(libc::SIGKILL)));
        }

        let reaped = cores.map_or(0, |_| self.sandbox.reaped_ticks());
        let ticks = reaped
            + members
                .iter()
                .map(|process| process.own_ticks + process.reaped_ticks)
                .sum::<u64>();
        let used = ticks.saturating_sub(std::mem::replace(&mut self.ticks, ticks)) as f64
            / TICKS_PER_SECOND;
        let elapsed = std::mem::replace(&mut self.last_sample, Instant::now()).elapsed();
        // Sampling takes at most a fiftieth of a core while the tree is busy, and far less while it idles.
        let spent = own_processor_time()? - spent_before;
        let mut pause = if used > 0.0 {
            (spent * 50).max(SHORTEST_PAUSE)
        } else {
            (spent * 200).max(IDLE_PAUSE)
        };
        if let Some(cores) = cores {
            pause = pause.min(CPU_PERIOD.max(spent * 5));
            self.credit = (self.credit + cores.0 * elapsed.as_secs_f64() - used)
                .min(cores.0 * CPU_PERIOD.as_secs_f64());
            if self.credit < 0.0 {
                self.freeze()?;
                pause = Duration::from_secs_f64(-self.credit / cores.0);
            } else if self.frozen.is_some() {
                self.thaw();
                pause = SHORTEST_PAUSE;
            }
        }
        self.next_sample = Instant::now() + pause.min(LONGEST_PAUSE);
        Ok(None)
    }

    fn out_of_memory(&self) -> Ending {
        if let Some(limit) = self.limits.memory {
            self.journal.deny(reached(
                "memory",
                limit,
                "the command was killed; use less at once (files in /tmp count too)",
            ));
        }
        Ending::OUT_OF_MEMORY
    }

    /// Returns whether the run must end, because nothing stopped the count at its limit.
    fn check_processes(&mut self, count: u64) -> bool {
        let Some(limit) = self.limits.processes else {
            return false;
        };
        let is_held = self.groups.holds(Controller::Pids)
            || self.sandbox.enforcement.kernel_counts_processes();
        if !is_held && count > limit.0 {
            self.journal.deny(reached(
                "processes",
                limit,
                "the command was killed; start fewer processes and threads at once",
            ));
            return true;
        }
        let is_full = || {
            if self.groups.holds(Controller::Pids) {
                self.groups.refused_a_fork()
            } else {
                count >= limit.0
            }
        };
        if is_held && !self.told_processes && is_full() {
            self.told_processes = true;
            self.journal.deny(reached(
                "processes",
                limit,
                "no more could start; start fewer processes and threads at once",
            ));
        }
        false
    }

    /// Returns the bytes in use.
    fn check_scratch_mount(&mut self) -> u64 {
        let Some(space) = self
            .sandbox
            .scratch_mount
            .as_ref()
            .and_then(|mount| fstatvfs(mount).ok())
        else {
            return 0;
        };
        if let Some(limit) = self.limits.scratch
            && (space.blocks_free() == 0 || space.files_free() == 0)
            && !std::mem::replace(&mut self.told_scratch, true)
        {
            self.journal.deny(reached(
                "scratch",
                limit,
                "the home folder and /tmp are full; keep less there",
            ));
        }
        (space.blocks() - space.blocks_free()) * space.fragment_size()
    }

    fn check_disk(&mut self, consequence: &str) -> Result<bool> {
        let Some((disk, limit)) = self.disk.as_mut().zip(self.limits.scratch) else {
            return Ok(false);
        };
        let is_over = disk
            .is_growing_past_limit()
            .context("cannot measure the scratch folder")?;
        if is_over {
            self.journal.deny(reached("scratch", limit, consequence));
        }
        Ok(is_over)
    }

    pub fn freeze(&mut self) -> Result<()> {
        let stopped = self.tree().freeze().context("cannot pause the sandbox")?;
        self.frozen.get_or_insert_default().extend(stopped);
        Ok(())
    }

    pub fn thaw(&mut self) {
        self.tree().thaw(&self.frozen.take().unwrap_or_default());
    }

    /// Whether something other than the launcher has stopped this process.
    pub fn is_suspended(&self, pid: nix::unistd::Pid) -> bool {
        !self
            .frozen
            .iter()
            .flatten()
            .any(|process| process.pid == pid)
            && self
                .tree()
                .process(pid)
                .is_some_and(|process| process.stopped)
    }

    /// Reports the limits that were reached since the last sample. `alive` is how many processes there were at the end.
    pub fn finish(&mut self, alive: u64) -> Option<Ending> {
        self.check_scratch_mount();
        // The command has ended either way.
        let _ = self.check_disk("the next command that adds to them may be killed; remove files from the home and temporary folders");
        // A command that is alone has not been refused anything.
        if alive > 1 || self.groups.holds(Controller::Pids) {
            self.check_processes(alive.min(self.limits.processes.map_or(0, |limit| limit.0)));
        }
        self.groups
            .ran_out_of_memory()
            .then(|| self.out_of_memory())
    }

    /// The kernel's own figure is the largest single process.
    pub fn complete(&self, usage: Usage) -> Usage {
        let whole_tree = self.groups.peak_memory().unwrap_or(self.memory.peak);
        Usage {
            peak_memory_bytes: usage.peak_memory_bytes.max(whole_tree),
            ..usage
        }
    }
}

fn own_processor_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)?.into())
}
