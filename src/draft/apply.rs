//! Apply, undo and discard.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::baseline::Baseline;
use super::changes::{self, Change};
use super::folder::Layers;
use super::journal::{self, Direction, Step, UNDO_FILES, new_name, old_name};
use super::node::{Kind, Node, Time, difference, is_folder};
use super::progress::Progress;
use super::protected::Protected;
use super::tree::{Tree, or_dot};
use super::{access_lists, baseline, copy, select, transaction, upper};
use crate::text;

/// Edits the upper layer as a run would, so that what it touches is noted in the same way.
fn edit_draft(layers: &Layers, edit: impl FnOnce() -> Result<()>) -> Result<()> {
    baseline::begin_run(layers)?;
    edit()?;
    baseline::end_run(layers)
}

fn conflict(path: &Path, event: &str, since: &str) -> String {
    format!(
        "conflict: {} was {event} in the workspace after {since}",
        or_dot(path).display()
    )
}

fn refuse_conflicts(conflicts: &[String], remedy: &str) -> Result<()> {
    conflicts.iter().for_each(|line| text::say(line));
    ensure!(
        conflicts.is_empty(),
        "nothing was changed, because of the conflicts above: {remedy}"
    );
    Ok(())
}

/// Returns the number of changes applied.
pub fn apply(layers: &Layers, named: &[PathBuf], force: bool) -> Result<usize> {
    let found = changes::compare(layers)?;
    let protected = Protected::new(&layers.real.path, &layers.settings.protect);
    let selection = select::select(&found.changes, named, &protected)?;
    let taken = &selection.taken;
    if !force {
        let conflicts = taken.iter().filter_map(|change| {
            Some(conflict(
                &change.path,
                change.conflict?,
                "the draft touched it",
            ))
        });
        refuse_conflicts(
            &conflicts.collect::<Vec<_>>(),
            "keep the workspace's version with `draft discard DIR PATH`, or the draft's with `draft apply --force DIR PATH`",
        )?;
    }
    edit_draft(layers, || {
        upper::itemise_all(layers)?;
        if taken.is_empty() {
            upper::tidy(layers)
        } else {
            Ok(())
        }
    })?;
    if !taken.is_empty() {
        let step = |change: &&Change| Step {
            path: change.path.clone().into(),
            before: change.old,
            after: change.new,
        };
        let steps: Vec<Step> = taken.iter().map(step).collect();
        transaction::run(layers, Direction::Apply, &steps, |stage| {
            stage_drafted(layers, &steps, stage)
        })?;
    }
    for change in selection.held {
        text::say(&format!(
            "left in the draft: {} is protected, since the host might run it. Name it to apply it",
            or_dot(&change.path).display()
        ));
    }
    for path in found.skipped {
        text::say(&format!(
            "not applied: {} is a FIFO, socket or device",
            path.display()
        ));
    }
    Ok(taken.len())
}

fn stage_drafted(layers: &Layers, steps: &[Step], stage: &Tree) -> Result<()> {
    let (workspace, staging) = (
        layers.real.existing(Path::new(""))?,
        stage.existing(Path::new(""))?,
    );
    let mut wanted: Vec<(usize, &Step, Node)> = (steps.iter().enumerate())
        .filter(|(_, step)| !step.keeps_folder())
        .filter_map(|(index, step)| Some((index, step, step.after?)))
        .collect();
    // Build tools must find the files newer than anything built on the host so far, and in the
    // order that they were written.
    wanted.sort_by_key(|(_, _, new)| new.modified);
    let mut progress = Progress::of(wanted.len(), "copying");
    let mut first_names: HashMap<u64, PathBuf> = HashMap::new();
    for (order, (index, step, new)) in wanted.into_iter().enumerate() {
        progress.advance();
        let name = new_name(index);
        if new.has_other_names {
            if let Some(first) = first_names.get(&new.inode) {
                stage.link(first, stage, &name)?;
                continue;
            }
            first_names.insert(new.inode, name.clone());
        }
        copy::contents(
            (&layers.upper, step.path()),
            new.kind,
            (stage, &name),
            &mut progress,
        )?;
        let replaced = step.before.filter(|old| old.kind == new.kind);
        if replaced.is_some() && new.kind == Kind::File {
            copy::attributes((&layers.real, step.path()), (stage, &name))?;
        } else {
            access_lists::inherit(&layers.real, step.path(), new.kind, (stage, &name))?;
        }
        let owner = replaced.unwrap_or(workspace);
        let inherited = if new.is_folder() {
            staging.mode & libc::S_ISGID
        } else {
            0
        };
        let like = Node {
            uid: owner.uid,
            gid: owner.gid,
            mode: new.mode | inherited,
            modified: staging.modified + order as Time,
            ..new
        };
        copy::metadata(like, (stage, &name))?;
    }
    Ok(())
}

