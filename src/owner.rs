//! Tells a live launcher's cgroups and folders from those that a killed one left.

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Names what a launcher makes, so that a later one can tell when its maker is dead.
pub struct Owner {
    /// Process numbers only mean something within one pid namespace.
    prefix: String,
}

impl Owner {
    pub fn this() -> io::Result<Self> {
        Ok(Self {
            prefix: format!("agent-exec-{}-", pid_namespace()?),
        })
    }

    pub fn name(&self) -> String {
        format!("{}{}", self.prefix, std::process::id())
    }

    /// What killed launchers left in `folder`. Call it before making this launcher's own.
    pub fn leftovers_in(&self, folder: &Path) -> impl Iterator<Item = PathBuf> {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| {
            let name = entry.file_name();
            let maker = Pid::from_raw(
                name.to_str()?
                    .strip_prefix(&self.prefix)?
                    .split('.')
                    .next()?
                    .parse()
                    .ok()?,
            );
            (maker == Pid::this() || kill(maker, None) == Err(Errno::ESRCH)).then(|| entry.path())
        })
    }
}

pub fn pid_namespace() -> io::Result<u64> {
    Ok(Path::new("/proc/self/ns/pid").metadata()?.ino())
}
