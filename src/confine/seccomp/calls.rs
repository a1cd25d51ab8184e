//! The system calls that a command may make, in groups, each with its reason.
//!
//! Left out, and so refused: mounts and namespaces, modules and reboot, ptrace and other
//! processes' memory, bpf, perf, io_uring, userfaultfd, keyrings, file handles, and the clock.

use crate::sys::seccomp::{AUDIT_ARCH_AARCH64, AUDIT_ARCH_X86_64};
use syscalls::{aarch64, x86_64};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Aarch64,
}

impl Arch {
    #[cfg(target_arch = "x86_64")]
    pub const NATIVE: Self = Self::X86_64;
    #[cfg(target_arch = "aarch64")]
    pub const NATIVE: Self = Self::Aarch64;

    pub fn audit_value(self) -> u32 {
        match self {
            Self::X86_64 => AUDIT_ARCH_X86_64,
            Self::Aarch64 => AUDIT_ARCH_AARCH64,
        }
    }

    pub fn knows(self, number: usize) -> bool {
        match self {
            Self::X86_64 => x86_64::Sysno::new(number).is_some(),
            Self::Aarch64 => aarch64::Sysno::new(number).is_some(),
        }
    }

    pub fn last(self) -> usize {
        match self {
            Self::X86_64 => x86_64::Sysno::last() as usize,
            Self::Aarch64 => aarch64::Sysno::last() as usize,
        }
    }
}

/// One call's number on each architecture that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call(pub Option<x86_64::Sysno>, pub Option<aarch64::Sysno>);

impl Call {
    pub fn named(name: &str) -> Option<Self> {
        Some(Self(name.parse().ok(), name.parse().ok())).filter(|call| *call != Self(None, None))
    }

    pub fn number(self, arch: Arch) -> Option<usize> {
        match arch {
            Arch::X86_64 => self.0.map(|call| call as usize),
            Arch::Aarch64 => self.1.map(|call| call as usize),
        }
    }
}

/// Calls that both architectures have; then, after `x86:` and `arm:`, those that only one has.
macro_rules! calls {
    ($($both:ident)* $(; x86: $($x86:ident)+)? $(, arm: $($arm:ident)+)?) => {
        &[
            $(Call(Some(syscalls::x86_64::Sysno::$both), Some(syscalls::aarch64::Sysno::$both)),)*
            $($(Call(Some(syscalls::x86_64::Sysno::$x86), None),)+)?
            $($(Call(None, Some(syscalls::aarch64::Sysno::$arm)),)+)?
        ]
    };
}
pub(super) use calls;

pub const ALLOWED: [&[Call]; 12] = [
    DESCRIPTORS,
    PATHS,
    METADATA,
    WAITING,
    MEMORY,
    PROCESSES,
    SIGNALS,
    OWN_IDENTITY,
    SCHEDULING,
    CLOCKS,
    SOCKETS,
    SHARED_IPC,
];

/// They act on descriptors that the command already holds.
const DESCRIPTORS: &[Call] = calls![
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close close_range
    dup dup3 pipe2 fcntl ioctl flock fsync fdatasync sync syncfs ftruncate fallocate fadvise64
    sync_file_range readahead sendfile splice tee copy_file_range getdents64 fstat fstatfs fchdir
    io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents;
    x86: dup2 pipe getdents
];

/// The mounts and Landlock decide what a path reaches.
const PATHS: &[Call] = calls![
    openat openat2 statx statfs faccessat faccessat2 readlinkat getcwd chdir umask truncate mkdirat
    mknodat unlinkat symlinkat linkat renameat renameat2 getxattr lgetxattr fgetxattr getxattrat
    listxattr llistxattr flistxattr listxattrat inotify_init1 inotify_add_watch inotify_rm_watch;
    x86: open creat stat lstat newfstatat access readlink mkdir mknod rmdir unlink symlink link
    rename inotify_init, arm: fstatat
];

/// Read-only mounts stop these. Landlock does not, so without mounts the supervisor makes them.
pub const METADATA: &[Call] = calls![
    fchmod fchmodat fchmodat2 fchown fchownat utimensat setxattr lsetxattr fsetxattr removexattr
    lremovexattr fremovexattr;
    x86: chmod chown lchown utime utimes futimesat
];

/// Event loops and locks.
const WAITING: &[Call] = calls![
    futex futex_waitv futex_wake futex_wait futex_requeue ppoll pselect6 epoll_create1 epoll_ctl
    epoll_pwait epoll_pwait2 eventfd2 timerfd_create timerfd_settime timerfd_gettime restart_syscall;
    x86: poll select pause epoll_create epoll_wait eventfd
];

/// The process's own memory, which the memory limit bounds.
const MEMORY: &[Call] = calls![
    brk mmap munmap mremap mprotect msync mincore madvise mlock mlock2 munlock mlockall munlockall
    memfd_create membarrier mseal pkey_alloc pkey_free pkey_mprotect map_shadow_stack
    get_mempolicy set_mempolicy mbind
];

/// Starting and ending processes, and confining them further.
const PROCESSES: &[Call] = calls![
    clone execve execveat exit exit_group wait4 waitid getpid getppid gettid setsid getsid setpgid
    getpgid pidfd_open set_tid_address set_robust_list rseq prctl personality getrlimit setrlimit
    prlimit64 getrusage times uname sysinfo getrandom getcpu seccomp landlock_create_ruleset
    landlock_add_rule landlock_restrict_self;
    x86: fork vfork getpgrp arch_prctl
];

/// Only processes inside can be reached.
const SIGNALS: &[Call] = calls![
    kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal rt_sigaction
    rt_sigprocmask rt_sigreturn rt_sigpending rt_sigtimedwait rt_sigsuspend sigaltstack signalfd4;
    x86: signalfd
];

/// With no capability these can change nothing, and shells and `make` call them anyway.
const OWN_IDENTITY: &[Call] = calls![
    getuid geteuid getgid getegid getresuid getresgid getgroups setuid setgid setreuid setregid
    setresuid setresgid setfsuid setfsgid setgroups capget capset
];

/// Thread pools size and place themselves.
const SCHEDULING: &[Call] = calls![
    sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_setparam sched_getscheduler
    sched_setscheduler sched_getattr sched_setattr sched_get_priority_max sched_get_priority_min
    sched_rr_get_interval getpriority setpriority ioprio_get ioprio_set
];

/// Reading the time, and timers.
const CLOCKS: &[Call] = calls![
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday getitimer setitimer
    timer_create timer_settime timer_gettime timer_getoverrun timer_delete;
    x86: time alarm
];

/// The network namespace does the isolating.
const SOCKETS: &[Call] = calls![
    socket socketpair bind listen accept accept4 connect shutdown getsockname getpeername
    getsockopt setsockopt sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg
];

/// Databases use these. The IPC namespace does the isolating.
pub const SHARED_IPC: &[Call] = calls![
    shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
    mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr
];
