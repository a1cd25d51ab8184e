//! Reads what a waiting thread's arguments point to.

use crate::supervise::peek;
use crate::sys::notify::{Call, Listener};
use nix::errno::Errno;
use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

pub struct Caller<'a> {
    pub call: Call,
    pub listener: &'a Listener,
}

impl Caller<'_> {
    /// An argument that the kernel takes as an `int`.
    pub fn int(&self, argument: usize) -> i32 {
        self.call.args[argument] as i32
    }

    /// Fewer bytes where the memory ends.
    fn read_up_to(&self, argument: usize, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read = peek::read(self.call.thread, self.call.args[argument], &mut bytes)?;
        bytes.truncate(read);
        Ok(bytes)
    }

    pub fn bytes(&self, argument: usize, length: usize) -> io::Result<Vec<u8>> {
        Some(self.read_up_to(argument, length)?)
            .filter(|bytes| bytes.len() == length)
            .ok_or(Errno::EFAULT.into())
    }

    pub fn string(&self, argument: usize) -> io::Result<CString> {
        let bytes = self.read_up_to(argument, libc::PATH_MAX as usize)?;
        Ok(std::ffi::CStr::from_bytes_until_nul(&bytes)
            .map_err(|_| Errno::ENAMETOOLONG)?
            .into())
    }

    pub fn path(&self, argument: usize) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(self.string(argument)?.into_bytes()).into())
    }

    /// Call it after reading and before acting: a thread that has died may have passed its number on.
    pub fn confirm(&self) -> io::Result<()> {
        if self.listener.is_waiting(&self.call) {
            Ok(())
        } else {
            Err(Errno::ESRCH.into())
        }
    }
}
