//! Copies of the host's trees, taken while the host is still in view.

use super::Step;
use crate::plan::layout::{Mapping, Source};
use crate::plan::{Ids, UNUSED_HOST_ID};
use crate::sys::{mount::Mount, process};
use anyhow::{Context, Result};
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sched::CloneFlags;
use std::fs::File;
use std::os::fd::AsFd;

/// Init does this in its own namespace. For a root caller the supervisor does, since only real
/// root may map ids on the copies.
pub fn take<'a>(sources: impl Iterator<Item = &'a Source>) -> Result<Vec<Mount>> {
    let take_one = |source: &Source| -> Result<Mount> {
        // The plan resolved every link, so one here was put there since.
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC);
        let place = openat2(
            AT_FDCWD,
            &source.path,
            how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS),
        )?;
        let mount = Mount::copy_of(place).map_err(|error| Step::Mount.failed(error))?;
        mount
            .restrict(source.attributes)
            .map_err(|error| Step::Mount.failed(error))?;
        Ok(mount)
    };
    sources
        .map(|source| {
            take_one(source).with_context(|| format!("cannot take {}", source.path.display()))
        })
        .collect()
}

/// Makes the files of each tree's owner the files of the unused uid.
pub fn map_owners<'a>(mounts: &[Mount], sources: impl Iterator<Item = &'a Source>) -> Result<()> {
    let mut namespaces: Vec<(Ids, File)> = Vec::new();
    for (mount, source) in mounts.iter().zip(sources) {
        let (Mapping::Optional(owner) | Mapping::Required(owner)) = source.mapping else {
            continue;
        };
        let index = match namespaces.iter().position(|(known, _)| *known == owner) {
            Some(index) => index,
            None => {
                namespaces.push((owner, namespace_for(owner)?));
                namespaces.len() - 1
            }
        };
        match (mount.map_ids(namespaces[index].1.as_fd()), source.mapping) {
            (Err(error), Mapping::Required(_)) => return Err(Step::IdMappedMount.failed(error)),
            (Err(error), _) if error.raw_os_error() != Some(libc::EINVAL) => {
                return Err(Step::IdMappedMount.failed(error));
            }
            _ => {}
        }
    }
    Ok(())
}

/// A user namespace that exists only for its maps. A dead child keeps it until it is reaped.
fn namespace_for(owner: Ids) -> Result<File> {
    let child = process::vfork(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_FILES, || ())
        .map_err(|error| Step::Create.failed(error))?;
    let opened = std::fs::write(format!("/proc/{child}/uid_map"), map_around(owner.uid))
        .and_then(|()| std::fs::write(format!("/proc/{child}/gid_map"), map_around(owner.gid)))
        .and_then(|()| File::open(format!("/proc/{child}/ns/user")));
    nix::sys::wait::waitpid(child, None).context("cannot reap the id map's holder")?;
    opened.map_err(|error| Step::IdMappedMount.failed(error))
}

/// Other ids map to themselves: the kernel refuses writes to a file whose owner or group has no mapping.
fn map_around(owner: u32) -> String {
    let below = owner.min(UNUSED_HOST_ID);
    let above = owner.saturating_add(1);
    let ranges = [
        (owner, UNUSED_HOST_ID, 1),
        (0, 0, below),
        (above, above, UNUSED_HOST_ID.saturating_sub(above)),
    ];
    let lines = ranges.into_iter().filter(|(.., count)| *count > 0);
    lines
        .map(|(on_disk, seen, count)| format!("{on_disk} {seen} {count}\n"))
        .collect()
}
