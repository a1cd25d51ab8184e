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
        ) if !is_subcommand => {
            format!(
                "unexpected `{word}`; to run a program use `agent-exec -- {word} ARG...` or `agent-exec -c LINE`, and a subcommand comes before its options"
            )
        }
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
