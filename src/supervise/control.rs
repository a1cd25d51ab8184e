//! What a person's attention interrupts: the clock, the tree and the terminal.

use super::gate::Attention;
use super::limits::Watch;
use super::terminal::Terminal;
use crate::outcome::Ending;
use crate::sys::{process, signal_mask};
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getsid};
use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

pub const ENDING: [Signal; 4] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
];
const OTHERS: [Signal; 7] = [
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGWINCH,
    Signal::SIGTSTP,
    Signal::SIGCONT,
    Signal::SIGCHLD,
];

/// The launcher's signals, read from a descriptor.
pub struct Signals {
    source: SignalFd,
    /// How Ctrl-C last reached the command, if it has.
    pub interrupt: Cell<Option<Interrupt>>,
}

#[derive(Clone, Copy)]
pub enum Interrupt {
    /// The terminal signalled the launcher's whole job.
    Signal,
    /// The terminal was raw, so only the command heard of it.
    Key,
}

impl Interrupt {
    /// A shell goes on with its script unless it is interrupted too, and its child dies of the signal.
    pub fn pass_on(self) {
        if getsid(None) != Ok(Pid::this()) {
            let _ = match self {
                Self::Signal => raise(Signal::SIGINT),
                Self::Key => kill(Pid::from_raw(0), Signal::SIGINT),
            };
        }
    }
}

impl Signals {
    pub fn block() -> Result<Self> {
        let handled: SigSet = ENDING.into_iter().chain(OTHERS).collect();
        // These would end or stop the launcher in the middle of a write, and stop its clock with it.
        let muted = handled | Signal::SIGPIPE | Signal::SIGTTOU | Signal::SIGTTIN | Signal::SIGXFSZ;
        process::keep_child_statuses().context("cannot reset SIGCHLD")?;
        signal_mask::set(muted).context("cannot block signals")?;
        SignalFd::with_flags(&handled, SfdFlags::SFD_CLOEXEC)
            .map(|source| Self {
                source,
                interrupt: Cell::new(None),
            })
            .context("cannot watch for signals")
    }

    /// Once the sandbox is gone, so that a launcher stuck on a full pipe can still be ended.
    pub fn unblock(&self) -> Result<()> {
        signal_mask::unblock(SigSet::from_iter(ENDING)).context("cannot unblock signals")
    }

    pub fn next(&self) -> Result<Signal> {
        let info = self
            .source
            .read_signal()?
            .context("no signal was pending")?;
        if (info.ssi_signo as i32, info.ssi_code) == (libc::SIGINT, libc::SI_KERNEL) {
            self.interrupt.set(Some(Interrupt::Signal));
        }
        Ok(Signal::try_from(info.ssi_signo as i32)?)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.source.as_fd()
    }
}

pub struct Control<'a> {
    pub signals: &'a Signals,
    pub watch: Option<Watch<'a>>,
    pub terminal: Option<Terminal>,
    /// Moved on by every pause, so that waiting does not use up the timeout.
    started: Instant,
    paused: Option<Instant>,
    /// Signals that came during a pause, for the main loop.
    pub deferred: Vec<Signal>,
}

impl<'a> Control<'a> {
    pub fn new(signals: &'a Signals, watch: Option<Watch<'a>>, terminal: Option<Terminal>) -> Self {
        Self {
            signals,
            watch,
            terminal,
            started: Instant::now(),
            paused: None,
            deferred: Vec::new(),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn attach_terminal(&mut self, master: Option<OwnedFd>) -> Result<()> {
        self.terminal
            .as_mut()
            .zip(master)
            .map_or(Ok(()), |(terminal, master)| terminal.attach(master))
    }

    /// The ending, if a signal cut a pause short.
    pub fn interrupted(&self) -> Option<Ending> {
        self.deferred
            .iter()
            .find(|signal| ENDING.contains(signal))
            .map(|signal| Ending::signaled(*signal as i32))
    }

    /// Stops the launcher as job control would, with the tree frozen so that it outruns no limit.
    pub fn suspend(&mut self, with_own_group: bool) -> Result<()> {
        self.begin()?;
        if with_own_group {
            kill(Pid::from_raw(0), Signal::SIGTSTP)
        } else {
            raise(Signal::SIGTSTP)
        }?;
        signal_mask::unblock(Signal::SIGTSTP)?;
        signal_mask::block(Signal::SIGTSTP)?;
        self.end()
    }
}

impl Attention for Control<'_> {
    fn begin(&mut self) -> Result<()> {
        self.paused = Some(Instant::now());
        self.watch.as_mut().map(Watch::freeze).transpose()?;
        if let Some(terminal) = &mut self.terminal {
            terminal.drain();
            terminal.give_back();
        }
        Ok(())
    }

    fn wait_readable(&mut self, fd: BorrowedFd) -> Result<bool> {
        while self.interrupted().is_none() {
            let mut watched =
                [self.signals.as_fd(), fd].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            match poll(&mut watched, PollTimeout::NONE) {
                Err(Errno::EINTR) => continue,
                result => result.context("cannot wait for an answer")?,
            };
            if watched[0].any() != Some(true) {
                return Ok(true);
            }
            let signal = self.signals.next()?;
            if !self.deferred.contains(&signal) {
                self.deferred.push(signal);
            }
        }
        Ok(false)
    }

    fn end(&mut self) -> Result<()> {
        self.started += self
            .paused
            .take()
            .map_or(Duration::ZERO, |since| since.elapsed());
        self.terminal.as_mut().map(Terminal::take).transpose()?;
        self.watch.iter_mut().for_each(Watch::thaw);
        Ok(())
    }
}
