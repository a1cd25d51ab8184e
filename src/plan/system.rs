//! The installed system that programs need: the host's, or an unpacked tree's.

use super::grants::{Access, Origin, View};
use super::paths::{self, Link};
use anyhow::{Context, Result, ensure};
use std::path::Path;

const PROGRAMS: [&str; 9] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/gnu/store",
];
/// What the loader, Debian's alternatives and local time need.
const MINIMAL_SETTINGS: [&str; 3] = ["/etc/ld.so.cache", "/etc/alternatives", "/etc/localtime"];
/// What TLS clients and resolvers need besides.
const NETWORK_SETTINGS: [&str; 7] = [
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust",
    "/etc/ca-certificates",
    "/etc/services",
    "/etc/protocols",
];
/// Top-level folders of an image that the sandbox provides itself, or that hold people's files.
const NOT_FROM_IMAGE: [&str; 7] = ["dev", "proc", "sys", "tmp", "run", "home", "root"];

pub fn add(
    view: &mut View,
    rootfs: Option<&Path>,
    full: bool,
    host_network: bool,
    any_network: bool,
) -> Result<()> {
    if let Some(rootfs) = rootfs {
        return add_tree(view, rootfs, full)
            .with_context(|| format!("cannot use filesystem.rootfs {}", rootfs.display()));
    }
    let settings: &[&str] = match full {
        // Runtimes size their thread pools from the second.
        true => &["/etc", "/sys/devices/system/cpu"],
        false => &MINIMAL_SETTINGS,
    };
    let for_network = NETWORK_SETTINGS.iter().filter(|_| any_network && !full);
    // Often a link into /run, which is otherwise left out.
    let resolver = host_network.then_some(&"/etc/resolv.conf");
    // Device libraries find their hardware there.
    let hardware = view
        .grants
        .values()
        .any(|grant| grant.access == Access::Device)
        .then_some(&"/sys");
    for path in PROGRAMS
        .iter()
        .chain(settings)
        .chain(for_network)
        .chain(resolver)
        .chain(hardware)
    {
        match paths::resolve(Path::new(path)) {
            Ok(found) => view.add(found, Access::Read, Origin::System),
            Err(error)
                if paths::is_absent(&error) || error.raw_os_error() == Some(libc::EACCES) => {}
            Err(error) => return Err(error).with_context(|| format!("cannot look at {path}")),
        }
    }
    Ok(())
}

fn add_tree(view: &mut View, rootfs: &Path, full: bool) -> Result<()> {
    ensure!(
        ["bin", "usr"]
            .iter()
            .any(|name| rootfs.join(name).symlink_metadata().is_ok()),
        "it has neither bin nor usr; name the top of an unpacked image"
    );
    ensure!(
        !view.is_writable(rootfs),
        "the command could change it; move it out of the writable folders"
    );
    add_entries(view, rootfs, Path::new("/"), full)
}

/// Grants each entry of an image's folder. One that must hold a grant's mount point is entered instead.
fn add_entries(view: &mut View, folder: &Path, inside: &Path, full: bool) -> Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        let (at, kind) = (inside.join(entry.file_name()), entry.file_type()?);
        let left_out = NOT_FROM_IMAGE
            .iter()
            .any(|name| at.strip_prefix("/") == Ok(Path::new(name)));
        let minimal = MINIMAL_SETTINGS.iter().any(|path| at == Path::new(path));
        if left_out
            || view.grants.contains_key(&at)
            || (!full && inside == Path::new("/etc") && !minimal)
        {
            continue;
        }
        // An image's /etc is entered so that accounts can be added where it has none.
        if kind.is_dir() && (view.has_grant_in(&at) || at == Path::new("/etc")) {
            add_entries(view, &entry.path(), &at, full)?;
        } else if kind.is_symlink() {
            view.links.insert(Link {
                at,
                target: entry.path().read_link()?,
            });
        } else if (kind.is_dir() || kind.is_file()) && !view.has_grant_in(&at) {
            view.add_at(
                at,
                paths::resolve(&entry.path())?,
                Access::Read,
                Origin::System,
            );
        }
    }
    Ok(())
}
