//! `agent-exec describe`: the profile, worded as a tool description for a model.

use super::arguments::Options;
use crate::plan::{Access, Enforcement, Origin, Plan};
use crate::profile::{Commands, Rule, Verdict, WorkspaceAccess};
use crate::supervise::probe;
use crate::text::printable;
use anyhow::Result;

/// A description goes into every request to the model, so no list may grow without end.
const MOST_LISTED: usize = 100;

pub fn text(options: &Options) -> Result<String> {
    let plan = options.plan(false)?;
    // A profile that could not run must not be described as if it could.
    let enforcement = probe(&plan, options.isolation())?.enforcement;
    let paragraphs = [
        commands(&plan.profile.commands),
        files(&plan, &enforcement),
        vec![network(&plan, &enforcement)],
        limits(&plan),
    ];
    let paragraphs =
        paragraphs.map(|sentences| Vec::from_iter(sentences.into_iter().flatten()).join(" "));
    Ok(paragraphs
        .map(|paragraph| printable(paragraph) + "\n")
        .concat())
}

fn commands(commands: &Commands) -> Vec<Option<String>> {
    let shell = match commands.shell {
        Some(false) => {
            "Runs one program in a Linux sandbox. There is no shell: no pipes, redirection, `&&`, `cd`, \
             variables or wildcards. Quotes work."
        }
        _ => "Runs one bash command line in a Linux sandbox.",
    };
    let shown = |rule: &Rule| match rule.reason() {
        Some(reason) => format!("{} ({reason})", rule.pattern()),
        None => rule.pattern().into(),
    };
    let rules = |lead, rules: &[Rule]| sentence(lead, rules.iter().map(shown));
    let default = match commands.default {
        Some(Verdict::Deny) if commands.allow.is_empty() => Some("No program may start.".into()),
        Some(Verdict::Deny) => rules(
            "Only commands that begin like these may start",
            &commands.allow,
        ),
        Some(Verdict::Ask) => rules(
            "Every line needs a person's approval, unless all its commands begin like these",
            &commands.allow,
        )
        .or_else(|| Some("Every line needs a person's approval.".into())),
        _ => None,
    };
    vec![
        Some(shell.into()),
        default,
        rules("These need a person's approval", &commands.ask),
        rules(
            "These are refused, however they are started",
            &commands.deny,
        ),
    ]
}

fn files(plan: &Plan, enforcement: &Enforcement) -> Vec<Option<String>> {
    let workspace = plan.workspace.display();
    let start = match plan.workspace_access {
        WorkspaceAccess::None => "Each call starts in its private home folder.".into(),
        WorkspaceAccess::Read => format!("Each call starts in {workspace}, which is read-only."),
        WorkspaceAccess::Write if plan.draft.is_some() => {
            format!(
                "Each call starts in {workspace}. Changes there are kept as a draft for a person to review."
            )
        }
        WorkspaceAccess::Write => format!("Each call starts in {workspace}, which it can change."),
    };
    let short = |path: &std::path::PathBuf| {
        let inside = path.strip_prefix(&plan.workspace);
        inside.unwrap_or(path).display().to_string()
    };
    let granted = |lead, access| {
        let grants = plan.view.grants.iter();
        let named =
            grants.filter(|(_, grant)| grant.origin == Origin::Named && grant.access == access);
        sentence(lead, named.map(|(path, _)| short(path)))
    };
    let hidden = (enforcement.hidden.keys()).filter(|path| path.starts_with(&plan.workspace));
    let has_mounts = enforcement.has_namespaces();
    let protected = plan.guards.protected.iter().filter(|_| has_mounts);
    let tmp = if has_mounts { "/tmp" } else { "$TMPDIR" };
    let scratch = match plan.state {
        Some(_) => format!("Files in its private $HOME and {tmp} last between calls."),
        None => format!("Its private $HOME and {tmp} are emptied after each call."),
    };
    vec![
        Some(start),
        granted("It can also read", Access::Read),
        granted("It can also change", Access::Write),
        sentence("It cannot open", hidden.map(short)),
        sentence("It cannot change", protected.map(short)),
        Some("Other files are out of reach, apart from installed software.".into()),
        Some(scratch),
        (!has_mounts).then(|| "It cannot write to /tmp itself.".into()),
        Some(
            "The directory, variables and background processes do not carry over to the next call."
                .into(),
        ),
    ]
}

fn network(plan: &Plan, enforcement: &Enforcement) -> Option<String> {
    if plan.host_network {
        return Some("It has the host's network.".into());
    }
    if !enforcement.has_namespaces() {
        return Some("It has no network, not even loopback.".into());
    }
    let reachable = plan.network.describe().into_iter();
    sentence("On the network it can reach only", reachable)
        .or_else(|| Some("It has no network.".into()))
}

fn limits(plan: &Plan) -> Vec<Option<String>> {
    let limits = plan.limits;
    let each = [
        limits.timeout.map(|time| format!("{time} of time")),
        limits.memory.map(|size| format!("{size} of memory")),
        limits.processes.map(|count| format!("{count} processes")),
        limits
            .output
            .map(|size| format!("{size} of output (the middle of more is dropped)")),
    ];
    vec![
        sentence("Limits for each call", each.into_iter().flatten()),
        Some(
            "A line that starts with `agent-exec:` says what was refused and what to do instead."
                .into(),
        ),
    ]
}

/// `None` for an empty list.
fn sentence(lead: &str, mut items: impl Iterator<Item = String>) -> Option<String> {
    let mut listed: Vec<_> = items.by_ref().take(MOST_LISTED).collect();
    if let more @ 1.. = items.count() {
        listed.push(format!("and {more} more"));
    }
    (!listed.is_empty()).then(|| format!("{lead}: {}.", listed.join(", ")))
}
