//! The command's standard input, output and error.

use super::channel::{Report, ToSupervisor};
use crate::plan::layout::Source;
use crate::plan::paths::through_proc;
use crate::sys::{mount::Mount, terminal};
use anyhow::{Context, Result, ensure};
use nix::fcntl::OFlag;
use nix::pty::{Winsize, posix_openpt, unlockpt};
use nix::sys::statfs::fstatfs;
use nix::sys::termios::{SetArg, Termios, tcsetattr};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;

pub enum Stream {
    /// The caller's own descriptor.
    Inherited,
    /// A pipe to the supervisor.
    Pipe(OwnedFd),
    /// The sandbox's own pseudo-terminal.
    Terminal,
    /// A standard device, opened again through a read-only mount so that its mode cannot be changed.
    Device(&'static str),
}

pub struct Streams {
    pub standard: [Stream; 3],
    /// The first settings and size of the pseudo-terminal, if there is one.
    pub terminal: Option<(libc::termios, Winsize)>,
    /// A file given as stdin, to be opened again through a read-only mount.
    pub input_file: Option<Source>,
}

/// The caller's descriptor for a file given as stdin, and the command's.
pub struct InputFile {
    callers: File,
    own: File,
}

impl InputFile {
    /// Takes over at the caller's position.
    pub fn reopen(read_only: &Mount) -> Result<Self> {
        let [mut callers, ..] = standard()?;
        let mut own = File::open(through_proc(read_only))?;
        let (given, found) = (callers.metadata()?, own.metadata()?);
        ensure!(
            (given.dev(), given.ino()) == (found.dev(), found.ino()),
            "it was replaced during start-up"
        );
        own.seek(SeekFrom::Start(callers.stream_position()?))?;
        dup2_stdin(&own)?;
        Ok(Self { callers, own })
    }

    pub fn descriptors(&self) -> [RawFd; 2] {
        [self.callers.as_raw_fd(), self.own.as_raw_fd()]
    }

    /// The caller's next reader carries on where the command stopped.
    pub fn hand_back(&self) -> io::Result<u64> {
        (&self.callers).seek(SeekFrom::Start((&self.own).stream_position()?))
    }
}

impl Streams {
    /// Makes them init's own, for the command to inherit. Returns the pseudo-terminal, if any.
    pub fn install(&self, supervisor: &ToSupervisor) -> Result<Option<OwnedFd>> {
        let terminal = self
            .terminal
            .as_ref()
            .map(|(settings, size)| open_terminal(&Termios::from(*settings), size, supervisor));
        let terminal = terminal
            .transpose()
            .context("cannot open a pseudo-terminal")?;
        let installers: [fn(BorrowedFd) -> nix::Result<()>; 3] = [
            |fd| dup2_stdin(fd),
            |fd| dup2_stdout(fd),
            |fd| dup2_stderr(fd),
        ];
        for (stream, install) in self.standard.iter().zip(installers) {
            match stream {
                Stream::Inherited => {}
                Stream::Pipe(pipe) => install(pipe.as_fd())?,
                Stream::Terminal => {
                    install(terminal.as_ref().context("no terminal was opened")?.as_fd())?
                }
                Stream::Device(path) => {
                    install(File::options().read(true).write(true).open(path)?.as_fd())?
                }
            }
        }
        Ok(terminal)
    }
}

fn open_terminal(settings: &Termios, size: &Winsize, supervisor: &ToSupervisor) -> Result<OwnedFd> {
    let master =
        posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
    unlockpt(&master)?;
    let peer = terminal::take_peer(master.as_fd())?;
    tcsetattr(&peer, SetArg::TCSANOW, settings)?;
    terminal::resize(peer.as_fd(), size)?;
    supervisor.send(&Report::Terminal, &[master.as_fd()])?;
    Ok(peer)
}

/// Duplicates of descriptors 0, 1 and 2.
pub fn standard() -> io::Result<[File; 3]> {
    let copy = |stream: BorrowedFd| stream.try_clone_to_owned().map(File::from);
    Ok([
        copy(io::stdin().as_fd())?,
        copy(io::stdout().as_fd())?,
        copy(io::stderr().as_fd())?,
    ])
}

pub fn is_anonymous_pipe(file: &File) -> io::Result<bool> {
    const PIPEFS_MAGIC: i64 = 0x5049_5045;
    Ok(fstatfs(file)?.filesystem_type().0 == PIPEFS_MAGIC)
}

/// Whether the file lives in a mounted file system, unlike a pipe, a socket or a memfd.
pub fn has_a_path(file: &File) -> io::Result<bool> {
    let name = through_proc(file).read_link()?;
    Ok(name.is_absolute() && !name.as_os_str().as_encoded_bytes().starts_with(b"/memfd:"))
}
