//! Says why the command's program did not start.

use super::journal::Journal;
use crate::job::Job;
use crate::outcome::{Denial, DenialKind, Ending};
use crate::text::printable;
use nix::errno::Errno;

pub fn failed_start(job: &Job, errno: Errno, journal: &Journal) -> Ending {
    let program = match job {
        Job::Program(words) => printable(&words[0]),
        Job::Shell { .. } => "bash".into(),
    };
    if matches!(errno, Errno::ENOENT | Errno::ENOTDIR) {
        journal.say(&format!(
                "`{program}` or its interpreter was not found in the sandbox; check the name and PATH, or grant its folder with --read"
            ));
        return Ending::NOT_FOUND;
    }
    journal.deny(Denial {
        kind: DenialKind::Command,
        subject: program,
        rule: "not executable".into(),
        reason: format!(
            "{}; check that it is a program and has execute permission",
            errno.desc()
        ),
    });
    Ending::DENIED
}
