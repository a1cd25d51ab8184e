//! The exec gate: judges every exec in the tree, twice.
//!
//! At the seccomp notification a refusal is clean (EACCES) and a person can be asked, but another
//! thread can still change the call. At the ptrace exec stop nothing can, so that is what decides.
#![forbid(unsafe_code)]

mod approval;
mod caller;
mod consent;
mod execs;
mod tracer;

pub use approval::Approval;

use super::journal::Journal;
use crate::job::Job;
use crate::outcome::{Denial, Ending};
use crate::profile::Verdict;
use crate::rules::{Check, Program, Rules, is_shell_session};
use crate::sys::notify::Listener;
use anyhow::Result;
use approval::{Reply, Request};
use consent::Consent;
use execs::Expected;
use nix::unistd::Pid;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use tracer::Tracer;

/// How the gate waits for a person.
pub trait Attention {
    /// Stops the clock, freezes the tree and gives the terminal back in its normal mode.
    fn begin(&mut self) -> Result<()>;
    /// False if the launcher was told to end.
    fn wait_readable(&mut self, fd: BorrowedFd) -> Result<bool>;
    fn end(&mut self) -> Result<()>;
}

pub struct Gate {
    rules: Rules,
    approval: Approval,
    journal: Arc<Journal>,
    consent: Consent,
    checked: Option<Check>,
    tracer: Tracer<Option<Expected>>,
    /// A handle of the gate's own, to answer calls that had to queue.
    listener: Option<Listener>,
    installed: HashMap<PathBuf, Rc<Program>>,
    line: String,
    /// The latest refusals, by process and a hash of the arguments.
    refused: VecDeque<(Pid, u64)>,
    has_started: bool,
    refused_start: Option<Ending>,
    is_unanswered: bool,
    /// `Some` while learning.
    used: Option<BTreeSet<String>>,
}

impl Gate {
    pub fn new(rules: Rules, approval: Approval, journal: Arc<Journal>, learning: bool) -> Self {
        Self {
            rules: if learning {
                rules.allowing_by_default()
            } else {
                rules
            },
            approval,
            journal,
            consent: Consent::default(),
            checked: None,
            tracer: Tracer::new(),
            listener: None,
            installed: HashMap::new(),
            line: String::new(),
            refused: VecDeque::new(),
            has_started: false,
            refused_start: None,
            is_unanswered: false,
            used: learning.then(BTreeSet::new),
        }
    }

    /// The pre-check, for a caller that has time for it before `admit`.
    pub fn read_ahead(&mut self, job: &Job) -> Result<()> {
        if self.checked.is_none() {
            self.checked = Some(self.rules.check(job)?);
        }
        Ok(())
    }

    /// The pre-check and its approval. `Some` if the job must not run.
    pub fn admit(&mut self, job: &Job, attention: &mut dyn Attention) -> Result<Option<Ending>> {
        let check = self
            .checked
            .take()
            .map_or_else(|| self.rules.check(job), Ok)?;
        if self.rules.restrict_programs() {
            self.line = job.display();
            self.consent = Consent::new(is_shell_session(job));
        }
        let reply = match check.verdict {
            Verdict::Allow => return Ok(None),
            Verdict::Deny => None,
            Verdict::Ask if self.approval.approve => {
                Some(self.record_reply(&check.denials, (Reply::Yes, "--approve"))?)
            }
            Verdict::Ask => {
                Some(self.ask(&self.line, self.rules.cwd(), &check.denials, attention)?)
            }
        };
        if let Some(reply @ (Reply::Yes | Reply::Always)) = reply {
            self.consent.record_for_line(check.foreseen, reply);
            return Ok(None);
        }
        for denial in check.denials {
            self.refuse(denial, reply);
        }
        Ok(self.refused_start)
    }

    /// How the run ends if the gate refused its first exec.
    pub fn refused_start(&self) -> Option<Ending> {
        self.refused_start.filter(|_| !self.has_started)
    }

    /// Whether something was refused only because there was nobody to ask.
    pub fn lacked_approval(&self) -> bool {
        self.is_unanswered
    }

    /// While learning, a pattern for each program that started.
    pub fn programs_used(&self) -> BTreeSet<String> {
        self.used.clone().unwrap_or_default()
    }

    fn ask(
        &self,
        command: &str,
        cwd: &Path,
        requests: &[Denial],
        attention: &mut dyn Attention,
    ) -> Result<Reply> {
        let request = Request {
            version: 1,
            line: &self.line,
            command,
            cwd: crate::text::printable(cwd),
            requests,
        };
        self.record_reply(requests, self.approval.ask(&request, attention)?)
    }

    fn record_reply(&self, requests: &[Denial], (reply, by): (Reply, &str)) -> Result<Reply> {
        if let Some(audit) = &self.journal.audit {
            for asked in requests {
                audit.approval(asked, reply.name(), by)?;
            }
        }
        Ok(reply)
    }

    /// `reply` is the answer that an ask rule got.
    fn refuse(&mut self, mut denial: Denial, reply: Option<Reply>) {
        let mut ending = Ending::DENIED;
        if reply == Some(Reply::Unanswered) {
            denial.reason += "; nobody is here to ask, so have the user approve it or run it";
            ending = Ending::NEEDS_APPROVAL;
            self.is_unanswered = true;
        } else if reply.is_some() {
            denial.reason += "; the answer was no, so go on without it";
        }
        self.refused_start = Some(ending);
        self.journal.deny(denial);
    }
}
