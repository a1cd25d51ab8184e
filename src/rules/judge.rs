//! The one place where an exec meets the rules, for the gate and the pre-check alike.

use super::exec::{Command, Exec, is_multi_call};
use super::lookup::is_path;
use super::program::Files;
use super::shell::SHELLS;
use super::{Rule, Rules};
use crate::profile::Verdict;
use std::ffi::{OsStr, OsString};

/// What decided. Numbers are places in the list of that verdict.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Judgement {
    Denied(usize),
    /// Every ask rule that matches. Never empty.
    Asked(Vec<Question>),
    Allowed(usize),
    /// The trusted shell, under `shell = true`.
    Shell,
    Default,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Question {
    pub rule: usize,
    /// The arguments that it matched, which stay the same through a shim or an interpreter.
    pub args: Vec<OsString>,
}

impl Rules {
    pub fn judge(&self, exec: &Exec, files: &dyn Files) -> Judgement {
        if !self.restrict_programs() {
            return Judgement::Default;
        }
        let commands = exec.commands(files, &self.catalog);
        let caught = |rule: &Rule| commands.iter().find(|it| self.catches(rule, it));
        if let Some(rule) = self.deny.iter().position(|rule| caught(rule).is_some()) {
            return Judgement::Denied(rule);
        }
        let questions = self.ask.iter().enumerate().filter_map(|(rule, it)| {
            let args = caught(it)?.args.to_vec();
            Some(Question { rule, args })
        });
        let questions: Vec<_> = questions.collect();
        if !questions.is_empty() {
            return Judgement::Asked(questions);
        }
        if self.default == Verdict::Allow {
            return Judgement::Default;
        }
        let candidates = || commands.iter().filter(|command| command.can_allow);
        let allows = |rule: &Rule| {
            candidates()
                .any(|it| self.runs(it, &rule.pattern.program) && rule.pattern.begins(it.args))
        };
        if let Some(rule) = self.allow.iter().position(allows) {
            Judgement::Allowed(rule)
        } else if self.shell && candidates().any(|it| self.is_trusted_shell(it)) {
            Judgement::Shell
        } else {
            Judgement::Default
        }
    }

    pub fn verdict(&self, judgement: &Judgement) -> Verdict {
        match judgement {
            Judgement::Denied(_) => Verdict::Deny,
            Judgement::Asked(_) => Verdict::Ask,
            Judgement::Allowed(_) | Judgement::Shell => Verdict::Allow,
            Judgement::Default => self.default,
        }
    }

    /// The wide match: any of the command's names, or its file under whatever name.
    fn catches(&self, rule: &Rule, command: &Command) -> bool {
        let pattern = &rule.pattern;
        if (command.names()).any(|name| pattern.occurs_dashed(name, command.args)) {
            return true;
        }
        if !pattern.occurs_in(command.args) {
            return false;
        }
        command.names().any(|name| name == pattern.name())
            || command.file.as_ref().is_some_and(|file| {
                let installed = self.catalog.installed(&pattern.program);
                (installed.iter())
                    .any(|it| self.catalog.resembles(it, file) && !is_multi_call(it, &self.catalog))
            })
    }

    /// The narrow match: that very file, under that name, since a file may act on its name.
    pub(super) fn runs(&self, command: &Command, program: &OsStr) -> bool {
        command.name == super::pattern::file_name(program)
            && (command.file.as_ref()).is_none_or(|file| self.catalog.is(program, file))
    }

    pub(super) fn is_trusted_shell(&self, command: &Command) -> bool {
        SHELLS
            .iter()
            .any(|shell| self.runs(command, shell.as_ref()))
    }

    /// A pattern that would allow this exec, unless it needs none.
    pub fn pattern_allowing(&self, exec: &Exec, files: &dyn Files) -> Option<String> {
        /// Tools whose first word says what they will do.
        const WITH_SUBCOMMANDS: &str =
            "git gh cargo go npm pnpm yarn pip pip3 uv poetry docker kubectl helm terraform";

        let commands = exec.commands(files, &self.catalog);
        let command = commands.iter().rfind(|command| command.can_allow)?;
        if self.shell && self.is_trusted_shell(command) {
            return None;
        }
        let mut program = command.name.to_owned();
        if !self.runs(command, &program) {
            let cwd = &self.catalog.lookup.cwd;
            let typed = &exec.argv[exec.argv.len() - command.args.len() - 1];
            let path = if is_path(typed) && self.runs(command, typed) {
                cwd.join(typed).components().collect()
            } else {
                command
                    .file
                    .as_ref()?
                    .real_path()
                    .with_file_name(command.name)
            };
            program = match path.strip_prefix(cwd) {
                Ok(inside) => std::path::Path::new(".").join(inside).into(),
                Err(_) => path.into(),
            };
        }
        let subcommand = command.args.first().filter(|word| {
            let is_plain = |byte: &u8| byte.is_ascii_lowercase() || *byte == b'-';
            WITH_SUBCOMMANDS.split(' ').any(|name| name == command.name)
                && !super::pattern::is_flag(word)
                && word.as_encoded_bytes().iter().all(is_plain)
        });
        let words: Vec<_> = std::iter::once(&program).chain(subcommand).collect();
        Some(crate::text::command_line(&words))
    }
}
