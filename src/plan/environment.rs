//! The command's environment, built from an allow-list.

use super::Request;
use super::caller::Caller;
use super::grants::{Access, Origin, View};
use crate::sys::glob::Glob;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

pub type Variables = BTreeMap<OsString, OsString>;

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What the profile and `--env` ask for, and PATH.
pub fn requested(request: &Request, callers_path: bool) -> Result<Variables> {
    let section = &request.profile.environment;
    let globs: Vec<_> = section
        .pass
        .iter()
        .map(|pattern| Glob::new(pattern.as_ref()))
        .collect();
    // A proxy's address may hold a password, and is out of reach inside: no glob brings it along.
    let is_withheld = |name: &OsStr| {
        let is_proxy = name
            .as_encoded_bytes()
            .to_ascii_lowercase()
            .ends_with(b"_proxy");
        is_proxy
            && request.profile.network.host != Some(true)
            && !section.pass.iter().any(|exact| name == exact.as_str())
    };
    let passed = |(name, _): &(OsString, OsString)| {
        globs.iter().any(|glob| glob.matches(name)) && !is_withheld(name)
    };
    let mut variables: Variables = std::env::vars_os().filter(passed).collect();
    variables.extend(
        section
            .set
            .iter()
            .map(|(name, value)| (name.into(), value.into())),
    );
    for (name, value) in &request.variables {
        variables.extend(
            value
                .clone()
                .or_else(|| std::env::var_os(name))
                .map(|value| (name.clone(), value)),
        );
    }
    for (name, value) in &variables {
        let name_bytes = name.as_encoded_bytes();
        ensure!(
            !name.is_empty()
                && !name_bytes.contains(&b'=')
                && !name_bytes.contains(&0)
                && !value.as_encoded_bytes().contains(&0),
            "cannot set the variable {name:?}: a name is not empty and has no `=`, and neither it nor its value has a NUL"
        );
    }
    variables.entry("PATH".into()).or_insert_with(|| {
        let path = std::env::var_os("PATH")
            .filter(|_| callers_path)
            .unwrap_or_default();
        let absolute = std::env::join_paths(std::env::split_paths(&path).filter_map(usable_inside));
        absolute
            .ok()
            .filter(|path| !path.is_empty())
            .unwrap_or(SYSTEM_PATH.into())
    });
    Ok(variables)
}

/// A relative entry would let a workspace file stand in for a tool, and one with `..` may lead
/// through a folder that is not there inside.
fn usable_inside(folder: PathBuf) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for part in folder.components() {
        match part {
            // Not resolved: the link before it could be the workspace's.
            std::path::Component::ParentDir => _ = plain.pop(),
            _ => plain.push(part),
        }
    }
    plain.is_absolute().then_some(plain)
}

pub fn complete(variables: &mut Variables, caller: &Caller, home: &Path) {
    variables.entry("HOME".into()).or_insert(home.into());
    for name in ["USER", "LOGNAME"] {
        variables
            .entry(name.into())
            .or_insert(caller.name.clone().into());
    }
}

pub fn search_path(variables: &Variables) -> Vec<PathBuf> {
    variables
        .get(OsStr::new("PATH"))
        .map(|path| std::env::split_paths(path).collect())
        .unwrap_or_default()
}

/// The entries of PATH that are visible inside, and that no command can have filled.
pub fn trusted_path(variables: &Variables, view: &View, workspace: &Path) -> Vec<PathBuf> {
    let is_fixed = |real: &Path| {
        view.covering(real)
            .is_some_and(|grant| grant.access == Access::Read && grant.origin != Origin::Workspace)
    };
    let is_system = |folder: &Path| {
        let usual = SYSTEM_PATH
            .split(':')
            .any(|usual| folder == Path::new(usual));
        let only_system = folder
            .ancestors()
            .filter_map(|above| view.grants.get(above))
            .all(|grant| grant.origin == Origin::System);
        usual && only_system && !workspace.starts_with(folder)
    };
    let mut folders = search_path(variables);
    folders.retain(|folder| {
        is_system(folder)
            || view
                .resolve_trusted(folder)
                .is_some_and(|found| is_fixed(&found.real))
    });
    folders
}
