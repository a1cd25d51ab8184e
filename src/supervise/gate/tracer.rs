//! Follows each permitted exec with ptrace, up to the stop where its result can be inspected.

use crate::sys::notify::{Answer, Call, Listener};
use crate::sys::trace::{self, Event};
use anyhow::{Context, Result};
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

/// Follows one thread of a process at a time. A second would deadlock: attaching waits for an
/// exec in progress, which waits for the tracer to collect the threads that it has killed.
pub struct Tracer<T> {
    followed: HashMap<Pid, Followed<T>>,
    queued: VecDeque<Permit<T>>,
}

/// An exec call that may go ahead, with what the gate wants back at the stop.
pub struct Permit<T> {
    pub call: Call,
    pub process: Pid,
    pub note: T,
}

struct Followed<T> {
    thread: Pid,
    /// `None` once it is dying.
    note: Option<T>,
}

impl<T> Tracer<T> {
    pub fn new() -> Self {
        Self {
            followed: HashMap::new(),
            queued: VecDeque::new(),
        }
    }

    /// Lets the call go on under watch. Gives it back, unanswered, if it cannot be watched.
    pub fn follow(&mut self, listener: &Listener, permit: Permit<T>) -> Result<Option<Permit<T>>> {
        let thread = permit.call.thread;
        match self.followed.get(&permit.process) {
            // Its last exec failed, and it was back before the stop.
            Some(followed) if followed.thread == thread => {}
            Some(_) => {
                self.queued.push_back(permit);
                return Ok(None);
            }
            None => {
                // Without the exit stop, a main thread that ends alone would stay followed.
                let options = Options::PTRACE_O_TRACEEXEC
                    | Options::PTRACE_O_TRACEEXIT
                    | Options::PTRACE_O_EXITKILL;
                if ptrace::seize(thread, options).is_err() {
                    return Ok(Some(permit));
                }
            }
        }
        let note = Some(permit.note);
        self.followed
            .insert(permit.process, Followed { thread, note });
        listener.answer(&permit.call, Answer::Continue)?;
        // A failed exec gives no stop by itself. This comes after the answer because some kernels
        // restart a call that is interrupted just before it. It fails if the thread has gone.
        let _ = ptrace::interrupt(thread);
        Ok(None)
    }

    /// A queued call whose turn has come.
    pub fn next_in_turn(&mut self) -> Option<Permit<T>> {
        let is_free = |permit: &Permit<T>| !self.followed.contains_key(&permit.process);
        let place = self.queued.iter().position(is_free)?;
        self.queued.remove(place)
    }

    /// The processes that now stand at their exec stop. Each must be released or killed.
    pub fn stopped_at_exec(&mut self) -> Result<Vec<(Pid, T)>> {
        let mut stopped = Vec::new();
        let mut finished = Vec::new();
        for (process, followed) in &mut self.followed {
            let next = |thread| trace::next_event(thread).context("cannot wait for a traced exec");
            let mut event = next(followed.thread)?;
            if event == Some(Event::Unknown) && followed.thread != *process {
                followed.thread = *process;
                event = next(*process)?;
            }
            match event {
                None => {}
                Some(Event::Exec) => {
                    followed.thread = *process;
                    stopped.extend(followed.note.take().map(|note| (*process, note)));
                }
                Some(Event::Stopped { signal }) if !trace::detach(followed.thread, signal) => {}
                Some(_) => finished.push(*process),
            }
        }
        for process in finished {
            self.followed.remove(&process);
        }
        Ok(stopped)
    }

    pub fn release(&mut self, process: Pid) {
        if trace::detach(process, 0) {
            self.followed.remove(&process);
        }
    }

    /// It stays followed: its parent hears of its end only after the tracer has.
    pub fn kill(process: Pid) -> Result<()> {
        kill(process, Signal::SIGKILL).context("cannot end a refused program")
    }
}

/// A pid namespace cannot end while a tracer holds one of its processes, dead or alive.
impl<T> Drop for Tracer<T> {
    fn drop(&mut self) {
        for process in self.followed.keys() {
            let _ = Self::kill(*process);
        }
        while self.stopped_at_exec().is_ok() && !self.followed.is_empty() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
