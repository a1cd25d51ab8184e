//! Limits on the whole tree: by cgroups where the caller may make one, and by sampling elsewhere.

pub mod cgroup;
mod disk;
mod memory;
mod watch;

pub use watch::Watch;

use crate::outcome::{Denial, DenialKind};
use std::fmt::Display;

/// The line for a limit that was reached. `option` is both its option and its profile key.
pub fn reached(option: &str, value: impl Display, consequence: &str) -> Denial {
    Denial {
        kind: DenialKind::Limit,
        subject: option.into(),
        rule: format!(
            "--{option} {}",
            value.to_string().replace(" bytes", "").replace(' ', "")
        ),
        reason: format!("{consequence}, or ask for a higher --{option}"),
    }
}
