//! Programs whose arguments are another command. Any form that is not plain is left to the gate.

use super::pattern::file_name;
use super::shell::is_shell;
use super::word::Word;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

pub enum Wrapped {
    Program(Vec<Word>),
    Line(OsString),
    /// The wrapper changes directory or PATH first.
    Moves,
}

struct Wrapper {
    name: &'static str,
    switches: &'static [&'static str],
    /// Options that take a value, joined or as the next word.
    options: &'static [&'static str],
    /// Words between the options and the command.
    operands: usize,
}

#[rustfmt::skip]
const WRAPPERS: [Wrapper; 6] = [
    Wrapper { name: "env", switches: &[], options: &["-u"], operands: 0 },
    Wrapper { name: "nice", switches: &[], options: &["-n"], operands: 0 },
    Wrapper { name: "nohup", switches: &[], options: &[], operands: 0 },
    Wrapper { name: "stdbuf", switches: &[], options: &["-i", "-o", "-e"], operands: 0 },
    Wrapper { name: "timeout", switches: &["--foreground", "--preserve-status"], options: &["-k", "-s"], operands: 1 },
    Wrapper { name: "xargs", switches: &["-0", "-r", "-t", "-0r", "-r0", "--null", "--no-run-if-empty"], options: &["-n", "-P", "-L", "-d", "-I"], operands: 0 },
];

/// What `words` will run besides itself.
pub fn wrapped(words: &[Word]) -> Vec<Wrapped> {
    let Some(name) = words[0].literal().map(file_name) else {
        return Vec::new();
    };
    if name == "find" {
        return found_commands(&words[1..]);
    }
    if is_shell(name) {
        return shell_line(&words[1..]).into_iter().collect();
    }
    let wrapper = WRAPPERS.iter().find(|wrapper| name == wrapper.name);
    (wrapper.and_then(|wrapper| wrapper.command(&words[1..]))).unwrap_or_default()
}

impl Wrapper {
    fn command(&self, mut args: &[Word]) -> Option<Vec<Wrapped>> {
        let mut found = Vec::new();
        let mut placeholder = None;
        loop {
            let word = args.first()?.literal()?.to_str()?;
            let option = self.options.iter().find(|it| word.starts_with(**it));
            if let Some(option) = option {
                let mut value = &word[option.len()..];
                if value.is_empty() {
                    args = &args[1..];
                    value = args.first()?.literal()?.to_str()?;
                }
                placeholder = placeholder.or((*option == "-I").then_some(value));
            } else if self.name == "env" && word.contains('=') && !word.starts_with('-') {
                found.extend(word.starts_with("PATH=").then_some(Wrapped::Moves));
            } else if !self.switches.contains(&word) {
                if word.starts_with('-') {
                    return None;
                }
                break;
            }
            args = &args[1..];
        }
        let command = args.get(self.operands..)?;
        found.push(Wrapped::Program(match placeholder {
            Some(placeholder) => filled_in(command, placeholder),
            None if self.name == "xargs" => [command, &[Word::anything("...")]].concat(),
            None => command.to_vec(),
        }));
        Some(found)
    }
}

/// `find ... -exec COMMAND ;`
fn found_commands(mut args: &[Word]) -> Vec<Wrapped> {
    let mut found = Vec::new();
    while let Some(start) = args
        .iter()
        .position(|it| it.is("-exec") || it.is("-execdir"))
    {
        found.extend(args[start].is("-execdir").then_some(Wrapped::Moves));
        args = &args[start + 1..];
        let ends = |at: &usize| args[*at].is(";") || args[*at].is("+") && args[at - 1].is("{}");
        let Some(end) = (1..args.len()).find(ends) else {
            break;
        };
        found.push(Wrapped::Program(filled_in(&args[..end], "{}")));
        args = &args[end..];
    }
    found
}

/// `sh -c LINE`, also as `bash -lc LINE`.
fn shell_line(args: &[Word]) -> Option<Wrapped> {
    let [options, line, ..] = args else {
        return None;
    };
    let letters = options.literal()?.as_bytes().strip_prefix(b"-")?;
    let is_plain = letters.contains(&b'c') && letters.iter().all(|it| b"celux".contains(it));
    let line = line.literal().filter(|_| is_plain)?;
    Some(Wrapped::Line(line.into()))
}

fn filled_in(words: &[Word], placeholder: &str) -> Vec<Word> {
    let fill = |word: &Word| match word.literal().map(|text| text.to_string_lossy()) {
        Some(text) if text.contains(placeholder) => Word::anything(&text),
        _ => word.clone(),
    };
    words.iter().map(fill).collect()
}
