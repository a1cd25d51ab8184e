//! Relays the command's output where it is captured, cut, or cannot be handed over as it is.

use super::clip::Clip;
use super::stdio::Outputs;
use crate::confine::streams;
use crate::text::Patient;
use anyhow::{Context, Result, anyhow};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::thread::{Builder, JoinHandle};

#[derive(Default)]
pub struct Relayed {
    pub captured: Vec<u8>,
    pub dropped: u64,
}

/// A thread for each stream, so that a caller who stops reading cannot stop the clock.
pub struct Relays([Option<JoinHandle<io::Result<Relayed>>>; 2]);

impl Relays {
    pub fn start([stdout, stderr]: Outputs, captures: bool, limit: Option<u64>) -> Result<Self> {
        let start = |pipe: Option<PipeReader>, index: usize| {
            let Some(pipe) = pipe else { return Ok(None) };
            let caller = if captures {
                None
            } else {
                streams::standard()?.into_iter().nth(index)
            };
            Builder::new()
                .stack_size(256 << 10)
                .spawn(move || relay(pipe, caller, limit))
                .map(Some)
        };
        let both = || -> io::Result<_> { Ok(Self([start(stdout, 1)?, start(stderr, 2)?])) };
        both().context("cannot start relaying output")
    }

    /// Call it once every writer is dead.
    pub fn finish(self) -> Result<[Relayed; 2]> {
        let [stdout, stderr] = self.0.map(|thread| match thread.map(JoinHandle::join) {
            None => Ok(Relayed::default()),
            Some(Ok(Err(error))) if error.kind() == ErrorKind::BrokenPipe => Ok(Relayed::default()),
            Some(Ok(result)) => result.context("cannot write the command's output"),
            Some(Err(_)) => Err(anyhow!("the output relay failed")),
        });
        Ok([stdout?, stderr?])
    }
}

/// An error drops the pipe, and the command gets SIGPIPE as it would have from the caller.
fn relay(mut pipe: PipeReader, caller: Option<File>, limit: Option<u64>) -> io::Result<Relayed> {
    let mut relayed = Relayed::default();
    let mut writer = caller.as_ref().map(Patient);
    let out: &mut dyn Write = match &mut writer {
        Some(caller) => caller,
        None => &mut relayed.captured,
    };
    // With no limit, the head never ends.
    let mut clip = Clip::new(out, limit.map_or(usize::MAX, |limit| limit as usize));
    let mut buffer = vec![0; 1 << 16];
    loop {
        match pipe.read(&mut buffer)? {
            0 => break,
            length => clip.push(&buffer[..length])?,
        }
        // While output is being dropped, no write would show it.
        if limit.is_some() && caller.as_ref().is_some_and(has_lost_its_reader) {
            return Err(ErrorKind::BrokenPipe.into());
        }
    }
    relayed.dropped = clip.finish()?;
    Ok(relayed)
}

fn has_lost_its_reader(stream: &File) -> bool {
    poll(
        &mut [PollFd::new(stream.as_fd(), PollFlags::empty())],
        PollTimeout::ZERO,
    ) == Ok(1)
}
