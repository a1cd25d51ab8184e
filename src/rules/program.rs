//! A program as a file: what it is, whatever it is called.

use crate::sys::MOST_LINKS;
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat, openat2, readlinkat};
use nix::sys::stat::{Mode, fstat};
use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// How much of a script the kernel reads to find its interpreter.
const SCRIPT_HEADER: u64 = 256;
/// A handle that opens nothing, so a FIFO or a device cannot block or act.
const HANDLE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// Where paths lead for whoever is starting a program.
pub trait Files {
    fn program(&self, path: &Path) -> Option<Program>;
}

/// One state of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    file: (u64, u64),
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(metadata: &std::fs::Metadata) -> Self {
        Self {
            file: (metadata.dev(), metadata.ino()),
            size: metadata.size(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        self.file == other.file
    }

    pub fn is_same_size(&self, other: &Self) -> bool {
        self.size == other.size
    }
}

/// A regular file.
pub struct Program {
    handle: File,
    pub stamp: Stamp,
    pub is_executable: bool,
    real_path: OnceCell<PathBuf>,
    shebang: OnceCell<Option<Shebang>>,
}

/// A script's `#!` line.
pub struct Shebang {
    pub interpreter: OsString,
    pub argument: Option<OsString>,
}

impl Program {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::from_handle(open(path, HANDLE, Mode::empty())?)
    }

    /// Resolves `path`, and every link on the way, as if `root` were `/`.
    pub fn open_in(root: &Path, path: &Path) -> io::Result<Self> {
        let root = open(root, HANDLE, Mode::empty())?;
        let how = OpenHow::new().flags(HANDLE);
        let how = how.resolve(ResolveFlag::RESOLVE_IN_ROOT);
        Self::from_handle(match openat2(&root, path, how) {
            // A rename or a mount anywhere on the machine makes the kernel doubt a `..`, and
            // a busy one does so every time.
            Err(Errno::EAGAIN) => walk(root, path),
            opened => opened,
        }?)
    }

    fn from_handle(handle: OwnedFd) -> io::Result<Self> {
        let handle = File::from(handle);
        let metadata = handle.metadata()?;
        if !metadata.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(Self {
            handle,
            stamp: Stamp::of(&metadata),
            is_executable: metadata.mode() & 0o111 != 0,
            real_path: OnceCell::new(),
            shebang: OnceCell::new(),
        })
    }

    /// With every link resolved.
    pub fn real_path(&self) -> &Path {
        self.real_path.get_or_init(|| {
            let path = self.link().read_link().unwrap_or_default();
            let bytes = path.as_os_str().as_bytes();
            OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)).into()
        })
    }

    pub fn shebang(&self) -> Option<&Shebang> {
        let read = || {
            let mut header = Vec::with_capacity(SCRIPT_HEADER as usize);
            let mut contents = self.contents().ok()?.take(SCRIPT_HEADER);
            contents.read_to_end(&mut header).ok()?;
            Shebang::parse(&header)
        };
        self.shebang.get_or_init(read).as_ref()
    }

    pub fn has_same_bytes(&self, other: &Self) -> bool {
        let compare = || -> io::Result<bool> {
            let mut ours = BufReader::new(self.contents()?);
            let mut theirs = BufReader::new(other.contents()?);
            loop {
                let (left, right) = (ours.fill_buf()?, theirs.fill_buf()?);
                let shared = left.len().min(right.len());
                if shared == 0 || left[..shared] != right[..shared] {
                    return Ok(left.is_empty() && right.is_empty());
                }
                ours.consume(shared);
                theirs.consume(shared);
            }
        };
        compare().unwrap_or(false)
    }

    fn contents(&self) -> io::Result<File> {
        // A lease that the command holds on the file must not stall the supervisor.
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NONBLOCK);
        options.open(self.link())
    }

    fn link(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }
}

