//! The `draft` subcommands.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid};

use super::folder::{Folder, Layers};
use super::journal::{self, Journal};
use super::{access_lists, apply, baseline, changes, diff, select, status};
use crate::text;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List what a draft adds, changes and deletes
    Status {
        /// The folder given to --draft
        dir: PathBuf,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print the changes as a patch that `git apply` takes
    Diff {
        /// The folder given to --draft
        dir: PathBuf,
        /// Only these files or folders, relative to the workspace
        paths: Vec<PathBuf>,
    },
    /// Make the changes in the real workspace
    Apply {
        /// The folder given to --draft
        dir: PathBuf,
        /// Only these files or folders, relative to the workspace. Protected paths must be named
        paths: Vec<PathBuf>,
        /// Replace real files that have changed since the draft touched them. Undo restores them
        #[arg(long)]
        force: bool,
    },
    /// Remove a draft, or some of its changes
    Discard {
        /// The folder given to --draft
        dir: PathBuf,
        /// Only the changes to these files or folders, relative to the workspace
        paths: Vec<PathBuf>,
    },
    /// Reverse the last apply, and put its changes back in the draft
    Undo {
        /// The folder given to --draft
        dir: PathBuf,
    },
    /// Catch up after an interruption, for a launcher that holds the lock
    #[command(hide = true)]
    Recover { dir: PathBuf },
}

/// Returns the exit status. The process must have one thread.
pub fn run(command: Command) -> Result<u8> {
    match command {
        Command::Status { dir, json } => show_status(&open_to_read(&dir)?, json),
        Command::Diff { dir, paths } => show_diff(&open_to_read(&dir)?, &paths),
        Command::Apply { dir, paths, force } => {
            let layers = open_to_change(&dir)?;
            report(
                "applied",
                apply::apply(&layers, &resolve(&layers, &paths)?, force)?,
            )
        }
        Command::Discard { dir, paths } if paths.is_empty() => discard(&dir),
        Command::Discard { dir, paths } => {
            let layers = open_to_change(&dir)?;
            apply::discard(&layers, &resolve(&layers, &paths)?)
        }
        Command::Undo { dir } => report("undid", apply::undo(&open_to_change(&dir)?)?),
        Command::Recover { dir } => recover(&open(&dir)?.layers()?),
    }?;
    Ok(0)
}

/// The command may have left files with no permissions. In a user namespace of its own a plain
/// user can use them as they are, and gains nothing over anyone else's.
fn override_own_permissions() -> io::Result<()> {
    let (uid, gid) = (geteuid(), getegid());
    if !uid.is_root() {
        unshare(CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    }
    Ok(())
}

fn open(dir: &Path) -> Result<Folder> {
    let folder = Folder::open(dir)?;
    // Most drafts need no override, and one that does fails with the path that was denied.
    let _ = override_own_permissions();
    Ok(folder)
}

fn recover(layers: &Layers) -> Result<()> {
    if let Some(journal) = Journal::load(&layers.folder)? {
        journal
            .settle(layers)
            .context("cannot recover from an interrupted apply or undo")?;
        text::say(&journal.outcome());
    }
    baseline::end_run(layers)
}

fn open_to_change(dir: &Path) -> Result<Layers> {
    // The users that an access list names have no number in the override's namespace.
    let has_lists = || access_lists::are_involved(&Folder::open(dir)?.layers()?);
    let folder = match !geteuid().is_root() && has_lists().unwrap_or(false) {
        true => Folder::open(dir)?,
        false => open(dir)?,
    };
    folder.lock()?;
    let layers = folder.layers()?;
    recover(&layers)?;
    Ok(layers)
}

/// Reading takes no lock, so it works during a run, and a pager holds nothing up.
fn open_to_read(dir: &Path) -> Result<Layers> {
    if journal::is_pending(&open(dir)?)? {
        let folder = Folder::open(dir)?;
        folder.lock()?;
        recover(&folder.layers()?)?;
    }
    Folder::open(dir)?.layers()
}

fn resolve(layers: &Layers, typed: &[PathBuf]) -> Result<Vec<PathBuf>> {
    typed
        .iter()
        .map(|path| select::within(&layers.real.path, path))
        .collect()
}

fn report(verb: &str, count: usize) -> Result<()> {
    let plural = if count == 1 { "" } else { "s" };
    Ok(writeln!(io::stdout(), "{verb} {count} change{plural}")?)
}

fn show_status(layers: &Layers, json: bool) -> Result<()> {
    let found = changes::compare(layers)?;
    let mut out = BufWriter::new(io::stdout().lock());
    if json {
        let can_undo = journal::can_undo(&layers.folder)?;
        let status = status::to_json(&found, &layers.real.path, can_undo);
        out.write_all(text::json_line(&status)?.as_bytes())?;
    } else {
        status::write_text(&found, &mut out)?;
    }
    Ok(out.flush()?)
}

fn show_diff(layers: &Layers, typed: &[PathBuf]) -> Result<()> {
    let found = changes::compare(layers)?;
    let on_terminal = io::stdout().is_terminal();
    let colour = on_terminal && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut out = BufWriter::new(io::stdout().lock());
    let mut patch = diff::Patch::new(&mut out, on_terminal, colour);
    for change in select::beneath(&found.changes, &resolve(layers, typed)?)? {
        patch.add(layers, change)?;
    }
    Ok(out.flush()?)
}

/// Writes nothing, so that it works on a full disk.
fn discard(dir: &Path) -> Result<()> {
    let mut folder = open(dir)?;
    folder.lock()?;
    if let Some(journal) = Journal::load(&folder)? {
        let layers = folder.layers()?;
        journal.settle_workspace(&layers.real)?;
        text::say(&journal.outcome());
        folder = layers.folder;
    }
    if !folder.remove()? {
        text::say(&format!(
            "the draft is gone, but {} stays: it holds other files or is a mount point",
            dir.display()
        ));
    }
    Ok(())
}
