//! Lines, words and patterns.

#[path = "../../src/rules/line.rs"]
mod line;
#[path = "../../src/rules/pattern.rs"]
mod pattern;
#[path = "../../src/rules/shell.rs"]
mod shell;
#[path = "../../src/rules/syntax.rs"]
mod syntax;
#[path = "../../src/rules/word.rs"]
mod word;
#[path = "../../src/rules/wrappers.rs"]
mod wrappers;

use crate::Target;
use crate::input::{fields, os, quoted, words};
use crate::job::Job;
use line::Line;
use pattern::Pattern;
use word::{Word, can_become};

const LINES: &[&[u8]] = &[
    b"grep -e 'a|b' \"x \\\" y\" HEAD~1 \\\n {} a#b\n",
    b"A=1 env -u B xargs -I{} sh -c 'rm {}' <in 2>&1 | tee $(a `b`) && f() { c; }",
    b"find . -exec timeout -k 1 2 rm {} + ; python3 - <<E\n$(a)\nE\n",
];

pub const TARGETS: &[Target] = &[
    Target {
        name: "split",
        check: split,
        seeds: LINES,
    },
    Target {
        name: "shell",
        check: shell,
        seeds: LINES,
    },
    Target {
        name: "words",
        check: open_words,
        seeds: &[b"a 'b' src/* $x\0a b src/1 src/2 c\0d"],
    },
    Target {
        name: "pattern",
        check: pattern,
        seeds: &[b"git push --force=x -rf\0-C a push -f -r --forc x\0-v"],
    },
];

fn run_directly(line: &[u8]) -> Option<Vec<std::ffi::OsString>> {
    match Job::from_line(os(line).into()).ok()? {
        Job::Program(words) => Some(words),
        Job::Shell { line: kept, .. } => {
            assert_eq!(kept, os(line));
            None
        }
    }
}

fn split(line: &[u8]) {
    let as_argument = run_directly(&[b"x ", &quoted(line)[..]].concat());
    assert_eq!(as_argument.unwrap(), [os(b"x"), os(line)]);
    let Some(words) = run_directly(line) else {
        return;
    };
    assert_eq!(run_directly(&[line, b" ;x"].concat()), None);
    let requoted: Vec<_> = (words.iter())
        .map(|word| quoted(word.as_encoded_bytes()))
        .collect();
    assert_eq!(run_directly(&requoted.join(&b' ')).as_ref(), Some(&words));
    if !line.iter().any(|byte| b"'\"\\".contains(byte)) {
        assert!(!line.iter().any(|byte| b"$`|&;<>()*?[".contains(byte)));
        let plain = line.split(|byte| b" \t\n".contains(byte));
        assert!(plain.filter(|word| !word.is_empty()).map(os).eq(&words));
    }
}

fn shell(bytes: &[u8]) {
    let [text] = fields(bytes);
    let read = |text: &[u8]| Line::parse(os(text), 0).unwrap().commands;
    let commands = read(text);
    assert!(commands.iter().all(|words| words[0].literal().is_some()));
    // The two readers of a plain line agree.
    let plain = [b"x ", text].concat();
    if let Some(words) = run_directly(&plain) {
        assert!(read(&plain).iter().all(|it| can_become(it, &words)));
    }
    let [first_line] = fields(text.split(|byte| *byte == b'\n').next().unwrap());
    for data in [
        [b"x ", &quoted(text)[..]].concat(),
        [b"x #", first_line].concat(),
        [b"x <<'END'\n.", first_line, b"\nEND\n"].concat(),
    ] {
        let commands = read(&data);
        assert!(commands.len() <= 1 && commands.iter().all(|words| words[0].is("x")));
    }
}

fn open_words(bytes: &[u8]) {
    fn search(template: &[Word], args: &[std::ffi::OsString]) -> bool {
        let (first, rest) = (args.first(), args.get(1..).unwrap_or_default());
        match template {
            [] => args.is_empty(),
            [Word::Literal(text), others @ ..] => first == Some(text) && search(others, rest),
            [Word::Open { prefix, .. }, others @ ..] => {
                let prefix = prefix.as_encoded_bytes();
                search(others, args)
                    || first.is_some_and(|arg| arg.as_encoded_bytes().starts_with(prefix))
                        && search(template, rest)
            }
        }
    }
    let [written, args] = fields(bytes);
    assert_eq!(Word::read(&quoted(args)).literal(), Some(os(args)));
    let template = written.split(|byte| *byte == b' ').take(6);
    let template: Vec<_> = template.map(Word::read).collect();
    let mut args = words(args);
    args.truncate(8);
    assert_eq!(can_become(&template, &args), search(&template, &args));
}

fn pattern(bytes: &[u8]) {
    let [written, args, extra] = fields(bytes);
    let Ok(pattern) = Pattern::parse(&String::from_utf8_lossy(written)) else {
        return;
    };
    let (args, extra) = (words(args), words(extra));
    let own = [&pattern.words[..], &args].concat();
    assert!(pattern.begins(&own) && pattern.occurs_in(&own));
    // The pre-check relies on this: no further argument undoes a wide match.
    if pattern.occurs_in(&args) {
        for at in 0..=args.len() {
            assert!(pattern.occurs_in(&[&args[..at], &extra, &args[at..]].concat()));
        }
        let mut plain = pattern.words.iter().filter(|it| !pattern::is_flag(it));
        assert!(plain.all(|word| args.contains(word)));
    }
}
