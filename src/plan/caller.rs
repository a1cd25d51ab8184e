//! Who started the launcher, and who the command appears to be.

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{getegid, geteuid};
use std::path::{Path, PathBuf};

/// What a root caller's command is to the host. It lies above the ranges that directory services,
/// `/etc/subuid` and systemd hand out.
pub const UNUSED_HOST_ID: u32 = 2_147_287_040;

const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids {
    pub uid: u32,
    pub gid: u32,
}

impl Ids {
    pub fn of(file: &std::fs::Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self {
            uid: file.uid(),
            gid: file.gid(),
        }
    }
}

pub struct Caller {
    /// The soft limit on open files, which the launcher raises for itself alone.
    pub open_files: u64,
    /// The umask. The launcher itself never goes without its own access to what it makes.
    pub umask: Mode,
    pub ids: Ids,
    /// The name of the user inside.
    pub name: String,
    /// `$HOME`, or failing that the account's home.
    pub home: Option<PathBuf>,
    /// The real paths of both.
    real_homes: Vec<PathBuf>,
}

impl Caller {
    pub fn current() -> Self {
        let ids = Ids {
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
        };
        // Read directly, since a static binary cannot load the host's name service modules.
        let accounts = std::fs::read("/etc/passwd").unwrap_or_default();
        let accounts = String::from_utf8_lossy(&accounts);
        let uid = ids.uid.to_string();
        let account = accounts
            .lines()
            .find(|line| line.split(':').nth(2) == Some(&uid));
        let field = |index| account.and_then(|line| line.split(':').nth(index));
        let account_home = field(5)
            .map(PathBuf::from)
            .filter(|home| home.is_absolute());
        let home = std::env::var_os("HOME")
            .map(PathBuf::from)
            .filter(|home| home.is_absolute());
        let mut homes: Vec<_> = home.into_iter().chain(account_home).collect();
        homes.dedup();
        let callers_mask = umask(Mode::empty());
        umask(callers_mask - Mode::S_IRWXU);
        Self {
            umask: callers_mask,
            open_files: getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft),
            ids,
            name: field(0)
                .filter(|_| ![0, NOBODY].contains(&ids.uid))
                .unwrap_or("agent")
                .into(),
            real_homes: homes
                .iter()
                .filter_map(|home| Some(super::paths::resolve(home).ok()?.real))
                .collect(),
            home: homes.into_iter().next(),
        }
    }

    pub fn is_root(&self) -> bool {
        self.ids.uid == 0
    }

    /// The ids shown inside a user namespace: the caller's own, but never root's or nobody's.
    pub fn inner_ids(&self) -> Ids {
        let shown = |id| if [0, NOBODY].contains(&id) { 1000 } else { id };
        Ids {
            uid: shown(self.ids.uid),
            gid: shown(self.ids.gid),
        }
    }

    /// Whether the real path `folder` is `/`, the home directory or a parent of it.
    pub fn lives_in(&self, folder: &Path) -> bool {
        folder == Path::new("/") || self.real_homes.iter().any(|home| home.starts_with(folder))
    }
}
