//! The draft's folder: its format, its lock and the records in it.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::RenameFlags;
use nix::unistd::{fchown, getegid, geteuid};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::node::Kind;
use super::tree::Tree;
use super::{UPPER, WORK, baseline, journal};

const FORMAT: &str = "format";
const FORMAT_PREFIX: &str = "agent-exec draft ";
const VERSION: &str = "1";
/// Written last and removed first, so a draft without it holds nothing of value.
const SETTINGS: &str = "settings";
/// Whatever is being made or removed, and can be thrown away.
const SCRATCH: &str = "scratch";

#[derive(Serialize, Deserialize)]
pub struct Settings {
    workspace: OsString,
    /// Each protect list that a run has had.
    pub protect: Vec<Vec<OsString>>,
}

pub struct Folder {
    pub path: PathBuf,
    pub tree: Tree,
    lock: File,
}

/// A draft with the two trees that it compares.
pub struct Layers {
    pub folder: Folder,
    pub settings: Settings,
    pub real: Tree,
    pub upper: Tree,
}

impl Folder {
    fn new(path: &Path) -> Result<Folder> {
        let tree = Tree::open(path)?;
        // Its records say which files to overwrite, so they must be the caller's own.
        ensure!(
            tree.existing(Path::new(""))?.uid == geteuid().as_raw(),
            "{} belongs to another user: run as that user, or name a folder of your own",
            path.display()
        );
        Ok(Folder {
            path: path.into(),
            lock: tree.read(Path::new(""))?,
            tree,
        })
    }

    /// Opens a draft that exists, without locking it.
    pub fn open(path: &Path) -> Result<Folder> {
        let found = path.canonicalize();
        let folder =
            Folder::new(&found.with_context(|| format!("no draft at {}", path.display()))?)?;
        ensure!(
            folder.is_draft()?,
            "{} is not a draft: name the folder that was given to --draft",
            path.display()
        );
        Ok(folder)
    }

    pub fn for_run(path: &Path, workspace: &Path, protect: &[PathBuf]) -> Result<Layers> {
        ensure!(
            !path.starts_with(workspace) && !workspace.starts_with(path),
            "the draft {} overlaps the workspace: name a folder outside it",
            path.display()
        );
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .with_context(|| format!("cannot create the draft folder {}", path.display()))?;
        let folder = Folder::new(path)?;
        folder.lock()?;
        if !folder.is_draft()? {
            folder.claim()?;
        }
        let mut settings = match folder.load(SETTINGS)? {
            Some(settings) => settings,
            None => folder.start(workspace)?,
        };
        ensure!(
            settings.workspace == workspace,
            "the draft {} belongs to another workspace, {}: run there, or name a new folder",
            path.display(),
            settings.workspace.display()
        );
        let protect = protect.iter().map(OsString::from).collect();
        if !settings.protect.contains(&protect) {
            settings.protect.push(protect);
            folder.save(SETTINGS, &settings)?;
        }
        folder.with_settings(settings)
    }

    fn is_draft(&self) -> Result<bool> {
        let bytes = match self.tree.node(Path::new(FORMAT))? {
            Some(node) if node.kind == Kind::File && node.size < 64 => self.bytes(FORMAT)?,
            _ => return Ok(false),
        };
        match String::from_utf8_lossy(&bytes)
            .trim_end()
            .strip_prefix(FORMAT_PREFIX)
        {
            None => Ok(false),
            Some(VERSION) => Ok(true),
            Some(version) => bail!(
                "the draft {} has format version {version}, and this release reads version {VERSION}: \
                 use the release that made it",
                self.path.display()
            ),
        }
    }

    fn claim(&self) -> Result<()> {
        let format = Path::new(FORMAT);
        let names = self.tree.names(Path::new(""))?;
        let was_cut_short = names == [FORMAT] && self.tree.existing(format)?.size == 0;
        ensure!(
            names.is_empty() || was_cut_short,
            "{} is not a draft and is not empty: name a new or empty folder",
            self.path.display()
        );
        // Nobody else may reach what the command writes, and it must not inherit another group.
        fchown(&self.lock, None, Some(getegid()))?;
        self.tree.set_mode(Path::new(""), 0o700)?;
        self.tree.remove(format)?;
        let line = format!("{FORMAT_PREFIX}{VERSION}\n");
        let written = self.tree.create(format)?.write_all(line.as_bytes());
        written.with_context(|| format!("cannot write to {}", self.path.display()))
    }

