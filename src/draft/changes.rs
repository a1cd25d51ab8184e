//! Compares the draft with the workspace, reading only paths that the draft has touched.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::baseline::Baseline;
use super::folder::Layers;
use super::node::{Kind, Node, is_folder};
use super::progress::Progress;
use super::protected::Protected;
use super::tree::PATH_LIMIT;
use super::upper;

const SET_ID_BITS: u32 = 0o6000;

/// One path. A folder that comes or goes has a change for everything in it too.
pub struct Change {
    pub path: PathBuf,
    pub old: Option<Node>,
    /// The draft's file, with the mode that apply would give it.
    pub new: Option<Node>,
    pub only_mode: bool,
    pub protected: bool,
    /// What has happened to the real path since the draft touched it.
    pub conflict: Option<&'static str>,
}

/// Each list is sorted by path, so folders come before their contents.
#[derive(Default)]
pub struct Comparison {
    pub changes: Vec<Change>,
    /// FIFOs, sockets and devices, which are never applied.
    pub skipped: Vec<PathBuf>,
    /// Entries of the upper layer that change nothing themselves.
    pub idle: Vec<PathBuf>,
}

/// What holds for the folder around a path.
#[derive(Clone, Copy)]
struct Around {
    in_upper: bool,
    in_real: bool,
    /// The draft hides the real folder's contents.
    masked: bool,
    protected: bool,
}

pub fn compare(layers: &Layers) -> Result<Comparison> {
    let baseline = Baseline::current(layers)?;
    let protected = Protected::new(&layers.real.path, &layers.settings.protect);
    let mut found = Comparison::default();
    let mut progress = Progress::new("comparing");
    let top = Around {
        in_upper: true,
        in_real: true,
        masked: false,
        protected: false,
    };
    let mut visits = vec![(PathBuf::new(), top)];
    while let Some((path, around)) = visits.pop() {
        progress.advance();
        check_length(&path)?;
        let drafted = if around.in_upper {
            layers.upper.node(&path)?
        } else {
            None
        };
        let old = if around.in_real {
            layers.real.node(&path)?
        } else {
            None
        };
        let here = Around {
            in_upper: is_folder(drafted),
            in_real: is_folder(old),
            masked: is_folder(old)
                && (around.masked || !is_folder(drafted) || upper::is_opaque(layers, &path)?),
            protected: around.protected || protected.marks(&path),
        };
        let names = upper::touched_names(layers, &path, here.in_upper, here.masked)?;
        visits.extend(names.iter().rev().map(|name| (path.join(name), here)));

        let is = |node: Option<Node>, kind| node.is_some_and(|node| node.kind == kind);
        if is(drafted, Kind::Special) {
            found.skipped.push(path.clone());
            if old.is_none() || is(old, Kind::Special) {
                continue;
            }
        }
        let drafted = drafted.filter(|node| !matches!(node.kind, Kind::Whiteout | Kind::Special));
        let (same_contents, same_mode) = match (old, drafted) {
            (Some(old), Some(new)) if old.kind == new.kind => (
                has_same_contents(layers, &path, old, new)?,
                has_same_mode(baseline.seen(&path), old, new),
            ),
            (None, None) => (true, true),
            _ => (false, false),
        };
        if same_contents && same_mode {
            found.idle.push(path);
            continue;
        }
        found.changes.push(Change {
            protected: here.protected
                || is(drafted, Kind::Symlink) && protected.passes_through(&path),
            conflict: baseline.conflict(&path, old),
            only_mode: same_contents,
            new: drafted.map(|new| Node {
                mode: safe_mode(old, new),
                ..new
            }),
            old,
            path,
        });
    }
    Ok(found)
}

fn has_same_mode(seen: Option<Node>, old: Node, new: Node) -> bool {
    // The overlay copies a folder's mode, so a later chmod on the host is not the draft's change.
    let is_copied = new.is_folder() && seen.is_some_and(|seen| seen.resembles(&new));
    is_copied || old.mode == new.mode || old.mode == safe_mode(Some(old), new)
}

fn check_length(path: &Path) -> Result<()> {
    if path.as_os_str().len() > PATH_LIMIT {
        let start: PathBuf = path.iter().take(4).collect();
        bail!(
            "the draft changes a path longer than {PATH_LIMIT} bytes, beneath {}: \
             drop it with `agent-exec draft discard DIR PATH`",
            start.display()
        );
    }
    Ok(())
}

/// The draft sets no setuid or setgid bit. A real folder keeps its own.
fn safe_mode(old: Option<Node>, new: Node) -> u32 {
    let kept = old
        .filter(|old| old.is_folder() && new.is_folder())
        .map_or(0, |old| old.mode);
    new.mode & !SET_ID_BITS | kept & SET_ID_BITS
}

fn has_same_contents(layers: &Layers, path: &Path, old: Node, new: Node) -> Result<bool> {
    const BLOCK: u64 = 1 << 16;
    match new.kind {
        Kind::Symlink => Ok(layers.real.link_target(path)? == layers.upper.link_target(path)?),
        Kind::File if old.size != new.size => Ok(false),
        Kind::File => {
            let (mut real, mut drafted) = (layers.real.read(path)?, layers.upper.read(path)?);
            let mut left = vec![0; new.size.min(BLOCK) as usize];
            let mut right = left.clone();
            for offset in (0..new.size).step_by(BLOCK as usize) {
                let length = (new.size - offset).min(BLOCK) as usize;
                real.read_exact(&mut left[..length])?;
                drafted.read_exact(&mut right[..length])?;
                if left != right {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        _ => Ok(true),
    }
}
