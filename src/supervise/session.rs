//! The supervisor's loop, from the command's start until every process is dead.

use super::broker::Broker;
use super::control::{Control, Interrupt};
use super::failed_start::failed_start;
use super::gate::Gate;
use super::journal::Journal;
use super::launch::Sandbox;
use super::limits::{Watch, reached};
use super::terminal::Terminal;
use crate::confine::channel::{Order, Report};
use crate::job::Job;
use crate::outcome::{Ending, Usage};
use crate::plan::Plan;
use crate::sys::notify::Listener;
use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use std::io::Stdout;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(1);

pub struct Session<'a> {
    plan: &'a Plan,
    job: &'a Job,
    sandbox: &'a Sandbox,
    journal: &'a Journal,
    gate: &'a mut Gate,
    control: Control<'a>,
    broker: Option<Broker<'a>>,
    listener: Option<Listener>,
    /// Stdout, where the run is to end with whoever reads that.
    reader: Option<Stdout>,
    /// When the clock next acts: first TERM, then KILL.
    deadline: Option<Duration>,
    /// The ending that the launcher has decided on, whatever the command's status.
    decided: Option<Ending>,
    is_killing: bool,
}

#[derive(Clone, Copy)]
enum Event {
    Report,
    Signal,
    Call,
    Input,
    Output,
    Abandoned,
}

impl<'a> Session<'a> {
    pub fn new(
        plan: &'a Plan,
        job: &'a Job,
        sandbox: &'a Sandbox,
        journal: &'a Journal,
        gate: &'a mut Gate,
        control: Control<'a>,
        reader: Option<Stdout>,
    ) -> Self {
        let stand_ins = sandbox.init.stand_ins.as_ref();
        Self {
            plan,
            job,
            sandbox,
            journal,
            gate,
            control,
            broker: stand_ins
                .map(|folders| Broker::new(plan, folders, &sandbox.tree, sandbox.init.pid)),
            listener: None,
            reader,
            deadline: plan.limits.timeout.map(|limit| limit.0),
            decided: None,
            is_killing: false,
        }
    }

    /// The seccomp listener comes here or later, as init or the command installs the filter.
    pub fn run(mut self, listener: Option<OwnedFd>) -> Result<(Ending, Usage)> {
        self.listener = listener.map(Listener::new);
        loop {
            while let Some(signal) = self.control.deferred.pop() {
                self.on_signal(signal)?;
            }
            for (event, flags) in self.wait()? {
                match event {
                    Event::Report => {
                        if let Some(ended) = self.on_report()? {
                            return Ok(ended);
                        }
                    }
                    Event::Signal => self.on_signal(self.control.signals.next()?)?,
                    Event::Call if flags.contains(PollFlags::POLLIN) => self.on_call()?,
                    // The last process that used the filter has gone.
                    Event::Call => self.listener = None,
                    Event::Abandoned => {
                        self.reader = None;
                        self.kill(Ending::signaled(libc::SIGPIPE))?;
                    }
                    Event::Input => self
                        .control
                        .terminal
                        .iter_mut()
                        .for_each(Terminal::relay_input),
                    Event::Output => self
                        .control
                        .terminal
                        .iter_mut()
                        .for_each(Terminal::relay_output),
                }
            }
            self.on_time()?;
        }
    }

    fn wait(&self) -> Result<Vec<(Event, PollFlags)>> {
        let [input, output] = self
            .control
            .terminal
            .as_ref()
            .map_or([None, None], Terminal::interests);
        let readable = |fd| Some((fd, PollFlags::POLLIN));
        // Those that may pause come last, as a pause makes the others' readiness stale.
        let sources = [
            (Event::Input, input),
            (Event::Output, output),
            (
                Event::Abandoned,
                self.reader
                    .as_ref()
                    .map(|stdout| (stdout.as_fd(), PollFlags::empty())),
            ),
            (Event::Signal, readable(self.control.signals.as_fd())),
            (Event::Report, readable(self.sandbox.init.channel.as_fd())),
            (
                Event::Call,
                self.listener
                    .as_ref()
                    .and_then(|listener| readable(listener.as_fd())),
            ),
        ];
        let sources = sources
            .into_iter()
            .filter_map(|(event, source)| Some((event, PollFd::new(source?.0, source?.1))));
        let (events, mut watched): (Vec<_>, Vec<_>) = sources.unzip();
        let to_sample = self
            .control
            .watch
            .as_ref()
            .map(|watch| watch.next_sample.saturating_duration_since(Instant::now()));
        let to_deadline = self
            .deadline
            .map(|deadline| deadline.saturating_sub(self.control.elapsed()));
        let timeout = to_sample
            .into_iter()
            .chain(to_deadline)
            .min()
            .filter(|_| !self.is_killing);
        match ppoll(&mut watched, timeout.map(Into::into), None) {
            Err(Errno::EINTR) => return Ok(Vec::new()),
            result => result.context("cannot wait for the sandbox")?,
        };
        let flags = watched
            .iter()
            .map(|fd| fd.revents().unwrap_or(PollFlags::empty()));
        Ok(events
            .into_iter()
            .zip(flags)
            .filter(|(_, flags)| !flags.is_empty())
            .collect())
    }

