//! Shows untrusted bytes to a person or a model so that they stay text.

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::fd::AsFd;

/// Escapes what could move a cursor, start a line or reorder text, and bytes that are not UTF-8.
pub fn printable(text: impl AsRef<OsStr>) -> String {
    let mut shown = String::new();
    for chunk in text.as_ref().as_encoded_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() || is_invisible(character) {
                shown.extend(character.escape_default());
            } else {
                shown.push(character);
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

/// Direction overrides, zero-width marks, line separators and tag characters.
fn is_invisible(character: char) -> bool {
    matches!(character, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
        | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

/// Words as a person would type them, quoted where needed.
pub fn command_line(words: &[impl AsRef<OsStr>]) -> String {
    shell_words::join(words.iter().map(printable))
}

/// One of the launcher's own lines, without the line ending.
pub fn launcher_line(message: &str) -> String {
    format!("agent-exec: {}", printable(message))
}

/// Prints one of the launcher's own lines, in one write so that it stays whole.
pub fn say(message: &str) {
    // With stderr gone there is nobody left to tell.
    let _ = Patient(std::io::stderr()).write_all((launcher_line(message) + "\n").as_bytes());
}

/// One line of JSON that is also safe to print: JSON itself escapes only the first 32 controls.
pub fn json_line(value: &impl serde::Serialize) -> serde_json::Result<String> {
    let json = serde_json::to_string(value)?;
    let mut line = String::with_capacity(json.len() + 1);
    let mut copied = 0;
    for (start, found) in
        json.match_indices(|character: char| character.is_control() || is_invisible(character))
    {
        line += &json[copied..start];
        line.extend(found.encode_utf16().map(|unit| format!("\\u{unit:04x}")));
        copied = start + found.len();
    }
    Ok(line + &json[copied..] + "\n")
}

/// The known word closest to a mistyped one.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    known
        .into_iter()
        .min_by_key(|candidate| strsim::damerau_levenshtein(word, candidate))
}

/// Waits for room even where the caller's descriptor is non-blocking.
pub struct Patient<F>(pub F);

impl<F: AsFd> Write for Patient<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match nix::unistd::write(&self.0, bytes) {
                Err(nix::errno::Errno::EAGAIN) => poll(
                    &mut [PollFd::new(self.0.as_fd(), PollFlags::POLLOUT)],
                    PollTimeout::NONE,
                )?,
                result => return Ok(result?),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Names a character that a pasted text has in place of a plain one.
pub fn lookalike_before_quotes(text: &str) -> Option<String> {
    let is_lookalike = |it: &char| {
        !it.is_ascii() && it.is_whitespace()
            || matches!(
                it,
                '\u{200b}' | '\u{2010}'..='\u{201f}' | '\u{2212}' | '\u{feff}'
            )
    };
    let mut unquoted = text.chars().take_while(|it| !matches!(it, '\'' | '"'));
    let found = unquoted.find(is_lookalike)?.escape_unicode();
    Some(format!(
        "{found} is not a plain space, dash or quote; retype it"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::ffi::OsStrExt;

    #[test]
    fn controls_and_invalid_bytes_are_escaped() {
        let hostile = OsStr::from_bytes(b"a\x1b[2J\n\xff\xe2\x80\xae\xc3\xa9");
        assert_eq!(printable(hostile), r"a\u{1b}[2J\n\xff\u{202e}é");
    }

    #[test]
    fn any_bytes_are_shown_without_controls_and_read_back() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..5000 {
            let bytes =
                (0..6).flat_map(|_| random.choice(*b"a '\"\\\n\x1b\x7f\xc2\x9b\xe2\x80\xae"));
            let bytes: Vec<u8> = bytes.collect();
            let (word, text) = (OsStr::from_bytes(&bytes), String::from_utf8_lossy(&bytes));
            let (line, json) = (command_line(&[word]), json_line(&text).unwrap());
            for shown in [&line, json.trim_end()] {
                assert!(!shown.contains(|it: char| it.is_control() || it == '\u{202e}'));
            }
            assert_eq!(shell_words::split(&line).unwrap(), [printable(word)]);
            assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }
}
