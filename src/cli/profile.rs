//! `agent-exec profile`

use super::arguments::ProfileCommand;
use crate::profile::{self, Profile};
use crate::text::printable;
use anyhow::Result;

pub fn run(command: ProfileCommand) -> Result<u8> {
    match command {
        ProfileCommand::List => {
            let line = |(name, file): (String, Option<std::path::PathBuf>)| {
                format!(
                    "{:<12} {}\n",
                    printable(name),
                    file.map_or("built in".into(), printable)
                )
            };
            super::print(
                profile::available()
                    .into_iter()
                    .map(line)
                    .collect::<String>(),
            )
        }
        ProfileCommand::Show { name } => {
            // A valid profile holds no control character but tabs and line ends.
            profile::load(&name)?;
            super::print(profile::source(&name)?.as_bytes())
        }
        ProfileCommand::Schema => {
            super::print(serde_json::to_string_pretty(&schemars::schema_for!(Profile))? + "\n")
        }
    }
}