    fn on_report(&mut self) -> Result<Option<(Ending, Usage)>> {
        match self.sandbox.init.channel.receive()? {
            Some((Report::Listener, mut listener)) => {
                self.listener = listener.pop().map(Listener::new)
            }
            Some((Report::ExecFailed(errno), _)) => {
                self.decided = Some(self.gate.refused_start().unwrap_or_else(|| {
                    failed_start(self.job, Errno::from_raw(errno), self.journal)
                }))
            }
            Some((Report::Stopped(pid), _)) => self.on_stop(Pid::from_raw(pid))?,
            Some((
                Report::Ended {
                    status,
                    usage,
                    leftovers,
                },
                _,
            )) => {
                self.sandbox.init.has_finished.set(true);
                return Ok(Some(self.finish(
                    Ending::from_wait_status(status),
                    usage,
                    leftovers,
                )));
            }
            Some((Report::Failed(message), _)) => bail!(message),
            // In a version 2 cgroup, the kernel may choose init as its victim.
            None if self.sandbox.groups.ran_out_of_memory() => {
                return Ok(Some(self.finish(
                    Ending::OUT_OF_MEMORY,
                    Usage::default(),
                    0,
                )));
            }
            _ => bail!(
                "the sandbox's first process was killed from outside, and the command with it"
            ),
        }
        Ok(None)
    }

    fn finish(&mut self, own_ending: Ending, mut usage: Usage, leftovers: u64) -> (Ending, Usage) {
        if let Some(mut terminal) = self.control.terminal.take() {
            terminal.drain();
            if terminal.saw_interrupt_key {
                self.control.signals.interrupt.set(Some(Interrupt::Key));
            }
        }
        if let Some(watch) = &mut self.control.watch {
            if self.decided.is_none() {
                self.decided = watch.finish(leftovers + 1);
            }
            usage = watch.complete(usage);
        }
        // A command that failed for want of an answer may succeed with one.
        let unanswered = (self.gate.lacked_approval() && own_ending.exit_code != 0)
            .then_some(Ending::NEEDS_APPROVAL);
        (
            self.gate
                .refused_start()
                .or(self.decided)
                .or(unanswered)
                .unwrap_or(own_ending),
            usage,
        )
    }

    fn on_signal(&mut self, signal: Signal) -> Result<()> {
        match (signal, &mut self.control.terminal) {
            (Signal::SIGCHLD, _) => self.gate.on_child_event(),
            (Signal::SIGTSTP, _) => self.control.suspend(false),
            // Perhaps now in the foreground, and at another size.
            (Signal::SIGCONT | Signal::SIGWINCH, Some(terminal)) => terminal.take(),
            _ => self
                .sandbox
                .init
                .channel
                .send(&Order::Signal(signal as i32), &[]),
        }
    }

    /// Ctrl-Z on the inner terminal gives the operator their own shell back.
    fn on_stop(&mut self, command: Pid) -> Result<()> {
        let Some(terminal) = self
            .control
            .terminal
            .as_ref()
            .filter(|terminal| terminal.is_interactive())
        else {
            return Ok(());
        };
        if self
            .control
            .watch
            .as_ref()
            .is_some_and(|watch| watch.is_suspended(command))
        {
            // The key would have stopped the launcher's whole job. The command alone may not.
            self.control.suspend(terminal.saw_suspend_key)?;
            self.sandbox
                .init
                .channel
                .send(&Order::Signal(libc::SIGCONT), &[])?;
        }
        Ok(())
    }

    fn on_call(&mut self) -> Result<()> {
        let Some(listener) = &self.listener else {
            return Ok(());
        };
        let Some(call) = listener
            .receive()
            .context("cannot receive the command's system call")?
        else {
            return Ok(());
        };
        match &self.broker {
            Some(broker) if ![libc::SYS_execve, libc::SYS_execveat].contains(&call.number) => {
                broker.answer(listener, call)
            }
            _ => self.gate.on_exec(listener, call, &mut self.control),
        }
    }

    fn on_time(&mut self) -> Result<()> {
        if self.is_killing {
            return Ok(());
        }
        if let Some((deadline, limit)) = self.deadline.zip(self.plan.limits.timeout)
            && self.control.elapsed() >= deadline
        {
            if self.decided == Some(Ending::TIMED_OUT) {
                return self.kill(Ending::TIMED_OUT);
            }
            self.journal.deny(reached(
                "timeout",
                limit,
                "the command was ended; do less in one call",
            ));
            (self.decided, self.deadline) = (
                Some(Ending::TIMED_OUT),
                Some(self.control.elapsed() + GRACE),
            );
            self.control.watch.iter_mut().for_each(Watch::thaw);
            for signal in [Signal::SIGTERM, Signal::SIGCONT] {
                self.sandbox
                    .tree
                    .signal_all(signal)
                    .context("cannot list the sandbox's processes")?;
            }
        }
        let due = self
            .control
            .watch
            .as_mut()
            .filter(|watch| watch.next_sample <= Instant::now());
        due.map(Watch::sample)
            .transpose()?
            .flatten()
            .map_or(Ok(()), |ending| self.kill(ending))
    }

    fn kill(&mut self, ending: Ending) -> Result<()> {
        self.decided.get_or_insert(ending);
        self.is_killing = true;
        self.sandbox.init.channel.send(&Order::KillAll, &[])
    }
}
