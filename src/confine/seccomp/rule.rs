//! The terms in which the filter is written: a rule for each system call number.

use super::calls::{Arch, Call};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allow,
    Fail(i32),
    /// The supervisor decides.
    Notify,
    Kill,
}

/// Holds when `argument & mask == value`. Only the low 32 bits count, as they do for the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Test {
    pub argument: u8,
    pub mask: u32,
    pub value: u32,
}

/// The action of the first case whose tests all hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub cases: Vec<(Vec<Test>, Action)>,
    pub otherwise: Action,
}

pub const REFUSE: Action = Action::Fail(libc::EPERM);
/// Callers take this for an old kernel, and fall back on a call that the filter can read.
pub const UNKNOWN: Action = Action::Fail(libc::ENOSYS);

pub fn equals(argument: u8, value: i32) -> Test {
    masked(argument, -1, value)
}

pub fn has(argument: u8, bits: i32) -> Test {
    masked(argument, bits, bits)
}

pub fn masked(argument: u8, mask: i32, value: i32) -> Test {
    Test {
        argument,
        mask: mask as u32,
        value: value as u32,
    }
}

pub struct Table {
    arch: Arch,
    pub rules: Vec<Rule>,
}

impl Table {
    pub fn refusing(arch: Arch) -> Self {
        let unlisted = |number| Rule {
            cases: Vec::new(),
            otherwise: if arch.knows(number) { REFUSE } else { UNKNOWN },
        };
        Self {
            arch,
            rules: (0..=arch.last()).map(unlisted).collect(),
        }
    }

    pub fn change(&mut self, calls: &[Call], change: impl Fn(&mut Rule)) {
        for number in calls.iter().filter_map(|call| call.number(self.arch)) {
            change(&mut self.rules[number]);
        }
    }

    pub fn set(&mut self, calls: &[Call], otherwise: Action) {
        self.change(calls, |rule| {
            *rule = Rule {
                cases: Vec::new(),
                otherwise,
            }
        });
    }

    /// Adds a case that goes before those already there.
    pub fn when(&mut self, calls: &[Call], tests: &[Test], action: Action) {
        self.change(calls, |rule| rule.cases.insert(0, (tests.into(), action)));
    }
}
