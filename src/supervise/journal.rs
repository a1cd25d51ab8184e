//! Where a run's refusals and remarks go: stderr or the JSON result, and the audit log.

use super::audit::Audit;
use crate::outcome::Denial;
use crate::text::{launcher_line, say};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::os::fd::AsFd;
use std::sync::{Mutex, MutexGuard};

/// A command that is refused in a loop must not grow the launcher or flood the caller.
const MOST_DENIALS: usize = 100;

/// Shared by every thread of the supervisor.
pub struct Journal {
    pub audit: Option<Audit>,
    kept: Mutex<Kept>,
}

#[derive(Default)]
pub struct Kept {
    pub denials: Vec<Denial>,
    /// The launcher's own lines, where they are captured instead of printed.
    pub lines: Option<String>,
    /// Lines that stderr had no room for.
    waiting: Vec<String>,
}

impl Journal {
    pub fn new(audit: Option<Audit>, capture: bool) -> Self {
        let kept = Mutex::new(Kept {
            lines: capture.then(String::new),
            ..Kept::default()
        });
        Self { audit, kept }
    }

    /// Records a refusal and prints its line. A repeat prints again but is listed once.
    pub fn deny(&self, denial: Denial) {
        if let Some(audit) = &self.audit {
            audit.denial(&denial);
        }
        let line = denial.to_string();
        let mut kept = self.kept();
        let listed = kept.denials.len() < MOST_DENIALS && !kept.denials.contains(&denial);
        if listed {
            kept.denials.push(denial);
        }
        let print = listed || kept.lines.is_none();
        drop(kept);
        if print {
            self.say(&line);
        }
    }

    /// Never waits for stderr: the command can fill it, and the clock must go on.
    pub fn say(&self, message: &str) {
        let kept = &mut *self.kept();
        match &mut kept.lines {
            Some(lines) => *lines += &(launcher_line(message) + "\n"),
            None if stderr_has_room() => say(message),
            None if kept.waiting.len() < MOST_DENIALS => kept.waiting.push(message.into()),
            None => {}
        }
    }

    /// Prints the lines that had to wait. Call it when the sandbox is gone.
    pub fn flush(&self) {
        self.kept()
            .waiting
            .drain(..)
            .for_each(|message| say(&message));
    }

    pub fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

fn stderr_has_room() -> bool {
    let stderr = std::io::stderr();
    poll(
        &mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)],
        PollTimeout::ZERO,
    ) != Ok(0)
}