    fn start(&self, workspace: &Path) -> Result<Settings> {
        self.clear()?;
        let top = Tree::open(workspace)?.existing(Path::new(""))?;
        self.tree.make_folder(Path::new(WORK))?;
        self.tree.make_folder(Path::new(UPPER))?;
        // The overlay's top takes its mode from here.
        self.tree.set_mode(Path::new(UPPER), top.mode)?;
        baseline::Baseline::starting_at(top).save(self)?;
        Ok(Settings {
            workspace: workspace.into(),
            protect: Vec::new(),
        })
    }

    pub fn layers(self) -> Result<Layers> {
        let settings = self.load(SETTINGS)?.with_context(|| {
            format!(
                "the draft {} is half made or half discarded: discard it",
                self.path.display()
            )
        })?;
        self.with_settings(settings)
    }

    fn with_settings(self, settings: Settings) -> Result<Layers> {
        Ok(Layers {
            real: Tree::open(Path::new(&settings.workspace))
                .context("the draft's workspace is gone")?,
            upper: self.tree.subtree(Path::new(UPPER))?,
            settings,
            folder: self,
        })
    }

    /// Holds the draft until this is dropped, or the process ends.
    pub fn lock(&self) -> Result<()> {
        match self.lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "the draft {} is in use: wait for the command that has it to end",
                self.path.display()
            ),
            result => result.with_context(|| format!("cannot lock {}", self.path.display())),
        }
    }

    pub fn share_lock(&self) -> Result<File> {
        Ok(self.lock.try_clone()?)
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        Ok(self.tree.node(Path::new(name))?.is_some())
    }

    /// A free name in this folder.
    pub fn scratch(&self) -> Result<&'static Path> {
        self.tree.remove_all(Path::new(SCRATCH))?;
        Ok(Path::new(SCRATCH))
    }

    fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.tree.read(Path::new(name))?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        if !self.has(name)? {
            return Ok(None);
        }
        postcard::from_bytes(&self.bytes(name)?)
            .map(Some)
            .with_context(|| {
                format!(
                    "{} is damaged: copy what you need from {UPPER}, then discard the draft",
                    self.path.join(name).display()
                )
            })
    }

    /// Replaces a record in one step.
    pub fn save(&self, name: &str, record: &impl Serialize) -> Result<()> {
        self.replace(name, record, |_| Ok(()))
    }

    /// As `save`, for a record that must reach the disk before the work that it describes.
    pub fn save_flushed(&self, name: &str, record: &impl Serialize) -> Result<()> {
        self.replace(name, record, File::sync_data)?;
        // The new name is part of the folder.
        let flushed = self.lock.sync_all();
        flushed.with_context(|| format!("cannot write to {}", self.path.display()))
    }

    fn replace(
        &self,
        name: &str,
        record: &impl Serialize,
        finish: fn(&File) -> io::Result<()>,
    ) -> Result<()> {
        let scratch = self.scratch()?;
        let mut file = self.tree.create(scratch)?;
        let written = file
            .write_all(&postcard::to_stdvec(record)?)
            .and_then(|()| finish(&file));
        written.with_context(|| format!("cannot write to {}", self.path.display()))?;
        self.tree
            .rename_with(scratch, &self.tree, Path::new(name), RenameFlags::empty())
    }

    fn clear(&self) -> Result<()> {
        let own = [SETTINGS, SCRATCH, UPPER, WORK]
            .iter()
            .chain(&baseline::FILES)
            .chain(&journal::FILES);
        own.into_iter()
            .try_for_each(|name| self.tree.remove_all(Path::new(name)))
    }

    /// Removes the draft. False if the folder stays, because someone keeps other things in it.
    pub fn remove(&self) -> Result<bool> {
        self.clear()?;
        self.tree.remove(Path::new(FORMAT))?;
        match fs::remove_dir(&self.path) {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::DirectoryNotEmpty | ErrorKind::ResourceBusy
                ) =>
            {
                Ok(false)
            }
            result => result
                .map(|()| true)
                .with_context(|| format!("cannot remove {}", self.path.display())),
        }
    }
}

impl Drop for Folder {
    /// A dying child may still hold a copy of the descriptor, so closing it is not enough.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}
