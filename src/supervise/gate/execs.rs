//! The gate's two looks at each exec.

use super::approval::Reply;
use super::caller::{Caller, Request};
use super::tracer::{Permit, Tracer};
use super::{Attention, Gate};
use crate::outcome::{Denial, DenialKind};
use crate::profile::Verdict;
use crate::rules::{Exec, Judgement, Program, Stamp, subject};
use crate::supervise::audit::Judged;
use crate::sys::notify::{Answer, Call, Listener};
use crate::text::command_line;
use anyhow::Result;
use nix::{errno::Errno, unistd::Pid};
use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;

const REFUSAL: Answer = Answer::Fail(Errno::EACCES);
const MOST_REMEMBERED_REFUSALS: usize = 64;
/// Each holds a descriptor.
const MOST_KEPT_PROGRAMS: usize = 24;

/// What the first look permitted. If just this is loaded, it need not be judged again.
pub struct Expected {
    stamp: Stamp,
    argv: Vec<OsString>,
    judgement: Judgement,
}

impl Gate {
    /// The first look, at a notification of `execve` or `execveat`.
    pub fn on_exec(
        &mut self,
        listener: &Listener,
        call: Call,
        attention: &mut dyn Attention,
    ) -> Result<()> {
        let caller = Caller(call.thread);
        let (request, process) = match (caller.request(&call), caller.process()) {
            (Ok(request), Ok(process)) => (request, process),
            (Err(errno @ (Errno::EFAULT | Errno::E2BIG)), _) => {
                listener.answer(&call, Answer::Fail(errno))?;
                return Ok(());
            }
            _ => return self.refuse_unseen(listener, &call),
        };
        if self.listener.is_none() {
            self.listener = Some(Listener::new(listener.as_fd().try_clone_to_owned()?));
        }
        // With no such program the kernel gives its own error, as a search of PATH expects.
        let mut note = None;
        let found = self.program(caller, &request.path);
        if let Some(errno) = found.as_ref().err().and_then(lookup_failure) {
            listener.answer(&call, Answer::Fail(errno))?;
            return Ok(());
        }
        if let Ok(file) = found {
            let exec = Exec::predict(&request.path, file, request.argv.clone(), &caller);
            let judgement = self.rules.judge(&exec, &caller);
            if !self.decide(process, &request, &exec, &judgement, attention)? {
                listener.answer(&call, REFUSAL)?;
                return Ok(());
            }
            note = exec.file.map(|file| Expected {
                stamp: file.stamp,
                argv: exec.argv,
                judgement,
            });
        }
        self.follow(
            listener,
            Permit {
                call,
                process,
                note,
            },
        )
    }

    /// The second look. Call it on each SIGCHLD.
    pub fn on_child_event(&mut self) -> Result<()> {
        for (process, expected) in self.tracer.stopped_at_exec()? {
            if self.may_start(process, expected)? {
                self.has_started = true;
                self.tracer.release(process);
            } else {
                Tracer::<Expected>::kill(process)?;
            }
        }
        while let Some(permit) = self.tracer.next_in_turn()
            && let Some(listener) = self.listener.take()
        {
            self.follow(&listener, permit)?;
            self.listener = Some(listener);
        }
        Ok(())
    }

    /// Installed programs are resolved once. Were one to change, the second look would see it.
    /// Not so scripts, of which it sees only the interpreter.
    fn program(&mut self, caller: Caller, path: &Path) -> io::Result<Rc<Program>> {
        if let Some(file) = self.installed.get(path) {
            return Ok(file.clone());
        }
        let file = Rc::new(caller.open(path)?);
        if !file.is_executable {
            return Err(Errno::EACCES.into());
        }
        if self.installed.len() < MOST_KEPT_PROGRAMS
            && self.rules.is_on_trusted_path(path)
            && file.shebang().is_none()
        {
            self.installed.insert(path.into(), file.clone());
        }
        Ok(file)
    }

    fn follow(&mut self, listener: &Listener, permit: Permit<Option<Expected>>) -> Result<()> {
        // Once the thread has gone, its number may be another's.
        if listener.is_waiting(&permit.call)
            && let Some(permit) = self.tracer.follow(listener, permit)?
        {
            self.refuse_unseen(listener, &permit.call)?;
        }
        Ok(())
    }

