//! Makes mount points in the new root, without following anything that a command left in `--state`.

use crate::plan::paths::open_place;
use nix::errno::Errno;
use nix::fcntl::{RenameFlags, readlinkat, renameat2};
use nix::sys::stat::{Mode, SFlag, fstat, mkdirat, mknodat};
use nix::unistd::symlinkat;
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

/// `path` is relative to `root`. Whatever is in the way is set aside, not removed.
pub fn make(root: BorrowedFd, path: &Path, shape: Shape) -> nix::Result<OwnedFd> {
    let (Some(above), Some(name)) = (path.parent(), path.file_name().map(Path::new)) else {
        return Err(Errno::EINVAL);
    };
    let opened = match above.as_os_str().is_empty() {
        true => None,
        false => Some(
            existing(root, above, Shape::Folder).or_else(|_| make(root, above, Shape::Folder))?,
        ),
    };
    let parent = opened.as_ref().map_or(root, AsFd::as_fd);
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
        if let Err(errno) = created
            && errno != Errno::EEXIST
        {
            return Err(errno);
        }
        match existing(parent, name, shape) {
            Err(Errno::EEXIST) => set_aside(parent, name)?,
            Err(Errno::ENOENT) => {}
            found => return found,
        }
    }
    Err(Errno::EAGAIN)
}

/// Fails with EEXIST where something of another shape is there.
pub fn existing(root: BorrowedFd, path: &Path, shape: Shape) -> nix::Result<OwnedFd> {
    let place = open_place(root, path)?;
    let is_folder = fstat(&place)?.st_mode & libc::S_IFMT == libc::S_IFDIR;
    let fits = match shape {
        Shape::Folder => is_folder,
        Shape::File => !is_folder,
        Shape::Link(target) => readlinkat(&place, "").is_ok_and(|found| found == target),
    };
    if fits { Ok(place) } else { Err(Errno::EEXIST) }
}

fn set_aside(parent: BorrowedFd, name: &Path) -> nix::Result<()> {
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
