//! Reads and edits the overlay's upper layer while it is not mounted.
//!
//! Apply and undo change the workspace but not what a run would see. Each edit that they make
//! here keeps that view too, so it can stop anywhere and needs no journal.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::fcntl::RenameFlags;

use super::folder::Layers;
use super::node::{Kind, Node, is_folder};
use super::progress::Progress;
use super::{changes, copy};
use crate::sys::xattr;

const OPAQUE: &CStr = c"user.overlay.opaque";
const ORIGIN: &CStr = c"user.overlay.origin";

/// Whether the folder hides the real folder of its name.
pub fn is_opaque(layers: &Layers, path: &Path) -> Result<bool> {
    Ok(xattr::get(layers.upper.read(path)?, OPAQUE)?.as_deref() == Some(b"y"))
}

/// Whether the file or folder began as a copy of a real one.
pub fn was_copied_up(layers: &Layers, path: &Path) -> Result<bool> {
    Ok(xattr::get(layers.upper.read(path)?, ORIGIN)?.is_some())
}

/// The names in a folder that the draft has touched: its own, and the real ones that it masks.
pub fn touched_names(
    layers: &Layers,
    folder: &Path,
    in_upper: bool,
    masked: bool,
) -> Result<BTreeSet<OsString>> {
    let mut names = BTreeSet::new();
    if in_upper {
        names.extend(layers.upper.names(folder)?);
    }
    if masked {
        names.extend(layers.real.names(folder)?);
    }
    Ok(names)
}

/// Has an opaque folder hide real files one by one instead, so that each can be let through.
fn itemise(layers: &Layers, folder: &Path) -> Result<()> {
    if !is_opaque(layers, folder)? {
        return Ok(());
    }
    if is_folder(layers.real.node(folder)?) {
        for name in layers.real.names(folder)? {
            let path = folder.join(name);
            match layers.upper.node(&path)? {
                None => layers.upper.make_whiteout(&path)?,
                Some(node) if node.is_folder() => {
                    xattr::set(layers.upper.read(&path)?, OPAQUE, b"y")?
                }
                Some(_) => {}
            }
        }
    }
    Ok(xattr::remove(layers.upper.read(folder)?, OPAQUE)?)
}

pub fn itemise_all(layers: &Layers) -> Result<()> {
    let mut paths = vec![PathBuf::new()];
    while let Some(path) = paths.pop() {
        if is_folder(layers.upper.node(&path)?) {
            itemise(layers, &path).context("cannot update the draft")?;
            paths.extend(
                layers
                    .upper
                    .names(&path)?
                    .iter()
                    .map(|name| path.join(name)),
            );
        }
    }
    Ok(())
}

/// Copies the real state of `path` into the draft, unless the draft has its own.
pub fn copy_up(layers: &Layers, path: &Path, progress: &mut Progress) -> Result<()> {
    let Some(parent) = path.parent() else {
        return Ok(());
    };
    if layers.upper.node(parent)?.is_none() {
        copy_up(layers, parent, progress)?;
    }
    if !is_folder(layers.upper.node(parent)?) || layers.upper.node(path)?.is_some() {
        return Ok(());
    }
    let Some(real) = layers.real.node(path)? else {
        return layers.upper.make_whiteout(path);
    };
    let (folder, scratch) = (&layers.folder.tree, layers.folder.scratch()?);
    copy::contents((&layers.real, path), real.kind, (folder, scratch), progress)?;
    let owner = folder.existing(Path::new(""))?;
    copy::metadata(
        Node {
            uid: owner.uid,
            gid: owner.gid,
            ..real
        },
        (folder, scratch),
    )?;
    folder.rename(scratch, &layers.upper, path)
}

/// Removes entries that change nothing, so that later edits to the real files show through.
/// No folder may be opaque: see `itemise_all`.
pub fn tidy(layers: &Layers) -> Result<()> {
    for path in changes::compare(layers)?.idle.iter().rev() {
        if path.parent().is_some() {
            layers.upper.remove(path)?;
        }
    }
    Ok(())
}

/// Drops the draft's changes at and beneath `path`.
pub fn revert(layers: &Layers, path: &Path) -> Result<()> {
    let folder = &layers.folder.tree;
    let mut above: Vec<&Path> = path.ancestors().skip(1).collect();
    while let Some(parent) = above.pop() {
        match (layers.upper.node(parent)?, layers.real.node(parent)?) {
            (Some(drafted), Some(real)) if drafted.kind == Kind::Whiteout && real.is_folder() => {
                let scratch = layers.folder.scratch()?;
                folder.make_folder(scratch)?;
                xattr::set(folder.read(scratch)?, OPAQUE, b"y")?;
                folder.set_mode(scratch, real.mode)?;
                folder.rename_with(scratch, &layers.upper, parent, RenameFlags::RENAME_EXCHANGE)?;
            }
            (Some(drafted), _) if !drafted.is_folder() => {
                bail!(
                    "the draft has replaced {}: discard that path instead",
                    parent.display()
                )
            }
            _ => {}
        }
        itemise(layers, parent)?;
    }
    layers
        .upper
        .rename(path, folder, layers.folder.scratch()?)?;
    layers.folder.scratch().map(drop)
}

/// Whether the draft has an entry at `path`, or hides a real file there.
pub fn touches(layers: &Layers, path: &Path) -> Result<bool> {
    if layers.upper.node(path)?.is_some() {
        return Ok(true);
    }
    for above in path.ancestors() {
        if let Some(node) = layers.upper.node(above)?
            && (!node.is_folder() || is_opaque(layers, above)?)
        {
            return Ok(layers.real.node(path)?.is_some());
        }
    }
    Ok(false)
}
