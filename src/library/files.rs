//! File operations as bytes in and bytes out. Each reads and prints a bounded amount.

use super::search;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// A path may start with `~`, the sandbox's own home.
#[derive(clap::Subcommand)]
pub enum Operation {
    /// Print a whole file, or fail with EFBIG
    Read { path: PathBuf, most_bytes: u64 },
    /// Print what follows the first lines of a file
    Page {
        path: PathBuf,
        lines: u64,
        most_bytes: u64,
    },
    /// Make stdin the contents of a file, and make its folders
    Write { path: PathBuf, bytes: usize },
    /// List a folder
    List { path: PathBuf },
    /// List the regular files beneath a folder, but not in folders with these names
    Walk {
        path: PathBuf,
        skipped: Vec<PathBuf>,
    },
    /// Find text in files beneath a path. Stdin has the text and then their names, ended by NULs
    Grep { path: PathBuf, most_matches: usize },
}

impl Operation {
    pub fn exit_status(self) -> u8 {
        let mut out = BufWriter::new(io::stdout().lock());
        match self.carry_out(&mut out).and_then(|()| out.flush()) {
            Ok(()) => 0,
            // Higher statuses are the launcher's.
            Err(error) => error
                .raw_os_error()
                .filter(|errno| *errno < 124)
                .unwrap_or(libc::EIO) as u8,
        }
    }

    fn carry_out(self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Read { path, most_bytes } => {
                let file = open_to_read(&at_home(path))?;
                if file.metadata()?.len() > most_bytes
                    || io::copy(&mut file.take(most_bytes + 1), out)? > most_bytes
                {
                    return Err(Errno::EFBIG.into());
                }
                Ok(())
            }
            Self::Page {
                path,
                lines,
                most_bytes,
            } => {
                let mut file = BufReader::new(open_to_read(&at_home(path))?);
                for _ in 0..lines {
                    if file.skip_until(b'\n')? == 0 {
                        break;
                    }
                }
                io::copy(&mut file.take(most_bytes), out).map(drop)
            }
            Self::Write { path, bytes } => write(&at_home(path), bytes),
            Self::List { path } => search::list(&at_home(path), out),
            Self::Walk { path, skipped } => search::walk(&at_home(path), &skipped, out),
            Self::Grep { path, most_matches } => {
                search::grep(&at_home(path), &input()?, most_matches, out)
            }
        }
    }
}

fn at_home(path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}

fn input() -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn open_to_read(path: &Path) -> io::Result<File> {
    open_regular(path, File::options().read(true))
}

/// A FIFO or a device could block, or never end.
fn open_regular(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(libc::O_NONBLOCK).open(path)?;
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(Errno::EISDIR.into()),
        _ => Err(Errno::ENXIO.into()),
    }
}

/// In place, which keeps the mode, the links and a grant of this one file. The old contents are
/// touched only once all of the new have arrived and have room.
fn write(path: &Path, bytes: usize) -> io::Result<()> {
    let contents = input()?;
    if contents.len() != bytes {
        return Err(Errno::EPIPE.into());
    }
    path.parent()
        .filter(|parent| !parent.exists())
        .map(fs::create_dir_all)
        .transpose()?;
    let mut file = open_regular(path, File::options().write(true).create(true))?;
    let room = fallocate(&file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, bytes as i64);
    if let Err(full @ (Errno::ENOSPC | Errno::EDQUOT | Errno::EFBIG)) = room {
        return Err(full.into());
    }
    file.write_all(&contents)?;
    file.set_len(bytes as u64)
}
