//! Runs the launcher for one call.

use super::calls::Call;
use super::tools::Tool;
use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use std::ffi::OsString;
use std::io::PipeReader;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

/// Milliseconds between TERM and KILL.
const GRACE: u16 = 1000;

pub struct Launcher {
    program: PathBuf,
    options: Vec<OsString>,
}

impl Launcher {
    pub fn new(words: &[OsString]) -> Result<Self> {
        let program = std::env::current_exe().context("cannot find the launcher's own file")?;
        Ok(Self {
            program,
            options: words.strip_suffix(&["--".into()]).unwrap_or(words).to_vec(),
        })
    }

    /// This builds a whole sandbox, so the operator meets a set-up error before a model does.
    pub fn describe(&self) -> Result<String> {
        let mut command = Command::new(&self.program);
        let output = command.arg("describe").args(&self.options).output();
        let output = output.context("cannot start the launcher")?;
        if !output.status.success() {
            return Err(complaint(&output));
        }
        Ok(String::from_utf8(output.stdout)?)
    }

    /// The object that `--json` prints, or `None` once the other end of `cancelled` is closed.
    pub fn call(&self, call: &Call, cancelled: &PipeReader) -> Result<Option<Value>> {
        let mut command = Command::new(&self.program);
        // A run's errors are in its object, and its stderr is the approval program's.
        if call.tool == Tool::Check {
            command.arg("check").stderr(Stdio::piped());
        }
        command
            .args(["--json", "--unattended"])
            .args(&self.options)
            .args(["-c", &call.line]);
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the launcher")?;
        let is_wanted = wait_or_end(&mut child, cancelled).inspect_err(|_| drop(child.kill()));
        let output = child.wait_with_output()?;
        if !is_wanted? {
            return Ok(None);
        }
        serde_json::from_slice(&output.stdout)
            .map(Some)
            .map_err(|_| complaint(&output))
    }
}

fn complaint(output: &Output) -> anyhow::Error {
    match String::from_utf8_lossy(&output.stderr).trim() {
        "" => anyhow!("the launcher ended with no result ({})", output.status),
        said => anyhow!("{}", said.trim_start_matches("agent-exec: ")),
    }
}

/// The launcher prints nothing until the command has ended. False if the call was cancelled first.
fn wait_or_end(child: &mut Child, cancelled: &PipeReader) -> Result<bool> {
    let stdout = child
        .stdout
        .as_ref()
        .context("the launcher has no stdout")?
        .as_fd();
    if !is_first_ready(&[cancelled.as_fd(), stdout], PollTimeout::NONE)? {
        return Ok(true);
    }
    kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM)?;
    if !is_first_ready(&[stdout], GRACE.into())? {
        child.kill()?;
    }
    Ok(false)
}

/// Waits until any of them is ready.
fn is_first_ready(sources: &[BorrowedFd], timeout: PollTimeout) -> nix::Result<bool> {
    let mut watched: Vec<_> = sources
        .iter()
        .map(|fd| PollFd::new(*fd, PollFlags::POLLIN))
        .collect();
    loop {
        match poll(&mut watched, timeout) {
            Err(Errno::EINTR) => {}
            result => return result.map(|_| watched[0].any() == Some(true)),
        }
    }
}
