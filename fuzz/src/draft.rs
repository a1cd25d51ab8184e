//! The paths that a draft reads, and the patches that it writes.

#[path = "../../src/draft/access_lists.rs"]
mod access_lists;
#[path = "../../src/draft/baseline.rs"]
mod baseline;
#[path = "../../src/draft/changes.rs"]
mod changes;
#[path = "../../src/draft/copy.rs"]
mod copy;
#[path = "../../src/draft/diff.rs"]
mod diff;
#[path = "../../src/draft/folder.rs"]
mod folder;
#[path = "../../src/draft/journal.rs"]
mod journal;
#[path = "../../src/draft/node.rs"]
mod node;
#[path = "../../src/draft/progress.rs"]
mod progress;
#[path = "../../src/draft/protected.rs"]
mod protected;
#[path = "../../src/draft/select.rs"]
mod select;
#[path = "../../src/draft/status.rs"]
mod status;
#[path = "../../src/draft/tree.rs"]
mod tree;
#[path = "../../src/draft/upper.rs"]
mod upper;

use crate::Target;
use crate::input::{fields, os, saved, scratch};
use agent_exec::draft::{UPPER, WORK};
use std::path::{Component, Path};

pub const TARGETS: &[Target] = &[
    Target {
        name: "draft-paths",
        check: paths,
        seeds: &[b"./a/b.mk/\0a/*.mk", b"/no/such/workspace/a/../b\0!b"],
    },
    Target {
        name: "draft-diff",
        check: patch,
        seeds: &[b"a\nb\nc\nd\ne\nf\ng\nh\ni\nj\0z\nb\nc\nd\ne\nf\ng\nh\ni\n\x1b[2J\r\n"],
    },
];

fn paths(bytes: &[u8]) {
    let [typed, entry] = fields(bytes).map(os);
    let workspace = Path::new("/no/such/workspace");
    let Ok(path) = select::within(workspace, typed.as_ref()) else {
        return;
    };
    assert!((path.components()).all(|part| matches!(part, Component::Normal(_))));
    assert_eq!(workspace.join(&path), workspace.join(typed));
    let protecting = |lists: &[Vec<_>]| protected::Protected::new(workspace, lists);
    // No entry of one profile lifts what another protects.
    let own = vec![workspace.join(&path).into_os_string()];
    let both = protecting(&[own, vec![entry.into()]]);
    assert!(both.marks(&path) && both.covers(&path.join("below")));
    assert!(both.covers(&path.join(".git/hooks")));
}

fn patch(bytes: &[u8]) {
    let [old, new] = fields(bytes);
    saved("work/file", old);
    let layers = folder::Folder::for_run(&scratch("draft"), &scratch("work"), &[]).unwrap();
    saved("draft/upper/file", new);
    let changes = changes::compare(&layers).unwrap().changes;
    assert_eq!(changes.len(), usize::from(old != new));
    let written = |escape| {
        let mut out = Vec::new();
        let mut patch = diff::Patch::new(&mut out, escape, false);
        for change in &changes {
            patch.add(&layers, change).unwrap();
        }
        out
    };
    assert_eq!(patched(old, &written(false)), new);
    let shown = String::from_utf8(written(true)).unwrap();
    assert!(!shown.replace(['\n', '\t'], "").contains(char::is_control));
}

/// Applies the hunks at the very lines that their headers name.
fn patched(old: &[u8], patch: &[u8]) -> Vec<u8> {
    let is_end = |byte: &u8| *byte == b'\n';
    let old: Vec<_> = old.split_inclusive(is_end).collect();
    let mut lines = patch.split_inclusive(is_end).skip(3).peekable();
    let (mut new, mut next) = (Vec::new(), 0);
    while let Some(line) = lines.next() {
        let has_no_end = lines.next_if(|line| line[0] == b'\\').is_some();
        let text = &line[1..line.len() - usize::from(has_no_end)];
        if line[0] == b'@' {
            let range = str::from_utf8(&line[4..])
                .unwrap()
                .split(' ')
                .next()
                .unwrap();
            let (first, count) = range.split_once(',').unwrap_or((range, "1"));
            let start = first.parse::<usize>().unwrap() - usize::from(count != "0");
            new.extend(&old[next..start]);
            next = start;
        }
        if b" -".contains(&line[0]) {
            assert_eq!(old[next], text);
            next += 1;
        }
        if b" +".contains(&line[0]) {
            new.push(text);
        }
    }
    [&new, &old[next..]].concat().concat()
}
