//! Ids and capabilities of the calling thread. The C library's calls would signal every thread.

use super::check;
use std::io;

pub fn clear_groups() -> io::Result<()> {
    // SAFETY: with a count of zero the list is not read.
    check(unsafe { libc::syscall(libc::SYS_setgroups, 0, 0usize) }).map(drop)
}

pub fn set_ids(uid: u32, gid: u32) -> io::Result<()> {
    // SAFETY: both calls take only integers.
    unsafe {
        check(libc::syscall(libc::SYS_setresgid, gid, gid, gid))?;
        check(libc::syscall(libc::SYS_setresuid, uid, uid, uid))?;
    }
    Ok(())
}

/// Goes by number, so that capabilities newer than any library's list go too.
pub fn empty_bounding_set() -> io::Result<()> {
    for capability in 0..64 as libc::c_ulong {
        // SAFETY: the call takes only integers.
        match check(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) }) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => break,
            result => result?,
        };
    }
    Ok(())
}

pub fn bounding_set_is_empty() -> bool {
    (0..64 as libc::c_ulong)
        // SAFETY: the call takes only integers.
        .map(|capability| unsafe { libc::prctl(libc::PR_CAPBSET_READ, capability, 0, 0, 0) })
        .take_while(|held| *held != -1)
        .all(|held| held == 0)
}
