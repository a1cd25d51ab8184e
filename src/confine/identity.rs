//! Becoming the sandbox's user, with no capability.

use crate::plan::Ids;
use crate::sys::credentials;
use anyhow::{Context, Result, ensure};
use caps::{CapSet, Capability};

/// For a root caller, whose own ids have no mapping in the namespace.
pub fn become_unused_user(inner: Ids) -> Result<()> {
    credentials::clear_groups()
        .and_then(|()| credentials::set_ids(inner.uid, inner.gid))
        .context("cannot switch to the sandbox's user")
}

pub fn drop_privileges() -> Result<()> {
    // Without namespaces a plain caller cannot shrink the bounding set. It is then inert, since
    // `no_new_privs` keeps exec from granting anything.
    let can_bound = caps::has_cap(None, CapSet::Effective, Capability::CAP_SETPCAP)?;
    if can_bound {
        credentials::empty_bounding_set().context("cannot empty the capability bounding set")?;
    }
    // The kernel empties the effective set with the permitted one, and the ambient set with either.
    for set in [CapSet::Inheritable, CapSet::Permitted] {
        caps::clear(None, set)?;
    }
    nix::sys::prctl::set_no_new_privs().context("cannot set no_new_privs")?;

    let mut left = !credentials::bounding_set_is_empty() && can_bound;
    for set in [CapSet::Inheritable, CapSet::Permitted, CapSet::Effective] {
        left |= !caps::read(None, set)?.is_empty();
    }
    ensure!(!left, "a capability survived being dropped");
    Ok(())
}
