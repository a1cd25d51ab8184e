//! `agent-exec learn`: runs a job confined, and prints a profile that allows what it used.

use super::arguments::{Options, RunArguments};
use crate::supervise::Record;
use crate::text::json_line;
use anyhow::{Context, Result};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

pub fn run(arguments: &RunArguments) -> Result<u8> {
    // Stdout is for the profile alone, so the command's goes to stderr.
    let stdout = std::io::stdout().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdout(std::io::stderr()).context("cannot redirect the command's output")?;
    let (summary, record) = super::run::execute(arguments, true);
    nix::unistd::dup2_stdout(stdout).context("cannot restore stdout")?;

    let has_run = record.enforcement.is_some();
    let profile = has_run
        .then(|| profile(&arguments.options, record))
        .transpose()?;
    if arguments.json {
        let mut answer = serde_json::to_value(&summary)?;
        answer["profile"] = profile.into();
        super::print(json_line(&answer)?)?;
    } else {
        super::print(profile.unwrap_or_default())?;
    }
    Ok(summary.exit_code)
}

/// The profile in use, narrowed to the programs that started, with the options' grants added.
fn profile(options: &Options, record: Record) -> Result<String> {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    // Relative paths would start elsewhere once they are in a profile.
    let absolute = |path: &PathBuf| match path.starts_with("~") {
        true => Ok(text(path)),
        false => std::path::absolute(path).map(|path| text(&path)),
    };
    let paths = |paths: &[PathBuf]| paths.iter().map(absolute).collect::<Result<Vec<_>, _>>();
    let name = text(&options.profile);
    let is_file = name.contains('/') || options.profile.extension() == Some("toml".as_ref());
    let base = if is_file {
        absolute(&options.profile)?
    } else {
        name
    };
    // Values stay out: a profile gets committed.
    let variables = options.env.iter().map(|it| it.to_string_lossy());
    let variables = variables.filter_map(|it| it.split('=').next().map(String::from));

    let mut commands = table([list("allow", record.programs)]);
    commands.insert("default".into(), "deny".into());
    let sections = [
        ("commands", commands),
        (
            "filesystem",
            table([
                list("read", paths(&options.read)?),
                list("write", paths(&options.write)?),
                list("devices", paths(&options.device)?),
            ]),
        ),
        (
            "network",
            table([
                list("allow", record.hosts),
                list(
                    "forward",
                    options.forward.iter().map(|port| i64::from(*port)),
                ),
            ]),
        ),
        ("environment", table([list("pass", variables)])),
    ];
    let mut profile = format!("version = 1\nextends = {}\n", toml::Value::from(base));
    for (name, keys) in sections.iter().filter(|(_, keys)| !keys.is_empty()) {
        profile += &format!("\n[{name}]\n{}", toml::to_string_pretty(keys)?);
    }
    Ok(profile)
}

type List = (&'static str, Vec<toml::Value>);

fn list(key: &'static str, items: impl IntoIterator<Item = impl Into<toml::Value>>) -> List {
    (key, items.into_iter().map(Into::into).collect())
}

fn table(lists: impl IntoIterator<Item = List>) -> toml::Table {
    let filled = lists.into_iter().filter(|(_, items)| !items.is_empty());
    filled
        .map(|(key, items)| (key.into(), items.into()))
        .collect()
}
