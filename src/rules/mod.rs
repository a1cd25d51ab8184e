//! Rules: which programs may start, with which arguments, and when a person must agree.
#![forbid(unsafe_code)]

mod exec;
mod judge;
mod line;
mod lookup;
mod pattern;
mod precheck;
mod program;
mod shell;
mod syntax;
#[cfg(test)]
mod tests;
mod word;
mod wording;
mod wrappers;

pub use exec::Exec;
pub use judge::{Judgement, Question};
pub use lookup::Lookup;
pub use precheck::{Check, Foreseen};
pub use program::{Files, Program, Stamp};
pub use shell::{is_shell_session, prefer_built_in};
pub use wording::{split_at_cut, subject};

use crate::profile::{self, Verdict};
use anyhow::{Context, Result};
use lookup::Catalog;
use pattern::Pattern;

pub struct Rules {
    default: Verdict,
    shell: bool,
    allow: Vec<Rule>,
    ask: Vec<Rule>,
    deny: Vec<Rule>,
    catalog: Catalog,
}

struct Rule {
    written: profile::Rule,
    pattern: Pattern,
}

impl Rules {
    pub fn new(commands: &profile::Commands, lookup: Lookup) -> Result<Self> {
        let parse = |list: &str, rules: &[profile::Rule]| -> Result<Vec<Rule>> {
            let parse_one = |written: &profile::Rule| -> Result<Rule> {
                let pattern = Pattern::parse(written.pattern())?;
                if list != "allow" {
                    pattern.ensure_enforceable()?;
                }
                let written = written.clone();
                Ok(Rule { written, pattern })
            };
            let name = |rule: &profile::Rule| format!("commands.{list}: {:?}", rule.pattern());
            (rules.iter())
                .map(|rule| parse_one(rule).with_context(|| name(rule)))
                .collect()
        };
        Ok(Self {
            default: commands.default.unwrap_or(Verdict::Allow),
            shell: commands.shell.unwrap_or(true),
            allow: parse("allow", &commands.allow)?,
            ask: parse("ask", &commands.ask)?,
            deny: parse("deny", &commands.deny)?,
            catalog: Catalog::new(lookup),
        })
    }

    /// Whether any exec could be refused, so that a gate is needed.
    pub fn restrict_programs(&self) -> bool {
        self.default != Verdict::Allow || !self.ask.is_empty() || !self.deny.is_empty()
    }

    /// Whether `path` is directly in a folder of the trusted PATH.
    pub fn is_on_trusted_path(&self, path: &std::path::Path) -> bool {
        let mut folders = self.catalog.lookup.trusted_path.iter();
        folders.any(|folder| path.parent() == Some(folder))
    }

    /// Where the command starts.
    pub fn cwd(&self) -> &std::path::Path {
        &self.catalog.lookup.cwd
    }

    /// The rules while learning: only deny and ask rules hold.
    #[must_use]
    pub fn allowing_by_default(self) -> Self {
        Self {
            default: Verdict::Allow,
            ..self
        }
    }
}

/// Whether an allow rule such as "./test.sh" needs the workspace's files to be executable.
pub fn allows_a_workspace_program(commands: &profile::Commands) -> bool {
    let mut unquoted = commands
        .allow
        .iter()
        .map(|rule| rule.pattern().trim_start_matches([' ', '\'', '"']));
    unquoted.any(|pattern| pattern.starts_with("./"))
}
