//! Why this host refuses namespaces, and the narrowest fix.

use crate::confine::{Refusal, Step};
use caps::Capability;

pub struct Diagnosis {
    pub cause: &'static str,
    pub fix: &'static str,
}

const CONTAINER_FIX: &str = "start the container with --security-opt seccomp=scripts/docker-seccomp.json --security-opt apparmor=unconfined --security-opt systempaths=unconfined";
const APPARMOR_CAUSE: &str =
    "AppArmor takes the capabilities away inside user namespaces, as it does on Ubuntu 24.04";

/// What the kernel says of the launcher's surroundings.
#[derive(Default)]
struct Host {
    is_filtered: bool,
    /// The AppArmor profile that confines the launcher, or "".
    profile: String,
    apparmor_restricts: bool,
    clone_is_off: bool,
    /// Since Linux 5.12, mapping uid 0 takes CAP_SETFCAP.
    root_cannot_map_itself: bool,
}

impl Host {
    fn this() -> Self {
        let read = |file| std::fs::read_to_string(file).unwrap_or_default();
        let label = read("/proc/self/attr/apparmor/current");
        Self {
            is_filtered: read("/proc/self/status").contains("Seccomp:\t2"),
            profile: label.strip_suffix(" (enforce)\n").unwrap_or("").into(),
            apparmor_restricts: read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
                == "1\n"
                && label == "unconfined\n",
            clone_is_off: read("/proc/sys/kernel/unprivileged_userns_clone") == "0\n",
            root_cannot_map_itself: nix::unistd::geteuid().is_root()
                && !holds(Capability::CAP_SETFCAP),
        }
    }

    fn diagnose(&self, Refusal { step, errno }: Refusal) -> Diagnosis {
        // A filter answers EPERM or ENOSYS, and a security module EACCES.
        let is_filtered_out = step == Step::Create && self.is_filtered && errno != libc::EACCES;
        let is_in_container = ["docker", "container", "crio"]
            .iter()
            .any(|runtime| self.profile.contains(runtime));
        let (cause, fix) = match (step, errno) {
            (Step::IdMappedMount, _) => (
                "a granted folder's file system, such as overlayfs or NFS, has no id-mapped mounts",
                "move it to ext4, XFS or Btrfs, or run as a plain user",
            ),
            (Step::Create | Step::Loopback, libc::ENOSPC) => (
                "the host's limit on namespaces is zero or used up",
                "raise the sysctl user.max_user_namespaces, or the other user.max_*_namespaces",
            ),
            (Step::Create | Step::Loopback, libc::EINVAL) => (
                "this kernel lacks a kind of namespace",
                "use a kernel built with CONFIG_USER_NS and the other namespaces",
            ),
            (Step::Mount, libc::EINVAL) => (
                "the root file system is the initramfs, which no process can move out of",
                "boot into a mounted root, as switch_root does",
            ),
            (Step::Create, libc::EPERM) if self.clone_is_off => (
                "the sysctl kernel.unprivileged_userns_clone is 0",
                "set it to 1",
            ),
            _ if is_filtered_out => (
                "a seccomp filter, such as a container's, refuses them",
                CONTAINER_FIX,
            ),
            (Step::MapIds, _) if self.root_cannot_map_itself => (
                "root without CAP_SETFCAP may not appear in a user namespace",
                "run as a plain user",
            ),
            (Step::Proc, libc::EPERM) => (
                "parts of /proc are covered, as they are in a container",
                "start the container with --security-opt systempaths=unconfined, or the pod with procMount: Unmasked",
            ),
            _ if is_in_container => (
                "the container's AppArmor profile refuses mounts",
                "start the container with --security-opt apparmor=unconfined, or the pod with an appArmorProfile of type Unconfined",
            ),
            _ if self.apparmor_restricts && self.is_filtered => (
                APPARMOR_CAUSE,
                "run scripts/install-apparmor on the host, and start a container with --security-opt apparmor=agent-exec",
            ),
            _ if self.apparmor_restricts || self.profile == "unprivileged_userns" => (
                APPARMOR_CAUSE,
                "allow this one binary with: sudo scripts/install-apparmor \"$(command -v agent-exec)\"",
            ),
            _ if !self.profile.is_empty() => (
                "the AppArmor profile that the launcher runs under refuses this step",
                "add the rules `userns, capability, mount, umount, pivot_root,` to that profile, or start the launcher outside it",
            ),
            _ if self.is_filtered => (
                "a seccomp filter or a security module, such as a container's, refuses this step",
                CONTAINER_FIX,
            ),
            _ => (
                "a security module or a chroot refuses this step",
                "look for the denial in the kernel's log, or run outside the chroot",
            ),
        };
        Diagnosis { cause, fix }
    }
}

fn holds(capability: Capability) -> bool {
    caps::has_cap(None, caps::CapSet::Effective, capability).unwrap_or(false)
}

pub fn diagnose(refusal: Refusal) -> Diagnosis {
    Host::this().diagnose(refusal)
}

/// Why a root caller got namespaces, but not a uid that no account has.
pub fn why_root_stays(refusal: Refusal) -> &'static str {
    let ids = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    if !holds(Capability::CAP_SYS_ADMIN) {
        "root lacks CAP_SYS_ADMIN here, as it does in a container"
    } else if !ids.contains(&u32::MAX.to_string()) {
        "this is only the root of a user namespace, as in a rootless container"
    } else {
        diagnose(refusal).cause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INSIDE: [Step; 3] = [Step::MapIds, Step::Loopback, Step::Mount];

    #[track_caller]
    fn assert_fix(host: &Host, step: Step, errno: i32, expected: &str) {
        let fix = host.diagnose(Refusal { step, errno }).fix;
        assert!(fix.contains(expected), "{step:?}: {fix}");
    }

    #[test]
    fn ubuntu_is_told_to_install_the_profile() {
        let mut host = Host {
            apparmor_restricts: true,
            ..Host::default()
        };
        for step in INSIDE {
            assert_fix(&host, step, libc::EPERM, "sudo scripts/install-apparmor");
        }
        assert_fix(&host, Step::Create, libc::EACCES, "sudo scripts/install");
        // A container with no profile of its own meets the same restriction.
        host.is_filtered = true;
        assert_fix(&host, Step::Create, libc::EPERM, "docker-seccomp.json");
        assert_fix(&host, Step::Mount, libc::EPERM, "apparmor=agent-exec");
    }

    #[test]
    fn a_container_is_told_of_each_obstacle() {
        let host = Host {
            is_filtered: true,
            profile: "docker-default".into(),
            ..Host::default()
        };
        assert_fix(&host, Step::Create, libc::EPERM, "docker-seccomp.json");
        assert_fix(&host, Step::Mount, libc::EACCES, "appArmorProfile");
        assert_fix(&host, Step::Proc, libc::EPERM, "procMount");
    }

    #[test]
    fn apparmor_is_not_blamed_where_it_restricts_nothing() {
        for step in INSIDE {
            assert_fix(&Host::default(), step, libc::EPERM, "kernel's log");
        }
    }
}
