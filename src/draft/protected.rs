//! Which changes the host might run by itself.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use crate::sys::files::name_matches;

/// Marked even where a run was allowed to write them.
const ALWAYS: [&str; 2] = [".git", ".envrc"];

/// A path whose last part may be a glob.
struct Pattern {
    parts: Vec<OsString>,
    at_any_depth: bool,
}

#[derive(Default)]
struct List {
    marks: Vec<Pattern>,
    exemptions: Vec<Pattern>,
}

/// One list for each profile that has used the draft. Any of them can mark a path.
pub struct Protected(Vec<List>);

impl Pattern {
    /// `None` for a path outside the workspace.
    fn new(workspace: &Path, path: &Path) -> Option<Pattern> {
        let inside = if path.is_absolute() {
            path.strip_prefix(workspace).ok()?
        } else {
            path
        };
        let parts = inside
            .components()
            .filter(|part| *part != Component::CurDir);
        Some(Pattern {
            parts: parts.map(|part| part.as_os_str().into()).collect(),
            at_any_depth: path.is_relative(),
        })
    }

    /// Whether `names` ends with the first `count` parts of the pattern.
    fn ends(&self, names: &[&OsStr], count: usize) -> bool {
        let Some(start) = names.len().checked_sub(count) else {
            return false;
        };
        (self.at_any_depth || start == 0)
            && self
                .parts
                .iter()
                .zip(&names[start..])
                .enumerate()
                .all(|(index, (part, name))| {
                    // Some file systems ignore case.
                    part.eq_ignore_ascii_case(name)
                        || index + 1 == self.parts.len()
                            && is_glob(part)
                            && name_matches(part, name)
                })
    }

    fn matches(&self, names: &[&OsStr]) -> bool {
        self.ends(names, self.parts.len())
    }

    /// Whether `names` is a folder on the way to a match.
    fn passes_through(&self, names: &[&OsStr]) -> bool {
        (1..self.parts.len()).any(|count| self.ends(names, count))
    }
}

fn is_glob(part: &OsStr) -> bool {
    part.as_bytes().iter().any(|byte| b"*?[".contains(byte))
}

impl Protected {
    pub fn new(workspace: &Path, lists: &[Vec<OsString>]) -> Protected {
        let parse = |entries: &Vec<OsString>| {
            let mut list = List::default();
            for entry in ALWAYS
                .iter()
                .map(OsStr::new)
                .chain(entries.iter().map(AsRef::as_ref))
            {
                if let Some(exempt) = entry.as_bytes().strip_prefix(b"!") {
                    list.exemptions.extend(Pattern::new(
                        workspace,
                        Path::new(OsStr::from_bytes(exempt)),
                    ));
                    continue;
                }
                list.marks.extend(Pattern::new(workspace, Path::new(entry)));
                // Where the real path is a symlink, the host runs what it points to.
                if let Ok(target) = workspace.join(entry).canonicalize() {
                    list.marks.extend(Pattern::new(workspace, &target));
                }
            }
            list
        };
        Protected(lists.iter().map(parse).collect())
    }

    /// Whether `path` is protected, lies in a protected folder, or is a symlink that stands in
    /// for a folder on the way to a protected path.
    pub fn covers(&self, path: &Path, is_symlink: bool) -> bool {
        let names: Vec<&OsStr> = path.iter().collect();
        self.0.iter().any(|list| {
            let is_marked = |names| {
                list.marks.iter().any(|mark| mark.matches(names))
                    && !list
                        .exemptions
                        .iter()
                        .any(|exemption| exemption.matches(names))
            };
            (0..=names.len()).any(|end| is_marked(&names[..end]))
                || is_symlink && list.marks.iter().any(|mark| mark.passes_through(&names))
        })
    }
}
