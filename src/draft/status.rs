//! Lists a draft's changes, for a person or as JSON.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::changes::{Change, Comparison};
use super::node::{Node, is_folder};
use super::tree::or_dot;
use crate::text::printable;

fn verb(change: &Change) -> &'static str {
    match (change.old, change.new) {
        (None, _) => "added",
        (_, None) => "deleted",
        _ if change.only_mode => "mode",
        _ => "changed",
    }
}

/// One change in a line, such as `mode     run.sh (0644 -> 0755)`.
pub fn line(change: &Change) -> String {
    let slash = if is_folder(change.new.or(change.old)) {
        "/"
    } else {
        ""
    };
    let mut line = format!(
        "{:<8} {}{slash}",
        verb(change),
        printable(or_dot(&change.path))
    );
    if let (Some(old), Some(new)) = (change.old, change.new) {
        if old.kind != new.kind {
            line += &format!(" ({:?} -> {:?})", old.kind, new.kind).to_lowercase();
        } else if old.mode != new.mode {
            line += &format!(" ({:04o} -> {:04o})", old.mode, new.mode);
        }
    }
    line
}

pub fn write_text(found: &Comparison, out: &mut impl Write) -> io::Result<()> {
    for change in &found.changes {
        write!(out, "{}", line(change))?;
        if change.protected {
            write!(
                out,
                "  [protected: the host might run it; applied only when named]"
            )?;
        }
        if let Some(event) = change.conflict {
            write!(out, "  [conflict: {event} in the workspace]")?;
        }
        writeln!(out)?;
    }
    for path in &found.skipped {
        writeln!(
            out,
            "skipped  {}  [a FIFO, socket or device: never applied]",
            printable(path)
        )?;
    }
    Ok(())
}

/// JSON holds only Unicode, so any other name is also given as its bytes.
fn with_path(path: &Path, mut object: Value) -> Value {
    object["path"] = or_dot(path).to_string_lossy().into();
    if path.to_str().is_none() {
        object["path_base64"] = BASE64_STANDARD.encode(path.as_os_str().as_bytes()).into();
    }
    object
}

pub fn to_json(found: &Comparison, workspace: &Path, can_undo: bool) -> Value {
    let side = |node: Option<Node>| {
        node.map(|node| {
            json!({
                "type": node.kind,
                "mode": format!("{:04o}", node.mode),
                "size": if node.is_folder() { 0 } else { node.size },
            })
        })
    };
    let change = |change: &Change| {
        with_path(
            &change.path,
            json!({
                "change": verb(change),
                "old": side(change.old),
                "new": side(change.new),
                "protected": change.protected,
                "conflict": change.conflict,
            }),
        )
    };
    json!({
        "version": 1,
        "workspace": workspace.to_string_lossy(),
        "changes": found.changes.iter().map(change).collect::<Value>(),
        "skipped": found.skipped.iter().map(|path| with_path(path, json!({}))).collect::<Value>(),
        "can_undo": can_undo,
    })
}
