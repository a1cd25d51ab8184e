//! Changes the workspace all or nothing.

use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};

use super::folder::Layers;
use super::journal::{self, Direction, Journal, NEXT_UNDO_FILES, Step, new_name, old_name};
use super::node::{Node, difference, is_folder};
use super::progress::Progress;
use super::tree::{Tree, or_dot};
use super::{access_lists, copy};

/// Carries out `steps`. `fill` makes each new file in the stage, under its `new_name`.
pub fn run(
    layers: &Layers,
    direction: Direction,
    steps: &[Step],
    fill: impl FnOnce(&Tree) -> Result<()>,
) -> Result<()> {
    let mut journal = Journal {
        direction,
        stage: format!(".agent-exec-{:x}", UNIX_EPOCH.elapsed()?.as_nanos()),
        steps: Vec::new(),
        committed: false,
    };
    journal
        .save(&layers.folder)
        .context("nothing was changed")?;
    let result = attempt(layers, &mut journal, steps, fill);
    // Only what reached the disk counts, as it would after a kill.
    let journal = Journal::load(&layers.folder)?.context("the journal has gone")?;
    match (result, journal.settle(layers)) {
        (Err(error), Ok(())) => Err(error.context("nothing was changed")),
        (Err(error), Err(_)) => {
            Err(error.context("stopped, and the next call on this draft rolls back"))
        }
        (Ok(()), settled) => {
            settled.context("the workspace is changed, and the next call on this draft finishes")
        }
    }
}

fn attempt(
    layers: &Layers,
    journal: &mut Journal,
    steps: &[Step],
    fill: impl FnOnce(&Tree) -> Result<()>,
) -> Result<()> {
    let stage = access_lists::bare_folder(&layers.real, Path::new(&journal.stage))?;
    fill(&stage)?;
    copy::flush(&stage)?;
    for (index, step) in steps.iter().enumerate() {
        let after = stage.node(&new_name(index))?.or(step.after);
        journal.steps.push(Step {
            after,
            ..step.clone()
        });
    }
    journal.save(&layers.folder)?;
    swap(&layers.real, &stage, &journal.steps)?;
    if journal.direction == Direction::Apply {
        keep_old_files(layers, &stage, steps)?;
    }
    for step in &mut journal.steps {
        step.after = journal::refreshed(layers, step.path(), step.after)?;
    }
    journal.committed = true;
    journal.save(&layers.folder)
}

fn swap(real: &Tree, stage: &Tree, steps: &[Step]) -> Result<()> {
    let mut progress = Progress::of(steps.len(), "moving into place");
    let is_replaced_in_one_go = |step: &Step| step.after.is_some() && !is_folder(step.before);
    for (index, step) in steps.iter().enumerate().rev() {
        if !step.keeps_folder() && !is_replaced_in_one_go(step) {
            move_aside(real, stage, index, step)?;
            progress.report(String::new);
        }
    }
    for (index, step) in steps.iter().enumerate() {
        progress.advance();
        if is_replaced_in_one_go(step) {
            move_aside(real, stage, index, step)?;
        }
        match step.after {
            Some(after) if step.keeps_folder() => real.set_mode(step.path(), after.mode)?,
            Some(_) => stage.rename(&new_name(index), real, step.path())?,
            None => {}
        }
    }
    Ok(())
}

/// Looks on both sides of the move, since the host may be writing all the while.
fn move_aside(real: &Tree, stage: &Tree, index: usize, step: &Step) -> Result<()> {
    let Some(before) = step.before else {
        return Ok(());
    };
    let old = old_name(index);
    let is_intact = |moved: Node| {
        Ok::<_, anyhow::Error>(
            moved.resembles(&before) && (!moved.is_folder() || stage.names(&old)?.is_empty()),
        )
    };
    let is_unchanged = difference(step.before, real.node(step.path())?).is_none() && {
        real.rename(step.path(), stage, &old)?;
        is_intact(stage.existing(&old)?)?
    };
    ensure!(
        is_unchanged,
        "{} is being changed in the workspace: try again",
        or_dot(step.path()).display()
    );
    Ok(())
}

fn keep_old_files(layers: &Layers, stage: &Tree, steps: &[Step]) -> Result<()> {
    let mut progress = Progress::of(steps.len(), "keeping the old files");
    let kept = access_lists::bare_folder(&layers.folder.tree, Path::new(NEXT_UNDO_FILES))?;
    for (index, step) in steps.iter().enumerate() {
        progress.advance();
        if step.before.is_some() && !step.keeps_folder() {
            copy::keep(
                (stage, &old_name(index)),
                (&kept, &old_name(index)),
                &mut progress,
            )?;
        }
    }
    copy::flush(&kept)
}
