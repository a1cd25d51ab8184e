//! Which folder is the workspace, and what the command may do with it.

use super::{Caller, Request};
use crate::profile::WorkspaceAccess;
use anyhow::{Context, Result, bail, ensure};
use std::path::PathBuf;

pub fn choose(
    request: &Request,
    caller: &Caller,
    remarks: &mut Vec<String>,
) -> Result<(PathBuf, WorkspaceAccess)> {
    let workspace = match &request.workspace {
        Some(named) => named.canonicalize().with_context(|| {
            format!(
                "cannot use the workspace {}; give --workspace an existing folder",
                named.display()
            )
        })?,
        None => std::env::current_dir()
            .context("the current directory is gone; change to another, or give --workspace")?,
    };
    ensure!(
        request.workspace.is_none() || workspace.is_dir(),
        "the workspace {} is not a folder; give --workspace a folder, and a file to --read or --write",
        workspace.display()
    );
    let mut access = request
        .profile
        .filesystem
        .workspace
        .unwrap_or(WorkspaceAccess::None);
    if access != WorkspaceAccess::None && request.workspace.is_none() && caller.lives_in(&workspace)
    {
        remarks.push(format!(
            "the workspace is empty, because {} holds the home directory; run from a project's folder, or give --workspace",
            workspace.display()
        ));
        access = WorkspaceAccess::None;
    }
    match (access, request.draft.is_some()) {
        (WorkspaceAccess::None, true) => bail!(
            "--draft needs a workspace, and this run has none; give --workspace, and a profile that grants it"
        ),
        (_, true) => Ok((workspace, WorkspaceAccess::Write)),
        _ => Ok((workspace, access)),
    }
}
