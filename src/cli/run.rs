//! Runs a job, and reports how it ended.

use super::arguments::RunArguments;
use crate::job::Job;
use crate::outcome::{Denial, Ending, Status, Usage};
use crate::plan::{Isolation, Plan, Promise};
use crate::supervise::audit::Audit;
use crate::supervise::gate::Approval;
use crate::supervise::journal::Journal;
use crate::supervise::{Record, Run};
use crate::text::launcher_line;
use anyhow::Result;
use serde::Serialize;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The object that `--json` prints.
#[derive(Serialize)]
pub struct Summary {
    version: u32,
    pub status: Status,
    pub exit_code: u8,
    stdout: String,
    /// The command's own, and then the launcher's lines.
    stderr: String,
    truncated: bool,
    duration_ms: f64,
    usage: Usage,
    /// Absent where no sandbox was built.
    isolation: Option<Isolation>,
    waived: Vec<Promise>,
    denials: Vec<Denial>,
}

pub fn run(arguments: &RunArguments) -> Result<u8> {
    let (summary, record) = execute(arguments, false);
    if arguments.json {
        summary.print()?;
    }
    if let Some(interrupt) = record.interrupt {
        interrupt.pass_on();
    }
    Ok(summary.exit_code)
}

/// Every ending, a set-up error included, has been reported or captured when this returns.
pub fn execute(arguments: &RunArguments, learning: bool) -> (Summary, Record) {
    execute_with(arguments, learning, || arguments.resolve(arguments.json))
}

/// As `execute`, for a job and a plan that the arguments do not spell out.
pub fn execute_with(
    arguments: &RunArguments,
    learning: bool,
    prepare: impl Fn() -> Result<(Job, Plan)>,
) -> (Summary, Record) {
    let started = Instant::now();
    let mut journal = Arc::new(Journal::new(None, arguments.json));
    let mut record = Record::default();
    let mut attempt = || -> Result<Ending> {
        let (job, mut plan) = prepare()?;
        plan.runs_own_programs |= learning;
        if learning && !plan.host_network {
            plan.network.observe();
        }
        if let Some(file) = &plan.audit {
            let audit = Audit::open(file, &plan.environment)?;
            audit.start(
                &job,
                &arguments.options.profile.to_string_lossy(),
                &plan.workspace,
            )?;
            journal = Arc::new(Journal::new(Some(audit), arguments.json));
        }
        plan.remarks.iter().for_each(|remark| journal.say(remark));
        let approval = Approval {
            approve: arguments.approve,
            approve_with: arguments.options.approver()?,
            unattended: arguments.unattended,
        };
        let run = Run {
            plan: &plan,
            job: &job,
            isolation: arguments.options.isolation(),
            approval,
            captures: arguments.json,
            learning,
        };
        let ending = run.carry_out(&journal, &mut record);
        // The process is about to end, and freeing these would copy each page that init shares.
        std::mem::forget((job, plan));
        ending
    };
    let result = attempt();
    let failed = |error: anyhow::Error| {
        journal.say(&format!("{error:#}"));
        Ending::ERROR
    };
    let mut ending = result.unwrap_or_else(failed);
    if let Some(Err(error)) = journal
        .audit
        .as_ref()
        .map(|audit| audit.outcome(ending, started.elapsed(), record.usage))
    {
        ending = failed(error);
    }
    journal.flush();
    (
        Summary::new(ending, started.elapsed(), &record, &journal),
        record,
    )
}

impl Summary {
    fn new(ending: Ending, duration: Duration, record: &Record, journal: &Journal) -> Self {
        let [stdout, mut stderr] = record
            .output
            .each_ref()
            .map(|stream| String::from_utf8_lossy(&stream.captured).into_owned());
        let kept = std::mem::take(&mut *journal.kept());
        if let Some(lines) = kept.lines.filter(|lines| !lines.is_empty()) {
            if !stderr.is_empty() && !stderr.ends_with('\n') {
                stderr.push('\n');
            }
            stderr += &lines;
        }
        Self {
            version: 1,
            status: ending.status,
            exit_code: ending.exit_code,
            stdout,
            stderr,
            truncated: record.output.iter().any(|stream| stream.dropped > 0),
            duration_ms: duration.as_micros() as f64 / 1000.0,
            usage: record.usage,
            isolation: record
                .enforcement
                .as_ref()
                .map(|enforcement| enforcement.isolation),
            waived: record
                .enforcement
                .as_ref()
                .map(|enforcement| enforcement.broken.clone())
                .unwrap_or_default(),
            denials: kept.denials,
        }
    }

    pub fn of_error(message: &str) -> Self {
        let empty = Self::new(
            Ending::ERROR,
            Duration::ZERO,
            &Record::default(),
            &Journal::new(None, true),
        );
        Self {
            stderr: launcher_line(message) + "\n",
            ..empty
        }
    }

    pub fn print(&self) -> Result<u8> {
        super::print(crate::text::json_line(self)?).map(|_| self.exit_code)
    }
}
