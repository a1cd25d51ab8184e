//! Turns the fuzzer's bytes into what a parser takes.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub fn os(bytes: &[u8]) -> &OsStr {
    OsStr::from_bytes(bytes)
}

/// The first parts between NULs. Those that are missing are empty.
pub fn fields<const COUNT: usize>(bytes: &[u8]) -> [&[u8]; COUNT] {
    let mut parts = bytes.split(|byte| *byte == 0);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

pub fn words(bytes: &[u8]) -> Vec<OsString> {
    let words = bytes.split(|byte| *byte == b' ');
    words.map(|word| os(word).into()).collect()
}

/// As one word of a shell line.
pub fn quoted(bytes: &[u8]) -> Vec<u8> {
    let parts: Vec<_> = bytes.split(|byte| *byte == b'\'').collect();
    [b"'", &parts.join(&br"'\''"[..])[..], b"'"].concat()
}

/// A path in the target's own folder, which scripts/fuzz empties.
pub fn scratch(name: impl AsRef<Path>) -> PathBuf {
    let folder = std::env::var_os("FUZZ_SCRATCH").expect("FUZZ_SCRATCH names no folder");
    Path::new(&folder).join(name)
}

pub fn saved(name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = scratch(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, bytes).unwrap();
    path
}
