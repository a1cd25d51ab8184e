//! Words a refusal so that a model can act on it.

use super::{Judgement, Rule, Rules};
use crate::outcome::{Denial, DenialKind};
use crate::profile::Verdict;
use crate::text::printable;

const CUT_MARK: &str = "...";
const LONGEST_SUBJECT: usize = 1000;
const MOST_LISTED_RULES: usize = 30;

/// A command, cut to a length that suits one line of a message.
pub fn subject(mut command: String) -> String {
    if command.len() > LONGEST_SUBJECT {
        command.truncate(command.floor_char_boundary(LONGEST_SUBJECT));
        command += CUT_MARK;
    }
    command
}

/// What is left of a subject that has been cut, and the mark after it.
pub fn split_at_cut(subject: &str) -> Option<(&str, &str)> {
    let kept = subject.strip_suffix(CUT_MARK)?;
    (subject.len() >= LONGEST_SUBJECT).then_some((kept, CUT_MARK))
}

impl Rules {
    /// The rule that decided, as the profile has it.
    pub fn rule_text(&self, judgement: &Judgement) -> String {
        let quote =
            |list: &str, rule: &Rule| format!("{list} \"{}\"", printable(rule.written.pattern()));
        match judgement {
            Judgement::Denied(rule) => quote("deny", &self.deny[*rule]),
            Judgement::Asked(questions) => quote("ask", &self.ask[questions[0].rule]),
            Judgement::Allowed(rule) => quote("allow", &self.allow[*rule]),
            Judgement::Shell => "shell = true".into(),
            Judgement::Default => match self.default {
                Verdict::Allow => "default = \"allow\"".into(),
                Verdict::Ask => "default = \"ask\"".into(),
                Verdict::Deny => "default = \"deny\"".into(),
            },
        }
    }

    /// For a judgement whose verdict is deny or ask. `command` is already safe to print.
    pub fn denial(&self, judgement: &Judgement, command: String) -> Denial {
        let own_reason = match judgement {
            Judgement::Denied(rule) => self.deny[*rule].written.reason(),
            Judgement::Asked(questions) => self.ask[questions[0].rule].written.reason(),
            _ => None,
        };
        let (kind, usual_reason) = match (judgement, self.verdict(judgement)) {
            (_, Verdict::Ask) => (DenialKind::Approval, "a person must agree first".into()),
            (Judgement::Default, _) => (DenialKind::Command, self.what_is_allowed()),
            _ => (
                DenialKind::Command,
                "the profile forbids this command; go on without it, or ask the user".into(),
            ),
        };
        Denial {
            kind,
            subject: subject(command),
            rule: self.rule_text(judgement),
            reason: own_reason.map_or(usual_reason, printable),
        }
    }

    fn what_is_allowed(&self) -> String {
        if self.allow.is_empty() {
            return "the profile allows no program".into();
        }
        let listed = self.allow.iter().take(MOST_LISTED_RULES);
        let listed: Vec<_> = listed.map(|it| printable(it.written.pattern())).collect();
        let more = match self.allow.len() - listed.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        format!(
            "only these installed programs may start: {}{more}",
            listed.join(", ")
        )
    }
}

pub fn shell_denial(line: String, syntax: &str) -> Denial {
    Denial {
        kind: DenialKind::Shell,
        subject: subject(line),
        rule: "shell = false".into(),
        reason: format!(
            "{syntax} needs a shell; run one program at a time, and quote special characters"
        ),
    }
}
