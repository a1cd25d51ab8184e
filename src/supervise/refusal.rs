//! Why this host refuses namespaces, and the narrowest fix.

use crate::confine::{Refusal, Step};

pub struct Diagnosis {
    pub cause: &'static str,
    pub fix: &'static str,
}

const CONTAINER_FIX: &str = "start the container with --security-opt seccomp=scripts/docker-seccomp.json --security-opt apparmor=unconfined --security-opt systempaths=unconfined";

pub fn diagnose(refusal: Refusal) -> Diagnosis {
    diagnose_with(refusal, &|file| {
        std::fs::read_to_string(file).unwrap_or_default()
    })
}

fn diagnose_with(refusal: Refusal, read: &dyn Fn(&str) -> String) -> Diagnosis {
    let setting = |name: &str| read(&format!("/proc/sys/{name}")).trim().to_owned();
    let label = read("/proc/self/attr/apparmor/current");
    let is_filtered = read("/proc/self/status").contains("Seccomp:\t2");
    let (cause, fix) = match refusal.step {
        Step::IdMappedMount => (
            "a granted folder's file system, such as overlayfs or NFS, has no id-mapped mounts",
            "move it to ext4, XFS, Btrfs or tmpfs, or run as a plain user",
        ),
        Step::Create | Step::Loopback if refusal.errno == libc::ENOSPC => (
            "the host's limit on namespaces is zero or used up",
            "raise the sysctl user.max_user_namespaces, or the other user.max_*_namespaces",
        ),
        Step::Create if refusal.errno == libc::EINVAL => (
            "this kernel lacks a kind of namespace",
            "use a kernel built with CONFIG_USER_NS and the other namespaces",
        ),
        Step::Create if setting("kernel/unprivileged_userns_clone") == "0" && !is_filtered => (
            "the sysctl kernel.unprivileged_userns_clone is 0",
            "set it to 1",
        ),
        Step::Create if is_filtered => (
            "a seccomp filter, such as a container's, refuses them",
            CONTAINER_FIX,
        ),
        Step::Proc => (
            "parts of /proc are covered, as they are in a container",
            "start the container with --security-opt systempaths=unconfined, or the pod with procMount: Unmasked",
        ),
        _ if label.contains("docker") || label.contains("containerd") => (
            "the container's AppArmor profile refuses mounts",
            CONTAINER_FIX,
        ),
        Step::MapIds | Step::Loopback | Step::Mount if is_filtered => (
            "the container withholds what this step needs",
            CONTAINER_FIX,
        ),
        Step::MapIds | Step::Loopback | Step::Mount
            if setting("kernel/apparmor_restrict_unprivileged_userns") == "1"
                || !label.is_empty() =>
        {
            (
                "AppArmor takes the capabilities away inside user namespaces, as Ubuntu 24.04 has it do",
                "allow this one binary with: sudo scripts/install-apparmor \"$(command -v agent-exec)\"",
            )
        }
        _ => (
            "a security module or a chroot refuses it",
            "look for the denial in the kernel's log, or run outside the chroot",
        ),
    };
    Diagnosis { cause, fix }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fix(step: Step, errno: i32, file: &str, content: &str) -> &'static str {
        let read = |name: &str| {
            if name.ends_with(file) {
                content.into()
            } else {
                String::new()
            }
        };
        diagnose_with(Refusal { step, errno }, &read).fix
    }

    #[test]
    fn each_host_gets_its_own_fix() {
        for step in [Step::MapIds, Step::Loopback, Step::Mount] {
            assert!(
                fix(step, libc::EPERM, "restrict_unprivileged_userns", "1\n")
                    .contains("install-apparmor")
            );
        }
        assert!(
            fix(Step::Create, libc::EPERM, "status", "Seccomp:\t2\n")
                .contains("docker-seccomp.json")
        );
        assert!(
            fix(
                Step::Mount,
                libc::EACCES,
                "current",
                "docker-default (enforce)"
            )
            .contains("apparmor=unconfined")
        );
        assert!(fix(Step::Proc, libc::EPERM, "status", "Seccomp:\t2\n").contains("systempaths"));
        assert_eq!(
            fix(Step::Create, libc::EPERM, "userns_clone", "0\n"),
            "set it to 1"
        );
        assert!(fix(Step::Create, libc::ENOSPC, "status", "").contains("max_user_namespaces"));
    }
}
