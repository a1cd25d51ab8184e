//! What the kernel reads or writes on a command's behalf.

use crate::Target;
use crate::input::{os, saved, scratch};
use agent_exec::{rules::Program, tree::Tree};
use nix::unistd::Pid;
use std::fs::File;

pub const TARGETS: &[Target] = &[
    Target {
        name: "shebang",
        check: shebang,
        seeds: &[b"#! /usr/bin/env\t-S A=1 python3 -u \r\nprint()\n"],
    },
    Target {
        name: "stat",
        check: stat,
        seeds: &[b"sh) T 1 1 1 0 -1 0 0 0 0 0 1 1 1 1 20 0 1 0 1 1 1 0"],
    },
];

fn shebang(bytes: &[u8]) {
    let script = Program::open(&saved("script", bytes)).unwrap();
    let found = script.shebang();
    let is_blank = |byte: &u8| b" \t".contains(byte);
    let header = bytes[..bytes.len().min(256)].strip_prefix(b"#!");
    let line = header.unwrap_or_default().iter().copied();
    let line: Vec<u8> = line.take_while(|byte| !b"\n\0".contains(byte)).collect();
    let mut words = line.split(is_blank).filter(|word| !word.is_empty());
    assert_eq!(
        found.as_ref().map(|it| &*it.interpreter),
        words.next().map(os)
    );
    let Some(found) = found else {
        return;
    };
    // All the other words are one argument, with the blanks between them and none around.
    let argument = found.argument.as_ref().map(|it| it.as_encoded_bytes());
    assert!(argument.is_none_or(|it| !is_blank(&it[0]) && !is_blank(&it[it.len() - 1])));
    let in_argument = argument.unwrap_or_default().split(is_blank);
    assert!(in_argument.filter(|word| !word.is_empty()).eq(words));
    if let Some([program, ..]) = found.words_after_env().as_deref() {
        assert!(!program.is_empty() && !program.as_encoded_bytes().contains(&b'='));
    }
}

/// The input is the process's name, which is all that a command chooses.
fn stat(name: &[u8]) {
    let read = |name: &[u8]| {
        let rest = b") S 3 4 5 0 -1 0 0 0 0 0 10 20 30 40 20 0 2 0 99 1000 55 0\n";
        saved("7/stat", [b"7 (", name, rest].concat());
        let tree = Tree::whole(File::open(scratch("")).unwrap().into());
        tree.process(Pid::from_raw(7)).unwrap()
    };
    assert_eq!(read(name), read(b"sh"));
}
