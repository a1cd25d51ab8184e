//! Changing extended attributes by path.

use super::check;
use std::ffi::CStr;
use std::io;

pub fn set(path: &CStr, name: &CStr, value: &[u8], flags: i32) -> io::Result<()> {
    // SAFETY: both names are C strings, and the value's length is passed with it.
    check(unsafe {
        libc::setxattr(
            path.as_ptr(),
            name.as_ptr(),
            value.as_ptr().cast(),
            value.len(),
            flags,
        )
    })
    .map(drop)
}

pub fn remove(path: &CStr, name: &CStr) -> io::Result<()> {
    // SAFETY: both names are C strings.
    check(unsafe { libc::removexattr(path.as_ptr(), name.as_ptr()) }).map(drop)
}
