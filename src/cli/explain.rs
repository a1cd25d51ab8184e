//! `agent-exec explain`: what a run would get, taken from a sandbox that is really built.

use super::arguments::Options;
use super::promises::promises;
use crate::plan::{Access, Enforcement, Origin, Plan, Promise};
use crate::profile::Rule;
use crate::supervise::limits::cgroup::Controller;
use crate::supervise::{Probe, probe, refusal};
use crate::text::printable;
use anyhow::Result;
use std::fmt::Display;

/// Headed sections of aligned rows.
#[derive(Default)]
pub struct Page(pub String);

impl Page {
    pub fn section(&mut self, title: &str) {
        self.0 += &format!("{}{title}\n", if self.0.is_empty() { "" } else { "\n" });
    }

    pub fn row(&mut self, label: &str, text: impl Display) {
        self.0 += &format!("  {label:<16} {}\n", printable(text.to_string()));
    }
}

pub fn run(options: &Options) -> Result<u8> {
    let plan = options.plan(false)?;
    let probe = probe(&plan, options.isolation())?;
    let mut page = Page::default();
    page.section("Run");
    page.row("profile", options.profile.display());
    page.row("workspace", plan.workspace.display());
    plan.remarks
        .iter()
        .for_each(|remark| page.row("note", remark));
    isolation(&mut page, &probe);
    files(&mut page, &plan, &probe.enforcement);
    commands(&mut page, &plan);
    page.section("Environment");
    page.row(
        "variables",
        plan.environment
            .keys()
            .map(|name| name.to_string_lossy())
            .collect::<Vec<_>>()
            .join(" "),
    );
    limits(&mut page, &plan, &probe);
    promises(&mut page, &plan, &probe.enforcement);
    super::print(page.0)
}

pub fn isolation(page: &mut Page, probe: &Probe) {
    page.row(
        "isolation",
        match (
            probe.enforcement.has_namespaces(),
            probe.enforcement.landlock,
        ) {
            (true, 0) => {
                "namespaces, with seccomp; this kernel has no Landlock for a second wall".into()
            }
            (true, abi) => format!("namespaces, with Landlock (ABI {abi}) and seccomp"),
            (false, abi) => format!("landlock (ABI {abi}), with seccomp"),
        },
    );
    if let Some(refusal) = probe.passed_over {
        match probe.enforcement.has_namespaces() {
            true => page.row(
                "root caller",
                format!("stays uid 0, because {}", refusal::why_root_stays(refusal)),
            ),
            false => page.row(
                "because",
                format!("{refusal}: {}", refusal::diagnose(refusal).cause),
            ),
        }
    }
}

fn files(page: &mut Page, plan: &Plan, enforcement: &Enforcement) {
    page.section("Files");
    for (path, grant) in &plan.view.grants {
        let access = match (grant.access, &plan.draft) {
            (Access::Write, Some(_)) if grant.origin == Origin::Workspace => "draft",
            (Access::Write, _) => "write",
            (Access::Read, _) => "read",
            (Access::Device, _) => "device",
        };
        page.row(
            access,
            format!(
                "{} ({})",
                path.display(),
                format!("{:?}", grant.origin).to_lowercase()
            ),
        );
    }
    enforcement
        .hidden
        .keys()
        .for_each(|path| page.row("hidden", path.display()));
    if !enforcement.broken.contains(&Promise::ProtectedPaths) {
        plan.guards
            .protected
            .iter()
            .for_each(|path| page.row("protected", path.display()));
    }
    let lifetime = plan
        .state
        .as_ref()
        .map_or("emptied after the run".into(), |state| {
            format!("kept in {}", state.display())
        });
    match enforcement.has_namespaces() {
        true => page.row(
            "private",
            format!("{} and /tmp, {lifetime}", plan.home.display()),
        ),
        false => page.row(
            "private",
            format!("$HOME and $TMPDIR, {lifetime}; /tmp itself is out of reach"),
        ),
    }
    plan.rootfs
        .iter()
        .for_each(|rootfs| page.row("programs from", rootfs.display()));
    plan.audit
        .iter()
        .for_each(|log| page.row("audit log", log.display()));
}

fn commands(page: &mut Page, plan: &Plan) {
    let commands = &plan.profile.commands;
    page.section("Commands");
    commands
        .default
        .iter()
        .for_each(|verdict| page.row("default", format!("{verdict:?}").to_lowercase()));
    page.row(
        "shell",
        if commands.shell == Some(true) {
            "yes"
        } else {
            "no"
        },
    );
    for (label, rules) in [
        ("allow", &commands.allow),
        ("ask", &commands.ask),
        ("deny", &commands.deny),
    ] {
        if !rules.is_empty() {
            page.row(
                label,
                rules
                    .iter()
                    .map(Rule::pattern)
                    .collect::<Vec<_>>()
                    .join(", "),
            );
        }
    }
}

pub fn limits(page: &mut Page, plan: &Plan, probe: &Probe) {
    fn row(page: &mut Page, name: &str, limit: Option<impl Display>, how: &str) {
        page.row(
            name,
            limit.map_or("none".into(), |limit| format!("{limit}: {how}")),
        );
    }
    let by = |controller, otherwise: &str| match probe
        .cgroups
        .iter()
        .find(|(held, _)| *held == controller)
    {
        Some((_, version)) => format!("cgroup v{version}, exact"),
        None => otherwise.into(),
    };
    let counted = match probe.enforcement.kernel_counts_processes() {
        true => "the kernel's count for the user namespace, exact",
        false => "sampled by the supervisor, which ends the run; a burst can overshoot",
    };
    let scratch = match probe.enforcement.has_namespaces() && plan.state.is_none() {
        true => "the size of a tmpfs, exact",
        false => "sampled by the supervisor, which ends the run; a burst can overshoot",
    };
    let limits = plan.limits;
    page.section("Limits");
    row(
        page,
        "timeout",
        limits.timeout,
        "TERM, and KILL a second later",
    );
    row(
        page,
        "memory",
        limits.memory,
        &by(
            Controller::Memory,
            "sampled by the supervisor, which ends the run; a burst can overshoot",
        ),
    );
    row(
        page,
        "cpus",
        limits.cpus,
        &by(
            Controller::Cpu,
            "sampled by the supervisor, which pauses the tree; right on average",
        ),
    );
    row(
        page,
        "processes",
        limits.processes,
        &by(Controller::Pids, counted),
    );
    row(page, "scratch", limits.scratch, scratch);
    row(
        page,
        "output",
        limits.output,
        "the head and the tail of each stream, exact",
    );
}
