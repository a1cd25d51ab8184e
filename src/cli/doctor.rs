//! `agent-exec doctor`: what this host supports, found by real launches.

use super::arguments::Options;
use super::explain::{self, Page};
use crate::outcome::Ending;
use crate::plan::{Identity, Isolation, Plan};
use crate::supervise::{probe, refusal};
use anyhow::{Context, Result, ensure};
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
    host(&mut page)?;

    page.section(&format!(
        "Profile {}",
        crate::text::printable(&options.profile)
    ));
    let chosen = options.plan(false).and_then(|plan| {
        let probe = probe(&plan, options.isolation())?;
        launch(words)?;
        Ok((plan, probe))
    });
    match &chosen {
        Ok((plan, probe)) => {
            page.row("launch", "works");
            explain::isolation(&mut page, probe);
            explain::limits(&mut page, plan, probe);
            explain::promises(&mut page, plan, &probe.enforcement);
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
fn host(page: &mut Page) -> Result<()> {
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
            if probe.enforcement.identity == Identity::PowerlessRoot {
                page.row(
                    "root caller",
                    "stays uid 0 with no capability: an unused uid takes CAP_SYS_ADMIN on the host",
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

/// Starts a real program with the same options. A refusal by the rules also shows that they work.
fn launch(words: &[OsString]) -> Result<()> {
    let mut launcher = Command::new(std::env::current_exe()?);
    let run = launcher
        .args(words)
        .args(["--json", "--", "echo"])
        .stdin(Stdio::null())
        .output()
        .context("cannot start the launcher")?;
    let result: serde_json::Value =
        serde_json::from_slice(&run.stdout).context("the launcher gave no result")?;
    let is_refused = result["status"] == "denied" || result["status"] == "needs_approval";
    ensure!(
        run.status.success() || is_refused,
        "`echo` did not run: {}",
        result["stderr"].as_str().unwrap_or_default().trim()
    );
    Ok(())
}
