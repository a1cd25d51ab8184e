//! Words a mistake in the arguments as one line that shows the right form.

use super::run::Summary;
use anyhow::{Result, anyhow};
use clap::error::{ContextKind, ErrorKind};
use std::ffi::OsString;

pub fn report(error: &clap::Error, words: &[OsString]) -> Result<u8> {
    let rendered = error.render().to_string();
    let stray = [ContextKind::InvalidSubcommand, ContextKind::InvalidArg]
        .into_iter()
        .find_map(|kind| error.get(kind));
    let stray = stray
        .map(ToString::to_string)
        .filter(|word| !word.starts_with('-'));
    let is_subcommand = words
        .get(1)
        .is_some_and(|word| word == "profile" || word == "draft");
    let message = match (error.kind(), stray) {
        (ErrorKind::DisplayHelp | ErrorKind::DisplayVersion, _) => return super::print(rendered),
        (ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand, _) => {
            format!(
                "a subcommand is missing; see `agent-exec {} --help`",
                words[words.len() - 1].display()
            )
        }
        (
            ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument | ErrorKind::ArgumentConflict,
            Some(word),
        ) if !is_subcommand => format!("unexpected `{word}`; {}", advice(&word, words)),
        _ => {
            let lines = rendered
                .lines()
                .map(str::trim)
                .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
            let said: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
            format!(
                "{}; see --help",
                said.join(" ").trim_start_matches("error: ")
            )
        }
    };
    let mut options = words
        .iter()
        .skip(1)
        .take_while(|word| *word != "--" && *word != "-c");
    match options.any(|word| word == "--json") && words[1].as_encoded_bytes().starts_with(b"-") {
        true => Summary::of_error(&message).print(),
        false => Err(anyhow!(message)),
    }
}

/// What someone who typed a stray word probably meant.
fn advice(stray: &str, words: &[OsString]) -> String {
    let start = match words[1].to_str() {
        Some(name @ ("check" | "learn")) => format!("agent-exec {name}"),
        Some(name @ ("explain" | "describe" | "doctor" | "mcp")) => {
            return format!("`{name}` takes only options; see `agent-exec {name} --help`");
        }
        Some("help") => return "use `agent-exec --help`".into(),
        _ => "agent-exec".into(),
    };
    if words.iter().any(|word| word == "-c") {
        return format!("-c takes the whole line as one argument, as in `{start} -c 'ls src'`");
    }
    let has_program = words.iter().any(|word| word == "--");
    let program = if has_program { "PROGRAM" } else { stray };
    format!(
        "to name a program use `{start} -- {program} ARG...` or `{start} -c LINE`, and a subcommand comes before its options"
    )
}
