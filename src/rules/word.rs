//! A word of a command line, as far as it can be known before the shell runs.

use crate::job::Job;
use serde::{Deserialize, Serialize};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Word {
    Literal(OsString),
    /// Becomes any number of arguments, each starting with `prefix`.
    Open {
        source: OsString,
        prefix: OsString,
    },
}

impl Word {
    /// Reads one word as it is written in a line.
    pub fn read(source: &[u8]) -> Self {
        let line = OsStr::from_bytes(&[b"x ", source].concat()).to_owned();
        if let Ok(Job::Program(mut words)) = Job::from_line(line)
            && words.len() == 2
        {
            return Self::Literal(words.remove(1));
        }
        let is_plain = |byte: &&u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
        let may_split = source.iter().any(|byte| b"$`".contains(byte));
        let plain = source.iter().take_while(is_plain).count();
        Self::Open {
            source: OsStr::from_bytes(source).into(),
            prefix: OsStr::from_bytes(&source[..if may_split { 0 } else { plain }]).into(),
        }
    }

    /// Arguments that come from elsewhere, shown as `source`.
    pub fn anything(source: &str) -> Self {
        Self::Open {
            source: source.into(),
            prefix: OsString::new(),
        }
    }

    pub fn literal(&self) -> Option<&OsStr> {
        match self {
            Self::Literal(text) => Some(text),
            Self::Open { .. } => None,
        }
    }

    pub fn is(&self, text: &str) -> bool {
        self.literal().is_some_and(|literal| literal == text)
    }

    pub fn display(&self) -> String {
        match self {
            Self::Literal(text) => crate::text::command_line(&[text]),
            Self::Open { source, .. } => crate::text::printable(source),
        }
    }
}

/// Whether the shell could turn `words` into `args`.
pub fn can_become(words: &[Word], args: &[OsString]) -> bool {
    // Every count of arguments that the words so far can account for, in ascending order.
    let mut reached = vec![0];
    for word in words {
        let mut next: Vec<usize> = Vec::new();
        for start in reached {
            match word {
                Word::Literal(text) => {
                    next.extend((args.get(start) == Some(text)).then_some(start + 1))
                }
                Word::Open { prefix, .. } if next.last().is_none_or(|last| *last < start) => {
                    let fits = |arg: &&OsString| arg.as_bytes().starts_with(prefix.as_bytes());
                    next.extend(start..=start + args[start..].iter().take_while(fits).count());
                }
                Word::Open { .. } => {}
            }
        }
        reached = next;
    }
    reached.last() == Some(&args.len())
}
