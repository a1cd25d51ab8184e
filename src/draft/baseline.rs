//! What the real files were when the draft first touched them.
//!
//! The overlay does not say when that was, so a run leaves a mark with its starting time. Paths
//! that it touched are noted when it ends, or by the next call if it was killed. A real file
//! older than the mark is the one that the run saw, however late it is noted.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::sys::stat::futimens;
use nix::sys::time::TimeSpec;
use serde::{Deserialize, Serialize};

use super::folder::{Folder, Layers};
use super::node::{self, Kind, Node, Time, is_folder};
use super::tree::PATH_LIMIT;
use super::upper;

const RUN_MARK: &str = "run";
const RECORDS: &str = "baseline";
/// The folders of the upper layer in which a new name needs a record.
const WATCHED: &str = "watched";
pub const FILES: [&str; 3] = [RUN_MARK, RECORDS, WATCHED];

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Record {
    real: Option<Node>,
    /// The real path changed during the run, so the draft may have seen something else.
    raced: bool,
    /// The draft sees no real file beneath this path: one without a record came later.
    sealed: bool,
}

impl Record {
    const SEALED: Record = Record {
        real: None,
        raced: false,
        sealed: true,
    };
}

/// A path without a record had no real file.
#[derive(Default)]
pub struct Baseline {
    records: BTreeMap<PathBuf, Record>,
    watched: Vec<OsString>,
}

/// A path to note, and what holds for the folder around it.
#[derive(Clone, Default)]
struct Visit {
    path: PathBuf,
    masked: bool,
    sealed: bool,
    folder_changed: bool,
    folder_moved: bool,
}

pub fn begin_run(layers: &Layers) -> Result<()> {
    let mark = layers.folder.tree.create(Path::new(RUN_MARK))?;
    // Since Linux 6.13 a time that has been read is next set from the fine clock, which puts the
    // mark after every earlier change, even in the same tick.
    mark.metadata()?;
    Ok(futimens(&mark, &TimeSpec::UTIME_NOW, &TimeSpec::UTIME_NOW)?)
}

fn run_start(layers: &Layers) -> Result<Option<Time>> {
    Ok(layers
        .folder
        .tree
        .node(Path::new(RUN_MARK))?
        .map(|mark| mark.modified))
}

/// Notes what the last run touched, if that is still to do, and what the host has added since: a
/// real folder that appears behind one of the draft's shows its files to the next run.
pub fn end_run(layers: &Layers) -> Result<()> {
    let start = run_start(layers)?;
    let noted = layers.folder.tree.node(Path::new(WATCHED))?;
    let (tree, since) = match start {
        Some(start) => (&layers.upper, start),
        None => (&layers.real, noted.map_or(Time::MIN, |file| file.modified)),
    };
    let watched: Vec<OsString> = layers.folder.load(WATCHED)?.unwrap_or_default();
    for folder in watched {
        let node = tree.node(Path::new(&folder))?;
        if node.is_none_or(|node| node.may_have_changed_since(since)) {
            let updated = Baseline::stored(layers)?.updated(layers, start.unwrap_or(Time::MIN))?;
            updated.save(&layers.folder)?;
            break;
        }
    }
    layers.folder.tree.remove_all(Path::new(RUN_MARK))
}

impl Baseline {
    pub fn starting_at(top: Node) -> Baseline {
        let record = Record {
            real: Some(top),
            ..Record::default()
        };
        Baseline {
            records: [(PathBuf::new(), record)].into(),
            watched: vec![OsString::new()],
        }
    }

    /// The stored records, with those of a run that has not been noted yet.
    pub fn current(layers: &Layers) -> Result<Baseline> {
        match run_start(layers)? {
            Some(start) => Baseline::stored(layers)?.updated(layers, start),
            None => Baseline::stored(layers),
        }
    }

