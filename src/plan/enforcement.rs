//! The ways a host can enforce a plan, and whether each keeps every promise.

use super::Plan;
use super::grants::{Access, Origin};
use super::masks::{self, Masks};
use anyhow::{Result, bail, ensure};
use serde::Serialize;

/// The first Landlock that lets files move between folders (Linux 5.19).
const LEAST_LANDLOCK: i32 = 2;
const LANDLOCK_WITH_SIGNALS: i32 = 6;
const LANDLOCK_WITH_SOCKETS: i32 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    Namespaces,
    Landlock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    /// A plain caller stays the same user to the kernel.
    Caller,
    /// A root caller becomes a uid that no account has, and reaches its grants by id-mapped mounts.
    Unused,
    /// A root caller stays uid 0 with no capability, and root's own files are masked.
    PowerlessRoot,
}

/// The promises that can be waived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Promise {
    /// Hidden and protected paths hold inside granted folders
    ProtectedPaths,
    /// The command has none of root's access to ungranted files
    Identity,
}

#[derive(Clone)]
pub struct Enforcement {
    pub isolation: Isolation,
    pub identity: Identity,
    /// The Landlock ABI in use, or 0.
    pub landlock: i32,
    /// The plan's hidden paths that can be held, and this host's additions.
    pub hidden: Masks,
    /// The promises that are waived and not kept.
    pub broken: Vec<Promise>,
}

impl Enforcement {
    /// Fails where a promise that is not waived could not be kept.
    pub fn new(
        plan: &Plan,
        isolation: Isolation,
        identity: Identity,
        landlock: i32,
    ) -> Result<Self> {
        let mut enforcement = Self {
            isolation,
            identity,
            landlock: if landlock < LEAST_LANDLOCK {
                0
            } else {
                landlock
            },
            hidden: plan.guards.hidden.clone(),
            broken: Vec::new(),
        };
        match isolation {
            Isolation::Landlock => enforcement.check_landlock_alone(plan)?,
            Isolation::Namespaces if !enforcement.landlock_holds_sockets() => {
                masks::add_bound_sockets(&mut enforcement.hidden, &plan.view)?;
            }
            Isolation::Namespaces => {}
        }
        if identity == Identity::PowerlessRoot {
            if plan.waived.contains(&Promise::Identity) {
                enforcement.broken.push(Promise::Identity);
            } else {
                masks::add_root_only(
                    &mut enforcement.hidden,
                    &plan.view,
                    isolation == Isolation::Namespaces,
                )?;
            }
            check_root_can_reach(plan)?;
        }
        Ok(enforcement)
    }

    pub fn has_namespaces(&self) -> bool {
        self.isolation == Isolation::Namespaces
    }

    /// RLIMIT_NPROC counts each user namespace's processes apart, but never root's.
    pub fn kernel_counts_processes(&self) -> bool {
        self.has_namespaces() && self.identity != Identity::PowerlessRoot
    }

    pub fn landlock_holds_signals(&self) -> bool {
        self.landlock >= LANDLOCK_WITH_SIGNALS
    }

    pub fn landlock_holds_sockets(&self) -> bool {
        self.landlock >= LANDLOCK_WITH_SOCKETS
    }

    pub fn landlock_holds_truncation(&self) -> bool {
        self.landlock >= 3
    }

    fn check_landlock_alone(&mut self, plan: &Plan) -> Result<()> {
        const ENABLE: &str = "enable user namespaces (`agent-exec doctor` says how)";
        ensure!(
            self.landlock != 0,
            "this host has no usable Landlock, which takes Linux 5.19 or later with `landlock` among its security modules"
        );
        ensure!(
            plan.network.is_empty(),
            "Landlock alone cannot keep the `network` promise with an allow-list or a forwarded port; {ENABLE}"
        );
        ensure!(
            plan.draft.is_none(),
            "Landlock alone cannot mount a draft; {ENABLE}"
        );
        ensure!(
            plan.rootfs.is_none(),
            "Landlock alone cannot mount filesystem.rootfs; {ENABLE}"
        );

        // Landlock only adds rights down a tree. A file can be left out of a read-only folder by
        // granting its neighbours, but listing and writing are rights of the folder itself.
        let (guards, view) = (&plan.guards, &plan.view);
        let unheld = guards
            .hidden
            .iter()
            .filter(|(path, is_folder)| **is_folder || view.is_writable(path));
        let Some(example) = guards
            .protected
            .iter()
            .chain(unheld.map(|(path, _)| path))
            .next()
        else {
            return Ok(());
        };
        if !plan.waived.contains(&Promise::ProtectedPaths) {
            bail!(
                "Landlock alone cannot keep the `protected-paths` promise for {}, as it can neither guard a path inside a writable folder nor hide a folder's names; {ENABLE}, or pass --waive protected-paths",
                example.display()
            );
        }
        self.broken.push(Promise::ProtectedPaths);
        self.hidden.retain(|path, _| !view.is_writable(path));
        Ok(())
    }
}

/// Without capabilities, root is one more user: say so before a build fails half-way.
fn check_root_can_reach(plan: &Plan) -> Result<()> {
    use std::os::unix::fs::MetadataExt;
    let chosen = plan
        .view
        .grants
        .values()
        .filter(|grant| grant.origin >= Origin::Named);
    for grant in chosen.filter(|grant| grant.owner.uid != 0) {
        let needed = if grant.access == Access::Write {
            0o6
        } else {
            0o4
        };
        let shift = if grant.owner.gid == plan.caller.ids.gid {
            3
        } else {
            0
        };
        ensure!(
            grant.source.metadata()?.mode() >> shift & needed == needed,
            "{} belongs to uid {1}, and this host cannot map that to the sandbox's user; run agent-exec as uid {1}",
            grant.source.display(),
            grant.owner.uid
        );
    }
    Ok(())
}
