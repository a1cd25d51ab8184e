//! `agent-exec check`

use super::arguments::RunArguments;
use crate::outcome::Ending;
use crate::profile::Verdict;
use crate::rules::Rules;
use crate::text::{json_line, printable};
use anyhow::Result;

pub fn run(arguments: &RunArguments) -> Result<u8> {
    let (job, plan) = arguments.resolve(false)?;
    let check = Rules::new(&plan.profile.commands, plan.lookup())?.check(&job)?;
    let answer =
        serde_json::json!({ "version": 1, "verdict": check.verdict, "denials": check.denials });
    if arguments.json {
        super::print(json_line(&answer)?)?;
    } else {
        let reasons: String = check
            .denials
            .iter()
            .map(|denial| printable(denial.to_string()) + "\n")
            .collect();
        super::print(format!(
            "{}\n{reasons}",
            answer["verdict"].as_str().unwrap_or_default()
        ))?;
    }
    Ok(if check.verdict == Verdict::Allow {
        0
    } else {
        Ending::DENIED.exit_code
    })
}
