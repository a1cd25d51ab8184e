//! Extended attributes.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use super::check;

/// The kernel's limit on one value, and on the list of names.
const ATTRIBUTE_LIMIT: usize = 65536;

/// Collects what `fill` writes, or `None` where the file or its file system has no such thing.
///
/// # Safety
/// `fill` returns -1, or the number of bytes it wrote to the buffer and capacity it is given.
unsafe fn filled(fill: impl Fn(*mut u8, usize) -> isize) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::with_capacity(ATTRIBUTE_LIMIT);
    // The kernel allocates as much as it is offered, so try a small buffer first.
    let result =
        check(fill(bytes.as_mut_ptr(), 256) as i64).or_else(|error| match error.raw_os_error() {
            Some(libc::ERANGE) => check(fill(bytes.as_mut_ptr(), ATTRIBUTE_LIMIT) as i64),
            _ => Err(error),
        });
    match result {
        Ok(length) => {
            // SAFETY: the caller promises that this many bytes were written.
            unsafe { bytes.set_len(length as usize) };
            Ok(Some(bytes))
        }
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENODATA | libc::ENOTSUP)) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

pub fn get(file: impl AsFd, name: &CStr) -> io::Result<Option<Vec<u8>>> {
    let fd = file.as_fd().as_raw_fd();
    // SAFETY: `name` is terminated, and fgetxattr returns how much of `size` it wrote.
    unsafe { filled(|buffer, size| libc::fgetxattr(fd, name.as_ptr(), buffer.cast(), size)) }
}

pub fn names(file: impl AsFd) -> io::Result<Vec<CString>> {
    let fd = file.as_fd().as_raw_fd();
    // SAFETY: flistxattr returns how much of `size` it wrote.
    let list = unsafe { filled(|buffer, size| libc::flistxattr(fd, buffer.cast(), size)) }?;
    Ok(list
        .unwrap_or_default()
        .split_inclusive(|byte| *byte == 0)
        .filter_map(|name| CStr::from_bytes_with_nul(name).ok().map(CString::from))
        .collect())
}

pub fn set(file: impl AsFd, name: &CStr, value: &[u8]) -> io::Result<()> {
    let fd = file.as_fd().as_raw_fd();
    // SAFETY: `name` is terminated, and `value` is readable for its length.
    check(unsafe { libc::fsetxattr(fd, name.as_ptr(), value.as_ptr().cast(), value.len(), 0) })?;
    Ok(())
}

pub fn remove(file: impl AsFd, name: &CStr) -> io::Result<()> {
    // SAFETY: `name` is terminated.
    check(unsafe { libc::fremovexattr(file.as_fd().as_raw_fd(), name.as_ptr()) })?;
    Ok(())
}

/// For a file that cannot be opened, or only with `O_PATH`.
pub fn set_by_path(path: &CStr, name: &CStr, value: &[u8], flags: i32) -> io::Result<()> {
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

pub fn remove_by_path(path: &CStr, name: &CStr) -> io::Result<()> {
    // SAFETY: both names are C strings.
    check(unsafe { libc::removexattr(path.as_ptr(), name.as_ptr()) }).map(drop)
}
