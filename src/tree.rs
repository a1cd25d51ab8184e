//! The sandbox's processes, as /proc shows them.
#![forbid(unsafe_code)]

use crate::sys::process::{signal_process, wait_any};
use nix::dir::Dir;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};

const READING: OFlag = OFlag::O_RDONLY.union(OFlag::O_CLOEXEC);
/// A tree that keeps forking is given up on until the next try.
const MOST_ROUNDS: usize = 64;

pub struct Tree {
    proc: OwnedFd,
    /// Init, in the host's /proc. `None` in the sandbox's own, which shows nothing else.
    top: Option<Pid>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process {
    pub pid: Pid,
    /// A thread of it that is still alive.
    pub thread: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub stopped: bool,
    pub threads: u64,
    /// Clock ticks: its own, and its reaped children's.
    pub own_ticks: u64,
    pub reaped_ticks: u64,
    pub resident_pages: u64,
    started: u64,
    has_ended: bool,
}

impl Tree {
    pub fn whole(proc: OwnedFd) -> Self {
        Self { proc, top: None }
    }

    /// The descendants of `top`, which adopts orphans.
    pub fn below(top: Pid) -> io::Result<Self> {
        Ok(Self {
            proc: open("/proc", READING, Mode::empty())?,
            top: Some(top),
        })
    }

    /// Parents come before their children. Init is not one of them.
    pub fn members(&self) -> io::Result<Vec<Process>> {
        let mut children = HashMap::<Pid, Vec<Process>>::new();
        for pid in self.numbers_in(".")? {
            if let Some(process) = self.process(Pid::from_raw(pid)) {
                children.entry(process.parent).or_default().push(process);
            }
        }
        let mut members = children
            .remove(&self.top.unwrap_or(Pid::from_raw(1)))
            .unwrap_or_default();
        let mut next = 0;
        while let Some(parent) = members.get(next) {
            members.extend(children.remove(&parent.pid).unwrap_or_default());
            next += 1;
        }
        if self.top.is_none() {
            // Their parents ended during the listing.
            members.extend(
                children
                    .into_values()
                    .flatten()
                    .filter(|process| process.pid.as_raw() != 1),
            );
        }
        Ok(members)
    }

    /// Whether a process or thread descends from init.
    pub fn contains(&self, pid: Pid) -> bool {
        let mut ancestors =
            std::iter::successors(self.process(pid), |process| self.process(process.parent));
        ancestors.any(|process| Some(process.parent) == self.top)
    }

    pub fn process(&self, pid: Pid) -> Option<Process> {
        let stat = |thread| Process::parse(thread, &self.read(&format!("{thread}/stat"))?);
        let main = stat(pid)?;
        if !main.has_ended || main.threads == 1 {
            return Some(main);
        }
        // Once the main thread has ended, only the others show the memory and files that they keep.
        let threads = self.numbers_in(&format!("{pid}/task")).unwrap_or_default();
        let live = threads
            .into_iter()
            .filter_map(|thread| stat(Pid::from_raw(thread)))
            .find(|thread| !thread.has_ended);
        Some(Process {
            pid,
            started: main.started,
            ..live.unwrap_or(main)
        })
    }

    /// `None` where the process has gone.
    pub fn read(&self, path: &str) -> Option<String> {
        let mut buffer = [0; 4096];
        let length = File::from(openat(&self.proc, path, READING, Mode::empty()).ok()?)
            .read(&mut buffer)
            .ok()?;
        Some(String::from_utf8_lossy(&buffer[..length]).into())
    }

    /// The files that a process holds open.
    pub fn open_files(&self, pid: Pid) -> Vec<libc::stat> {
        let numbers = self.numbers_in(&format!("{pid}/fd")).unwrap_or_default();
        let look = |fd| {
            nix::sys::stat::fstatat(
                &self.proc,
                format!("{pid}/fd/{fd}").as_str(),
                nix::fcntl::AtFlags::empty(),
            )
            .ok()
        };
        numbers.into_iter().filter_map(look).collect()
    }

