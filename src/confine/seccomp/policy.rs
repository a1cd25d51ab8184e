//! What happens to each system call number, given its arguments.

use super::calls::{ALLOWED, Arch, Call, METADATA, SHARED_IPC, calls};
use super::rule::{Action, REFUSE, Rule, Table, UNKNOWN, equals, has, masked};
use crate::plan::{Enforcement, Identity};
use crate::profile::Syscalls;
use crate::text::nearest;
use anyhow::{Result, anyhow};

/// What the filter must do because nothing else does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    pub gate: bool,
    /// Files that the command makes belong to root on the host.
    pub root_owns_files: bool,
    pub no_namespaces: bool,
    pub host_network: bool,
    pub landlock_holds_signals: bool,
    pub landlock_holds_sockets: bool,
    pub landlock_holds_truncation: bool,
}

impl Needs {
    pub fn new(enforcement: &Enforcement, host_network: bool, gate: bool) -> Self {
        Self {
            gate,
            root_owns_files: enforcement.identity != Identity::Caller,
            no_namespaces: !enforcement.has_namespaces(),
            host_network,
            landlock_holds_signals: enforcement.landlock_holds_signals(),
            landlock_holds_sockets: enforcement.landlock_holds_sockets(),
            landlock_holds_truncation: enforcement.landlock_holds_truncation(),
        }
    }

    pub fn notifies(self) -> bool {
        self.gate || self.no_namespaces
    }
}

/// Each call that takes a mode, and where.
const MODES: [(&[Call], u8); 2] = [
    (calls![fchmod; x86: chmod creat mknod], 1),
    (calls![fchmodat fchmodat2 mknodat], 2),
];
/// Each call that opens a path, and where its flags are. The mode follows them.
const OPENS: [(&[Call], u8); 2] = [(calls![; x86: open], 1), (calls![openat], 2)];

/// One rule for each number up to the last that is known.
pub fn table(arch: Arch, needs: Needs, changes: &Syscalls) -> Result<Vec<Rule>> {
    let mut table = Table::refusing(arch);
    // Their arguments are behind a pointer.
    table.set(
        calls![clone3 setxattrat removexattrat file_getattr file_setattr],
        UNKNOWN,
    );
    for group in ALLOWED {
        table.set(group, Action::Allow);
    }
    // Before the narrowing below, so that a profile cannot lift that.
    table.set(&named(&changes.allow)?, Action::Allow);
    table.narrow_for_everyone();
    table.narrow_sockets(needs);
    if needs.gate {
        table.set(calls![execve execveat], Action::Notify);
    }
    if needs.no_namespaces {
        table.stand_in_for_mounts(needs);
        table.stand_in_for_pid_namespace(needs);
        table.set(SHARED_IPC, REFUSE);
    }
    if needs.root_owns_files {
        table.refuse_setuid_modes();
    }
    table.set(&named(&changes.deny)?, REFUSE);
    Ok(table.rules)
}

pub fn check_names(changes: &Syscalls) -> Result<()> {
    named(&changes.allow).and(named(&changes.deny)).map(drop)
}

fn named(names: &[String]) -> Result<Vec<Call>> {
    let find = |name: &String| {
        Call::named(name).ok_or_else(|| {
            let known = nearest(name, syscalls::Sysno::iter().map(|call| call.name()));
            anyhow!(
                "no system call is named `{name}`; the nearest is `{}`",
                known.unwrap_or_default()
            )
        })
    };
    names.iter().map(find).collect()
}

impl Table {
    fn narrow_for_everyone(&mut self) {
        use libc::{
            CLONE_NEWCGROUP, CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER,
            CLONE_NEWUTS,
        };
        // A new user namespace hands out capabilities, and with them much more of the kernel.
        let namespaces = CLONE_NEWUSER
            | CLONE_NEWNS
            | CLONE_NEWNET
            | CLONE_NEWPID
            | CLONE_NEWIPC
            | CLONE_NEWUTS
            | CLONE_NEWCGROUP;
        self.set(calls![clone], REFUSE);
        self.when(calls![clone], &[masked(0, namespaces, 0)], Action::Allow);
        // These push keystrokes into a terminal, or load a line discipline's module.
        for request in [libc::TIOCSTI, libc::TIOCLINUX, libc::TIOCSETD] {
            self.when(calls![ioctl], &[equals(1, request as i32)], REFUSE);
        }
        // A later listener would answer in the supervisor's place.
        self.when(
            calls![seccomp],
            &[has(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32)],
            REFUSE,
        );
    }

