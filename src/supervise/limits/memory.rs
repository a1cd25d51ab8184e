//! Measures a tree's memory where no cgroup does.

use crate::tree::{Process, Tree};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{SysconfVar, sysconf};
use std::collections::HashMap;

#[derive(Default)]
pub struct Meter {
    pub peak: u64,
    /// The least shared memory that the whole machine has had in use during the run.
    least_shared: Option<u64>,
}

impl Meter {
    /// `in_files` is what the scratch space holds in memory. Cheap bounds come first, and only a
    /// run that may be over its limit pays for the exact count.
    pub fn exceeds(
        &mut self,
        limit: u64,
        tree: &Tree,
        members: &[Process],
        mut in_files: u64,
    ) -> bool {
        let page = sysconf(SysconfVar::PAGE_SIZE)
            .ok()
            .flatten()
            .unwrap_or(4096) as u64;
        let resident: u64 = members
            .iter()
            .map(|process| process.resident_pages * page)
            .sum();
        let shared = tree
            .read("meminfo")
            .and_then(|text| field(&text, "Shmem:"))
            .unwrap_or(0);
        let least = self.least_shared.map_or(shared, |least| least.min(shared));
        self.least_shared = Some(least);
        if resident + in_files + shared - least > limit {
            in_files += in_memfds(tree, members);
        }
        let mut used = resident + in_files;
        if used > limit {
            // Pages that processes share count once, and those that a disk file backs do not count.
            let (mut private, mut mapped) = (0, 0);
            for process in members {
                let shares = tree
                    .read(&format!("{}/smaps_rollup", process.thread))
                    .unwrap_or_default();
                let still_resident = || {
                    tree.process(process.pid)
                        .map_or(0, |now| now.resident_pages * page)
                };
                private += field(&shares, "Pss_Anon:").unwrap_or_else(still_resident)
                    + field(&shares, "SwapPss:").unwrap_or(0);
                mapped += field(&shares, "Pss_Shmem:").unwrap_or(0);
            }
            // Mapped shared memory is often those same files.
            used = private + in_files.max(mapped);
        }
        self.peak = self.peak.max(used);
        used > limit
    }
}

fn in_memfds(tree: &Tree, members: &[Process]) -> u64 {
    let Ok(sample) = memfd_create("", MFdFlags::MFD_CLOEXEC).and_then(nix::sys::stat::fstat) else {
        return 0;
    };
    let files = members
        .iter()
        .flat_map(|process| tree.open_files(process.thread));
    let sizes: HashMap<_, _> = files
        .filter(|file| file.st_dev == sample.st_dev)
        .map(|file| (file.st_ino, file.st_blocks))
        .collect();
    sizes.values().sum::<i64>() as u64 * 512
}

/// The bytes in a line such as `Shmem:   12 kB`.
fn field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name))?;
    Some(value.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}
