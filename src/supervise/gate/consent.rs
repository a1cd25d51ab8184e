//! What has been agreed to so far in this run.

use super::approval::Reply;
use super::caller::Caller;
use crate::rules::{Foreseen, Judgement, Question};
use nix::unistd::Pid;
use std::collections::HashSet;
use std::ffi::OsString;

#[derive(Default)]
pub struct Consent {
    /// The job is a shell that reads many lines, so no one answer covers all of them.
    is_session: bool,
    /// Everything that falls to `default = "ask"`.
    default: bool,
    rules: HashSet<usize>,
    line: Foreseen,
    /// A yes during the run holds for one process, which may exec again through a shim.
    processes: HashSet<(Pid, Option<u64>, Option<Question>)>,
}

impl Consent {
    pub fn new(is_session: bool) -> Self {
        Self {
            is_session,
            ..Self::default()
        }
    }

    pub fn record_for_line(&mut self, foreseen: Foreseen, reply: Reply) {
        self.default = foreseen.whole_line;
        if reply == Reply::Always {
            self.rules.extend(foreseen.rules());
        }
        self.line = foreseen;
    }

    pub fn record(&mut self, judgement: &Judgement, process: Pid, reply: Reply) {
        let birth = Caller(process).birth();
        match judgement {
            Judgement::Asked(questions) if reply == Reply::Always => {
                self.rules.extend(questions.iter().map(|it| it.rule));
            }
            Judgement::Asked(questions) => {
                let agreed = questions
                    .iter()
                    .map(|it| (process, birth, Some(it.clone())));
                self.processes.extend(agreed);
            }
            _ if self.is_session && reply == Reply::Yes => {
                self.processes.insert((process, birth, None));
            }
            _ => self.default = true,
        }
    }

    /// For a judgement whose verdict is ask. `args` are those that the exec was asked for with.
    pub fn covers(&self, judgement: &Judgement, process: Pid, args: &[OsString]) -> bool {
        let by_process = |question: Option<&Question>| {
            !self.processes.is_empty()
                && (self.processes).contains(&(process, Caller(process).birth(), question.cloned()))
        };
        match judgement {
            Judgement::Asked(questions) => questions.iter().all(|it| {
                self.rules.contains(&it.rule) || self.line.covers(it, args) || by_process(Some(it))
            }),
            _ => self.default || by_process(None),
        }
    }
}
