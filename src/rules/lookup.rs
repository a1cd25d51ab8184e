//! Finds the files that rules name. It looks from outside the sandbox, where the command cannot
//! rearrange the folders.

use super::program::{Files, Program, Stamp};
use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Past this many names, reading each folder once is cheaper than probing it for every name.
const MOST_PROBED_NAMES: usize = 48;

#[derive(Clone, Debug, Default)]
pub struct Lookup {
    /// The sandbox's PATH. It may hold relative or workspace entries.
    pub path: Vec<PathBuf>,
    /// Its entries that the command cannot write and that are outside the workspace.
    pub trusted_path: Vec<PathBuf>,
    /// The host folder that is `/` for programs.
    pub rootfs: Option<PathBuf>,
    pub cwd: PathBuf,
}

impl Lookup {
    /// The file that a command's first word would start, and the path that leads to it.
    pub(super) fn search(&self, word: &OsStr) -> Option<(PathBuf, Program)> {
        let found = |path: PathBuf| {
            let program = self.program(&path).filter(|file| file.is_executable)?;
            Some((path, program))
        };
        if is_path(word) {
            return found(word.into());
        }
        self.path.iter().find_map(|folder| found(folder.join(word)))
    }

    fn names_in(&self, folder: &Path) -> Option<HashSet<OsString>> {
        let folder = match &self.rootfs {
            // An absolute link would lead out of the tree, so such a folder is probed instead.
            Some(root) => (root
                .join(folder.strip_prefix("/").ok()?)
                .canonicalize()
                .ok())
            .filter(|real| real.starts_with(root))?,
            None => folder.into(),
        };
        match folder.read_dir() {
            Ok(entries) => entries.map(|entry| Some(entry.ok()?.file_name())).collect(),
            Err(error) => (error.kind() == std::io::ErrorKind::NotFound).then(HashSet::new),
        }
    }
}

impl Files for Lookup {
    fn program(&self, path: &Path) -> Option<Program> {
        let path = self.cwd.join(path);
        let in_rootfs = |root: &PathBuf| Program::open_in(root, &path).ok();
        match &self.rootfs {
            Some(root) if !path.starts_with(&self.cwd) => in_rootfs(root),
            Some(root) => in_rootfs(root).or_else(|| Program::open(&path).ok()),
            None => Program::open(&path).ok(),
        }
    }
}

pub fn is_path(word: &OsStr) -> bool {
    word.as_bytes().contains(&b'/')
}

pub struct Installed {
    pub path: PathBuf,
    pub stamp: Stamp,
}

/// The trusted files of each name, looked up when first needed.
pub struct Catalog {
    pub lookup: Lookup,
    known: RefCell<HashMap<OsString, Rc<[Installed]>>>,
    listings: OnceCell<Vec<Option<HashSet<OsString>>>>,
}

impl Catalog {
    pub fn new(lookup: Lookup) -> Self {
        Self {
            lookup,
            known: RefCell::default(),
            listings: OnceCell::new(),
        }
    }

    /// Every file of that name on the trusted PATH, or the one at that path.
    pub fn installed(&self, program: &OsStr) -> Rc<[Installed]> {
        let mut known = self.known.borrow_mut();
        if let Some(files) = known.get(program) {
            return files.clone();
        }
        let examine = |path: PathBuf| {
            let stamp = self.lookup.program(&path)?.stamp;
            Some(Installed { path, stamp })
        };
        if self.is_local(program) {
            // The run may build or replace it.
            return examine(program.into()).into_iter().collect();
        }
        let files: Rc<[Installed]> = if is_path(program) {
            examine(program.into()).into_iter().collect()
        } else {
            let folders = &self.lookup.trusted_path;
            let list = || folders.iter().map(|f| self.lookup.names_in(f)).collect();
            let listings =
                (known.len() > MOST_PROBED_NAMES).then(|| self.listings.get_or_init(list));
            let may_hold = |index: usize| {
                let names = listings.and_then(|listings| listings[index].as_ref());
                names.is_none_or(|names| names.contains(program))
            };
            (0..folders.len())
                .filter(|index| may_hold(*index))
                .filter_map(|index| examine(folders[index].join(program)))
                .collect()
        };
        known.insert(program.into(), files.clone());
        files
    }

    fn is_local(&self, program: &OsStr) -> bool {
        is_path(program) && self.lookup.cwd.join(program).starts_with(&self.lookup.cwd)
    }

    /// Whether `file` is the very file that `program` names.
    pub fn is(&self, program: &OsStr, file: &Program) -> bool {
        // A draft shows the workspace's files under other identities, and holds new ones.
        let is_local = self.is_local(program);
        let is_it = |it: &Installed| {
            it.stamp.is_same_file(&file.stamp) || is_local && self.resembles(it, file)
        };
        is_local && file.real_path() == self.lookup.cwd.join(program)
            || self.installed(program).iter().any(is_it)
    }

    /// Whether `file` is `installed`, or a copy of it.
    pub fn resembles(&self, installed: &Installed, file: &Program) -> bool {
        installed.stamp.is_same_file(&file.stamp)
            || installed.stamp.is_same_size(&file.stamp)
                && (self.lookup.program(&installed.path))
                    .is_some_and(|original| original.has_same_bytes(file))
    }
}
