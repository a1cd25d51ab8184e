//! Shell-style name matching.

use std::ffi::{CString, OsStr};

pub fn is_glob(pattern: &OsStr) -> bool {
    pattern
        .as_encoded_bytes()
        .iter()
        .any(|byte| b"*?[".contains(byte))
}

pub struct Glob(CString);

impl Glob {
    /// A pattern with a NUL in it matches only the empty name.
    pub fn new(pattern: &OsStr) -> Self {
        Self(CString::new(pattern.as_encoded_bytes()).unwrap_or_default())
    }

    pub fn matches(&self, name: &OsStr) -> bool {
        let name = name.as_encoded_bytes();
        // Most names differ in the first byte, which saves copying them.
        let first = self.0.as_bytes().first();
        if first.is_some_and(|byte| !b"*?[\\".contains(byte) && name.first() != Some(byte)) {
            return false;
        }
        CString::new(name).is_ok_and(|name| {
            // SAFETY: both pointers are live C strings.
            unsafe { libc::fnmatch(self.0.as_ptr(), name.as_ptr(), 0) == 0 }
        })
    }
}
