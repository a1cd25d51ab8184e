//! `agent-exec describe`: the profile, worded as a tool description for a model.

use super::arguments::Options;
use crate::profile::WorkspaceAccess;
use crate::text::printable;
use anyhow::Result;

/// `captures` says whether the caller will use `--json`, which has its own output limit.
pub fn text(options: &Options, captures: bool) -> Result<String> {
    let plan = options.plan(captures)?;
    let workspace = printable(&plan.workspace);
    let files = match plan.workspace_access {
        WorkspaceAccess::Read => format!("It starts in {workspace}, which is read-only."),
        WorkspaceAccess::Write => format!("It starts in {workspace}, which it can change."),
        WorkspaceAccess::None => "It starts in an empty folder.".into(),
    };
    Ok(format!(
        "Runs one command line in a Linux sandbox. {files}\n"
    ))
}
