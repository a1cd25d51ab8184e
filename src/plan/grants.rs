//! The host paths that the command can reach.

use super::caller::{Caller, Ids};
use super::paths::{self, Link, Resolved};
use crate::profile::{Filesystem, WorkspaceAccess};
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::FileType;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

const MOST_GRANTS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
    Device,
}

/// Why a path is granted, from the least to the most deliberate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    System,
    Toolchain,
    /// The repository of a linked worktree or a submodule.
    Repository,
    /// An option or a profile names it.
    Named,
    Workspace,
}

#[derive(Clone, Debug)]
pub struct Grant {
    /// The real path on the host. Inside it is the same, except for a rootfs.
    pub source: PathBuf,
    pub access: Access,
    pub origin: Origin,
    pub kind: FileType,
    pub owner: Ids,
}

#[derive(Default)]
pub struct View {
    /// By path inside, so parents come first.
    pub grants: BTreeMap<PathBuf, Grant>,
    /// Links that lead to grants, which must exist inside too.
    pub links: BTreeSet<Link>,
    /// Real paths that an option or a profile names, which lifts a rule on that very path.
    pub named: BTreeMap<PathBuf, Access>,
    /// The private home and /tmp, which cover what a wider grant would show there.
    private: Vec<PathBuf>,
}

impl View {
    /// Adds the workspace and the paths that options and profiles name.
    pub(super) fn add_chosen(
        &mut self,
        workspace: &Path,
        workspace_access: WorkspaceAccess,
        filesystem: &Filesystem,
        place: &dyn Fn(&Path) -> Result<PathBuf>,
    ) -> Result<()> {
        let mut chosen = Vec::new();
        let mut choose = |path: &Path, access, origin| -> Result<()> {
            ensure!(
                chosen.len() < MOST_GRANTS,
                "a run has at most {MOST_GRANTS} grants; grant their parent folders"
            );
            let found = paths::resolve(path).with_context(|| {
                format!(
                    "cannot grant {}; create it, or remove the grant",
                    path.display()
                )
            })?;
            chosen.push((found, access, origin));
            Ok(())
        };
        match workspace_access {
            WorkspaceAccess::Read => choose(workspace, Access::Read, Origin::Workspace)?,
            WorkspaceAccess::Write => choose(workspace, Access::Write, Origin::Workspace)?,
            WorkspaceAccess::None => {}
        }
        for (list, access) in [
            (&filesystem.read, Access::Read),
            (&filesystem.write, Access::Write),
        ] {
            for path in list {
                choose(&place(path)?, access, Origin::Named)?;
            }
        }
        for pattern in &filesystem.devices {
            for path in paths::expand(&place(pattern)?)? {
                choose(&path, Access::Device, Origin::Named)?;
            }
        }

        let writable = chosen
            .iter()
            .filter(|(_, access, _)| *access == Access::Write);
        let mut changeable: Vec<_> = writable.map(|(found, ..)| found.real.clone()).collect();
        if workspace_access != WorkspaceAccess::None {
            changeable.push(workspace.into());
        }
        for (found, access, origin) in chosen {
            changeable
                .iter()
                .try_for_each(|folder| found.refuse_escape_from(folder))?;
            check_grantable(&found, access)?;
            if origin == Origin::Named {
                let named = self.named.entry(found.real.clone()).or_insert(access);
                *named = access.max(*named);
            }
            self.add(found, access, origin);
        }
        Ok(())
    }

    pub(super) fn add(&mut self, found: Resolved, access: Access, origin: Origin) {
        self.add_at(found.real.clone(), found, access, origin);
    }

    pub(super) fn add_at(
        &mut self,
        inside: PathBuf,
        found: Resolved,
        access: Access,
        origin: Origin,
    ) {
        self.links.extend(found.links);
        let grant = self.grants.entry(inside).or_insert(Grant {
            source: found.real,
            access,
            origin,
            kind: found.metadata.file_type(),
            owner: Ids::of(&found.metadata),
        });
        grant.access = grant.access.max(access);
        grant.origin = grant.origin.max(origin);
    }

    /// Grants reading of a path that nobody named, if it exists and no command could have chosen it.
    pub(super) fn offer(&mut self, path: &Path, origin: Origin) -> bool {
        let found = self.resolve_trusted(path);
        found
            .map(|found| self.add(found, Access::Read, origin))
            .is_some()
    }

    /// Resolves a path that neither lies in nor passes through a folder that commands can fill.
    pub(super) fn resolve_trusted(&self, path: &Path) -> Option<Resolved> {
        let found = paths::resolve(path).ok().filter(|_| path.is_absolute())?;
        let is_changeable = self.is_changeable(&found.real)
            || found.links.iter().any(|link| self.is_changeable(&link.at));
        (!is_changeable).then_some(found)
    }