    /// Whether the call may go on. Asks if need be, and reports a refusal.
    fn decide(
        &mut self,
        process: Pid,
        request: &Request,
        exec: &Exec,
        judgement: &Judgement,
        attention: &mut dyn Attention,
    ) -> Result<bool> {
        let args = request.argv.get(1..).unwrap_or_default();
        if self.is_permitted(judgement, process, args) {
            return Ok(true);
        }
        // After EACCES a search of PATH goes on, and may find the same program again.
        let attempt = (
            process,
            BuildHasherDefault::<DefaultHasher>::new().hash_one(&request.argv),
        );
        if self.refused.contains(&attempt) {
            return Ok(false);
        }
        let command = shown(request.path.as_os_str(), &request.argv);
        let denial = self.rules.denial(judgement, command.clone());
        let mut reply = None;
        if denial.kind == DenialKind::Approval {
            let cwd = Caller(process).cwd().unwrap_or_default();
            reply = Some(self.ask(&command, &cwd, std::slice::from_ref(&denial), attention)?);
        }
        if let Some(reply @ (Reply::Yes | Reply::Always)) = reply {
            self.consent.record(judgement, process, reply);
            return Ok(true);
        }
        self.refused.truncate(MOST_REMEMBERED_REFUSALS);
        self.refused.push_front(attempt);
        self.record(process, exec, judgement, false)?;
        self.refuse(denial, reply);
        Ok(false)
    }

    fn is_permitted(&self, judgement: &Judgement, process: Pid, args: &[OsString]) -> bool {
        match self.rules.verdict(judgement) {
            Verdict::Allow => true,
            Verdict::Ask => self.consent.covers(judgement, process, args),
            Verdict::Deny => false,
        }
    }

    fn may_start(&mut self, process: Pid, expected: Option<Expected>) -> Result<bool> {
        let caller = Caller(process);
        let look = || io::Result::Ok((caller.loaded_stamp()?, caller.loaded_argv()?));
        let (stamp, argv) = match look() {
            Ok(loaded) => loaded,
            Err(error) => {
                // Any other error means that it was killed at the stop.
                if error.kind() == io::ErrorKind::PermissionDenied {
                    self.refuse(unseen_denial(process), None);
                }
                return Ok(false);
            }
        };
        let expected = expected.filter(|it| it.stamp == stamp && it.argv == argv);
        if expected.is_some() && self.journal.audit.is_none() && self.used.is_none() {
            return Ok(true);
        }
        let Ok(file) = caller.loaded_file() else {
            return Ok(false);
        };
        let exec = Exec::loaded(Some(file.into()), argv);
        let was_permitted = expected.is_some();
        let judgement =
            expected.map_or_else(|| self.rules.judge(&exec, &caller), |it| it.judgement);
        let starts = was_permitted || self.is_permitted(&judgement, process, &exec.argv[1..]);
        self.record(process, &exec, &judgement, starts)?;
        if !starts {
            let path = exec.file.iter().map(|file| file.real_path()).next();
            let command = shown(path.map(AsRef::as_ref).unwrap_or_default(), &exec.argv);
            self.refuse(self.rules.denial(&judgement, command), None);
        } else if let Some(used) = &mut self.used {
            used.extend(self.rules.pattern_allowing(&exec, &caller));
        }
        Ok(starts)
    }

    fn record(
        &self,
        process: Pid,
        exec: &Exec,
        judgement: &Judgement,
        started: bool,
    ) -> Result<()> {
        let (Some(audit), Some(file)) = (&self.journal.audit, &exec.file) else {
            return Ok(());
        };
        audit.exec(&Judged {
            pid: process.as_raw(),
            program: file.real_path(),
            argv: &exec.argv,
            verdict: self.rules.verdict(judgement),
            rule: &self.rules.rule_text(judgement),
            started,
        })
    }

    fn refuse_unseen(&mut self, listener: &Listener, call: &Call) -> Result<()> {
        if listener.is_waiting(call) {
            self.refuse(unseen_denial(call.thread), None);
            listener.answer(call, REFUSAL)?;
        }
        Ok(())
    }
}

/// An error that says nothing of the file. The kernel might go on to find a script that is denied.
fn lookup_failure(error: &io::Error) -> Option<Errno> {
    use Errno::{EINTR, EIO, EMFILE, ENFILE, ENOMEM};
    let errno = Errno::from_raw(error.raw_os_error()?);
    matches!(errno, EINTR | EIO | EMFILE | ENFILE | ENOMEM).then_some(errno)
}

/// The command as it was typed, unless `argv[0]` would hide which file it is.
fn shown(path: &std::ffi::OsStr, argv: &[OsString]) -> String {
    let name = |word| Path::file_name(Path::new(word));
    match argv.split_first() {
        Some((first, _)) if name(first.as_os_str()) == name(path) => command_line(argv),
        Some((first, args)) => {
            let words = [&[path.to_owned()], args].concat();
            format!(
                "exec -a {} {}",
                command_line(&[first]),
                command_line(&words)
            )
        }
        None => command_line(&[path]),
    }
}

fn unseen_denial(process: Pid) -> Denial {
    Denial {
        kind: DenialKind::Command,
        subject: subject(format!("an exec by {}", Caller(process).name())),
        rule: "the exec gate".into(),
        reason: "the process cannot be inspected: it is being traced, is not dumpable, \
                 its file is unreadable, or this host forbids ptrace"
            .into(),
    }
}
