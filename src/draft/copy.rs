//! Copies one file, symlink or empty folder.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::sys::stat::{self, Mode, SFlag, UtimensatFlags};
use nix::sys::time::TimeSpec;
use nix::unistd::{self, Whence};

use super::access_lists;
use super::node::{Kind, Node, Time};
use super::progress::Progress;
use super::tree::Tree;
use crate::sys::xattr;

/// A path in a tree.
pub type Place<'a> = (&'a Tree, &'a Path);

/// Creates `to` with the contents of `from`, and none of its metadata.
pub fn contents(from: Place, kind: Kind, to: Place, progress: &mut Progress) -> Result<()> {
    match kind {
        Kind::Folder => to.0.make_folder(to.1),
        Kind::Symlink => {
            let target = from.0.link_target(from.1)?;
            to.0.at("create", to.1, |at, name| {
                unistd::symlinkat(&*target, at, name)
            })
        }
        Kind::File => {
            data(&from.0.read(from.1)?, &to.0.create(to.1)?, progress).with_context(|| {
                format!(
                    "cannot copy {} to {}",
                    from.0.path.join(from.1).display(),
                    to.0.path.display()
                )
            })
        }
        Kind::Special | Kind::Whiteout => {
            let found = from.0.at("examine", from.1, |at, name| {
                stat::fstatat(at, name, AtFlags::AT_SYMLINK_NOFOLLOW)
            })?;
            let kind = SFlag::from_bits_truncate(found.st_mode & libc::S_IFMT);
            to.0.at("create", to.1, |at, name| {
                stat::mknodat(at, name, kind, Mode::empty(), found.st_rdev)
            })
        }
    }
}

/// Holes stay holes, so a sparse file costs only what it holds.
fn data(mut from: &File, mut to: &File, progress: &mut Progress) -> io::Result<()> {
    const BETWEEN_REPORTS: u64 = 64 << 20;
    let size = from.metadata()?.len();
    let mut offset = 0;
    while offset < size {
        let start = match unistd::lseek(from, offset as i64, Whence::SeekData) {
            Err(Errno::ENXIO) => return to.set_len(size),
            start => start? as u64,
        };
        let hole = unistd::lseek(from, start as i64, Whence::SeekHole)? as u64;
        offset = hole.min(start + BETWEEN_REPORTS);
        from.seek(SeekFrom::Start(start))?;
        to.seek(SeekFrom::Start(start))?;
        io::copy(&mut from.take(offset - start), &mut to)?;
        progress.report(|| format!(", {} of {}", ByteSize(offset), ByteSize(size)));
    }
    Ok(())
}

/// Gives `to` the owner, mode and modification time of `like`. Only root can give files away.
pub fn metadata(like: Node, to: Place) -> Result<()> {
    const SECOND: Time = 1_000_000_000;
    if unistd::geteuid().is_root() {
        to.0.at("change the owner of", to.1, |at, name| {
            unistd::fchownat(
                at,
                name,
                Some(like.uid.into()),
                Some(like.gid.into()),
                AtFlags::AT_SYMLINK_NOFOLLOW,
            )
        })?;
    }
    if like.kind != Kind::Symlink {
        to.0.set_mode(to.1, like.mode)?;
    }
    let time = TimeSpec::new(
        like.modified.div_euclid(SECOND) as i64,
        like.modified.rem_euclid(SECOND) as i64,
    );
    to.0.at("set the time of", to.1, |at, name| {
        stat::utimensat(
            at,
            name,
            &TimeSpec::UTIME_OMIT,
            &time,
            UtimensatFlags::NoFollowSymlink,
        )
    })
}

/// Copies the access lists of a real file or folder, and its other extended attributes where the
/// caller may set them and the file system can hold them. File capabilities never pass on.
pub fn attributes(from: Place, to: Place) -> Result<()> {
    let is_not_for_us = |error: &io::Error| {
        matches!(
            error.raw_os_error(),
            Some(libc::ENOTSUP | libc::EPERM | libc::EACCES)
        )
    };
    let source = from.0.read(from.1)?;
    for name in xattr::names(&source)? {
        if let Some(value) = xattr::get(&source, &name)?
            && name != c"security.capability"
            && let Err(error) = xattr::set(to.0.read(to.1)?, &name, &value)
            && (access_lists::is_list(&name) || !is_not_for_us(&error))
        {
            let file = from.0.path.join(from.1);
            return Err(error).with_context(|| {
                format!("cannot copy the attribute {name:?} of {}", file.display())
            });
        }
    }
    Ok(())
}

/// A second name for a real file, or where that cannot be, a faithful copy.
pub fn keep(from: Place, to: Place, progress: &mut Progress) -> Result<()> {
    let node = from.0.existing(from.1)?;
    if !node.is_folder() && from.0.link(from.1, to.0, to.1).is_ok() {
        return Ok(());
    }
    contents(from, node.kind, to, progress)?;
    if matches!(node.kind, Kind::File | Kind::Folder) {
        attributes(from, to)?;
    }
    metadata(node, to)
}

/// Waits until the files in `folder` are on the disk, since their sources are about to go.
pub fn flush(folder: &Tree) -> Result<()> {
    /// Beyond this many, one wait for the whole file system is quicker.
    const ONE_BY_ONE: usize = 16;
    let context = || format!("cannot write to {}", folder.path.display());
    let names = folder.names(Path::new(""))?;
    if names.len() > ONE_BY_ONE {
        return unistd::syncfs(folder.read(Path::new(""))?).with_context(context);
    }
    for name in names.iter().map(Path::new) {
        if folder.existing(name)?.kind == Kind::File {
            folder.read(name)?.sync_data().with_context(context)?;
        }
    }
    Ok(())
}
