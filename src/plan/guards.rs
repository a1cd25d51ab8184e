//! Hidden and protected paths inside granted folders.

use super::grants::{Access, Origin, View};
use super::paths;
use crate::profile::Filesystem;
use crate::sys::glob::{Glob, is_glob};
use anyhow::{Context, Result, bail, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Absolute paths, as rules give them: they may be links, or not exist.
#[derive(Default)]
pub struct Wanted {
    pub hide: Vec<PathBuf>,
    pub protect: Vec<PathBuf>,
    /// The one entry of `protect` that `--git-write` lifts.
    pub unprotect: Option<PathBuf>,
    /// Real paths that stay writable inside a protected folder.
    pub open: Vec<PathBuf>,
    /// The launcher's own real paths, each with whether it is a folder. They will exist by the time
    /// the sandbox is built, and nothing lifts their hiding.
    pub own: Vec<(PathBuf, bool)>,
}

/// Real paths that exist.
#[derive(Default)]
pub struct Guards {
    /// Each with whether it is a folder.
    pub hidden: BTreeMap<PathBuf, bool>,
    pub protected: BTreeSet<PathBuf>,
    /// Writable, but held in place: renaming one would carry a guarded path out from under its rule.
    pub pinned: BTreeSet<PathBuf>,
    /// Protected paths that do not exist, which no mount can hold. The launcher reports their creation.
    pub absent: BTreeSet<PathBuf>,
}

impl Wanted {
    pub fn add_profile(
        &mut self,
        filesystem: &Filesystem,
        place: &dyn Fn(&Path) -> Result<PathBuf>,
    ) -> Result<()> {
        let hidden = matching(&filesystem.hide, place)?;
        // Some people call their virtualenv `.env`.
        let is_virtualenv =
            |path: &PathBuf| path.ends_with(".env") && path.join("pyvenv.cfg").exists();
        self.hide
            .extend(hidden.into_iter().filter(|path| !is_virtualenv(path)));
        self.protect.extend(matching(&filesystem.protect, place)?);
        Ok(())
    }

    pub fn resolve(mut self, view: &View) -> Result<Guards> {
        let mut guards = Guards::default();
        for path in &self.hide {
            let Some((real, is_folder)) = guards.follow(path, view)? else {
                continue;
            };
            if view.named.contains_key(&real) {
                if view.named[&real] == Access::Read {
                    self.protect.push(real);
                }
            } else if let Some(grant) = view.covering(&real) {
                // A command may have planted a link, to hide what every later run needs.
                let is_installed =
                    grant.origin <= Origin::Toolchain && (is_folder || !real.starts_with("/etc"));
                if path.is_symlink()
                    && view.is_changeable(path)
                    && (is_installed || view.has_grant_in(&real))
                {
                    continue;
                }
                ensure!(
                    !view.has_grant_in(&real),
                    "{0} is hidden, yet holds a granted path; lift the rule with --read {0}, or move one of them",
                    real.display()
                );
                guards.hidden.insert(real, is_folder);
            }
        }
        for (path, is_folder) in std::mem::take(&mut self.own) {
            ensure!(
                !view.has_grant_in(&path)
                    && !view.named.keys().any(|named| named.starts_with(&path)),
                "{} is the launcher's own, and cannot be or hold a granted path; choose another place for it",
                path.display()
            );
            if view.covering(&path).is_some() {
                guards.hidden.insert(path, is_folder);
            }
        }
        if view
            .grants
            .values()
            .any(|grant| grant.access == Access::Write)
        {
            self.protect.extend(own_installation());
            guards.add_protected(self, view)?;
        }
        guards.drop_covered();
        guards.pin_parents(view);
        Ok(guards)
    }
}

impl Guards {
    /// The protected paths that have come to exist since.
    pub fn created(&self) -> impl Iterator<Item = &PathBuf> {
        // A link that led nowhere was there all along, and counts only once it leads somewhere.
        let exists = |path: &&PathBuf| {
            if self.protected.contains(*path) {
                path.exists()
            } else {
                path.symlink_metadata().is_ok()
            }
        };
        self.absent.iter().filter(exists)
    }

    fn add_protected(&mut self, wanted: Wanted, view: &View) -> Result<()> {
        let lifted = |path: &Path| view.named.get(path) == Some(&Access::Write);
        for path in wanted
            .protect
            .into_iter()
            .filter(|path| Some(path) != wanted.unprotect.as_ref())
        {
            match self.follow(&path, view)? {
                Some((real, _)) if view.is_writable(&real) && !lifted(&real) => {
                    self.protected.insert(real);
                }
                None if view.is_writable(&path) => _ = self.absent.insert(path),
                _ => {}
            }
        }
        // A read-only workspace inside a writable folder is a protected path too.
        for (path, grant) in &view.grants {
            if grant.origin == Origin::Workspace
                && grant.access == Access::Read
                && path.parent().is_some_and(|parent| view.is_writable(parent))
            {
                self.protected.insert(path.clone());
            }
        }
        let named = view.named.keys().filter(|path| lifted(path)).cloned();
        let reopened: Vec<_> = named
            .chain(wanted.open)
            .filter(|path| self.is_protected(path))
            .collect();
        self.pinned.extend(reopened);
        Ok(())
    }

    /// Resolves a guarded path, and protects the links on the way from being pointed elsewhere.
    fn follow(&mut self, path: &Path, view: &View) -> Result<Option<(PathBuf, bool)>> {
        let mut links = Vec::new();
        let found = match paths::follow(path, &mut links) {
            Ok((real, metadata)) => Some((real, metadata.is_dir())),
            Err(error) if paths::is_absent(&error) => None,
            // Out of the command's reach as well, unless it could change the mode of what is in the way.
            Err(error) if error.raw_os_error() == Some(libc::EACCES) && !view.is_writable(path) => {
                None
            }
            Err(error) => {
                return Err(error).with_context(|| {
                    format!("cannot look at the guarded path {}", path.display())
                });
            }
        };
        let links = links.into_iter().map(|link| link.at);
        self.protected
            .extend(links.filter(|link| view.is_writable(link)));
        Ok(found)
    }

    fn is_protected(&self, path: &Path) -> bool {
        path.ancestors()
            .any(|folder| self.protected.contains(folder))
    }

    /// Nothing beneath a hidden folder needs a rule of its own.
    fn drop_covered(&mut self) {
        let hidden = self.hidden.clone();
        let beneath = |path: &Path| {
            path.ancestors()
                .skip(1)
                .any(|folder| hidden.contains_key(folder))
        };
        self.hidden.retain(|path, _| !beneath(path));
        self.protected
            .retain(|path| !beneath(path) && !hidden.contains_key(path));
        self.pinned.retain(|path| !beneath(path));
    }

    fn pin_parents(&mut self, view: &View) {
        let mut parents = Vec::new();
        for path in self.hidden.keys().chain(&self.protected) {
            let movable = |folder: &&Path| {
                view.is_writable(folder)
                    && !view.grants.contains_key(*folder)
                    && !self.is_protected(folder)
            };
            parents.extend(path.ancestors().skip(1).filter(movable).map(PathBuf::from));
        }
        self.pinned.extend(parents);
    }
}

/// Applies a list in order: an entry adds the paths it matches, and one after `!` takes them out.
fn matching(
    patterns: &[PathBuf],
    place: &dyn Fn(&Path) -> Result<PathBuf>,
) -> Result<Vec<PathBuf>> {
    let mut found: Vec<PathBuf> = Vec::new();
    for pattern in patterns {
        let exempt = pattern
            .to_str()
            .and_then(|text| text.strip_prefix('!'))
            .map(Path::new);
        let written = exempt.unwrap_or(pattern);
        let placed = place(written)?;
        let folder = written
            .parent()
            .filter(|folder| is_glob(folder.as_os_str()));
        if folder.is_some() && !placed.parent().is_some_and(Path::exists) {
            bail!(
                "the pattern {} has a glob before its last part, which would need a walk of the workspace; name each folder",
                pattern.display()
            );
        }
        if exempt.is_some() {
            let glob = Glob::new(placed.file_name().unwrap_or_default());
            found.retain(|path| {
                path.parent() != placed.parent()
                    || !glob.matches(path.file_name().unwrap_or_default())
            });
        } else {
            found.extend(
                paths::expand(&placed)
                    .with_context(|| format!("cannot look for {}", placed.display()))?,
            );
        }
    }
    Ok(found)
}

/// The launcher's binary, and the virtualenv around it whose Python calls it.
fn own_installation() -> Vec<PathBuf> {
    let Ok(binary) = std::env::current_exe() else {
        return Vec::new();
    };
    let prefix = binary
        .ancestors()
        .nth(2)
        .filter(|prefix| prefix.join("pyvenv.cfg").exists());
    prefix
        .map(PathBuf::from)
        .into_iter()
        .chain([binary.clone()])
        .collect()
}
