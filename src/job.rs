//! What the caller asked to run, and whether it takes a shell.

use anyhow::{Result, anyhow, ensure};
use std::ffi::OsString;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Job {
    /// A program and its arguments, executed directly. Never empty.
    Program(Vec<OsString>),
    /// A line that goes to the shell unchanged. `syntax` names the first thing that needs one.
    Shell { line: OsString, syntax: String },
}

/// Words that only a shell can run. Those with a program of the same name (`echo`, `test`) are absent.
const SHELL_WORDS: &[&str] = &[
    "!",
    ".",
    ":",
    "alias",
    "bg",
    "bind",
    "break",
    "builtin",
    "caller",
    "case",
    "cd",
    "command",
    "compgen",
    "complete",
    "compopt",
    "continue",
    "coproc",
    "declare",
    "dirs",
    "disown",
    "do",
    "done",
    "elif",
    "else",
    "enable",
    "esac",
    "eval",
    "exec",
    "exit",
    "export",
    "fc",
    "fg",
    "fi",
    "for",
    "function",
    "getopts",
    "hash",
    "help",
    "history",
    "if",
    "jobs",
    "kill",
    "let",
    "local",
    "logout",
    "mapfile",
    "popd",
    "pushd",
    "read",
    "readarray",
    "readonly",
    "return",
    "select",
    "set",
    "shift",
    "shopt",
    "source",
    "suspend",
    "then",
    "time",
    "times",
    "trap",
    "type",
    "typeset",
    "ulimit",
    "umask",
    "unalias",
    "unset",
    "until",
    "wait",
    "while",
];

impl Job {
    pub fn from_line(line: OsString) -> Result<Self> {
        let shell = |syntax: String| {
            let line = line.clone();
            Ok(Self::Shell { line, syntax })
        };
        // Each byte as one character, so that bytes that are not UTF-8 survive the split.
        let bytes = line.as_encoded_bytes().iter();
        let text: String = bytes.copied().map(char::from).collect();
        let text = text.trim_start_matches([' ', '\t', '\n']);
        if let Some(syntax) = first_shell_syntax(text) {
            return shell(syntax.into());
        }
        let words = shell_words::split(text).map_err(|_| {
            anyhow!("the line has an unclosed quote; close it, or escape it with \\")
        })?;
        ensure!(!words.is_empty(), "the line is empty; give -c a command");
        if SHELL_WORDS.contains(&words[0].as_str()) {
            return shell(format!("the shell's own `{}`", words[0]));
        }
        if words[0].contains('=') {
            return shell("a variable assignment".into());
        }
        let to_bytes = |word: String| match word.is_ascii() {
            true => word.into_bytes(),
            false => word.chars().map(|byte| byte as u8).collect(),
        };
        let from_bytes = std::os::unix::ffi::OsStringExt::from_vec;
        Ok(Self::Program(
            words.into_iter().map(to_bytes).map(from_bytes).collect(),
        ))
    }

    /// The job as a person would type it, safe to print.
    pub fn display(&self) -> String {
        match self {
            Self::Program(words) => crate::text::command_line(words),
            Self::Shell { line, .. } => crate::text::printable(line),
        }
    }
}

/// Names the first character that a shell would treat as more than text or quoting.
fn first_shell_syntax(line: &str) -> Option<&'static str> {
    let mut characters = line.chars();
    let mut quote = None;
    let mut previous = ' ';
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => {
                if characters.next() == Some('\n') {
                    continue;
                }
            }
            (_, '$') => return Some("`$` expansion"),
            (_, '`') => return Some("command substitution with backquotes"),
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(character),
            (None, '|') => return Some("`|`"),
            (None, '&') => return Some("`&`"),
            (None, ';') => return Some("`;`"),
            (None, '<' | '>') => return Some("redirection with `<` or `>`"),
            (None, '(' | ')') => return Some("parentheses"),
            (None, '*' | '?' | '[') => return Some("a wildcard (`*`, `?` or `[`)"),
            (None, '{') if !characters.as_str().starts_with('}') => return Some("braces"),
            (None, '~') if " \t=:".contains(previous) => return Some("`~` expansion"),
            (None, '\n')
                if !characters
                    .as_str()
                    .trim_matches([' ', '\t', '\n'])
                    .is_empty() =>
            {
                return Some("a second line");
            }
            (None, '\n') => return None,
            (None, '#') if " \t".contains(previous) => return Some("a comment"),
            (None, _) => {}
        }
        previous = character;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::ffi::OsStringExt;
    use std::process::Command;

    fn job(line: &str) -> Job {
        Job::from_line(line.into()).unwrap()
    }

    #[test]
    fn quoted_operators_are_text() {
        let words = ["grep", "a|b;c", "x y", "HEAD~1"].map(OsString::from);
        let line = "grep 'a|b;c' \"x y\" HEAD~1\n";
        assert_eq!(job(line), Job::Program(words.into()));
    }

    #[test]
    fn syntax_and_built_ins_take_a_shell() {
        for line in [
            "a;b",
            "a\nb",
            "ls *",
            "echo \"$x\"",
            "cd x",
            "A=1 b",
            "ls ~",
        ] {
            assert!(matches!(job(line), Job::Shell { .. }), "{line}");
        }
    }

    #[test]
    fn a_line_run_directly_has_the_words_that_bash_would_see() {
        let alphabet = b"ab  \t\n\r''\"\"\\\\#~={}!],:\xff\xc3\xa9\xa0\x85";
        let mut random = fastrand::Rng::with_seed(2);
        let mut compared = 0;
        while compared < 400 {
            let mut line = b"printf '%s\\0' x ".to_vec();
            line.extend((0..random.usize(..9)).map(|_| alphabet[random.usize(..alphabet.len())]));
            let line = OsString::from_vec(line);
            let Ok(Job::Program(words)) = Job::from_line(line.clone()) else {
                continue;
            };
            let mut bash = Command::new("bash");
            let bash = bash.env_clear().arg("-c").arg(&line).output().unwrap();
            let direct = Command::new("printf").args(&words[1..]).output().unwrap();
            assert_eq!(bash.stdout, direct.stdout, "{line:?}");
            compared += 1;
        }
    }
}
