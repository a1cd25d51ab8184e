//! Chooses the changes that one apply takes.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::changes::Change;
use super::node::is_folder;
use super::protected::Protected;

pub struct Selection<'a> {
    pub taken: Vec<&'a Change>,
    /// Protected changes that were not named, each without what lies beneath it.
    pub held: Vec<&'a Change>,
}

/// A path as typed, made relative to the workspace.
pub fn within(workspace: &Path, typed: &Path) -> Result<PathBuf> {
    let relative = typed.strip_prefix(workspace).unwrap_or(typed);
    let parts = relative
        .components()
        .filter(|part| *part != Component::CurDir);
    let path: Option<PathBuf> = parts
        .map(|part| matches!(part, Component::Normal(_)).then_some(part))
        .collect();
    path.filter(|_| !typed.as_os_str().is_empty())
        .with_context(|| {
            format!(
                "`{}` is not a path in the workspace {}: give it as `draft status` prints it",
                typed.display(),
                workspace.display()
            )
        })
}

/// The changes at or beneath the `named` paths, or all of them where none is named.
pub fn beneath<'a>(changes: &'a [Change], named: &[PathBuf]) -> Result<Vec<&'a Change>> {
    let mut chosen = vec![named.is_empty(); changes.len()];
    for name in named {
        let first = changes.partition_point(|change| change.path < *name);
        let count = changes[first..].partition_point(|change| change.path.starts_with(name));
        ensure!(count > 0 || name.parent().is_none(), no_change_at(name));
        chosen[first..first + count].fill(true);
    }
    Ok(changes
        .iter()
        .zip(chosen)
        .filter_map(|(change, chosen)| chosen.then_some(change))
        .collect())
}

pub fn no_change_at(path: &Path) -> String {
    format!(
        "the draft has no change at {}: `draft status` lists the paths",
        path.display()
    )
}

/// Takes what lies at or beneath the `named` paths, with the new folders that it needs.
pub fn select<'a>(
    changes: &'a [Change],
    named: &[PathBuf],
    protected: &Protected,
) -> Result<Selection<'a>> {
    let by_path: HashMap<&Path, &Change> = changes
        .iter()
        .map(|change| (&*change.path, change))
        .collect();
    let names: HashSet<&Path> = named.iter().map(AsRef::as_ref).collect();
    let mut taken = HashSet::new();
    let mut held: Vec<&Change> = Vec::new();
    let mut occupied = HashSet::new();
    for change in beneath(changes, named)? {
        let path = &*change.path;
        let mut naming = path.ancestors().filter(|above| names.contains(above));
        if !change.protected || naming.any(|name| name == path || protected.covers(name)) {
            let is_new_folder = |above: &&Path| {
                by_path
                    .get(above)
                    .is_some_and(|change| is_folder(change.new) && !is_folder(change.old))
            };
            taken.insert(path);
            for above in path.ancestors().skip(1).take_while(is_new_folder) {
                if !taken.insert(above) {
                    break;
                }
            }
            continue;
        }
        occupied.extend(path.ancestors());
        if held.last().is_none_or(|last| !path.starts_with(&last.path)) {
            held.push(change);
        }
    }
    // A folder cannot go while something in it stays.
    let is_blocked = |change: &Change| {
        is_folder(change.old) && !is_folder(change.new) && occupied.contains(&*change.path)
    };
    let taken = changes
        .iter()
        .filter(|change| taken.contains(&*change.path) && !is_blocked(change));
    Ok(Selection {
        taken: taken.collect(),
        held,
    })
}
