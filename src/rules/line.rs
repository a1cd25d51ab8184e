//! Works out which programs a shell line will start.

use super::shell::is_built_in;
use super::syntax::Syntax;
use super::word::Word;
use super::wrappers::{Wrapped, wrapped};
use crate::sys::trace::{Budget, compute_confined};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

const BUDGET: Budget = Budget {
    time: Duration::from_millis(500),
    memory: 128 << 20,
};
/// How far `env xargs sh -c ...` is followed.
const DEEPEST_WRAPPING: usize = 6;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Line {
    /// The commands that start a program. The first word of each is literal.
    pub commands: Vec<Vec<Word>>,
    /// Something could not be read, and is left to the gate.
    pub has_unread_parts: bool,
    /// It may change directory or PATH, so a name may not lead where it does now.
    pub moves: bool,
    /// It loads code that may define functions.
    pub loads_code: bool,
}

type ReadShell<'a> = &'a dyn Fn(&OsStr, usize) -> Result<Line>;

impl Line {
    /// Parses in a confined process: the parser is C, and the line is untrusted.
    pub fn read(text: &OsStr, depth: usize) -> Result<Self> {
        let parse = || {
            let line = Self::parse(text, depth).ok();
            line.and_then(|line| postcard::to_stdvec(&line).ok())
                .unwrap_or_default()
        };
        let bytes = compute_confined(BUDGET, parse).context("cannot start the line's parser")?;
        Ok(postcard::from_bytes(&bytes).unwrap_or_else(|_| Self::unread()))
    }

    /// A program that is run directly, with whatever it is told to run.
    pub fn of_program(words: Vec<Word>, read_shell: ReadShell) -> Result<Self> {
        let mut line = Self::default();
        line.add_program(words, 0, read_shell)?;
        Ok(line)
    }

    pub fn unread() -> Self {
        Self {
            has_unread_parts: true,
            ..Self::default()
        }
    }

    pub(super) fn parse(text: &OsStr, depth: usize) -> Result<Self> {
        let text = text.as_bytes();
        let Some(Syntax {
            commands,
            functions,
        }) = Syntax::of(text)?
        else {
            return Ok(Self::unread());
        };
        let mut line = Self {
            moves: text.windows(4).any(|window| window == b"PATH"),
            ..Self::default()
        };
        let calls_function = |words: &[Word]| {
            let name = words.first().and_then(Word::literal);
            name.is_some_and(|name| functions.contains(name))
        };
        // After `export -f`, a shell that this one starts has its functions too.
        let read_inner = |text: &OsStr, depth| {
            let mut inner = Self::parse(text, depth)?;
            let count = inner.commands.len();
            inner.commands.retain(|words| !calls_function(words));
            inner.has_unread_parts |= inner.commands.len() < count;
            Ok(inner)
        };
        for words in commands {
            if !calls_function(&words) {
                line.add_shell_command(words, depth, &read_inner)?;
            }
        }
        Ok(line)
    }

    fn add_shell_command(
        &mut self,
        mut words: Vec<Word>,
        depth: usize,
        read_shell: ReadShell,
    ) -> Result<()> {
        let is_one_of = |word: &Word, names: &[&str]| names.iter().any(|name| word.is(name));
        let prefixes = words
            .iter()
            .take_while(|it| is_one_of(it, &["time", "command", "exec"]));
        words.drain(..prefixes.count());
        let Some(first) = words.first() else {
            return Ok(());
        };
        let loads_code = is_one_of(first, &["source", ".", "eval", "alias", "trap", "enable"]);
        self.loads_code |= loads_code;
        self.has_unread_parts |= loads_code;
        self.moves |= loads_code || is_one_of(first, &["cd", "pushd", "popd", "hash", "builtin"]);
        match first.literal() {
            // An option of one of the prefixes, as in `command -v git`, or `time A=1 make`.
            Some(name) if name.as_bytes().starts_with(b"-") || name.as_bytes().contains(&b'=') => {
                self.has_unread_parts = true;
            }
            Some(name) if is_built_in(name) => {}
            _ => self.add_program(words, depth, read_shell)?,
        }
        Ok(())
    }

    fn add_program(&mut self, words: Vec<Word>, depth: usize, read_shell: ReadShell) -> Result<()> {
        if depth > DEEPEST_WRAPPING || words.first().and_then(Word::literal).is_none() {
            self.has_unread_parts = true;
            return Ok(());
        }
        let inside = wrapped(&words);
        self.commands.push(words);
        for it in inside {
            match it {
                Wrapped::Program(words) => self.add_program(words, depth + 1, read_shell)?,
                Wrapped::Line(text) => {
                    let inner = read_shell(&text, depth + 1)?;
                    self.commands.extend(inner.commands);
                    self.has_unread_parts |= inner.has_unread_parts;
                    self.moves |= inner.moves;
                    self.loads_code |= inner.loads_code;
                }
                Wrapped::Moves => self.moves = true,
            }
        }
        Ok(())
    }
}
