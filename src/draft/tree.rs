//! A folder whose contents are reached without ever following a symlink.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{self, AtFlags, OFlag, OpenHow, RenameFlags, ResolveFlag};
use nix::sys::stat::{self, FchmodatFlags, Mode, SFlag};
use nix::unistd::{self, UnlinkatFlags};

use super::node::{Kind, Node};
use super::progress::Progress;

/// The longest path, in bytes, that the kernel takes in one call.
pub const PATH_LIMIT: usize = 4095;

/// Paths given to its methods are relative, and the empty path is the top.
pub struct Tree {
    top: OwnedFd,
    pub path: PathBuf,
}

fn open_beneath(folder: impl AsFd, path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    let mut how = OpenHow::new()
        .flags(flags | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
    if flags.contains(OFlag::O_CREAT) {
        how = how.mode(Mode::S_IRUSR | Mode::S_IWUSR);
    }
    fcntl::openat2(folder, or_dot(path), how)
}

/// The path as it is shown, and as the kernel takes it.
pub fn or_dot(path: &Path) -> &Path {
    if path.as_os_str().is_empty() {
        Path::new(".")
    } else {
        path
    }
}

fn names_in(folder: impl AsFd, path: &Path) -> nix::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in Dir::from_fd(open_beneath(folder, path, OFlag::O_DIRECTORY)?)?.iter() {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            names.push(name.to_owned());
        }
    }
    Ok(names)
}

impl Tree {
    pub fn open(path: &Path) -> Result<Tree> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let top = fcntl::open(path, flags, Mode::empty())
            .map_err(io::Error::from)
            .with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Tree {
            top,
            path: path.into(),
        })
    }

    pub fn subtree(&self, path: &Path) -> Result<Tree> {
        let top = open_beneath(&self.top, path, OFlag::O_PATH | OFlag::O_DIRECTORY);
        Ok(Tree {
            top: self.explain("open", path, top)?,
            path: self.path.join(path),
        })
    }

    fn explain<T>(&self, verb: &str, path: &Path, result: nix::Result<T>) -> Result<T> {
        result
            .map_err(io::Error::from)
            .with_context(|| format!("cannot {verb} {}", self.path.join(path).display()))
    }

    /// Calls `act` with the folder that holds `path`, and the name in it.
    fn in_parent<T>(
        &self,
        path: &Path,
        act: impl FnOnce(BorrowedFd, &Path) -> nix::Result<T>,
    ) -> nix::Result<T> {
        let name = or_dot(Path::new(path.file_name().unwrap_or_default()));
        match path
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty())
        {
            Some(parent) => {
                let folder = open_beneath(&self.top, parent, OFlag::O_PATH | OFlag::O_DIRECTORY)?;
                act(folder.as_fd(), name)
            }
            None => act(self.top.as_fd(), name),
        }
    }

    /// One system call on `path`. `verb` words its failure.
    pub fn at<T>(
        &self,
        verb: &str,
        path: &Path,
        act: impl FnOnce(BorrowedFd, &Path) -> nix::Result<T>,
    ) -> Result<T> {
        self.explain(verb, path, self.in_parent(path, act))
    }

    /// What stands at `path`. Nothing stands beneath a file or a symlink.
    pub fn node(&self, path: &Path) -> Result<Option<Node>> {
        match self.in_parent(path, |at, name| {
            stat::fstatat(at, name, AtFlags::AT_SYMLINK_NOFOLLOW)
        }) {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => Ok(None),
            result => self.explain("examine", path, result.map(|stat| Some(stat.into()))),
        }
    }

    pub fn existing(&self, path: &Path) -> Result<Node> {
        self.explain("examine", path, self.node(path)?.ok_or(Errno::ENOENT))
    }

    pub fn names(&self, path: &Path) -> Result<Vec<OsString>> {
        self.explain("list", path, names_in(&self.top, path))
    }

    /// Opens a file or a folder for reading. A FIFO swapped in cannot block it.
    pub fn read(&self, path: &Path) -> Result<File> {
        let opened = open_beneath(&self.top, path, OFlag::O_NONBLOCK | OFlag::O_NOCTTY);
        let file = self.explain("read", path, opened)?;
        let kind = Node::from(stat::fstat(&file)?).kind;
        ensure!(
            matches!(kind, Kind::File | Kind::Folder),
            "{} is not a regular file",
            self.path.join(path).display()
        );
        Ok(file.into())
    }

    pub fn link_target(&self, path: &Path) -> Result<OsString> {
        self.at("read", path, |at, name| fcntl::readlinkat(at, name))
    }

    pub fn create(&self, path: &Path) -> Result<File> {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
        Ok(self
            .explain("create", path, open_beneath(&self.top, path, flags))?
            .into())
    }

    pub fn make_folder(&self, path: &Path) -> Result<()> {
        self.at("create", path, |at, name| {
            stat::mkdirat(at, name, Mode::S_IRWXU)
        })
    }

    pub fn make_whiteout(&self, path: &Path) -> Result<()> {
        self.at("create", path, |at, name| {
            stat::mknodat(at, name, SFlag::S_IFCHR, Mode::empty(), 0)
        })
    }

    pub fn set_mode(&self, path: &Path, mode: u32) -> Result<()> {
        self.at("change the mode of", path, |at, name| {
            stat::fchmodat(
                at,
                name,
                Mode::from_bits_truncate(mode),
                FchmodatFlags::NoFollowSymlink,
            )
        })
    }

    pub fn link(&self, path: &Path, to: &Tree, new: &Path) -> Result<()> {
        self.at("link", path, |at, name| {
            to.in_parent(new, |to, new| {
                unistd::linkat(at, name, to, new, AtFlags::empty())
            })
        })
    }

    pub fn rename_with(
        &self,
        path: &Path,
        to: &Tree,
        new: &Path,
        flags: RenameFlags,
    ) -> Result<()> {
        let result = self.in_parent(path, |at, name| {
            to.in_parent(new, |to, new| {
                match fcntl::renameat2(at, name, to, new, flags) {
                    // NFS takes no flags.
                    Err(Errno::EINVAL) if flags == RenameFlags::RENAME_NOREPLACE => {
                        match stat::fstatat(to, new, AtFlags::AT_SYMLINK_NOFOLLOW) {
                            Err(Errno::ENOENT) => fcntl::renameat(at, name, to, new),
                            found => found.and(Err(Errno::EEXIST)),
                        }
                    }
                    result => result,
                }
            })
        });
        result.map_err(io::Error::from).with_context(|| {
            let (from, to) = (self.path.join(path), to.path.join(new));
            format!("cannot move {} to {}", from.display(), to.display())
        })
    }

    /// Never replaces anything.
    pub fn rename(&self, path: &Path, to: &Tree, new: &Path) -> Result<()> {
        self.rename_with(path, to, new, RenameFlags::RENAME_NOREPLACE)
    }

    /// Removes what stands at `path`, if anything. False for a folder that is not empty.
    pub fn remove(&self, path: &Path) -> Result<bool> {
        self.explain(
            "remove",
            path,
            match self.in_parent(path, remove_name) {
                Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => Ok(true),
                result => result,
            },
        )
    }

    pub fn remove_all(&self, path: &Path) -> Result<()> {
        if !self.remove(path)? {
            self.at("remove", path, remove_deep)?;
        }
        Ok(())
    }
}

