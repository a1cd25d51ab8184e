//! A program as a file: what it is, whatever it is called.

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::Mode;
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

const MOST_ATTEMPTS: usize = 64;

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
        // A rename or a mount anywhere on the machine makes the kernel doubt a `..`.
        let mut attempts = (0..MOST_ATTEMPTS).map(|_| openat2(&root, path, how));
        let opened = attempts.find(|opened| !matches!(opened, Err(Errno::EAGAIN)));
        Self::from_handle(opened.unwrap_or(Err(Errno::EAGAIN))?)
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
