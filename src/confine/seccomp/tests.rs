//! Checks the compiled program against `seccompiler`'s, for every number on both architectures.

use super::calls::{Arch, Call};
use super::compile::{compile, return_value};
use super::policy::{Needs, table};
use super::rule::{Action, Rule, Test, UNKNOWN};
use crate::profile::Syscalls;
use seccompiler::*;

const ARCHES: [Arch; 2] = [Arch::X86_64, Arch::Aarch64];

/// The classic BPF that seccomp accepts, as far as either compiler uses it.
fn interpret(program: &[sock_filter], arch: u32, number: u32, args: [u64; 6]) -> u32 {
    let halves = args
        .into_iter()
        .flat_map(|arg| [arg as u32, (arg >> 32) as u32]);
    let data: Vec<u32> = [number, arch, 0, 0].into_iter().chain(halves).collect();
    let (mut next, mut accumulator) = (0, 0);
    loop {
        let sock_filter { code, jt, jf, k } = program[next];
        let branch = |holds| usize::from(if holds { jt } else { jf });
        next += 1;
        match code {
            0x20 => accumulator = data[k as usize / 4],
            0x54 => accumulator &= k,
            0x05 => next += k as usize,
            0x15 => next += branch(accumulator == k),
            0x25 => next += branch(accumulator > k),
            0x35 => next += branch(accumulator >= k),
            0x06 => return k,
            _ => panic!("unknown instruction {code:#x}"),
        }
    }
}

/// `seccompiler` has one action for each filter, so a rule is a list of filters, tried in turn.
fn reference(arch: Arch, number: u32, rule: &Rule) -> Vec<(BpfProgram, Action)> {
    let condition = |test: &Test| {
        let operation = SeccompCmpOp::MaskedEq(test.mask.into());
        SeccompCondition::new(
            test.argument,
            SeccompCmpArgLen::Dword,
            operation,
            test.value.into(),
        )
        .unwrap()
    };
    let target = if arch == Arch::X86_64 {
        TargetArch::x86_64
    } else {
        TargetArch::aarch64
    };
    let filter = |rules| {
        let rules = [(number.into(), rules)].into();
        let filter = SeccompFilter::new(rules, SeccompAction::Trap, SeccompAction::Allow, target);
        BpfProgram::try_from(filter.unwrap()).unwrap()
    };
    let cases = rule.cases.iter().map(|(tests, action)| {
        (
            filter(vec![
                SeccompRule::new(tests.iter().map(condition).collect()).unwrap(),
            ]),
            *action,
        )
    });
    cases
        .chain([(filter(Vec::new()), rule.otherwise)])
        .collect()
}

fn assert_matches_reference(arch: Arch, rules: &[Rule], random: &mut fastrand::Rng) {
    let program = compile(arch, rules);
    let beyond = Rule {
        cases: Vec::new(),
        otherwise: UNKNOWN,
    };
    for number in (0..600).chain([0x4000_0000, 0x4000_003b, 0x7fff_ffff]) {
        let rule = rules.get(number as usize).unwrap_or(&beyond);
        let filters = reference(arch, number, rule);
        for _ in 0..1 + 24 * rule.cases.len() {
            let mut args = [(); 6].map(|()| random.u64(..));
            // Aim at one case, and sometimes miss it by a bit.
            for test in random
                .choice(&rule.cases)
                .into_iter()
                .flat_map(|(tests, _)| tests)
            {
                let arg = &mut args[usize::from(test.argument)];
                *arg = (*arg & !u64::from(test.mask) | u64::from(test.value))
                    ^ 1u64.unbounded_shl(random.u32(..128));
            }
            let run = |program| interpret(program, arch.audit_value(), number, args);
            let (_, expected) = filters
                .iter()
                .find(|(filter, _)| run(filter) == libc::SECCOMP_RET_ALLOW)
                .unwrap();
            assert_eq!(
                run(&program),
                return_value(*expected),
                "{arch:?} {number} {args:x?}"
            );
        }
    }
}

fn needs(bits: u8) -> Needs {
    let bit = |index: u8| bits >> index & 1 == 1;
    Needs {
        gate: bit(0),
        root_owns_files: bit(1),
        no_namespaces: bit(2),
        host_network: bit(3),
        landlock_holds_signals: bit(4),
        landlock_holds_sockets: bit(5),
        landlock_holds_truncation: bit(6),
    }
}

#[test]
fn every_configuration_matches_the_reference() {
    let mut random = fastrand::Rng::with_seed(1);
    for arch in ARCHES {
        for bits in 0..128 {
            let rules = table(arch, needs(bits), &Syscalls::default()).unwrap();
            assert_matches_reference(arch, &rules, &mut random);
        }
    }
}

#[test]
fn tables_too_long_for_short_jumps_match_the_reference() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..20 {
        let mut rules = table(Arch::NATIVE, needs(7), &Syscalls::default()).unwrap();
        for rule in &mut rules {
            rule.otherwise = Action::Fail(random.i32(1..100));
        }
        let is_long_jump = |step: &sock_filter| step.code == 0x05;
        assert!(compile(Arch::NATIVE, &rules).iter().any(is_long_jump));
        assert_matches_reference(Arch::NATIVE, &rules, &mut random);
    }
}

#[test]
fn dangerous_calls_and_foreign_abis_never_pass() {
    let names = "ptrace mount unshare setns bpf io_uring_setup keyctl add_key perf_event_open userfaultfd \
        init_module process_vm_writev open_by_handle_at pivot_root chroot pidfd_getfd open_tree";
    for (arch, bits) in ARCHES
        .into_iter()
        .flat_map(|arch| (0..128).map(move |bits| (arch, bits)))
    {
        let program = compile(
            arch,
            &table(arch, needs(bits), &Syscalls::default()).unwrap(),
        );
        let verdict = |name| {
            let number = Call::named(name).unwrap().number(arch).unwrap();
            interpret(&program, arch.audit_value(), number as u32, [0; 6])
        };
        for name in names.split_whitespace() {
            assert_eq!(
                verdict(name),
                return_value(Action::Fail(libc::EPERM)),
                "{name}"
            );
        }
        assert_eq!(verdict("clone3"), return_value(UNKNOWN));
        assert_eq!(verdict("read"), return_value(Action::Allow));
        const I386: u32 = 0x4000_0003;
        assert_eq!(
            interpret(&program, I386, 3, [0; 6]),
            return_value(Action::Kill)
        );
    }
}
