//! `agent-exec learn`

use super::arguments::RunArguments;
use anyhow::Result;

pub fn run(arguments: &RunArguments) -> Result<u8> {
    let (summary, record) = super::run::execute(arguments, true);
    let list = |items: std::collections::BTreeSet<String>| toml::Value::from(Vec::from_iter(items));
    super::print(format!(
        "extends = {}\n\n[commands]\ndefault = \"deny\"\nallow = {}\n\n[network]\nallow = {}\n",
        toml::Value::from(arguments.options.profile.to_string_lossy().as_ref()),
        list(record.programs),
        list(record.hosts),
    ))?;
    Ok(summary.exit_code)
}
