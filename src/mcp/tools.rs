//! The two tools: what a model is told, what it may send, and what it gets back.

use super::protocol::Failure;
use crate::text::launcher_line;
use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

/// The kernel's limit on one argument, less its NUL.
const LONGEST_LINE: usize = (128 << 10) - 1;
/// Characters of each stream that a model is shown.
const LONGEST_SHOWN: usize = 16_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Run,
    Check,
}

pub fn list(description: &str) -> Value {
    let input = json!({
        "type": "object",
        "properties": { "command": { "type": "string", "description": "One command line" } },
        "required": ["command"],
        "additionalProperties": false,
    });
    json!([
        { "name": "run", "title": "Run a command in the sandbox", "description": description.trim_end(), "inputSchema": input },
        {
            "name": "check",
            "title": "Check a command against the rules",
            "description": "Says whether the rules would allow a command line, ask a person, or deny it, and why. Runs nothing.",
            "inputSchema": input,
            "annotations": { "readOnlyHint": true, "openWorldHint": false },
        },
    ])
}

pub fn named(name: &Value) -> Result<Tool, Failure> {
    match name.as_str() {
        Some("run") => Ok(Tool::Run),
        Some("check") => Ok(Tool::Check),
        _ => Err(Failure::invalid_params(&format!(
            "there is no tool {name}; use run or check"
        ))),
    }
}

pub fn line(arguments: &Value) -> Result<String> {
    let Some(line) = arguments["command"].as_str() else {
        bail!("`command` is missing; give one command line as a string")
    };
    if let Some(other) = arguments
        .as_object()
        .and_then(|all| all.keys().find(|name| *name != "command"))
    {
        bail!(
            "`{other}` is not an argument; give only `command`, since the sandbox's settings are fixed"
        );
    }
    ensure!(
        !line.contains('\0'),
        "the line has a NUL character, which no command can take; write it as printf '\\0'"
    );
    ensure!(
        line.len() <= LONGEST_LINE,
        "the line has {} bytes, and the most is {LONGEST_LINE}; split it, and write a long file in parts",
        line.len()
    );
    Ok(line.into())
}

pub fn failed(error: &anyhow::Error) -> Value {
    json!({ "content": [{ "type": "text", "text": launcher_line(&format!("{error:#}")) }], "isError": true })
}

impl Tool {
    /// `object` is what the launcher printed with `--json`.
    pub fn result(self, mut object: Value) -> Value {
        let (text, is_error) = match self {
            Self::Check => (verdict_text(&object), false),
            Self::Run => {
                // Some clients show a model the structured content, so that is cut too.
                for stream in ["stdout", "stderr"] {
                    let (shown, was_cut) = shown(text(&object[stream]));
                    object[stream] = shown.into();
                    object["truncated"] = (was_cut || object["truncated"] == true).into();
                }
                let succeeded = object["status"] == "exited" && object["exit_code"] == 0;
                (run_text(&object, succeeded), !succeeded)
            }
        };
        json!({ "content": [{ "type": "text", "text": text }], "structuredContent": object, "isError": is_error })
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn verdict_text(check: &Value) -> String {
    let denials = check["denials"].as_array().into_iter().flatten();
    let reasons = denials.map(|it| {
        format!(
            "\n`{}` ({}): {}",
            text(&it["subject"]),
            text(&it["rule"]),
            text(&it["reason"])
        )
    });
    text(&check["verdict"]).to_owned() + &reasons.collect::<String>()
}

/// Clients drop structured content on errors, so the ending is in the text too.
fn run_text(summary: &Value, succeeded: bool) -> String {
    let mut all = text(&summary["stdout"]).to_owned();
    let add = |all: &mut String, part: String| {
        *all += if all.is_empty() || all.ends_with('\n') {
            ""
        } else {
            "\n"
        };
        *all += &part;
    };
    if summary["stderr"] != "" {
        add(&mut all, format!("[stderr]\n{}", text(&summary["stderr"])));
    }
    if summary["status"] != "exited" {
        add(
            &mut all,
            format!(
                "[{}, exit code {}]",
                text(&summary["status"]).replace('_', " "),
                summary["exit_code"]
            ),
        );
    } else if !succeeded || all.is_empty() {
        add(&mut all, format!("[exit code {}]", summary["exit_code"]));
    }
    all
}

/// The head and the tail of a stream, with control characters escaped, and whether it was cut.
fn shown(stream: &str) -> (String, bool) {
    let mut characters = Vec::with_capacity(stream.len());
    for character in stream.replace("\r\n", "\n").chars() {
        match character.is_control() && !matches!(character, '\n' | '\t') {
            true => characters.extend(format!("\\x{:02x}", character as u32).chars()),
            false => characters.push(character),
        }
    }
    let dropped = characters.len().saturating_sub(LONGEST_SHOWN);
    if dropped > 0 {
        let mark = format!(
            "\n[agent-exec: {dropped} characters not shown; print less, as with head, tail or grep]\n"
        );
        characters.splice(LONGEST_SHOWN / 2..LONGEST_SHOWN / 2 + dropped, mark.chars());
    }
    (characters.into_iter().collect(), dropped > 0)
}
