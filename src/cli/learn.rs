//! `agent-exec learn`: runs a job confined, and prints a profile that allows what it used.

use super::arguments::{Options, RunArguments};
use crate::supervise::Record;
use crate::text::json_line;
use anyhow::{Context, Result};
use std::ffi::OsString;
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

    // What lay in the private home or /tmp is gone, and no rule could let it start.
    let (gone, programs): (Vec<_>, Vec<_>) = record.programs.into_iter().partition(|pattern| {
        let words = shell_words::split(pattern).unwrap_or_default();
        (words.first()).is_some_and(|file| file.starts_with('/') && !Path::new(file).exists())
    });
    let mut commands = table([list("allow", programs)]);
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
    for program in gone {
        profile += &format!("# No rule can allow {program}: build it in the workspace instead.\n");
    }
    let left_out = options_left_out(options);
    if !left_out.is_empty() {
        profile += &format!(
            "# Not kept here, so give them again: {}.\n",
            left_out.join(", ")
        );
    }
    for (name, keys) in sections.iter().filter(|(_, keys)| !keys.is_empty()) {
        profile += &format!("\n[{name}]\n{}", toml::to_string_pretty(keys)?);
    }
    Ok(profile)
}

fn options_left_out(options: &Options) -> Vec<&'static str> {
    let has_value = |variable: &OsString| variable.as_encoded_bytes().contains(&b'=');
    let limits = &options.limits;
    let given = [
        ("the values of --env", options.env.iter().any(has_value)),
        ("--git-write", options.git_write),
        ("--timeout", limits.timeout.is_some()),
        ("--memory", limits.memory.is_some()),
        ("--cpus", limits.cpus.is_some()),
        ("--processes", limits.processes.is_some()),
        ("--scratch", limits.scratch.is_some()),
        ("--output", limits.output.is_some()),
    ];
    let given = given.into_iter().filter(|(_, is_given)| *is_given);
    given.map(|(name, _)| name).collect()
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
