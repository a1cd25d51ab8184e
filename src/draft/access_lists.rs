//! POSIX access lists, which decide who can reach a file and so must never be lost or misplaced.

use std::collections::HashSet;
use std::ffi::CStr;
use std::path::Path;

use anyhow::{Context, Result};

use super::copy::Place;
use super::folder::Layers;
use super::node::{Kind, is_folder};
use super::tree::Tree;
use super::{changes, journal};
use crate::sys::xattr;

const OWN: &CStr = c"system.posix_acl_access";
const INHERITED: &CStr = c"system.posix_acl_default";

pub fn is_list(attribute: &CStr) -> bool {
    [OWN, INHERITED].contains(&attribute)
}

/// Whether apply or undo may have to copy one.
pub fn are_involved(layers: &Layers) -> Result<bool> {
    let changes = changes::compare(layers)?.changes;
    let applied = journal::last_apply(&layers.folder)?.unwrap_or_default();
    let paths =
        (changes.iter().map(|change| &*change.path)).chain(applied.iter().map(journal::Step::path));
    for path in paths.flat_map(Path::ancestors).collect::<HashSet<_>>() {
        if has_one(&layers.real, path)? {
            return Ok(true);
        }
    }
    for index in 0..applied.len() {
        let kept = Path::new(journal::UNDO_FILES).join(journal::old_name(index));
        if has_one(&layers.folder.tree, &kept)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn has_one(tree: &Tree, path: &Path) -> Result<bool> {
    let kind = tree.node(path)?.map(|node| node.kind);
    Ok(matches!(kind, Some(Kind::File | Kind::Folder))
        && xattr::names(tree.read(path)?)?
            .iter()
            .any(|name| is_list(name)))
}

/// Makes a private folder, whose contents take nothing from the folders above it.
pub fn bare_folder(parent: &Tree, name: &Path) -> Result<Tree> {
    parent.make_folder(name)?;
    // An inherited list may give even its owner less.
    if parent.existing(name)?.mode & 0o700 != 0o700 {
        parent.set_mode(name, 0o700)?;
    }
    let folder = parent.subtree(name)?;
    let opened = folder.read(Path::new(""))?;
    if xattr::get(&opened, INHERITED)?.is_some() {
        xattr::remove(&opened, INHERITED)?;
    }
    Ok(folder)
}

/// Gives `to` the lists that it would have if it were made at `path`. Its mode is set afterwards.
pub fn inherit(real: &Tree, path: &Path, kind: Kind, to: Place) -> Result<()> {
    let names: &[&CStr] = match kind {
        Kind::File => &[OWN],
        Kind::Folder => &[OWN, INHERITED],
        _ => return Ok(()),
    };
    let Some(list) = handed_down_to(real, path)? else {
        return Ok(());
    };
    for name in names {
        xattr::set(to.0.read(to.1)?, name, &list)
            .with_context(|| format!("cannot give {} its folder's access list", path.display()))?;
    }
    Ok(())
}

/// The default list of the nearest real folder above `path`.
fn handed_down_to(real: &Tree, path: &Path) -> Result<Option<Vec<u8>>> {
    for folder in path.ancestors().skip(1) {
        if is_folder(real.node(folder)?) {
            return Ok(xattr::get(real.read(folder)?, INHERITED)?);
        }
    }
    Ok(None)
}
