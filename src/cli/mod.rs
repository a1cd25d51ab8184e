//! Arguments, and one file for each subcommand.
#![forbid(unsafe_code)]

pub mod arguments;
mod check;
mod describe;
mod doctor;
mod explain;
mod learn;
mod profile;
mod promises;
mod resolve;
pub mod run;
mod usage;

use crate::outcome::Ending;
use crate::sys::process;
use anyhow::{Context, Result};
use arguments::{Cli, Command, RunOnly};
use clap::{CommandFactory, Parser};
use std::io::Write;

pub fn main() -> u8 {
    process::share_one_heap();
    let result = process::fill_standard_descriptors()
        .context("cannot open /dev/null for a closed standard stream");
    result.and_then(|()| dispatch()).unwrap_or_else(|error| {
        crate::text::say(&format!("{error:#}"));
        Ending::ERROR.exit_code
    })
}

fn dispatch() -> Result<u8> {
    let words: Vec<_> = std::env::args_os().collect();
    if words
        .get(1)
        .is_some_and(|word| word.as_encoded_bytes().starts_with(b"-"))
        && let Ok(RunOnly { run }) = RunOnly::try_parse_from(&words)
    {
        return run::run(&run);
    }
    let cli = match Cli::try_parse_from(&words) {
        Ok(cli) => cli,
        Err(error) => return usage::report(&error, &words),
    };
    match cli.command {
        None => run::run(&cli.run),
        Some(Command::Check(arguments)) => check::run(&arguments),
        Some(Command::Explain(options)) => explain::run(&options),
        Some(Command::Describe(options)) => print(describe::text(&options)?),
        Some(Command::Learn(arguments)) => learn::run(&arguments),
        Some(Command::Doctor(options)) => doctor::run(&options, &words[2..]),
        Some(Command::Profile(command)) => profile::run(command),
        Some(Command::Draft(command)) => crate::draft::cli::run(command),
        Some(Command::Mcp(options)) => crate::mcp::serve(&options, &words[2..]),
        Some(Command::Library(command)) => crate::library::run(command),
        Some(Command::Man) => {
            let mut page = Vec::new();
            clap_mangen::Man::new(Cli::command()).render(&mut page)?;
            print(page)
        }
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "agent-exec", &mut script);
            print(script)
        }
    }
}

/// Writes a subcommand's whole answer, and gives the status for success.
fn print(text: impl AsRef<[u8]>) -> Result<u8> {
    let mut stdout = crate::text::Patient(std::io::stdout());
    stdout
        .write_all(text.as_ref())
        .context("cannot write to stdout")?;
    Ok(0)
}