/// Reverses the last apply and puts its changes back in the draft. Returns their number.
pub fn undo(layers: &Layers) -> Result<usize> {
    let applied = journal::last_apply(&layers.folder)?
        .context("nothing to undo: only the last apply can be undone, and only once")?;
    refuse_conflicts(
        &undo_conflicts(layers, &applied)?,
        "move new files out of the way, or restore the old ones by hand",
    )?;
    // The last step reads the whole draft, so one that cannot be read is refused now.
    changes::compare(layers)?;
    edit_draft(layers, || {
        upper::itemise_all(layers)?;
        let mut progress = Progress::of(applied.len(), "copying back to the draft");
        applied.iter().try_for_each(|step| {
            progress.advance();
            upper::copy_up(layers, step.path(), &mut progress)
        })
    })?;
    let reverse = |step: &Step| Step {
        path: step.path.clone(),
        before: step.after,
        after: step.before,
    };
    let steps: Vec<Step> = applied.iter().map(reverse).collect();
    let kept = layers.folder.tree.subtree(Path::new(UNDO_FILES))?;
    transaction::run(layers, Direction::Undo, &steps, |stage| {
        let mut progress = Progress::of(steps.len(), "restoring");
        for (index, step) in steps.iter().enumerate() {
            progress.advance();
            if step.after.is_some() && !step.keeps_folder() {
                copy::keep(
                    (&kept, &old_name(index)),
                    (stage, &new_name(index)),
                    &mut progress,
                )?;
            }
        }
        Ok(())
    })?;
    Ok(steps.len())
}

fn undo_conflicts(layers: &Layers, applied: &[Step]) -> Result<Vec<String>> {
    let conflict = |path: &Path, event| conflict(path, event, "the apply");
    let mut known: HashSet<&Path> = applied.iter().map(Step::path).collect();
    let mut conflicts = Vec::new();
    for (index, step) in applied.iter().enumerate() {
        let (path, now) = (step.path(), layers.real.node(step.path())?);
        if let Some(event) = difference(step.after, now) {
            let mut line = conflict(path, event);
            if step.before.is_some_and(|old| !old.is_folder()) {
                let old = layers.folder.path.join(UNDO_FILES).join(old_name(index));
                line += &format!("; its version from before is {}", old.display());
            }
            conflicts.push(line);
        } else if is_folder(now) && !step.keeps_folder() {
            let inside = layers
                .real
                .names(path)?
                .into_iter()
                .map(|name| path.join(name));
            let created = inside.filter(|path| !known.contains(&**path));
            conflicts.extend(created.map(|path| conflict(&path, "created")));
        }
        if let Some(parent) = path.parent()
            && known.insert(parent)
            && !is_folder(layers.real.node(parent)?)
        {
            conflicts.push(conflict(parent, "deleted"));
        }
    }
    Ok(conflicts)
}

/// Drops the draft's changes at and beneath each path.
pub fn discard(layers: &Layers, named: &[PathBuf]) -> Result<()> {
    for path in named {
        ensure!(
            path.parent().is_some(),
            "to discard the whole draft, name no path"
        );
        ensure!(upper::touches(layers, path)?, select::no_change_at(path));
    }
    edit_draft(layers, || {
        for path in named {
            // An earlier path may have held this one.
            if upper::touches(layers, path)? {
                upper::revert(layers, path)?;
            }
        }
        // The paths may lie in a folder that is not watched.
        Baseline::current(layers)?.save(&layers.folder)
    })
}
