//! Measures scratch folders that are on the host's disk, where no mount bounds their size.

use nix::sys::statvfs::statvfs;
use nix::sys::time::TimeSpec;
use nix::time::{ClockId, clock_gettime};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct Folder {
    top: PathBuf,
    limit: u64,
    /// The file system's used bytes at the last walk, or at the start.
    used_then: u64,
    /// The folder's size at the last walk.
    size_then: Option<u64>,
    /// By the clock that stamps files.
    started: TimeSpec,
}

impl Folder {
    pub fn new(top: PathBuf, limit: u64) -> io::Result<Self> {
        Ok(Self {
            used_then: used_space(&top)?,
            top,
            limit,
            size_then: None,
            started: clock_gettime(ClockId::CLOCK_REALTIME_COARSE)?,
        })
    }

    /// Walks only when the whole file system has grown enough to matter. A folder that was over
    /// its limit before the run has to grow before it counts, so that a command can still clean it.
    pub fn is_growing_past_limit(&mut self) -> io::Result<bool> {
        let used = used_space(&self.top)?;
        self.used_then = self.used_then.min(used);
        let growth = used - self.used_then;
        let room = self
            .size_then
            .map_or(0, |size| self.limit.saturating_sub(size));
        if growth <= room.max(self.limit / 64) {
            return Ok(false);
        }
        // What cannot be walked is taken to have caused all the growth.
        let (size, fresh) = measure(&self.top, self.started)
            .unwrap_or((self.size_then.unwrap_or(0) + growth, growth));
        self.used_then = used;
        let has_grown = self
            .size_then
            .replace(size)
            .map_or(fresh > self.limit / 64, |before| size > before);
        Ok(size > self.limit && has_grown)
    }
}

fn used_space(folder: &Path) -> io::Result<u64> {
    let space = match statvfs(folder) {
        // The run has just ended, and init has removed its folder.
        Err(nix::errno::Errno::ENOENT) => return Ok(0),
        space => space?,
    };
    Ok((space.blocks() - space.blocks_free()) * space.fragment_size())
}

/// The bytes in a folder, and those of them in files changed `since`.
fn measure(top: &Path, since: TimeSpec) -> io::Result<(u64, u64)> {
    let unless_gone = |error: io::Error| {
        if crate::plan::paths::is_absent(&error) {
            Ok(())
        } else {
            Err(error)
        }
    };
    let (mut size, mut fresh, mut pending) = (0, 0, vec![top.to_owned()]);
    while let Some(folder) = pending.pop() {
        let entries = folder
            .read_dir()
            .map(Some)
            .or_else(|error| unless_gone(error).map(|()| None))?;
        for entry in entries.into_iter().flatten() {
            match entry.and_then(|entry| Ok((entry.path(), entry.metadata()?))) {
                Ok((path, found)) if found.is_dir() => {
                    size += found.blocks() * 512;
                    pending.push(path);
                }
                Ok((_, found)) => {
                    let share = found.blocks() * 512 / found.nlink().max(1);
                    size += share;
                    fresh += if TimeSpec::new(found.ctime(), found.ctime_nsec()) >= since {
                        share
                    } else {
                        0
                    };
                }
                Err(error) => unless_gone(error)?,
            }
        }
    }
    Ok((size, fresh))
}
