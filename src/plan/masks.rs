//! Paths to hide because of how this host enforces the plan, and not because a rule names them.

use super::grants::{Origin, View};
use super::paths;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

/// Real paths, each with whether it is a folder.
pub type Masks = BTreeMap<PathBuf, bool>;

/// Where a system keeps secrets that only their mode protects.
const SETTINGS: [&str; 2] = ["/etc", "/usr/local/etc"];

/// What a command that is still uid 0 could read, and other users could not.
pub fn add_root_only(masks: &mut Masks, view: &View, sees_proc: bool) -> Result<()> {
    for folder in SETTINGS.map(Path::new) {
        let granted = view
            .grants
            .iter()
            .filter(|(path, _)| path.starts_with(folder));
        let tops = granted
            .map(|(path, _)| path.as_path())
            .chain(view.covering(folder).map(|_| folder));
        for top in tops.collect::<std::collections::BTreeSet<_>>() {
            let is_system = view
                .covering(top)
                .is_some_and(|grant| grant.origin == Origin::System);
            if is_system && top.is_dir() {
                add_unreadable(masks, view, top, true).with_context(|| {
                    format!("cannot list root's own files in {}", top.display())
                })?;
            }
        }
    }
    if sees_proc {
        add_unreadable(masks, view, Path::new("/proc"), false)
            .context("cannot list root's own files in /proc")?;
    }
    Ok(())
}

fn add_unreadable(masks: &mut Masks, view: &View, folder: &Path, descend: bool) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        let is_process = !descend && entry.file_name().as_bytes()[0].is_ascii_digit();
        if is_process || entry.file_type()?.is_symlink() {
            continue;
        }
        let metadata = match entry.metadata() {
            Err(error) if paths::is_absent(&error) => continue,
            metadata => metadata?,
        };
        let needed = if metadata.is_dir() { 0o005 } else { 0o004 };
        if metadata.mode() & needed != needed {
            if !view.has_grant_in(&entry.path()) {
                masks.insert(entry.path(), metadata.is_dir());
            }
        } else if metadata.is_dir() && descend {
            add_unreadable(masks, view, &entry.path(), true)?;
        }
    }
    Ok(())
}

/// The host's unix sockets in granted folders, which answer even through a read-only mount.
pub fn add_bound_sockets(masks: &mut Masks, view: &View) -> Result<()> {
    let table = std::fs::read("/proc/net/unix").context("cannot list the host's sockets")?;
    let rows = table.split(|byte| *byte == b'\n');
    let names = rows.filter_map(|row| {
        row.iter()
            .position(|byte| *byte == b'/')
            .map(|start| &row[start..])
    });
    for name in names.collect::<std::collections::BTreeSet<_>>() {
        if let Ok(found) = paths::resolve(Path::new(OsStr::from_bytes(name)))
            && found.metadata.file_type().is_socket()
            && view.covering(&found.real).is_some()
            && !view.named.contains_key(&found.real)
        {
            masks.insert(found.real, false);
        }
    }
    Ok(())
}
