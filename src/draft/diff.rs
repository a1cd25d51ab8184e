//! Writes changes as a patch that `git apply` takes. What a patch cannot hold becomes a comment.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use similar::{Algorithm, DiffTag};

use super::changes::Change;
use super::folder::Layers;
use super::node::{Kind, Node, is_folder};
use super::status;
use super::tree::Tree;
use crate::text::printable;

/// Larger files are summarised.
const SIZE_LIMIT: u64 = 16 << 20;
/// After this long on one file, the patch is still right but may not be the shortest.
const SEARCH_TIME: Duration = Duration::from_millis(500);
const CONTEXT_LINES: usize = 3;

const BOLD: &str = "1";
const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";
const CYAN: &str = "36";
const PLAIN: &str = "0";

pub struct Patch<W> {
    out: W,
    escape: bool,
    colour: bool,
    commented: bool,
    /// The last path that changed between file and folder, and that a patch cannot clear.
    in_the_way: Option<PathBuf>,
}

/// One version of a path, as git sees it.
struct Blob {
    mode: u32,
    bytes: Vec<u8>,
}

/// `None` for a file that is binary or too large.
fn read_blob(tree: &Tree, path: &Path, node: Node, only_mode: bool) -> Result<Option<Blob>> {
    if node.kind == Kind::Symlink {
        return Ok(Some(Blob {
            mode: 0o120_000,
            bytes: tree.link_target(path)?.into_vec(),
        }));
    }
    let mut bytes = Vec::new();
    if !only_mode {
        if node.size > SIZE_LIMIT {
            return Ok(None);
        }
        tree.read(path)?.take(SIZE_LIMIT).read_to_end(&mut bytes)?;
    }
    let mode = if node.mode & 0o100 == 0 {
        0o100_644
    } else {
        0o100_755
    };
    Ok((!bytes.contains(&0)).then_some(Blob { mode, bytes }))
}

/// A name in git's quoting, which is all printable ASCII.
fn quoted(prefix: &str, path: &Path) -> String {
    let mut name = String::from(prefix);
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            b'"' | b'\\' => name.extend(['\\', byte.into()]),
            b' '..=b'~' => name.push(byte.into()),
            _ => name += &format!("\\{byte:03o}"),
        }
    }
    if name.contains(['\\', ' ']) {
        format!("\"{name}\"")
    } else {
        name
    }
}

/// Git refuses a whole patch that reaches into a repository's own folder, under any name that
/// Windows would take for it, or that makes `.gitmodules` a symlink.
fn git_refuses(path: &Path, new: Option<Node>) -> bool {
    let is_symlink = new.is_some_and(|new| new.kind == Kind::Symlink);
    let path = path.to_string_lossy().to_ascii_lowercase();
    path.split(['/', '\\']).any(|name| {
        let stem = name
            .split(':')
            .next()
            .unwrap_or(name)
            .trim_end_matches(['.', ' ']);
        matches!(stem, ".git" | "git~1") || is_symlink && stem == ".gitmodules"
    })
}