    fn stored(layers: &Layers) -> Result<Baseline> {
        let stored: Vec<(OsString, Record)> = layers.folder.load(RECORDS)?.unwrap_or_default();
        Ok(Baseline {
            records: stored
                .into_iter()
                .map(|(path, record)| (path.into(), record))
                .collect(),
            watched: layers.folder.load(WATCHED)?.unwrap_or_default(),
        })
    }

    pub fn save(&self, folder: &Folder) -> Result<()> {
        let records = self
            .records
            .iter()
            .map(|(path, record)| (path.as_os_str(), record));
        folder.save(RECORDS, &records.collect::<Vec<_>>())?;
        folder.save(WATCHED, &self.watched)
    }

    /// What stood at `path` when the draft touched it, where that is certain.
    pub fn seen(&self, path: &Path) -> Option<Node> {
        self.records.get(path).filter(|record| !record.raced)?.real
    }

    /// What has happened to the real path since the draft touched it.
    pub fn conflict(&self, path: &Path, real: Option<Node>) -> Option<&'static str> {
        let record = self.records.get(path).copied().unwrap_or_default();
        match real {
            Some(_) if record.raced => Some("changed"),
            None if record.raced => Some("deleted"),
            _ => node::difference(record.real, real),
        }
    }

    /// Accepts a change to the workspace that apply or undo has made.
    pub fn accept(&mut self, path: &Path, real: Option<Node>) {
        // Only a path beneath a sealed one has no record.
        let record = self.records.entry(path.into()).or_insert(Record::SEALED);
        (record.real, record.raced) = (real, false);
    }

    /// Keeps the records of paths that are still touched, and adds those touched since `start`.
    /// It never enters a folder that only the draft has.
    pub fn updated(&self, layers: &Layers, start: Time) -> Result<Baseline> {
        let mut next = Baseline::default();
        let mut visits = vec![Visit::default()];
        while let Some(visit) = visits.pop() {
            let path = &visit.path;
            if path.as_os_str().len() > PATH_LIMIT {
                continue;
            }
            let (drafted, real) = (layers.upper.node(path)?, layers.real.node(path)?);
            let known = self.records.get(path).copied();
            let mut record = match known {
                Some(record) => record,
                None if visit.sealed => Record::SEALED,
                None => Record {
                    real,
                    raced: raced(layers, &visit, drafted, real, start)?,
                    sealed: false,
                },
            };
            let was_sealed = record.sealed;
            let masked = visit.masked
                || !is_folder(drafted)
                || !is_folder(real)
                || upper::is_opaque(layers, path)?;
            record.sealed = masked;
            if masked && was_sealed {
                let beneath = self
                    .records
                    .range(path.clone()..)
                    .take_while(|(other, _)| other.starts_with(path));
                next.records
                    .extend(beneath.map(|(path, record)| (path.clone(), *record)));
            } else if let Some(real) = real.filter(Node::is_folder) {
                let names = upper::touched_names(layers, path, is_folder(drafted), masked)?;
                if !masked {
                    next.watched.push(path.into());
                }
                let folder_changed = real.may_have_changed_since(start);
                // A new name in a folder sets both of its times, and a rename sets only one.
                let moved =
                    folder_changed && real.changed != real.modified && path.parent().is_some();
                visits.extend(names.iter().map(|name| Visit {
                    path: path.join(name),
                    masked,
                    sealed: was_sealed,
                    folder_changed,
                    folder_moved: visit.folder_moved || moved,
                }));
            }
            next.records.insert(visit.path, record);
        }
        Ok(next)
    }
}

fn raced(
    layers: &Layers,
    visit: &Visit,
    drafted: Option<Node>,
    real: Option<Node>,
    start: Time,
) -> Result<bool> {
    Ok(match (drafted, real) {
        (Some(drafted), Some(real)) if real.is_folder() && drafted.resembles(&real) => false,
        (_, Some(real)) => visit.folder_moved || real.may_have_changed_since(start),
        (Some(drafted), None) if matches!(drafted.kind, Kind::File | Kind::Folder) => {
            visit.folder_changed && upper::was_copied_up(layers, &visit.path)?
        }
        (_, None) => false,
    })
}
