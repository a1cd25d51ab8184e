//! Makes mount points in the new root, without following anything that a command left in `--state`.

use crate::plan::paths::open_place;
use nix::errno::Errno;
use nix::fcntl::{RenameFlags, readlinkat, renameat2};
use nix::sys::stat::{Mode, SFlag, fstat, mkdirat, mknodat};
use nix::unistd::symlinkat;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

#[derive(Clone, Copy)]
pub enum Shape<'a> {
    Folder,
    /// Anything but a folder can be mounted on anything but a folder.
    File,
    Link(&'a Path),
}

/// Concurrent runs that share a state folder may be making the same things.
const ATTEMPTS: u32 = 8;

/// The open folders from the root down to the last place visited. Places come in order, so most
/// of the way is shared, and a folder is never open while something is mounted on it.
pub struct Cursor<'a> {
    root: BorrowedFd<'a>,
    open: Vec<(OsString, OwnedFd)>,
}

impl<'a> Cursor<'a> {
    pub fn new(root: BorrowedFd<'a>) -> Self {
        Self {
            root,
            open: Vec::new(),
        }
    }

    /// Returns the folder that holds the absolute path `at`, and its name there. `may_create` says
    /// which paths on the way may be made; whatever is in their way is set aside, not removed.
    pub fn place<'p>(
        &mut self,
        at: &'p Path,
        shape: Shape,
        may_create: impl Fn(&Path) -> bool,
    ) -> nix::Result<(BorrowedFd<'_>, &'p OsStr)> {
        let (above, name) = at.parent().zip(at.file_name()).ok_or(Errno::EINVAL)?;
        let mut way: Vec<_> = above
            .ancestors()
            .filter_map(|folder| Some((folder, folder.file_name()?)))
            .collect();
        way.reverse();
        let shared = way
            .iter()
            .zip(&self.open)
            .take_while(|((_, name), (open, _))| name == open)
            .count();
        self.open.truncate(shared);
        for (folder, name) in &way[shared..] {
            if may_create(folder) {
                make(self.last(), name, Shape::Folder)?;
            }
            let opened = open_place(self.last(), name.as_ref())?;
            self.open.push((name.into(), opened));
        }
        if may_create(at) {
            make(self.last(), name, shape)?;
        }
        Ok((self.last(), name))
    }

    fn last(&self) -> BorrowedFd<'_> {
        self.open
            .last()
            .map_or(self.root, |(_, folder)| folder.as_fd())
    }
}

fn make(parent: BorrowedFd, name: &OsStr, shape: Shape) -> nix::Result<()> {
    for _ in 0..ATTEMPTS {
        let created = match shape {
            Shape::Folder => mkdirat(parent, name, Mode::from_bits_truncate(0o755)),
            Shape::File => mknodat(
                parent,
                name,
                SFlag::S_IFREG,
                Mode::from_bits_truncate(0o644),
                0,
            ),
            Shape::Link(target) => symlinkat(target, parent, name),
        };
        if created != Err(Errno::EEXIST) {
            return created;
        }
        match has_shape(parent, name, shape) {
            Ok(true) => return Ok(()),
            Ok(false) => set_aside(parent, name)?,
            Err(Errno::ENOENT) => {}
            Err(errno) => return Err(errno),
        }
    }
    Err(Errno::EAGAIN)
}

fn has_shape(parent: BorrowedFd, name: &OsStr, shape: Shape) -> nix::Result<bool> {
    let place = open_place(parent, name.as_ref())?;
    let is_folder = fstat(&place)?.st_mode & libc::S_IFMT == libc::S_IFDIR;
    Ok(match shape {
        Shape::Folder => is_folder,
        Shape::File => !is_folder,
        Shape::Link(target) => readlinkat(&place, "").is_ok_and(|found| found == target),
    })
}

fn set_aside(parent: BorrowedFd, name: &OsStr) -> nix::Result<()> {
    let moment = std::time::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_nanos();
    let aside = format!("displaced-{moment}");
    match renameat2(
        parent,
        name,
        parent,
        aside.as_str(),
        RenameFlags::RENAME_NOREPLACE,
    ) {
        Err(Errno::ENOENT) => Ok(()),
        result => result,
    }
}
