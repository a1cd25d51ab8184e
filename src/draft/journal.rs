//! The record of an apply or undo in progress, and how it ends whenever it was stopped.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::baseline::Baseline;
use super::folder::{Folder, Layers};
use super::node::{Node, Time, difference, is_folder};
use super::tree::Tree;
use super::upper;
use crate::text;

const JOURNAL: &str = "journal";
/// The steps of the last apply.
const UNDO_STEPS: &str = "undo-steps";
/// The files that the last apply replaced, each named by the number of its step.
pub const UNDO_FILES: &str = "undo";
/// The same for an apply that has not committed.
pub const NEXT_UNDO_FILES: &str = "undo-next";
pub const FILES: [&str; 4] = [JOURNAL, UNDO_STEPS, UNDO_FILES, NEXT_UNDO_FILES];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Direction {
    Apply,
    Undo,
}

/// One path of the workspace. A list of them has folders before their contents.
#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    pub path: OsString,
    pub before: Option<Node>,
    pub after: Option<Node>,
}

#[derive(Serialize, Deserialize)]
pub struct Journal {
    pub direction: Direction,
    /// A folder at the top of the workspace. New files wait in it and old ones move into it, so
    /// rolling back takes only renames.
    pub stage: String,
    /// Empty until everything is staged.
    pub steps: Vec<Step>,
    pub committed: bool,
}

impl Step {
    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    /// A folder that stays only has its mode changed.
    pub fn keeps_folder(&self) -> bool {
        is_folder(self.before) && is_folder(self.after)
    }
}

pub fn old_name(step: usize) -> PathBuf {
    format!("{step}.old").into()
}

pub fn new_name(step: usize) -> PathBuf {
    format!("{step}.new").into()
}

pub fn is_pending(folder: &Folder) -> Result<bool> {
    folder.has(JOURNAL)
}

pub fn can_undo(folder: &Folder) -> Result<bool> {
    folder.has(UNDO_STEPS)
}

pub fn last_apply(folder: &Folder) -> Result<Option<Vec<Step>>> {
    folder.load(UNDO_STEPS)
}

impl Journal {
    pub fn load(folder: &Folder) -> Result<Option<Journal>> {
        folder.load(JOURNAL)
    }

    pub fn save(&self, folder: &Folder) -> Result<()> {
        folder.save_flushed(JOURNAL, self)
    }

    pub fn outcome(&self) -> String {
        let ending = if self.committed {
            "finished"
        } else {
            "rolled back"
        };
        let work = if self.direction == Direction::Apply {
            "apply"
        } else {
            "undo"
        };
        format!("{ending} an interrupted {work}")
    }

    /// Leaves the workspace wholly before or wholly after the steps. It can be repeated.
    pub fn settle_workspace(&self, real: &Tree) -> Result<()> {
        let stage = Path::new(&self.stage);
        if !self.committed && real.node(stage)?.is_some() {
            self.roll_back(real, &real.subtree(stage)?)?;
        }
        real.remove_all(stage)
    }

    /// What someone has edited since the interruption stays as they left it.
    fn roll_back(&self, real: &Tree, stage: &Tree) -> Result<()> {
        for (index, step) in self.steps.iter().enumerate().rev() {
            let (Some(after), Some(now)) = (step.after, real.node(step.path())?) else {
                continue;
            };
            if let Some(before) = step.before.filter(|_| step.keeps_folder()) {
                if now.resembles(&after) {
                    real.set_mode(step.path(), before.mode)?;
                }
            } else if now.is_folder() && now.inode == after.inode {
                real.remove(step.path())?;
            } else if !now.is_folder()
                && now.resembles(&after)
                && stage.node(&new_name(index))?.is_none()
            {
                real.rename(step.path(), stage, &new_name(index))?;
            }
        }
        for (index, step) in self.steps.iter().enumerate() {
            let (old, path) = (old_name(index), step.path());
            if stage.node(&old)?.is_none() {
                continue;
            }
            let now = real.node(path)?;
            if now.is_none() && is_folder(real.node(path.parent().unwrap_or(path))?) {
                stage.rename(&old, real, path)?;
            } else if !(is_folder(now) && is_folder(step.before) && stage.remove(&old)?) {
                let rescued =
                    PathBuf::from(format!("{}-{index}", self.stage.trim_start_matches('.')));
                stage.rename(&old, real, &rescued)?;
                text::say(&format!(
                    "{} has changed since the interruption: its earlier version is now {}",
                    path.display(),
                    real.path.join(rescued).display()
                ));
            }
        }
        Ok(())
    }

    /// Settles the workspace, brings the draft's records in line and removes the journal.
    pub fn settle(&self, layers: &Layers) -> Result<()> {
        self.settle_workspace(&layers.real)?;
        self.settle_undo(layers)?;
        let mut baseline = Baseline::current(layers)?;
        for step in &self.steps {
            let path = step.path();
            if self.committed {
                baseline.accept(path, refreshed(layers, path, step.after)?);
                if self.direction == Direction::Apply && !is_folder(step.after) {
                    layers.upper.remove(path)?;
                }
            } else if baseline.conflict(path, step.before).is_none() {
                baseline.accept(path, refreshed(layers, path, step.before)?);
            }
        }
        baseline.save(&layers.folder)?;
        upper::tidy(layers)?;
        baseline.updated(layers, Time::MIN)?.save(&layers.folder)?;
        layers.folder.tree.remove_all(Path::new(JOURNAL))
    }

    fn settle_undo(&self, layers: &Layers) -> Result<()> {
        let (folder, tree) = (&layers.folder, &layers.folder.tree);
        let (files, next) = (Path::new(UNDO_FILES), Path::new(NEXT_UNDO_FILES));
        match (self.committed, self.direction) {
            (true, Direction::Apply) => {
                if folder.has(NEXT_UNDO_FILES)? {
                    tree.remove_all(files)?;
                    tree.rename(next, tree, files)?;
                }
                folder.save_flushed(UNDO_STEPS, &self.steps)
            }
            (true, Direction::Undo) => {
                tree.remove_all(Path::new(UNDO_STEPS))?;
                tree.remove_all(files)
            }
            (false, _) => {
                tree.remove_all(next)?;
                let Some(mut last) = last_apply(folder)? else {
                    return Ok(());
                };
                for step in &mut last {
                    let moved = self
                        .steps
                        .binary_search_by(|moved| moved.path().cmp(step.path()));
                    if moved.is_ok_and(|index| {
                        difference(step.after, self.steps[index].before).is_none()
                    }) {
                        step.after = refreshed(layers, step.path(), step.after)?;
                    }
                }
                folder.save(UNDO_STEPS, &last)
            }
        }
    }
}

/// `expected`, with the change time that moving it has given it.
pub fn refreshed(layers: &Layers, path: &Path, expected: Option<Node>) -> Result<Option<Node>> {
    let Some(expected) = expected else {
        return Ok(None);
    };
    Ok(layers
        .real
        .node(path)?
        .filter(|now| now.resembles(&expected))
        .or(Some(expected)))
}
