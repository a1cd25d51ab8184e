//! Runs outside the sandbox: clock, signals, limits, output, terminal, gate, relays and audit.

pub mod audit;
mod broker;
mod clip;
mod control;
mod failed_start;
pub mod gate;
mod init;
pub mod journal;
mod launch;
pub mod limits;
mod output;
mod peek;
pub mod refusal;
mod session;
mod stdio;
mod terminal;

use crate::confine::Refusal;
use crate::draft::Draft;
use crate::job::Job;
use crate::network::Relay;
use crate::outcome::{Ending, Usage};
use crate::plan::{Enforcement, Isolation, Plan};
use crate::rules::Rules;
use anyhow::Result;
use control::{Control, Interrupt, Signals};
use gate::{Approval, Gate};
use journal::Journal;
use launch::Launch;
use limits::cgroup::Controller;
use output::{Relayed, Relays};
use session::Session;
use std::collections::BTreeSet;
use std::sync::Arc;
use stdio::Stdio;

pub struct Run<'a> {
    pub plan: &'a Plan,
    pub job: &'a Job,
    pub isolation: Option<Isolation>,
    pub approval: Approval,
    pub captures: bool,
    pub learning: bool,
}

/// What is known of a run, filled in as it goes so that an error loses none of it.
#[derive(Default)]
pub struct Record {
    pub usage: Usage,
    pub enforcement: Option<Enforcement>,
    /// Stdout, then stderr.
    pub output: [Relayed; 2],
    pub programs: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
    /// Set if the command died of Ctrl-C.
    pub interrupt: Option<Interrupt>,
}

impl Run<'_> {
    pub fn carry_out(self, journal: &Arc<Journal>, record: &mut Record) -> Result<Ending> {
        let plan = self.plan;
        let signals = Signals::block()?;
        let rules = Rules::new(&plan.profile.commands, plan.lookup())?;
        let is_gated = rules.restrict_programs() || journal.audit.is_some() || self.learning;
        let reader = self.approval.unattended.then(std::io::stdout);
        let mut gate = Gate::new(rules, self.approval, journal.clone(), self.learning);
        let mut stdio = Stdio::inspect(self.captures, plan.limits.output.is_some())?;
        // Only the gate can hold the command back once the sandbox is built.
        if !is_gated
            && let Some(refused) = gate.admit(self.job, &mut Control::new(&signals, None, None))?
        {
            return Ok(refused);
        }
        let draft = open_folders(plan)?;
        let launch = Launch {
            plan,
            job: Some(self.job),
            gate: is_gated,
            isolation: self.isolation,
            stdio: &stdio,
        };
        let (sandbox, ends) = launch.start(|| {
            if is_gated {
                gate.read_ahead(self.job)
            } else {
                Ok(())
            }
        })?;
        record.enforcement = Some(sandbox.enforcement.clone());

        let watch = limits::Watch::new(plan.limits, &sandbox, journal)?;
        let mut control = Control::new(&signals, Some(watch), stdio.terminal.take());
        if is_gated && let Some(refused) = gate.admit(self.job, &mut control)? {
            return Ok(control.interrupted().unwrap_or(refused));
        }
        control.attach_terminal(ends.terminal)?;
        let relays = Relays::start(
            ends.outputs,
            self.captures,
            plan.limits.output.map(|limit| limit.0),
        )?;
        let network = (!ends.sockets.is_empty())
            .then(|| Relay::start(plan.network.clone(), ends.sockets, journal.clone()));
        let network = network.transpose()?;

        let ended = Session::new(
            plan, self.job, &sandbox, journal, &mut gate, control, reader,
        )
        .run(ends.listener);
        record.programs = gate.programs_used();
        // First, since the sandbox cannot end while the gate traces one of its processes.
        drop(gate);
        drop(sandbox);
        signals.unblock()?;
        record.hosts = network.map(Relay::finish).unwrap_or_default();
        record.output = relays.finish()?;
        report_afterwards(plan, record, journal);
        draft.map(|draft| draft.finish_run()).transpose()?;
        let (ending, usage) = ended?;
        record.usage = usage;
        record.interrupt = signals
            .interrupt
            .get()
            .filter(|_| ending == Ending::signaled(libc::SIGINT));
        Ok(ending)
    }
}

fn open_folders(plan: &Plan) -> Result<Option<Draft>> {
    if let Some(state) = &plan.state {
        crate::scratch::prepare_state(state, plan)?;
    }
    let open = |folder: &std::path::PathBuf| {
        Draft::open_for_run(folder, &plan.workspace, &plan.profile.filesystem.protect)
    };
    plan.draft.as_ref().map(open).transpose()
}

fn report_afterwards(plan: &Plan, record: &Record, journal: &Journal) {
    let dropped: u64 = record.output.iter().map(|stream| stream.dropped).sum();
    if let Some(limit) = plan.limits.output.filter(|_| dropped > 0) {
        let consequence = format!(
            "{dropped} bytes were dropped from the middle; print less, as with head, tail or grep"
        );
        journal.deny(limits::reached("output", limit, &consequence));
    }
    for path in plan.guards.created() {
        journal.say(&format!(
            "the command created {}, which the host may run by itself; have a person look at it before using this folder outside the sandbox",
            path.display()
        ));
    }
}

/// How a plan is really enforced on this host.
pub struct Probe {
    pub enforcement: Enforcement,
    pub passed_over: Option<Refusal>,
    /// The cgroup version that holds each limit, where one does.
    pub cgroups: Vec<(Controller, u8)>,
}

/// Builds the whole sandbox, filter included, and runs nothing in it.
pub fn probe(plan: &Plan, isolation: Option<Isolation>) -> Result<Probe> {
    let signals = Signals::block()?;
    let gate = Rules::new(&plan.profile.commands, plan.lookup())?.restrict_programs()
        || plan.audit.is_some();
    let open_log = |file: &std::path::PathBuf| audit::Audit::open(file, &plan.environment);
    plan.audit.as_ref().map(open_log).transpose()?;
    let _draft = open_folders(plan)?;
    let (sandbox, _ends) = Launch {
        plan,
        job: None,
        gate,
        isolation,
        stdio: &Stdio::detached()?,
    }
    .start(|| Ok(()))?;
    sandbox.init.wait_until_ended()?;
    let probe = Probe {
        enforcement: sandbox.enforcement.clone(),
        passed_over: sandbox.passed_over,
        cgroups: sandbox.groups.versions(),
    };
    drop(sandbox);
    signals.unblock()?;
    Ok(probe)
}