/// `RESOLVE_IN_ROOT`, one name at a time.
fn walk(root: OwnedFd, path: &Path) -> nix::Result<OwnedFd> {
    let reversed = |path: &Path| Vec::from_iter(path.iter().rev().map(OsStr::to_owned));
    let (mut ahead, mut opened, mut links) = (reversed(path), Vec::new(), 0);
    while let Some(name) = ahead.pop() {
        match name.as_bytes() {
            b"/" => opened.clear(),
            b".." => drop(opened.pop()),
            b"." => {}
            _ => {
                let folder = opened.last().unwrap_or(&root);
                let next = openat(folder, &*name, HANDLE | OFlag::O_NOFOLLOW, Mode::empty())?;
                if fstat(&next)?.st_mode & libc::S_IFMT != libc::S_IFLNK {
                    opened.push(next);
                } else if links < MOST_LINKS {
                    links += 1;
                    ahead.extend(reversed(readlinkat(&next, "")?.as_ref()));
                } else {
                    return Err(Errno::ELOOP);
                }
            }
        }
    }
    Ok(opened.pop().unwrap_or(root))
}

impl Shebang {
    /// As the kernel reads it: all that follows the interpreter is one argument.
    fn parse(header: &[u8]) -> Option<Self> {
        let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
        let trim = |text: &[u8]| {
            let start = text.iter().position(|byte| !is_blank(byte))?;
            let end = text.iter().rposition(|byte| !is_blank(byte))?;
            Some(OsStr::from_bytes(&text[start..=end]).to_owned())
        };
        let mut lines = header
            .strip_prefix(b"#!")?
            .split(|b| matches!(b, b'\n' | 0));
        let line = trim(lines.next()?)?;
        let mut parts = line.as_bytes().splitn(2, is_blank);
        Some(Self {
            interpreter: trim(parts.next()?)?,
            argument: parts.next().and_then(trim),
        })
    }

    /// The words that the kernel puts before the script's path.
    pub fn words(&self) -> Vec<OsString> {
        let words = [Some(&self.interpreter), self.argument.as_ref()];
        words.into_iter().flatten().cloned().collect()
    }

    /// The words that `#!/usr/bin/env` puts there in its turn.
    pub fn words_after_env(&self) -> Option<Vec<OsString>> {
        let argument = self.argument.as_ref()?.to_str()?;
        let words = argument.trim_start_matches("-S").split_whitespace();
        let words = words.skip_while(|word| word.contains('='));
        (super::pattern::file_name(&self.interpreter) == "env")
            .then(|| words.map(OsString::from).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_stays_inside_its_root() {
        let top = tempfile::tempdir().unwrap();
        let inside = |path| top.path().join(path);
        std::fs::create_dir_all(inside("a/b")).unwrap();
        std::fs::write(inside("a/file"), "").unwrap();
        for (at, target) in [
            ("deep", "/a/b"),
            ("a/up", "../../../a/file"),
            ("loop", "loop"),
        ] {
            std::os::unix::fs::symlink(target, inside(at)).unwrap();
        }
        let found = |path: &str| {
            let root = open(top.path(), HANDLE, Mode::empty()).unwrap();
            walk(root, path.as_ref()).map(|file| fstat(file).unwrap().st_ino)
        };
        let file = inside("a/file").metadata().unwrap().ino();
        for path in ["/a/file", "./a/up", "/deep/../file", "/../deep/../up"] {
            assert_eq!(found(path), Ok(file), "{path}");
        }
        assert_eq!(found("/loop"), Err(Errno::ELOOP));
        assert_eq!(found("/../../etc/passwd"), Err(Errno::ENOENT));
    }

    #[test]
    fn all_that_follows_the_interpreter_is_one_argument() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..2000 {
            let [before, between, after] = [(); 3].map(|()| ["", " ", "\t "][random.usize(..3)]);
            let interpreter = ["/bin/sh", "a\r", "#!"][random.usize(..3)];
            let argument = ["", "-e", "-S a\t b", "\r"][random.usize(..4)];
            let end = ["", "\n", "\n x", "\0 x"][random.usize(..4)];
            let line = format!("#!{before}{interpreter} {between}{argument}{after}{end}");
            let mut expected = vec![interpreter, argument];
            expected.retain(|word| !word.is_empty());
            assert_eq!(Shebang::parse(line.as_bytes()).unwrap().words(), expected);
            assert!(Shebang::parse(format!("#!{before}{end}").as_bytes()).is_none());
        }
    }
}