    fn numbers_in(&self, folder: &str) -> io::Result<Vec<i32>> {
        let entries = Dir::openat(&self.proc, folder, READING, Mode::empty())?.into_iter();
        Ok(entries
            .flatten()
            .filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok())
            .collect())
    }

    pub fn signal(&self, process: &Process, signal: Signal) {
        // The folder stands for one process. Its start time shows that the number was not reused.
        if let Ok(folder) = openat(
            &self.proc,
            process.pid.to_string().as_str(),
            READING,
            Mode::empty(),
        ) && self
            .process(process.pid)
            .is_some_and(|now| now.started == process.started)
        {
            // It may have ended since.
            let _ = signal_process(folder.as_fd(), signal);
        }
    }

    pub fn signal_all(&self, signal: Signal) -> io::Result<()> {
        // Parents first, so that each hears of the signal before it hears of its child's death.
        self.members()?
            .iter()
            .for_each(|process| self.signal(process, signal));
        Ok(())
    }

    /// Stops parents before children, so that no shell sees its job stop. Returns those it stopped.
    pub fn freeze(&self) -> io::Result<Vec<Process>> {
        let (mut frozen, mut seen) = (Vec::new(), HashSet::new());
        for _ in 0..MOST_ROUNDS {
            let before = frozen.len();
            for process in self.members()? {
                if seen.insert(process.pid) && !process.stopped {
                    self.signal(&process, Signal::SIGSTOP);
                    frozen.push(process);
                }
            }
            if frozen.len() == before {
                break;
            }
        }
        Ok(frozen)
    }

    pub fn thaw(&self, frozen: &[Process]) {
        frozen
            .iter()
            .rev()
            .for_each(|process| self.signal(process, Signal::SIGCONT));
    }
}

/// For a process that adopts orphans: kills and reaps all that descend from it, and counts them.
pub fn end_descendants() -> u64 {
    let mut reaped = 0;
    // An error means that there is no child, and so no descendant.
    while let Ok(child) = wait_any(libc::WNOHANG) {
        if child.is_some() {
            reaped += 1;
        } else {
            // One that forks meanwhile, or that a failed listing misses, is found in the next round.
            let _ = Tree::below(Pid::this()).and_then(|tree| tree.signal_all(Signal::SIGKILL));
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
    }
    reaped
}

impl Process {
    /// Reads /proc/PID/stat. The name in it is the command's to choose, so fields count from its end.
    fn parse(pid: Pid, stat: &str) -> Option<Self> {
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        // Numbered as in proc_pid_stat(5).
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        let id = |field| Some(Pid::from_raw(number(field)? as i32));
        Some(Self {
            pid,
            thread: pid,
            has_ended: fields[0] == "Z",
            parent: id(4)?,
            group: id(5)?,
            stopped: fields[0] == "T",
            own_ticks: number(14)? + number(15)?,
            reaped_ticks: number(16)? + number(17)?,
            threads: number(20)?,
            started: number(22)?,
            resident_pages: number(24)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_can_pose_as_other_fields() {
        let pid = Pid::from_raw(7);
        let stat = |name: &str| {
            format!("7 ({name}) S 3 4 5 0 -1 0 0 0 0 0 10 20 30 40 20 0 2 0 99 1000 55 0\n")
        };
        let honest = Process::parse(pid, &stat("sh")).unwrap();
        assert_eq!(
            (
                honest.parent.as_raw(),
                honest.own_ticks,
                honest.threads,
                honest.resident_pages
            ),
            (3, 30, 2, 55)
        );
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let name: String = (0..15)
                .map(|_| {
                    random
                        .choice(") (T1\n".chars().collect::<Vec<_>>())
                        .unwrap()
                })
                .collect();
            assert_eq!(Process::parse(pid, &stat(&name)), Some(honest), "{name:?}");
        }
    }
}
