//! What `seccompiler` and `landlock` do not offer.

use super::new_fd;
use seccompiler::sock_filter;
use std::io;
use std::os::fd::OwnedFd;

/// The values by which a filter tells one ABI's calls from another's.
pub const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
pub const AUDIT_ARCH_AARCH64: u32 = 0xc000_00b7;

/// Installs a filter whose notifications go to the returned descriptor.
pub fn install_with_listener(program: &[sock_filter]) -> io::Result<OwnedFd> {
    let program = libc::sock_fprog {
        len: program.len().try_into().map_err(io::Error::other)?,
        filter: program.as_ptr().cast_mut().cast(),
    };
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: seccompiler's instruction has the kernel's layout; the kernel only reads the
    // program, and returns a new descriptor.
    unsafe {
        new_fd(libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &program,
        ))
    }
}

/// The kernel's Landlock ABI version, or 0 where it has none.
pub fn landlock_abi() -> io::Result<i32> {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no attributes.
    match super::check(unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION)
    }) {
        Err(error)
            if matches!(
                error.raw_os_error(),
                Some(libc::ENOSYS | libc::EOPNOTSUPP | libc::EPERM)
            ) =>
        {
            Ok(0)
        }
        result => result.map(|version| version as i32),
    }
}
