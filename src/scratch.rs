//! The sandbox's home and /tmp, where they are folders on the host's disk.
#![forbid(unsafe_code)]

use crate::owner::Owner;
use crate::plan::Plan;
use crate::plan::paths::{open_place, through_proc};
use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::AT_FDCWD;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// An empty file whose name marks a state folder and gives its format's version.
const STATE_MARK: &str = "agent-exec-state-v1";

/// Creates or checks the folder of `--state`.
pub fn prepare_state(state: &Path, plan: &Plan) -> Result<()> {
    let prepare = || -> Result<()> {
        if !state.join(STATE_MARK).exists() {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(state)?;
            // The mark comes first, so a concurrent first run sees either nothing or the mark.
            let names: Vec<_> = state
                .read_dir()?
                .flatten()
                .map(|entry| entry.file_name())
                .collect();
            if !names.is_empty() && !state.join(STATE_MARK).exists() {
                match names
                    .iter()
                    .any(|name| name.to_string_lossy().starts_with("agent-exec-state-"))
                {
                    true => bail!("a newer agent-exec made it; upgrade, or choose another folder"),
                    false => bail!("it holds other files; choose a new or empty folder"),
                }
            }
            fs::write(state.join(STATE_MARK), "")?;
        }
        ensure!(
            plan.caller.is_root() || state.metadata()?.uid() == plan.caller.ids.uid,
            "it belongs to another user; choose a folder of your own"
        );
        for name in ["home", "tmp"] {
            let folder = state.join(name);
            make_private(&folder)?;
            let found = folder.symlink_metadata()?;
            ensure!(found.is_dir(), "its `{name}` is not a folder; remove that");
            // A command can change the mode of its own home.
            if found.mode() & 0o7777 != 0o700 {
                fs::set_permissions(folder, Permissions::from_mode(0o700))?;
            }
        }
        Ok(())
    };
    prepare().with_context(|| format!("cannot use the state folder {}", state.display()))
}

/// Removes a state folder that no run is using, or an empty folder that was to become one.
pub fn remove_state(state: &Path) -> Result<()> {
    let is_state = state.join(STATE_MARK).exists();
    let removed = if is_state {
        remove_tree(state)
    } else {
        fs::remove_dir(state)
    };
    removed.with_context(|| format!("cannot remove the state folder {}", state.display()))
}

fn make_private(folder: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(folder) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}

/// Without namespaces, these folders stand in for the private mounts.
#[derive(Clone, Debug)]
pub struct StandIns {
    /// This run's own folder, which also holds its POSIX shared memory.
    pub run: PathBuf,
    pub home: PathBuf,
    pub tmp: PathBuf,
}

impl StandIns {
    pub fn create(plan: &Plan) -> Result<Self> {
        let candidates = [
            std::env::temp_dir(),
            "/tmp".into(),
            "/var/tmp".into(),
            "/dev/shm".into(),
        ];
        // Inside a grant, other runs could read it.
        let bases = candidates
            .into_iter()
            .filter_map(|base| base.canonicalize().ok());
        let mut failure = anyhow::anyhow!("every temporary folder is inside a grant");
        for base in bases.filter(|base| {
            base.ancestors()
                .all(|folder| !plan.view.grants.contains_key(folder))
        }) {
            match Self::create_in(
                &base.join(format!("agent-exec-{}", plan.caller.ids.uid)),
                plan,
            ) {
                Ok(created) => return Ok(created),
                Err(error) => failure = error,
            }
        }
        Err(failure.context(
            "cannot make the private home and temporary folders; point TMPDIR at a writable folder",
        ))
    }

    fn create_in(runs: &Path, plan: &Plan) -> Result<Self> {
        let owner = Owner::this()?;
        let run = runs.join(owner.name());
        // The last run to end removes the shared folder, perhaps just as this one needs it.
        for attempt in (0..16).rev() {
            let created = make_private(runs).and_then(|()| {
                let found = runs.symlink_metadata()?;
                if !found.is_dir()
                    || found.uid() != plan.caller.ids.uid
                    || found.mode() & 0o077 != 0
                {
                    return Err(io::Error::other(format!(
                        "{} is not private to this user",
                        runs.display()
                    )));
                }
                owner
                    .leftovers_in(runs)
                    .for_each(|leftover| drop(remove_tree(&leftover)));
                DirBuilder::new().mode(0o700).create(&run)
            });
            match created {
                Err(error) if error.kind() == ErrorKind::NotFound && attempt > 0 => {}
                created => {
                    created?;
                    break;
                }
            }
        }
        let parent = plan.state.as_ref().unwrap_or(&run);
        let created = Self {
            home: parent.join("home"),
            tmp: parent.join("tmp"),
            run,
        };
        let settings = plan
            .git_identity
            .as_ref()
            .map(|text| fs::write(created.run.join("gitconfig"), text));
        let filled = make_private(&created.home)
            .and(make_private(&created.tmp))
            .and(settings.unwrap_or(Ok(())));
        filled.inspect_err(|_| created.remove())?;
        Ok(created)
    }

    /// What cannot be removed now is swept by a later run.
    pub fn remove(&self) {
        let _ = remove_tree(&self.run);
        let _ = self.run.parent().map(fs::remove_dir);
    }
}

/// Removes a tree that nothing writes to any more, whatever modes the command left on it.
fn remove_tree(top: &Path) -> io::Result<()> {
    fs::remove_dir_all(top).or_else(|_| {
        // Each folder is opened up and moved to the top, so that no path grows long.
        let mut pending = vec![top.to_owned()];
        let mut moved = 0;
        while let Some(folder) = pending.pop() {
            for entry in folder.read_dir()?.collect::<io::Result<Vec<_>>>()? {
                if entry.file_type()?.is_dir() {
                    fs::set_permissions(
                        through_proc(&open_place(AT_FDCWD, &entry.path())?),
                        Permissions::from_mode(0o700),
                    )?;
                    moved += 1;
                    let shallow = top.join(format!("{}-{moved}", std::process::id()));
                    fs::rename(entry.path(), &shallow)?;
                    pending.push(shallow);
                }
            }
        }
        fs::remove_dir_all(top)
    })
}
