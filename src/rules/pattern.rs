//! A rule's pattern: a program and optional words.

use super::shell::is_only_a_built_in;
use crate::job::Job;
use anyhow::{Result, bail, ensure};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// Programs that spell options as `-word`, so that `-delete` is not `-d -e -l -t`.
const WORD_OPTIONS: &str =
    "find java javac go gcc g++ cc c++ clang clang++ terraform tofu openssl ffmpeg sqlite3";
const MOST_LETTERS_IN_A_CLUSTER: usize = 5;

#[derive(Debug)]
pub struct Pattern {
    /// A name, or a path if it has a slash.
    pub program: OsString,
    pub words: Vec<OsString>,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        // It would match nothing.
        if let Some(advice) = crate::text::lookalike_before_quotes(text) {
            bail!("{advice}, or quote it to match that text");
        }
        // Behind a stand-in program, a built-in's name is a word like any other.
        let mut words = match Job::from_line(format!("x {text}").into()) {
            Ok(Job::Program(words)) => words.into_iter().skip(1),
            Ok(Job::Shell { syntax, .. }) => bail!(
                "a pattern is one program and plain words, and cannot use {syntax}; \
                 leave it out (further arguments always match), or quote it to match that text"
            ),
            Err(_) => bail!("a quote is not closed"),
        };
        let program = words.next().unwrap_or_default();
        ensure!(!file_name(&program).is_empty(), "it names no program");
        ensure!(
            !program.as_bytes().starts_with(b"-") && !program.as_bytes().contains(&b'='),
            "it must start with a program, such as \"git push\""
        );
        let words = words.collect();
        Ok(Self { program, words })
    }

    /// A deny or ask rule that could never apply would promise what is not there.
    pub fn ensure_enforceable(&self) -> Result<()> {
        ensure!(
            !is_only_a_built_in(&self.program),
            "the shell runs this itself and starts no program, so no rule can stop it; \
             remove the rule, or set shell = false"
        );
        Ok(())
    }

    pub fn name(&self) -> &OsStr {
        file_name(&self.program)
    }

    /// The narrow match: the words are the first arguments.
    pub fn begins(&self, args: &[OsString]) -> bool {
        args.starts_with(&self.words)
    }

    /// The wide match: flags anywhere, and the other words in their order.
    /// More arguments never undo it, which lets the pre-check judge a partly known command.
    pub fn occurs_in(&self, args: &[OsString]) -> bool {
        self.words_occur(&self.words, args)
    }

    /// Whether `name` is this program and its first word in one, like `git-push`, and the rest match.
    pub fn occurs_dashed(&self, name: &OsStr, args: &[OsString]) -> bool {
        let suffix = name.as_bytes().strip_prefix(self.name().as_bytes());
        match (suffix, self.words.split_first()) {
            (Some([b'-', word @ ..]), Some((first, rest))) => {
                word == first.as_bytes() && self.words_occur(rest, args)
            }
            _ => false,
        }
    }

    fn words_occur(&self, words: &[OsString], args: &[OsString]) -> bool {
        let mut remaining = args.iter();
        words.iter().all(|word| match word.as_bytes() {
            [b'-', b'-', _, ..] => args.contains(word) || has_long_flag(word.as_bytes(), args),
            [b'-', letters @ ..] if is_flag(word) => {
                has_word_flag(letters, args)
                    || letters.iter().all(|letter| has_letter(*letter, args))
                        && self.is_cluster(letters)
            }
            _ => remaining.any(|arg| arg == word),
        })
    }

    fn is_cluster(&self, letters: &[u8]) -> bool {
        let repeats = (1..letters.len()).any(|at| letters[..at].contains(&letters[at]));
        letters.len() <= MOST_LETTERS_IN_A_CLUSTER
            && !repeats
            && !WORD_OPTIONS.split(' ').any(|name| name == self.name())
    }
}

pub fn is_flag(word: &OsStr) -> bool {
    word.as_bytes().starts_with(b"-") && word != "-" && word != "--"
}

/// What follows the last slash.
pub fn file_name(path: &OsStr) -> &OsStr {
    let mut parts = path.as_bytes().rsplit(|byte| *byte == b'/');
    OsStr::from_bytes(parts.next().unwrap_or_default())
}

fn name_and_value(flag: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut parts = flag.splitn(2, |byte| *byte == b'=');
    (parts.next().unwrap_or_default(), parts.next())
}

/// `--force`, as itself, with a value, or abbreviated.
fn has_long_flag(flag: &[u8], args: &[OsString]) -> bool {
    let (name, wanted) = name_and_value(flag);
    args.iter().any(|arg| {
        let (given, value) = name_and_value(arg.as_bytes());
        given.len() > 2
            && name.starts_with(given)
            && match (wanted, value) {
                (None, _) => true,
                (Some(wanted), Some(value)) => wanted == value,
                (Some(wanted), None) => args.iter().any(|arg| arg.as_bytes() == wanted),
            }
    })
}

/// `-word`, as itself, with a value, or with two dashes as Go programs accept it.
fn has_word_flag(word: &[u8], args: &[OsString]) -> bool {
    args.iter().any(|arg| match arg.as_bytes() {
        [b'-', b'-', given @ ..] | [b'-', given @ ..] => {
            given == word || name_and_value(given).0 == word
        }
        _ => false,
    })
}

fn has_letter(letter: u8, args: &[OsString]) -> bool {
    args.iter().any(|arg| match arg.as_bytes() {
        [b'-', cluster @ ..] => cluster
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric())
            .any(|byte| *byte == letter),
        _ => false,
    })
}
