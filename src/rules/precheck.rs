//! Judges a line before any of it runs. What it cannot read, it leaves to the gate.

use super::exec::Exec;
use super::judge::{Judgement, Question};
use super::line::Line;
use super::lookup::is_path;
use super::pattern::{file_name, is_flag};
use super::shell::is_shell_session;
use super::word::{Word, can_become};
use super::{Rule, Rules, wording};
use crate::job::Job;
use crate::outcome::{Denial, DenialKind};
use crate::profile::Verdict;
use anyhow::Result;
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// More would tell the reader nothing new.
const MOST_REFUSALS: usize = 20;

pub struct Check {
    pub verdict: Verdict,
    /// What is refused if the verdict is deny, or what needs approval if it is ask.
    pub denials: Vec<Denial>,
    /// What a yes to this line agrees to.
    pub foreseen: Foreseen,
}

#[derive(Default)]
pub struct Foreseen {
    /// The line as a whole, under `default = "ask"`.
    pub whole_line: bool,
    /// An ask rule, and the words after the program.
    commands: Vec<(usize, Vec<Word>)>,
}

impl Foreseen {
    /// `args` are those that the exec was asked for with.
    pub fn covers(&self, question: &Question, args: &[OsString]) -> bool {
        self.commands.iter().any(|(rule, words)| {
            *rule == question.rule && (can_become(words, &question.args) || can_become(words, args))
        })
    }

    pub fn rules(&self) -> impl Iterator<Item = usize> {
        self.commands.iter().map(|(rule, _)| *rule)
    }
}

impl Check {
    fn new(mut denials: Vec<Denial>, foreseen: Foreseen) -> Self {
        let is_refusal = |denial: &Denial| denial.kind != DenialKind::Approval;
        let verdict = if denials.iter().any(is_refusal) {
            denials.retain(is_refusal);
            denials.truncate(MOST_REFUSALS);
            Verdict::Deny
        } else if denials.is_empty() {
            Verdict::Allow
        } else {
            Verdict::Ask
        };
        Self {
            verdict,
            denials,
            foreseen,
        }
    }
}

impl Rules {
    /// The pre-check. Call it before any thread starts, since it may fork.
    pub fn check(&self, job: &Job) -> Result<Check> {
        let mut denials = Vec::new();
        let mut foreseen = Foreseen::default();
        let read_shell = |text: &OsStr, depth| match self.may_apply_to(text) {
            true => Line::read(text, depth),
            false => Ok(Line::unread()),
        };
        let line = match job {
            Job::Shell { syntax, .. } if !self.shell => {
                denials.push(wording::shell_denial(job.display(), syntax));
                return Ok(Check::new(denials, foreseen));
            }
            _ if !self.restrict_programs() => return Ok(Check::new(denials, foreseen)),
            Job::Shell { line, .. } => read_shell(line, 0)?,
            Job::Program(words) => Line::of_program(
                words.iter().cloned().map(Word::Literal).collect(),
                &read_shell,
            )?,
        };
        let (mut any_listed, mut any_unlisted) = (false, line.has_unread_parts);
        let mut seen = HashSet::new();
        for words in line.commands.iter().filter(|words| seen.insert(*words)) {
            let shown = || {
                words
                    .iter()
                    .map(Word::display)
                    .collect::<Vec<_>>()
                    .join(" ")
            };
            let (judgement, is_certain) = self.foresee(words, &line);
            match &judgement {
                Judgement::Allowed(_) => any_listed = true,
                Judgement::Shell => {}
                Judgement::Default if self.default != Verdict::Deny || !is_certain => {
                    any_unlisted = true;
                }
                Judgement::Default | Judgement::Denied(_) => {
                    denials.push(self.denial(&judgement, shown()))
                }
                Judgement::Asked(questions) => {
                    let asked = questions.iter().map(|it| (it.rule, words[1..].to_vec()));
                    foreseen.commands.extend(asked);
                    denials.push(self.denial(&judgement, shown()));
                }
            }
        }
        if self.default == Verdict::Ask && (any_unlisted || !any_listed) && !is_shell_session(job) {
            foreseen.whole_line = true;
            denials.push(self.denial(&Judgement::Default, job.display()));
        }
        Ok(Check::new(denials, foreseen))
    }

    /// Also says whether it is certain that no allow rule will match once the shell has run.
    fn foresee(&self, words: &[Word], line: &Line) -> (Judgement, bool) {
        let argv: Vec<OsString> = words
            .iter()
            .filter_map(Word::literal)
            .map(Into::into)
            .collect();
        let lookup = &self.catalog.lookup;
        let known = words
            .iter()
            .take_while(|word| word.literal().is_some())
            .count();
        let may_be_allowed = |rule: &Rule| {
            rule.pattern.name() == file_name(&argv[0])
                && rule.pattern.words.starts_with(&argv[1..known])
        };
        let found = lookup.search(&argv[0]);
        let may_be_a_function = line.loads_code && found.is_none() && !is_path(&argv[0]);
        let is_certain =
            !may_be_a_function && (known == words.len() || !self.allow.iter().any(may_be_allowed));
        let exec = match found.filter(|_| !line.moves || Path::new(&argv[0]).is_absolute()) {
            Some((path, file)) => Exec::predict(&path, file.into(), argv, lookup),
            None => Exec::loaded(None, argv),
        };
        (self.judge(&exec, lookup), is_certain)
    }

    /// A quick look that spares most lines the parser.
    fn may_apply_to(&self, line: &OsStr) -> bool {
        match self.default {
            Verdict::Deny => return true,
            Verdict::Ask if !self.allow.is_empty() => return true,
            _ => {}
        }
        let text = line
            .to_string_lossy()
            .replace("\\\n", "")
            .replace(['\\', '\'', '"'], "");
        let words = text.split(|it: char| it.is_ascii_whitespace() || "/;&|()<>`".contains(it));
        let names: HashSet<_> = words
            .flat_map(|word| [word, word.split('-').next().unwrap_or(word)])
            .collect();
        self.ask
            .iter()
            .chain(&self.deny)
            .any(|Rule { pattern, .. }| {
                let is_there =
                    |word: &OsString| is_flag(word) || text.contains(&*word.to_string_lossy());
                names.contains(&*pattern.name().to_string_lossy())
                    && pattern.words.iter().all(is_there)
            })
    }
}
