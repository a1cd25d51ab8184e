//! What the rules know about shells.

use super::pattern::{file_name, is_flag};
use crate::job::Job;
use crate::profile::{Commands, Verdict};
use std::ffi::OsStr;

/// The shells that may start without an allow rule under `shell = true`.
pub const SHELLS: [&str; 2] = ["bash", "sh"];
/// Built-ins that are also installed as programs.
const ALSO_PROGRAMS: [&str; 9] = [
    "echo", "printf", "test", "[", "true", "false", "pwd", "kill", "time",
];

pub fn is_shell(name: &OsStr) -> bool {
    SHELLS.iter().any(|shell| name == *shell) || name == "dash"
}

/// Whether a shell runs this word itself.
pub fn is_built_in(word: &OsStr) -> bool {
    ALSO_PROGRAMS.iter().any(|name| word == *name) || is_only_a_built_in(word)
}

pub fn is_only_a_built_in(word: &OsStr) -> bool {
    let is_plain = (word.as_encoded_bytes().iter())
        .all(|byte| byte.is_ascii_lowercase() || b".:!".contains(byte));
    is_plain
        && matches!(Job::from_line(word.into()), Ok(Job::Shell { .. }))
        && !ALSO_PROGRAMS.iter().any(|name| word == *name)
}

/// A plain line runs with no shell, so `pwd` would need an allow rule that `pwd;` does not.
pub fn prefer_built_in(job: Job, line: &OsStr, commands: &Commands) -> Job {
    let needs_rule = commands.default == Some(Verdict::Deny) && commands.shell == Some(true);
    match job {
        Job::Program(words) if needs_rule && is_built_in(&words[0]) => Job::Shell {
            line: line.into(),
            syntax: "a built-in".into(),
        },
        job => job,
    }
}

/// Whether the job is a shell that takes its lines from stdin, and so is no line itself.
pub fn is_shell_session(job: &Job) -> bool {
    let Job::Program(words) = job else {
        return false;
    };
    is_shell(file_name(&words[0])) && words[1..].iter().all(|word| is_flag(word))
}