    pub(super) fn is_changeable(&self, path: &Path) -> bool {
        let mut above = path
            .ancestors()
            .filter_map(|folder| self.grants.get(folder));
        above.any(|grant| grant.access == Access::Write || grant.origin == Origin::Workspace)
    }

    /// The grant through which a path is seen inside, with that grant's own path.
    pub fn locate<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Grant)> {
        for folder in path.ancestors() {
            if let Some(grant) = self.grants.get(folder) {
                return Some((folder, grant));
            }
            if self.private.iter().any(|private| private == folder) {
                break;
            }
        }
        None
    }

    pub fn covering(&self, path: &Path) -> Option<&Grant> {
        self.locate(path).map(|(_, grant)| grant)
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.covering(path)
            .is_some_and(|grant| grant.access == Access::Write)
    }

    /// Whether any grant is at or beneath `folder`.
    pub fn has_grant_in(&self, folder: &Path) -> bool {
        let next = self.grants.range(folder.to_owned()..).next();
        next.is_some_and(|(path, _)| path.starts_with(folder))
    }

    /// Whether a folder is visible just because it lies in the installed system, as /usr/src/app does.
    pub(super) fn shows_only_as_system(&self, folder: &Path) -> bool {
        let origin = self.covering(folder).map(|grant| grant.origin);
        origin == Some(Origin::System) && !self.has_grant_in(folder)
    }

    /// The caller's home path, unless a private folder cannot stand there.
    pub(super) fn choose_home(&mut self, caller: &Caller) -> PathBuf {
        let usable = |view: &Self, home: &Path| {
            let kernel = ["/proc", "/dev", "/sys"]
                .iter()
                .any(|folder| home.starts_with(folder));
            let mut installed = view
                .grants
                .iter()
                .filter(|(_, grant)| grant.origin == Origin::System);
            !kernel && !installed.any(|(path, _)| path.starts_with(home) || home.starts_with(path))
        };
        match caller.home.as_deref().map(paths::resolve) {
            Some(Ok(home)) if home.metadata.is_dir() && usable(self, &home.real) => {
                self.links.extend(home.links);
                home.real
            }
            _ if self.covering(Path::new("/home")).is_some() => "/tmp".into(),
            _ => "/home/agent".into(),
        }
    }

    /// Drops the grants and links that a wider grant already provides. With `by_owner`, a named
    /// path is reached as its own owner, which a wider grant of another's does not provide.
    pub(super) fn settle(&mut self, home: &Path, by_owner: bool) {
        self.private = vec![home.into(), "/tmp".into(), "/dev".into()];
        for (path, grant) in std::mem::take(&mut self.grants) {
            let provided = self.covering(&path).is_some_and(|wider| {
                // A root caller's access to a named path is wider than to the system around it.
                let same_access =
                    wider.origin >= Origin::Repository || grant.origin < Origin::Repository;
                wider.access >= grant.access
                    && same_access
                    && !(by_owner && grant.origin == Origin::Named && grant.owner != wider.owner)
                    && grant.origin != Origin::Workspace
                    && !grant.kind.is_socket()
            });
            if !provided {
                self.grants.insert(path, grant);
            }
        }
        let links = std::mem::take(&mut self.links).into_iter();
        let needed = |link: &Link| {
            self.covering(&link.at).is_none()
                && !self.has_grant_in(&link.at)
                && !home.starts_with(&link.at)
        };
        self.links = links.filter(needed).collect();
    }
}

fn check_grantable(found: &Resolved, access: Access) -> Result<()> {
    let path = found.real.display();
    let kind = found.metadata.file_type();
    ensure!(
        found.real != Path::new("/"),
        "cannot grant all of /; name the folders that the command needs"
    );
    ensure!(
        !found.real.starts_with("/proc")
            || (found.real == Path::new("/proc") && access == Access::Read),
        "cannot grant {path}: the command has a /proc of its own; remove the grant"
    );
    ensure!(
        found.real != Path::new("/dev"),
        "cannot grant all of /dev; name each device with --device"
    );
    let is_device = kind.is_char_device() || kind.is_block_device();
    if access == Access::Device {
        ensure!(
            is_device || (kind.is_dir() && found.real.starts_with("/dev")),
            "{path} is not a device; grant it with --read or --write"
        );
    } else {
        ensure!(
            !is_device,
            "{path} is a device; grant it with --device or filesystem.devices"
        );
    }
    Ok(())
}