fn remove_name(folder: BorrowedFd, name: &Path) -> nix::Result<bool> {
    let result = match unistd::unlinkat(folder, name, UnlinkatFlags::NoRemoveDir) {
        Err(Errno::EISDIR) => unistd::unlinkat(folder, name, UnlinkatFlags::RemoveDir),
        result => result,
    };
    match result {
        Err(Errno::ENOTEMPTY | Errno::EEXIST) => Ok(false),
        result => result.map(|()| true),
    }
}

/// Holds one descriptor at any depth, and climbs back only into the folder it came from.
fn remove_deep(parent: BorrowedFd, name: &Path) -> nix::Result<()> {
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let mut progress = Progress::new("removing");
    let mut folder = unistd::dup(parent)?;
    let mut names = vec![name.as_os_str().to_owned()];
    let mut above = Vec::new();
    loop {
        if let Some(name) = names.last().map(Path::new) {
            progress.advance();
            if remove_name(folder.as_fd(), name)? {
                names.pop();
                continue;
            }
            let inode = stat::fstat(&folder)?.st_ino;
            folder = open_beneath(&folder, name, flags)?;
            above.push((inode, names));
            names = names_in(&folder, Path::new(""))?;
            if names.is_empty() {
                return Err(Errno::ENOTEMPTY);
            }
        } else if let Some((inode, rest)) = above.pop() {
            folder = fcntl::openat(&folder, "..", flags, Mode::empty())?;
            if stat::fstat(&folder)?.st_ino != inode {
                return Err(Errno::ESTALE);
            }
            names = rest;
        } else {
            return Ok(());
        }
    }
}