/// Whether a patch can remove all that stands at `top`. Git stops halfway at what is left.
fn patch_can_clear(real: &Tree, top: &Path) -> Result<bool> {
    let mut paths = vec![top.to_owned()];
    while let Some(path) = paths.pop() {
        let node = real.existing(&path)?;
        let goes = match node.kind {
            Kind::File | Kind::Symlink => read_blob(real, &path, node, false)?.is_some(),
            Kind::Folder => {
                let names = real.names(&path)?;
                paths.extend(names.iter().map(|name| path.join(name)));
                !names.is_empty() || path == top
            }
            _ => false,
        };
        if !goes || git_refuses(&path, None) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Git knows only two modes of a file.
fn git_shows_modes(change: &Change) -> bool {
    let [old, new] = [change.old, change.new].map(|node| node.map(|node| node.mode));
    old == new
        || [old, new]
            .iter()
            .all(|mode| matches!(mode, Some(0o644 | 0o755)))
}

fn hunk_range(lines: Range<usize>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => lines.end.to_string(),
        count => format!("{},{count}", lines.start + 1),
    }
}

impl<W: Write> Patch<W> {
    pub fn new(out: W, escape: bool, colour: bool) -> Self {
        Patch {
            out,
            escape,
            colour,
            commented: false,
            in_the_way: None,
        }
    }

    pub fn add(&mut self, layers: &Layers, change: &Change) -> Result<()> {
        let path = &change.path;
        if change.old.is_some()
            && change.new.is_some()
            && is_folder(change.old) != is_folder(change.new)
            && !patch_can_clear(&layers.real, path)?
        {
            self.in_the_way = Some(path.clone());
        }
        let is_blocked = (self.in_the_way.as_ref()).is_some_and(|top| path.starts_with(top));
        self.commented = is_blocked || git_refuses(path, change.new);
        let has_blob = |node: &Node| matches!(node.kind, Kind::File | Kind::Symlink);
        let read = |tree, node: Option<Node>| {
            node.filter(has_blob)
                .map(|node| read_blob(tree, path, node, change.only_mode))
                .transpose()
        };
        let (old, new) = (
            read(&layers.real, change.old)?,
            read(&layers.upper, change.new)?,
        );
        if matches!(old, Some(None)) || matches!(new, Some(None)) {
            let size = |node: Option<Node>| node.filter(has_blob).map_or(0, |node| node.size);
            let (old, new) = (size(change.old), size(change.new));
            return Ok(self.comment(
                change,
                &format!(": binary or large file, {old} -> {new} bytes"),
            )?);
        }
        match (old.flatten(), new.flatten()) {
            (None, None) => self.comment(change, ""),
            (Some(old), Some(new)) if old.mode == new.mode && change.only_mode => {
                self.comment(change, "")
            }
            (Some(old), Some(new)) if (old.mode ^ new.mode) & libc::S_IFMT != 0 => {
                self.file(path, Some(&old), None)?;
                self.file(path, None, Some(&new))
            }
            (Some(old), Some(new)) if !git_shows_modes(change) => {
                let commented = self.commented;
                self.comment(change, "")?;
                self.commented = commented;
                self.file(path, Some(&old), Some(&new))
            }
            (old, new) => self.file(path, old.as_ref(), new.as_ref()),
        }?;
        Ok(())
    }

    fn comment(&mut self, change: &Change, detail: &str) -> io::Result<()> {
        self.commented = true;
        self.line(YELLOW, "", (status::line(change) + detail).as_bytes())
    }

    fn file(&mut self, path: &Path, old: Option<&Blob>, new: Option<&Blob>) -> io::Result<()> {
        let (mut from, mut to) = (quoted("a/", path), quoted("b/", path));
        let mut header = vec![format!("diff --git {from} {to}")];
        match (old, new) {
            (None, Some(new)) => {
                header.push(format!("new file mode {:o}", new.mode));
                from = "/dev/null".into();
            }
            (Some(old), None) => {
                header.push(format!("deleted file mode {:o}", old.mode));
                to = "/dev/null".into();
            }
            (Some(old), Some(new)) if old.mode != new.mode => {
                header.extend([
                    format!("old mode {:o}", old.mode),
                    format!("new mode {:o}", new.mode),
                ]);
            }
            _ => {}
        }
        let [old, new] = [old, new].map(|blob| {
            let bytes = blob.map_or(&[][..], |blob| &blob.bytes);
            bytes
                .split_inclusive(|byte| *byte == b'\n')
                .collect::<Vec<_>>()
        });
        if old != new {
            header.extend([format!("--- {from}"), format!("+++ {to}")]);
        }
        header
            .iter()
            .try_for_each(|line| self.line(BOLD, "", line.as_bytes()))?;
        self.hunks(&old, &new)
    }

    fn hunks(&mut self, old: &[&[u8]], new: &[&[u8]]) -> io::Result<()> {
        let deadline = Some(Instant::now() + SEARCH_TIME);
        let edits = similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline);
        for hunk in similar::group_diff_ops(edits, CONTEXT_LINES) {
            let (Some(first), Some(last)) = (hunk.first(), hunk.last()) else {
                continue;
            };
            let from = hunk_range(first.old_range().start..last.old_range().end);
            let to = hunk_range(first.new_range().start..last.new_range().end);
            self.line(CYAN, "", format!("@@ -{from} +{to} @@").as_bytes())?;
            for edit in &hunk {
                if edit.tag() == DiffTag::Equal {
                    self.contents(PLAIN, " ", &old[edit.old_range()])?;
                } else {
                    self.contents(RED, "-", &old[edit.old_range()])?;
                    self.contents(GREEN, "+", &new[edit.new_range()])?;
                }
            }
        }
        Ok(())
    }

    fn contents(&mut self, colour: &str, sign: &str, lines: &[&[u8]]) -> io::Result<()> {
        for line in lines {
            let ended = line.strip_suffix(b"\n");
            self.line(colour, sign, ended.unwrap_or(line))?;
            if ended.is_none() {
                self.line(PLAIN, "", b"\\ No newline at end of file")?;
            }
        }
        Ok(())
    }

    fn line(&mut self, colour: &str, sign: &str, text: &[u8]) -> io::Result<()> {
        if self.colour {
            write!(self.out, "\x1b[{colour}m")?;
        }
        write!(self.out, "{}{sign}", if self.commented { "# " } else { "" })?;
        if self.escape {
            let cells = text
                .split(|byte| *byte == b'\t')
                .map(|cell| printable(OsStr::from_bytes(cell)));
            self.out
                .write_all(cells.collect::<Vec<_>>().join("\t").as_bytes())?;
        } else {
            self.out.write_all(text)?;
        }
        self.out
            .write_all(if self.colour { b"\x1b[0m\n" } else { b"\n" })
    }
}