    fn narrow_sockets(&mut self, needs: Needs) {
        self.set(calls![socket socketpair], REFUSE);
        if !needs.no_namespaces || needs.host_network {
            for protocol in [libc::NETLINK_SOCK_DIAG, libc::NETLINK_ROUTE] {
                self.when(
                    calls![socket],
                    &[equals(0, libc::AF_NETLINK), equals(2, protocol)],
                    Action::Allow,
                );
            }
            for family in [libc::AF_INET6, libc::AF_INET] {
                self.when(calls![socket], &[equals(0, family)], Action::Allow);
            }
        }
        if !needs.no_namespaces || needs.landlock_holds_sockets {
            self.when(
                calls![socket socketpair],
                &[equals(0, libc::AF_UNIX)],
                Action::Allow,
            );
        } else {
            // A datagram socket can send to any address, even as one of a pair.
            for kind in [libc::SOCK_SEQPACKET, libc::SOCK_STREAM] {
                self.when(
                    calls![socketpair],
                    &[equals(0, libc::AF_UNIX), masked(1, 0xf, kind)],
                    Action::Allow,
                );
            }
        }
    }

    fn stand_in_for_mounts(&mut self, needs: Needs) {
        self.set(METADATA, Action::Notify);
        // A watch would report the names in a folder that cannot be listed.
        self.set(calls![inotify_init1; x86: inotify_init], UNKNOWN);
        // `chattr` and its kin work on a file opened for reading: the 'f' and 'X' request families.
        for family in [b'f', b'X'] {
            self.when(
                calls![ioctl],
                &[masked(1, 0x4000_ff00, 0x4000_0000 | i32::from(family) << 8)],
                REFUSE,
            );
        }
        // POSIX semaphores and shared memory are files in /dev/shm, which is the host's here.
        self.set(calls![; x86: link unlink], Action::Notify);
        self.change(calls![, arm: linkat unlinkat], |rule| {
            rule.otherwise = Action::Notify
        });
        for (open, flags) in OPENS {
            for bits in [libc::O_NOFOLLOW, libc::O_EXCL] {
                self.when(
                    open,
                    &[masked(flags, libc::O_ACCMODE | bits, libc::O_RDWR | bits)],
                    Action::Notify,
                );
            }
        }
        if !needs.landlock_holds_truncation {
            self.set(calls![truncate], Action::Notify);
        }
        // Landlock takes these opens for reading, and FUSE has emptied the file before Landlock
        // judges the truncation.
        self.set(calls![openat2], UNKNOWN);
        for (open, flags) in OPENS {
            for access in [libc::O_RDONLY, libc::O_ACCMODE] {
                self.when(
                    open,
                    &[masked(
                        flags,
                        libc::O_ACCMODE | libc::O_TRUNC,
                        access | libc::O_TRUNC,
                    )],
                    REFUSE,
                );
            }
        }
    }

    fn stand_in_for_pid_namespace(&mut self, needs: Needs) {
        // Process 0 is the caller itself.
        let by_pid =
            calls![prlimit64 sched_setaffinity sched_setparam sched_setscheduler sched_setattr];
        self.set(by_pid, Action::Notify);
        self.when(by_pid, &[equals(0, 0)], Action::Allow);
        self.set(calls![setpriority ioprio_set], Action::Notify);
        if !needs.landlock_holds_signals {
            const F_SETOWN_EX: i32 = 15;
            const FIOSETOWN: i32 = 0x8901;
            const SIOCSPGRP: i32 = 0x8902;
            self.set(
                calls![kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo],
                Action::Notify,
            );
            self.set(calls![pidfd_send_signal pidfd_open], UNKNOWN);
            // The owner of a file gets its SIGIO.
            self.when(calls![fcntl], &[equals(1, libc::F_SETOWN)], Action::Notify);
            self.when(calls![fcntl], &[equals(1, F_SETOWN_EX)], REFUSE);
            for request in [FIOSETOWN, SIOCSPGRP] {
                self.when(calls![ioctl], &[equals(1, request)], REFUSE);
            }
        }
    }

    fn refuse_setuid_modes(&mut self) {
        const TMPFILE: i32 = libc::O_TMPFILE & !libc::O_DIRECTORY;
        self.set(calls![openat2], UNKNOWN);
        for bit in [libc::S_ISUID, libc::S_ISGID].map(|bit| bit as i32) {
            for (calls, mode) in MODES {
                self.when(calls, &[has(mode, bit)], REFUSE);
            }
            for (open, flags) in OPENS {
                for creating in [libc::O_CREAT, TMPFILE] {
                    self.when(open, &[has(flags, creating), has(flags + 1, bit)], REFUSE);
                }
            }
        }
    }
}
