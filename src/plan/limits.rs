//! The limits of a run, with `none` resolved.

use crate::profile::{self, Bytes, Cores, Count, Limit, Time};
use anyhow::{Result, ensure};

/// What `--json` keeps of each stream where no limit is given.
const CAPTURED_OUTPUT: Bytes = Bytes(1 << 20);
const LEAST_SPACE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub timeout: Option<Time>,
    pub memory: Option<Bytes>,
    pub cpus: Option<Cores>,
    pub processes: Option<Count>,
    pub scratch: Option<Bytes>,
    pub output: Option<Bytes>,
}

impl Limits {
    pub fn new(written: &profile::Limits, captures_output: bool) -> Result<Self> {
        fn bound<T>(limit: Option<Limit<T>>) -> Option<T> {
            limit?.0
        }
        for (name, limit) in [("memory", written.memory), ("scratch", written.scratch)] {
            if let Some(Bytes(bytes)) = bound(limit) {
                ensure!(
                    bytes >= LEAST_SPACE,
                    "a {name} limit of {bytes} bytes is below the least, 1 MiB; give a unit, as in \"256MiB\""
                );
            }
        }
        let default_output = Limit(captures_output.then_some(CAPTURED_OUTPUT));
        Ok(Self {
            timeout: bound(written.timeout),
            memory: bound(written.memory),
            cpus: bound(written.cpus),
            processes: bound(written.processes),
            scratch: bound(written.scratch),
            output: written.output.unwrap_or(default_output).0,
        })
    }
}
