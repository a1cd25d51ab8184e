//! `agent-exec doctor`: what this host supports, found by real launches.

use super::arguments::Options;
use super::explain::{self, Page};
use super::promises::promises;
use crate::outcome::Ending;
use crate::plan::{Isolation, Plan};
use crate::supervise::{probe, refusal};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::ffi::OsString;
use std::process::{Command, Stdio};

pub fn run(options: &Options, words: &[OsString]) -> Result<u8> {
    let mut page = Page::default();
    page.section("Host");
    let system = nix::sys::utsname::uname()?;
    page.row(
        "kernel",
        format!(
            "Linux {} on {}",
            system.release().display(),
            system.machine().display()
        ),
    );
    enforcers(&mut page)?;
    let gate = try_gate(options.isolation());
    match &gate {
        Ok(()) => page.row("command rules", "yes"),
        Err(error) => {
            page.row("command rules", format!("no: {error:#}"));
            let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
            if scope.is_ok_and(|scope| matches!(scope.trim(), "2" | "3")) {
                page.row("  cause", "Yama forbids tracing even one's own children");
                page.row("  fix", "set the sysctl kernel.yama.ptrace_scope to 1");
            }
        }
    }

    page.section(&format!(
        "Profile {}",
        crate::text::printable(&options.profile)
    ));
    let chosen = options.plan(false).and_then(|plan| {
        let probe = probe(&plan, options.isolation())?;
        let result = launch(Command::new(std::env::current_exe()?).args(words))?;
        // A refusal by the rules also shows that they work.
        let is_by_rule =
            result["status"] == "needs_approval" || result["status"] == "denied" && gate.is_ok();
        if !is_by_rule {
            has_run(&result)?;
        }
        Ok((plan, probe))
    });
    match &chosen {
        Ok((plan, probe)) => {
            page.row("launch", "works");
            explain::isolation(&mut page, probe);
            explain::limits(&mut page, plan, probe);
            promises(&mut page, plan, &probe.enforcement);
        }
        Err(error) => page.row("launch", format!("FAILS: {error:#}")),
    }
    super::print(page.0)?;
    Ok(if chosen.is_ok() {
        0
    } else {
        Ending::ERROR.exit_code
    })
}

/// Tries each enforcer with a plan that asks for nothing, so that only the host can be at fault.
fn enforcers(page: &mut Page) -> Result<()> {
    let mut profile = crate::profile::load("strict".as_ref())?.profile;
    profile.filesystem.workspace = None;
    let plan = Plan::new(crate::plan::Request {
        profile,
        workspace: Some("/".into()),
        ..Default::default()
    })?;
    match probe(&plan, Some(Isolation::Namespaces)) {
        Ok(probe) => {
            page.row("namespaces", "yes");
            if let Some(refused) = probe.passed_over {
                let cause = refusal::why_root_stays(refused);
                page.row(
                    "root caller",
                    format!("stays uid 0 with no capability, because {cause}"),
                );
            }
        }
        Err(error) => match error.downcast_ref::<crate::confine::Refusal>() {
            Some(refused) => {
                let diagnosis = refusal::diagnose(*refused);
                page.row("namespaces", format!("no: {refused}"));
                page.row("  cause", diagnosis.cause);
                page.row("  fix", diagnosis.fix);
            }
            None => page.row("namespaces", format!("no: {error:#}")),
        },
    }
    match probe(&plan, Some(Isolation::Landlock)) {
        Ok(probe) => page.row(
            "landlock",
            format!("yes, ABI {}", probe.enforcement.landlock),
        ),
        Err(error) => page.row("landlock", format!("no: {error:#}")),
    }
    Ok(())
}

/// `strict` allows `echo`, but only once the gate has traced it. At `/` the workspace is empty.
fn try_gate(isolation: Option<Isolation>) -> Result<()> {
    let way = match isolation {
        None => "auto",
        Some(Isolation::Namespaces) => "namespaces",
        Some(Isolation::Landlock) => "landlock",
    };
    let mut launcher = Command::new(std::env::current_exe()?);
    has_run(&launch(
        launcher
            .args(["-p", "strict", "--isolation", way])
            .current_dir("/"),
    )?)
}

/// Starts a real program, and returns the result object.
fn launch(launcher: &mut Command) -> Result<Value> {
    let run = launcher
        .args(["--json", "--", "echo"])
        .stdin(Stdio::null())
        .output()
        .context("cannot start the launcher")?;
    serde_json::from_slice(&run.stdout).context("the launcher gave no result")
}

fn has_run(result: &Value) -> Result<()> {
    let last_line = result["stderr"].as_str().and_then(|all| all.lines().last());
    ensure!(
        result["exit_code"] == 0,
        "`echo` did not run: {}",
        last_line.unwrap_or_default()
    );
    Ok(())
}
