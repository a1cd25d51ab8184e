//! Puts a question to whoever can answer it: a program on the host, or the terminal.

use super::Attention;
use crate::outcome::Denial;
use crate::sys::trace::spawn_watched;
use crate::text::launcher_line;
use anyhow::{Context, Result};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::termios::{FlushArg, tcflush};
use nix::unistd::{getpgrp, tcgetpgrp};
use serde::Serialize;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Undoes what the command may have left on the terminal to hide or disguise the prompt: an open
/// escape sequence, colours, another character set, no wrapping, and text below the cursor.
const PLAIN_TERMINAL: &str = "\x18\x1b\\\x1b[0m\x0f\x1b(B\x1b[?7h\r\n\x1b[J";

#[derive(Clone, Debug, Default)]
pub struct Approval {
    /// Yes to what the pre-check lists.
    pub approve: bool,
    pub approve_with: Option<PathBuf>,
    /// The caller is a program, and the terminal is that program's.
    pub unattended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Yes,
    /// Yes to the same rules for the rest of the run.
    Always,
    No,
    Unanswered,
}

/// What `--approve-with` reads. All of it is safe to print.
#[derive(Serialize)]
pub struct Request<'a> {
    pub version: u32,
    /// The caller's whole line.
    pub line: &'a str,
    /// What a yes would let run, uncut.
    pub command: &'a str,
    pub cwd: String,
    pub requests: &'a [Denial],
}

impl Reply {
    pub fn name(self) -> &'static str {
        match self {
            Self::Yes => "yes",
            Self::Always => "always",
            Self::No => "no",
            Self::Unanswered => "none",
        }
    }
}

impl Approval {
    /// Returns the reply and who gave it.
    pub fn ask(
        &self,
        request: &Request,
        attention: &mut dyn Attention,
    ) -> Result<(Reply, &'static str)> {
        let (reply, by);
        if let Some(program) = &self.approve_with {
            attention.begin()?;
            let failure = || format!("cannot run the approval program {}", program.display());
            (reply, by) = (
                ask_program(program, request, attention).with_context(failure),
                "program",
            );
        } else if !self.unattended
            && let Some(terminal) = foreground_terminal()
        {
            attention.begin()?;
            let failure = "cannot ask on the terminal";
            (reply, by) = (
                prompt(&terminal, request, attention).context(failure),
                "terminal",
            );
        } else {
            return Ok((Reply::Unanswered, "nobody"));
        }
        attention.end()?;
        Ok((reply?, by))
    }
}

fn ask_program(program: &Path, request: &Request, attention: &mut dyn Attention) -> Result<Reply> {
    // A file, where a pipe would block on a program that does not read.
    let mut input = File::from(memfd_create("request", MFdFlags::MFD_CLOEXEC)?);
    input.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
    input.rewind()?;
    // Stdout belongs to the command, or to the JSON result.
    let (mut child, ended) =
        spawn_watched(Command::new(program).stdin(input).stdout(io::stderr()))?;
    let answered = attention.wait_readable(ended.as_fd());
    if !matches!(answered, Ok(true)) {
        child.kill()?;
    }
    let agreed = child.wait()?.success() && answered?;
    Ok(if agreed { Reply::Yes } else { Reply::No })
}

/// A background job cannot read its terminal.
fn foreground_terminal() -> Option<File> {
    let mut options = File::options();
    options.read(true).write(true).custom_flags(libc::O_NOCTTY);
    let terminal = options.open("/dev/tty").ok()?;
    (tcgetpgrp(&terminal) == Ok(getpgrp())).then_some(terminal)
}

fn prompt(mut terminal: &File, request: &Request, attention: &mut dyn Attention) -> Result<Reply> {
    let mut text = String::from(PLAIN_TERMINAL);
    if request
        .requests
        .iter()
        .all(|it| it.subject != request.command)
    {
        text += &(launcher_line(&format!("about to run: {}", request.command)) + "\n");
    }
    for asked in request.requests {
        text += &(launcher_line(&asked.to_string()) + "\n");
    }
    text += &launcher_line(&format!(
        "run it in {}? [y]es, [N]o, [a]lways during this run: ",
        request.cwd
    ));
    // Only what is typed after the question is an answer to it.
    tcflush(terminal, FlushArg::TCIFLUSH)?;
    terminal.write_all(text.as_bytes())?;
    let mut typed = Vec::new();
    while !typed.ends_with(b"\n") && !typed.ends_with(b"\r") {
        let mut byte = [0];
        if !attention.wait_readable(terminal.as_fd())? || !matches!(terminal.read(&mut byte), Ok(1))
        {
            let _ = terminal.write_all(b"\n");
            return Ok(Reply::No);
        }
        typed.extend(byte);
    }
    Ok(match typed.trim_ascii().to_ascii_lowercase().as_slice() {
        b"y" | b"yes" => Reply::Yes,
        b"a" | b"always" => Reply::Always,
        _ => Reply::No,
    })
}
