//! Compiles a rule table to a binary search over ranges of numbers.
//!
//! The kernel's cost of installing a filter grows with its length, and a linear list of every
//! call would cost more than the rest of start-up together.

use super::calls::Arch;
use super::rule::{Action, Rule, UNKNOWN};
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W,
    seccomp_data,
};
use seccompiler::{BpfProgram, sock_filter};
use std::mem::offset_of;

/// An instruction, counted from the program's end. Jumps only go forward, so writing the program
/// backwards means that every target is known by the time it is needed.
#[derive(Clone, Copy)]
struct Label(usize);

#[derive(Default)]
struct Assembler {
    reversed: BpfProgram,
    returns: Vec<(Action, Label)>,
}

pub fn compile(arch: Arch, table: &[Rule]) -> BpfProgram {
    // Everything past the table is unknown, x32's numbers included.
    let beyond = Rule {
        cases: Vec::new(),
        otherwise: UNKNOWN,
    };
    let mut ranges: Vec<_> = table.iter().chain([&beyond]).enumerate().collect();
    ranges.dedup_by_key(|(_, rule)| *rule);

    let mut assembler = Assembler::default();
    assembler.search(&ranges);
    let native = assembler.load(offset_of!(seccomp_data, nr));
    let foreign = assembler.finish_with(Action::Kill);
    assembler.branch(BPF_JEQ, arch.audit_value(), native, foreign);
    assembler.load(offset_of!(seccomp_data, arch));
    assembler.reversed.reverse();
    assembler.reversed
}

pub fn return_value(action: Action) -> u32 {
    match action {
        Action::Allow => libc::SECCOMP_RET_ALLOW,
        Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        Action::Notify => libc::SECCOMP_RET_USER_NOTIF,
        Action::Kill => libc::SECCOMP_RET_KILL_PROCESS,
    }
}

impl Assembler {
    /// Each range is its first number and its rule.
    fn search(&mut self, ranges: &[(usize, &Rule)]) -> Label {
        if let [(_, rule)] = ranges {
            return self.rule(rule);
        }
        let (low, high) = ranges.split_at(ranges.len() / 2);
        let (above, below) = (self.search(high), self.search(low));
        self.branch(BPF_JGE, high[0].0 as u32, above, below)
    }

    fn rule(&mut self, rule: &Rule) -> Label {
        let mut next_case = self.finish_with(rule.otherwise);
        for (tests, action) in rule.cases.iter().rev() {
            let mut next_test = self.finish_with(*action);
            for test in tests.iter().rev() {
                self.branch(BPF_JEQ, test.value, next_test, next_case);
                if test.mask != u32::MAX {
                    self.emit(BPF_ALU | BPF_AND, test.mask, 0, 0);
                }
                // Both architectures are little-endian, so an argument starts with its low half.
                next_test =
                    self.load(offset_of!(seccomp_data, args) + 8 * usize::from(test.argument));
            }
            next_case = next_test;
        }
        next_case
    }

    fn finish_with(&mut self, action: Action) -> Label {
        let near =
            |(known, label): &&(Action, Label)| *known == action && self.distance(*label) < 200;
        if let Some((_, label)) = self.returns.iter().find(near) {
            return *label;
        }
        let label = self.emit(BPF_RET, return_value(action), 0, 0);
        self.returns.push((action, label));
        label
    }

    fn load(&mut self, offset: usize) -> Label {
        self.emit(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0)
    }

    fn branch(&mut self, comparison: u32, operand: u32, then: Label, otherwise: Label) -> Label {
        let targets = [then, otherwise].map(|label| self.within_reach(label));
        let [then, otherwise] = targets.map(|label| self.distance(label) as u8);
        self.emit(BPF_JMP | comparison, operand, then, otherwise)
    }

    /// A branch spans at most 255 instructions, one of which may be its other target's stepping stone.
    fn within_reach(&mut self, label: Label) -> Label {
        match self.distance(label) {
            ..255 => label,
            far => self.emit(BPF_JMP | BPF_JA, far as u32, 0, 0),
        }
    }

    fn distance(&self, label: Label) -> usize {
        self.reversed.len() - label.0
    }

    fn emit(&mut self, code: u32, k: u32, jt: u8, jf: u8) -> Label {
        self.reversed.push(sock_filter {
            code: code as u16,
            jt,
            jf,
            k,
        });
        Label(self.reversed.len())
    }
}
