//! Resolves paths, remembering the symbolic links on the way.

use crate::sys::MOST_LINKS;
use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2, readlinkat};
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

pub struct Resolved {
    /// Absolute, with no link, `.` or `..` in it.
    pub real: PathBuf,
    pub metadata: Metadata,
    pub links: Vec<Link>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub at: PathBuf,
    pub target: PathBuf,
}

/// Opens a place, not its content, refusing links on the way. A final link is opened itself.
pub fn open_place(from: impl AsFd, path: &Path) -> nix::Result<OwnedFd> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC);
    openat2(from, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

/// A path that reaches exactly the file that is open.
pub fn through_proc(file: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Follows an absolute path to its end.
pub fn resolve(path: &Path) -> io::Result<Resolved> {
    let mut links = Vec::new();
    let (real, metadata) = follow(path, &mut links)?;
    Ok(Resolved {
        real,
        metadata,
        links,
    })
}

/// As `resolve`, but the links met are known even where the path leads nowhere.
pub fn follow(path: &Path, links: &mut Vec<Link>) -> io::Result<(PathBuf, Metadata)> {
    // Most paths hold no link before their last part, and then one look-up does.
    if !path.components().any(|part| part == Component::ParentDir) {
        match open_place(AT_FDCWD, path) {
            Ok(place) => {
                let place = File::from(place);
                let (at, metadata) = (PathBuf::from_iter(path), place.metadata()?);
                if !metadata.is_symlink() {
                    return Ok((at, metadata));
                }
                let target = PathBuf::from(readlinkat(place, "")?);
                let next = at.with_file_name(&target);
                remember(links, Link { at, target })?;
                return follow(&next, links);
            }
            Err(Errno::ELOOP) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    let mut real = PathBuf::new();
    walk(&mut real, path, links)?;
    let metadata = real.symlink_metadata()?;
    Ok((real, metadata))
}

fn walk(real: &mut PathBuf, path: &Path, links: &mut Vec<Link>) -> io::Result<()> {
    for part in path.components() {
        match part {
            Component::ParentDir => drop(real.pop()),
            Component::CurDir => {}
            _ => real.push(part),
        }
        if !matches!(part, Component::Normal(_)) {
            continue;
        }
        match real.read_link() {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {}
            Err(error) => return Err(error),
            Ok(target) => {
                let at = real.clone();
                remember(
                    links,
                    Link {
                        at,
                        target: target.clone(),
                    },
                )?;
                real.pop();
                walk(real, &target, links)?;
            }
        }
    }
    Ok(())
}

fn remember(links: &mut Vec<Link>, link: Link) -> nix::Result<()> {
    if links.len() >= MOST_LINKS {
        return Err(Errno::ELOOP);
    }
    links.push(link);
    Ok(())
}

impl Resolved {
    /// Refuses a path that a link in `folder` leads out of it: a command may have planted that link.
    pub fn refuse_escape_from(&self, folder: &Path) -> Result<()> {
        let planted = self.links.iter().find(|link| link.at.starts_with(folder));
        match planted {
            Some(link) if !self.real.starts_with(folder) => bail!(
                "{} is a symbolic link that leads out of {}, where a command could have put it; if you mean {}, name that",
                link.at.display(),
                folder.display(),
                self.real.display()
            ),
            _ => Ok(()),
        }
    }
}

/// Makes a profile's path absolute: `~` is the home directory, and the rest start at the workspace.
pub fn anchor(path: &Path, workspace: &Path, home: Option<&Path>) -> Result<PathBuf> {
    let text = path.to_string_lossy();
    if text.is_empty() {
        bail!("a path in the profile is empty; write \".\" for the workspace");
    }
    if text.starts_with('$') || (text.starts_with('~') && !path.starts_with("~")) {
        bail!(
            "the path {text} is not expanded, as only `~/` is; write it out, or as ./{text} if that is its name"
        );
    }
    Ok(match path.strip_prefix("~") {
        Ok(rest) => home
            .with_context(|| format!("cannot expand {text}; set HOME"))?
            .join(rest),
        Err(_) => workspace.join(path),
    })
}

/// The real path of something of the launcher's own, which need not exist yet.
pub fn resolve_or_new(path: &Path, workspace: &Path) -> Result<PathBuf> {
    match (resolve(path), path.parent().zip(path.file_name())) {
        (Ok(found), _) => found.refuse_escape_from(workspace).map(|()| found.real),
        (Err(error), Some((parent, name)))
            if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() =>
        {
            Ok(resolve_or_new(parent, workspace)?.join(name))
        }
        (Err(error), _) => Err(error).with_context(|| format!("cannot use {}", path.display())),
    }
}

/// The existing paths that match a glob in the last part. A path with no glob stands for itself.
pub fn expand(pattern: &Path) -> io::Result<Vec<PathBuf>> {
    use crate::sys::glob::{Glob, is_glob};
    let Some((folder, name)) = pattern
        .parent()
        .zip(pattern.file_name())
        .filter(|(_, name)| is_glob(name))
    else {
        return Ok(vec![pattern.into()]);
    };
    let glob = Glob::new(name);
    let entries = match folder.read_dir() {
        Err(error) if is_absent(&error) => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut found = Vec::new();
    for entry in entries {
        let entry = entry?.file_name();
        if entry == name || glob.matches(&entry) {
            found.push(folder.join(entry));
        }
    }
    Ok(found)
}

/// Whether an error means that the path leads nowhere, and not that looking failed.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP)
    )
}
