//! Which changes the host might run by itself.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::plan::paths;
use crate::sys::glob::{Glob, is_glob};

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

    /// Whether `path` ends with the first `count` parts of the pattern.
    fn ends(&self, path: &Path, count: usize) -> bool {
        let mut names = path.iter();
        let is_match = self.parts[..count]
            .iter()
            .enumerate()
            .rev()
            .all(|(index, part)| {
                let is_last = index + 1 == self.parts.len();
                // Some file systems ignore case.
                names.next_back().is_some_and(|name| {
                    part.eq_ignore_ascii_case(name)
                        || is_last && is_glob(part) && Glob::new(part).matches(name)
                })
            });
        is_match && (self.at_any_depth || names.next().is_none())
    }

    fn matches(&self, path: &Path) -> bool {
        self.ends(path, self.parts.len())
    }
}

/// Where the symlinks on the way to `path` lead, hop by hop, even if the last leads nowhere yet.
fn link_targets(mut path: PathBuf) -> Vec<PathBuf> {
    let mut links = Vec::new();
    let mut targets = Vec::from_iter(paths::follow(&path, &mut links).map(|(real, _)| real));
    for link in links {
        let Ok(rest) = path.strip_prefix(&link.at) else {
            continue;
        };
        let mut target = PathBuf::new();
        for part in link.at.with_file_name(link.target).join(rest).components() {
            match part {
                Component::ParentDir => drop(target.pop()),
                _ => target.push(part),
            }
        }
        path.clone_from(&target);
        targets.push(target);
    }
    targets
}

impl List {
    fn new(workspace: &Path, entries: &[OsString]) -> List {
        let home = std::env::home_dir();
        let mut list = List::default();
        for entry in ALWAYS.map(OsString::from).iter().chain(entries) {
            let exempt = entry.as_bytes().strip_prefix(b"!").map(OsStr::from_bytes);
            let written = Path::new(exempt.unwrap_or(entry));
            let Ok(anchored) = paths::anchor(written, workspace, home.as_deref()) else {
                continue;
            };
            let pattern = Pattern::new(
                workspace,
                if written.starts_with("~") {
                    &anchored
                } else {
                    written
                },
            );
            if exempt.is_some() {
                list.exemptions.extend(pattern);
                continue;
            }
            // Where the real path is a symlink, the host runs what it points to.
            let targets = link_targets(anchored);
            list.marks.extend(pattern);
            list.marks.extend(
                targets
                    .iter()
                    .filter_map(|target| Pattern::new(workspace, target)),
            );
        }
        list
    }
}

impl Protected {
    pub fn new(workspace: &Path, lists: &[Vec<OsString>]) -> Protected {
        Protected(
            lists
                .iter()
                .map(|entries| List::new(workspace, entries))
                .collect(),
        )
    }

    /// Whether `path` itself is protected.
    pub fn marks(&self, path: &Path) -> bool {
        self.0.iter().any(|list| {
            list.marks.iter().any(|mark| mark.matches(path))
                && !list
                    .exemptions
                    .iter()
                    .any(|exemption| exemption.matches(path))
        })
    }

    /// Whether `path` is protected, or lies in a protected folder.
    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.marks(above))
    }

    /// Whether `path` is on the way to a protected path, so that a symlink there would redirect it.
    pub fn passes_through(&self, path: &Path) -> bool {
        let mut marks = self.0.iter().flat_map(|list| &list.marks);
        marks.any(|mark| (1..mark.parts.len()).any(|count| mark.ends(path, count)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn protecting(lists: &[&[&str]]) -> Protected {
        let lists = lists
            .iter()
            .map(|list| list.iter().map(OsString::from).collect());
        Protected::new(Path::new("/no/such/workspace"), &lists.collect::<Vec<_>>())
    }

    #[test]
    fn each_form_of_entry_marks_what_it_should() {
        let protected = protecting(&[&[
            "*.mk",
            "!ok.mk",
            "./ci/run",
            "/no/such/workspace/top",
            "/etc",
        ]]);
        for path in [
            "a/.git/x",
            ".ENVRC",
            "a/b.mk",
            ".git/ok.mk",
            "a/ci/run/x",
            "top/x",
        ] {
            assert!(protected.covers(Path::new(path)), "{path}");
        }
        for path in ["", ".gitignore", "a/ok.mk", "ci", "run", "a/top", "etc"] {
            assert!(!protected.covers(Path::new(path)), "{path}");
        }
        assert!(protected.passes_through(Path::new("ci")));
    }

    #[test]
    fn one_profile_cannot_exempt_what_another_marks() {
        assert!(protecting(&[&["a"], &["!a"]]).covers(Path::new("a")));
    }

    #[test]
    fn a_relative_entry_marks_exactly_the_paths_that_contain_it() {
        let mut dice = fastrand::Rng::with_seed(8);
        let mut path = |most| {
            let names = (0..dice.usize(1..=most)).map(|_| ["a", "b", "ab"][dice.usize(..3)]);
            names.collect::<Vec<_>>().join("/")
        };
        for _ in 0..2000 {
            let (entry, path) = (path(3), path(6));
            let expected = format!("/{path}/").contains(&format!("/{entry}/"));
            let found = protecting(&[&[&entry]]).covers(Path::new(&path));
            assert_eq!(found, expected, "{entry} in {path}");
        }
    }
}
