//! Profile + host → what to enforce, as plain data.
#![forbid(unsafe_code)]

mod caller;
mod enforcement;
mod environment;
mod git;
mod grants;
mod guards;
pub mod layout;
mod limits;
mod masks;
pub mod paths;
mod system;
mod toolchains;
mod workspace;

pub use caller::{Caller, Ids, UNUSED_HOST_ID};
pub use enforcement::{Enforcement, Identity, Isolation, Promise};
pub use grants::{Access, Grant, Origin, View};
pub use guards::Guards;
pub use limits::Limits;

use crate::network::Policy;
use crate::profile::{Profile, SystemView, Verdict, WorkspaceAccess};
use crate::rules::Lookup;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// What the caller asked for: the profile, with the options that are not profile keys.
#[derive(Default)]
pub struct Request {
    pub profile: Profile,
    /// Files that decide what the launcher does, such as the profile's own.
    pub trusted_files: Vec<PathBuf>,
    pub workspace: Option<PathBuf>,
    /// `--env`: a value, or `None` to copy the caller's.
    pub variables: Vec<(OsString, Option<OsString>)>,
    pub git_write: bool,
    pub state: Option<PathBuf>,
    pub draft: Option<PathBuf>,
    pub captures_output: bool,
    pub waived: Vec<Promise>,
}

pub struct Plan {
    pub caller: Caller,
    /// Where the workspace is on the host, whether or not it is granted.
    pub workspace: PathBuf,
    pub workspace_access: WorkspaceAccess,
    /// The private home's path inside namespaces.
    pub home: PathBuf,
    pub view: View,
    pub guards: Guards,
    pub rootfs: Option<PathBuf>,
    pub state: Option<PathBuf>,
    pub draft: Option<PathBuf>,
    pub audit: Option<PathBuf>,
    pub environment: BTreeMap<OsString, OsString>,
    /// The folders on PATH that the command cannot change.
    pub trusted_path: Vec<PathBuf>,
    /// The caller's name and address for commits, as a git configuration file.
    pub git_identity: Option<String>,
    pub network: Policy,
    pub host_network: bool,
    pub limits: Limits,
    /// Whether programs in writable folders may start.
    pub runs_own_programs: bool,
    /// Whether the command is the launcher itself, started as /proc/self/exe.
    pub runs_launcher: bool,
    pub waived: Vec<Promise>,
    /// Lines for stderr.
    pub remarks: Vec<String>,
    pub profile: Profile,
}

impl Plan {
    pub fn new(request: Request) -> Result<Self> {
        let caller = Caller::current();
        let profile = &request.profile;
        let mut remarks = Vec::new();
        let (workspace, workspace_access) = workspace::choose(&request, &caller, &mut remarks)?;
        let place = |path: &Path| paths::anchor(path, &workspace, caller.home.as_deref());
        let own = |path: &Option<PathBuf>| {
            let resolve = |path: &Path| paths::resolve_or_new(&place(path)?, &workspace);
            path.as_deref().map(resolve).transpose()
        };
        let (state, draft) = (own(&request.state)?, own(&request.draft)?);
        let (audit, rootfs) = (own(&profile.audit)?, own(&profile.filesystem.rootfs)?);

        let (network, host_network) = network_of(profile)?;

        let mut view = View::default();
        view.add_chosen(&workspace, workspace_access, &profile.filesystem, &place)?;
        // So that the workspace is also there under the name that it was given by.
        let named = request.workspace.iter().flat_map(|it| paths::resolve(it));
        view.links.extend(named.flat_map(|found| found.links));
        let mut guards = guards::Wanted::default();
        git::add(
            &mut view,
            &mut guards,
            &workspace,
            request.git_write,
            draft.is_some(),
        )?;

        let full = profile.filesystem.system == Some(SystemView::Full);
        let mut environment = environment::requested(&request, full && rootfs.is_none())?;
        let own_downloads = host_network || !network.is_empty();
        system::add(
            &mut view,
            rootfs.as_deref(),
            full,
            host_network,
            own_downloads,
        )?;
        if full && rootfs.is_none() {
            let site = toolchains::Site {
                caller: &caller,
                workspace: &workspace,
                state: state.as_deref(),
                own_downloads,
                user_data: toolchains::user_data(&caller),
            };
            site.add(&mut view, &mut guards, &mut environment);
        }
        for file in network.readable_files() {
            view.offer(&file, Origin::Toolchain);
        }
        for (name, value) in
            (git::environment(&view, &workspace).into_iter()).chain(network.environment())
        {
            environment.entry(name).or_insert(value);
        }

        let home = view.choose_home(&caller);
        view.settle(&home, caller.is_root() && draft.is_none());
        if let Some(draft) = &draft {
            check_draft(draft, &workspace, &view)?;
        }
        guards.own.extend(audit.clone().map(|file| (file, false)));
        guards
            .own
            .extend(state.clone().map(|folder| (folder, true)));
        if workspace_access == WorkspaceAccess::None && view.shows_only_as_system(&workspace) {
            guards.hide.push(workspace.clone());
        }
        guards.protect.extend(request.trusted_files.iter().cloned());
        guards.add_profile(&profile.filesystem, &place)?;
        let guards = guards.resolve(&view)?;

        let git_identity = request.git_write.then(|| git::identity(&caller)).flatten();
        environment::complete(&mut environment, &caller, &home);
        Ok(Self {
            trusted_path: environment::trusted_path(&environment, &view, &workspace),
            limits: Limits::new(&profile.limits, request.captures_output)?,
            runs_launcher: false,
            runs_own_programs: profile.commands.default != Some(Verdict::Deny)
                || workspace_access == WorkspaceAccess::Write
                    && crate::rules::allows_a_workspace_program(&profile.commands),
            caller,
            workspace,
            workspace_access,
            home,
            view,
            guards,
            rootfs,
            state,
            draft,
            audit,
            environment,
            git_identity,
            network,
            host_network,
            remarks,
            waived: request.waived,
            profile: request.profile,
        })
    }

    pub fn search_path(&self) -> Vec<PathBuf> {
        environment::search_path(&self.environment)
    }

    /// Where the command starts, given where its home is.
    pub fn working_directory<'a>(&'a self, home: &'a Path) -> &'a Path {
        match self.workspace_access {
            WorkspaceAccess::None => home,
            _ => &self.workspace,
        }
    }

    pub fn lookup(&self) -> Lookup {
        Lookup {
            path: self.search_path(),
            trusted_path: self.trusted_path.clone(),
            rootfs: self.rootfs.clone(),
            cwd: self.working_directory(&self.home).into(),
        }
    }
}

fn check_draft(draft: &Path, workspace: &Path, view: &View) -> Result<()> {
    ensure!(
        view.covering(draft).is_none() && !workspace.starts_with(draft),
        "the draft folder {} overlaps a folder that the command can reach; choose one outside the workspace and other grants",
        draft.display()
    );
    Ok(())
}

/// The allow-list, and whether the host's network is shared instead.
fn network_of(profile: &Profile) -> Result<(Policy, bool)> {
    let policy = Policy::new(&profile.network.allow, &profile.network.forward)?;
    let is_shared = profile.network.host == Some(true);
    ensure!(
        !is_shared || policy.is_empty(),
        "network.host = true shares the whole network, so `allow` and `forward` would restrict nothing; choose one"
    );
    Ok((policy, is_shared))
}
