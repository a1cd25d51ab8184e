//! `agent-exec library`: what the Python package needs besides running commands. Not for people.
#![forbid(unsafe_code)]

mod files;
mod search;

use crate::cli::arguments::{Options, RunArguments};
use crate::cli::run::execute_with;
use crate::job::Job;
use crate::plan::Plan;
use crate::profile::{Commands, Limit};
use anyhow::Result;
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Carry out one file operation inside the sandbox
    File {
        #[command(flatten)]
        options: Box<Options>,
        #[arg(last = true, required = true)]
        operation: Vec<OsString>,
    },
    /// Carry out one file operation right here. The exit status is its errno
    #[command(subcommand)]
    Inside(files::Operation),
    /// Remove a state folder that no run is using
    RemoveState { folder: PathBuf },
}

pub fn run(command: Command) -> Result<u8> {
    match command {
        Command::File { options, operation } => Ok(confined(*options, &operation)),
        Command::Inside(operation) => Ok(operation.exit_status()),
        Command::RemoveState { folder } => crate::scratch::remove_state(&folder).map(|()| 0),
    }
}

fn confined(options: Options, operation: &[OsString]) -> u8 {
    let arguments = RunArguments {
        line: None,
        program: Vec::new(),
        json: false,
        approve: false,
        unattended: false,
        within: None,
        options,
    };
    let (summary, _) = execute_with(&arguments, false, || prepare(&arguments.options, operation));
    summary.exit_code
}

/// The launcher runs itself as the command, so paths resolve where a command's would. That needs
/// no program in the sandbox and starts none, so the rules have nothing to judge.
fn prepare(options: &Options, operation: &[OsString]) -> Result<(Job, Plan)> {
    let mut request = options.request(false)?;
    request.profile.commands = Commands::default();
    request.profile.limits.output = Some(Limit(None));
    let mut plan = Plan::new(request)?;
    plan.runs_launcher = true;
    // No command can put another file at this name.
    let start = ["/proc/self/exe", "library", "inside"].map(OsString::from);
    Ok((Job::Program([&start, operation].concat()), plan))
}
