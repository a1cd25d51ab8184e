//! Drafts: changes kept beside the workspace until someone applies them.
//!
//! A run writes to the upper layer of an overlay. `baseline` notes what the real files were,
//! `changes` compares the two trees, and `transaction` changes the workspace all or nothing.
//! Everything in the upper layer is untrusted, so both trees are reached only through `tree`.

mod access_lists;
mod apply;
mod baseline;
mod changes;
pub mod cli;
mod copy;
mod diff;
mod folder;
mod journal;
mod node;
mod progress;
mod protected;
mod select;
mod status;
mod transaction;
mod tree;
mod upper;

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use folder::{Folder, Layers};

/// The overlay's upper layer, inside the draft's folder.
pub const UPPER: &str = "upper";
/// The overlay's work folder, inside the draft's folder.
pub const WORK: &str = "work";

/// A draft that one run has to itself until this is dropped.
pub struct Draft {
    layers: Layers,
}

impl Draft {
    /// Creates or checks the draft in `dir`. Both paths are canonical. Changes to what `protect`
    /// lists are later applied only by name.
    pub fn open_for_run(dir: &Path, workspace: &Path, protect: &[PathBuf]) -> Result<Draft> {
        let draft = Draft {
            layers: Folder::for_run(dir, workspace, protect)?,
        };
        if journal::is_pending(&draft.layers.folder)? {
            draft.recover_in_child()?;
        }
        // The last launcher may have been killed before it could do this.
        draft.finish_run()?;
        baseline::begin_run(&draft.layers)?;
        Ok(draft)
    }

    /// Notes the state of the real files that the run touched. Call it once the run is dead.
    pub fn finish_run(&self) -> Result<()> {
        match baseline::end_run(&self.layers) {
            Err(error) if is_denied(&error) => self.recover_in_child(),
            result => result,
        }
    }

    /// Folders without permissions open only from a user namespace, which the launcher itself
    /// must stay out of. The child works under this process's lock.
    fn recover_in_child(&self) -> Result<()> {
        let child = Command::new("/proc/self/exe")
            .args(["draft", "recover"])
            .arg(&self.layers.folder.path)
            .stdout(Stdio::null())
            .stdin(self.layers.folder.share_lock()?)
            .status()
            .context("cannot start the draft's recovery")?;
        ensure!(child.success(), "cannot bring the draft up to date");
        Ok(())
    }
}

fn is_denied(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
}
