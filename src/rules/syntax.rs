//! Reads the simple commands out of a shell line, minding where the grammar differs from bash.

use super::word::Word;
use anyhow::Result;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use tree_sitter::{Node, Parser};

#[derive(Default)]
pub struct Syntax<'a> {
    pub commands: Vec<Vec<Word>>,
    pub functions: HashSet<&'a OsStr>,
}

impl<'a> Syntax<'a> {
    /// `None` where the parse cannot be trusted.
    pub fn of(text: &'a [u8]) -> Result<Option<Self>> {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into())?;
        let tree = parser.parse(text, None);
        let Some(tree) = tree.filter(|tree| !tree.root_node().has_error()) else {
            return Ok(None);
        };
        let mut syntax = Self::default();
        let mut read_up_to = 0;
        let mut cursor = tree.walk();
        loop {
            let node = cursor.node();
            match node.kind() {
                _ if is_misread_compound(node, text) => return Ok(None),
                "command" => syntax.commands.push(words_of(node, text)),
                "function_definition" => {
                    let name = node.child_by_field_name("name");
                    let name = name.map(|name| OsStr::from_bytes(&text[name.byte_range()]));
                    syntax.functions.extend(name);
                }
                _ => {}
            }
            if node.child_count() == 0 || node.kind() == "heredoc_body" {
                if !is_only_space(text, read_up_to..node.start_byte()) {
                    return Ok(None);
                }
                read_up_to = read_up_to.max(node.end_byte());
            }
            if !cursor.goto_first_child() {
                while !cursor.goto_next_sibling() {
                    if !cursor.goto_parent() {
                        return Ok(is_only_space(text, read_up_to..text.len()).then_some(syntax));
                    }
                }
            }
        }
    }
}

/// After `!` or `time`, the grammar takes braces for words and arithmetic for two subshells.
fn is_misread_compound(node: Node, text: &[u8]) -> bool {
    let written = &text[node.byte_range()];
    match node.kind() {
        "command_name" => written == b"}",
        "subshell" => written.starts_with(b"(("),
        "command_substitution" => written.starts_with(b"$(("),
        _ => false,
    }
}

/// Whether bash too sees only space between two tokens. The grammar also skips an escaped blank,
/// a carriage return, and a continued line in the middle of a word or at the start of a line.
fn is_only_space(text: &[u8], gap: Range<usize>) -> bool {
    gap.into_iter().all(|at| match text[at..] {
        [b' ' | b'\t' | b'\n', ..] => true,
        [b'\\', b'\n', ..] => {
            matches!(text[..at], [.., before, b' ' | b'\t' | b'&' | b'|' | b';'] if before != b'\\')
        }
        _ => is_dash_before_heredoc(&text[at..]),
    })
}

/// The grammar drops the dash of `python3 - <<EOF`.
fn is_dash_before_heredoc(text: &[u8]) -> bool {
    text.strip_prefix(b"-")
        .is_some_and(|rest| rest.trim_ascii_start().starts_with(b"<<"))
}

fn words_of(command: Node, text: &[u8]) -> Vec<Word> {
    let mut cursor = command.walk();
    let mut spans: Vec<Range<usize>> = Vec::new();
    let name = command.child_by_field_name("name");
    let arguments = command.children_by_field_name("argument", &mut cursor);
    for node in name.into_iter().chain(arguments) {
        match spans.last_mut() {
            Some(last) if last.end == node.start_byte() => last.end = node.end_byte(),
            _ => spans.push(node.byte_range()),
        }
    }
    // The grammar sometimes takes the 2 of `2>file` for a word.
    spans.retain(|span| {
        !(text[span.clone()].iter().all(u8::is_ascii_digit)
            && matches!(text.get(span.end), Some(b'<' | b'>')))
    });
    let mut words: Vec<_> = spans
        .into_iter()
        .map(|span| Word::read(&text[span]))
        .collect();
    if is_dash_before_heredoc(text[command.end_byte()..].trim_ascii_start())
        || has_words_after_a_redirection(command, text)
    {
        words.push(Word::anything("..."));
    }
    words
}

/// The grammar takes the `b` of `a >file b` for part of the redirection.
fn has_words_after_a_redirection(command: Node, text: &[u8]) -> bool {
    // Only the command's own statement is looked at, or a long line would take quadratic time.
    let rest = &text[command.end_byte()..];
    let ends = |at: &usize| {
        rest[*at..].starts_with(b"&&")
            || b"\n;|)`".contains(&rest[*at]) && !rest[..*at].ends_with(b"\\")
    };
    let end = (0..rest.len()).find(ends);
    let words = rest[..end.unwrap_or(rest.len())].split(u8::is_ascii_whitespace);
    let mut words = words.filter(|word| !matches!(*word, b"" | b"\\"));
    let mut is_redirected = false;
    while let Some(word) = words.next().filter(|word| *word != b"&") {
        if !word.iter().any(|byte| b"<>".contains(byte)) {
            return is_redirected;
        }
        is_redirected = true;
        if word.ends_with(b">") || word.ends_with(b"<") {
            words.next();
        }
    }
    false
}
