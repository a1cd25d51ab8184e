//! Measures scratch folders that are on the host's disk, where no mount bounds their size.

use nix::sys::statvfs::statvfs;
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
}

impl Folder {
    pub fn new(top: PathBuf, limit: u64) -> io::Result<Self> {
        Ok(Self {
            used_then: used_space(&top)?,
            top,
            limit,
            size_then: None,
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
        let size = size_of(&self.top).unwrap_or(self.size_then.unwrap_or(0) + growth);
        self.used_then = used;
        let before = self.size_then.replace(size);
        Ok(size > self.limit && before.is_some_and(|before| size > before))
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

fn size_of(top: &Path) -> io::Result<u64> {
    let unless_gone = |error: io::Error| {
        if crate::plan::paths::is_absent(&error) {
            Ok(())
        } else {
            Err(error)
        }
    };
    let (mut size, mut pending) = (0, vec![top.to_owned()]);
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
                Ok((_, found)) => size += found.blocks() * 512 / found.nlink().max(1),
                Err(error) => unless_gone(error)?,
            }
        }
    }
    Ok(size)
}
