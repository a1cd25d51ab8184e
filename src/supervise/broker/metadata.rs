//! Changes to a file's mode, owner, times, attributes and size, made only inside writable folders.

use super::caller::Caller;
use crate::plan::paths::through_proc;
use crate::sys::xattr;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, utimensat};
use nix::sys::time::TimeSpec;
use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use syscalls::Sysno;

const LARGEST_ATTRIBUTE: u64 = 1 << 16;

pub struct Request {
    target: Target,
    change: Change,
}

/// A path from a descriptor. No path means the descriptor itself.
struct Target {
    from: i32,
    path: Option<PathBuf>,
    follow: bool,
}

enum Change {
    Mode(u32),
    Owner(u32, u32),
    Times([TimeSpec; 2]),
    SetAttribute {
        name: CString,
        value: Vec<u8>,
        flags: i32,
    },
    RemoveAttribute(CString),
    Size(i64),
}

impl Request {
    /// `None` for a call of another kind.
    pub fn read(caller: &Caller) -> io::Result<Option<Self>> {
        let args = caller.call.args;
        let descriptor = || Target {
            from: caller.int(0),
            path: None,
            follow: true,
        };
        let path = |follow| {
            caller.path(0).map(|path| Target {
                from: libc::AT_FDCWD,
                path: Some(path),
                follow,
            })
        };
        let at = |flags: i32| {
            let path = Some(caller.path(1)?)
                .filter(|path| !path.as_os_str().is_empty() || flags & libc::AT_EMPTY_PATH == 0);
            io::Result::Ok(Target {
                from: caller.int(0),
                path,
                follow: flags & libc::AT_SYMLINK_NOFOLLOW == 0,
            })
        };
        let at_or_descriptor = |flags| {
            if args[1] == 0 {
                Ok(descriptor())
            } else {
                at(flags)
            }
        };
        let mode = |argument: usize| Change::Mode(args[argument] as u32);
        let owner =
            |argument: usize| Change::Owner(args[argument] as u32, args[argument + 1] as u32);
        let removal = || caller.string(1).map(Change::RemoveAttribute);
        let attribute = || match args[3] {
            length @ ..=LARGEST_ATTRIBUTE => Ok(Change::SetAttribute {
                name: caller.string(1)?,
                value: caller.bytes(2, length as usize)?,
                flags: caller.int(4),
            }),
            _ => Err(io::Error::from(Errno::E2BIG)),
        };
        let (target, change) =
            match Sysno::new(caller.call.number as usize).map_or("", |call| call.name()) {
                "chmod" => (path(true)?, mode(1)),
                "fchmod" => (descriptor(), mode(1)),
                "fchmodat" => (at(0)?, mode(2)),
                "fchmodat2" => (at(caller.int(3))?, mode(2)),
                "chown" => (path(true)?, owner(1)),
                "lchown" => (path(false)?, owner(1)),
                "fchown" => (descriptor(), owner(1)),
                "fchownat" => (at(caller.int(4))?, owner(2)),
                "utime" => (path(true)?, times(caller, 1, None)?),
                "utimes" => (path(true)?, times(caller, 1, Some(1000))?),
                "futimesat" => (at_or_descriptor(0)?, times(caller, 2, Some(1000))?),
                "utimensat" => (at_or_descriptor(caller.int(3))?, times(caller, 2, Some(1))?),
                "setxattr" => (path(true)?, attribute()?),
                "lsetxattr" => (path(false)?, attribute()?),
                "fsetxattr" => (descriptor(), attribute()?),
                "removexattr" => (path(true)?, removal()?),
                "lremovexattr" => (path(false)?, removal()?),
                "fremovexattr" => (descriptor(), removal()?),
                "truncate" => (path(true)?, Change::Size(args[1] as i64)),
                _ => return Ok(None),
            };
        Ok(Some(Self { target, change }))
    }

    pub fn carry_out(self, caller: &Caller, writable: &[PathBuf]) -> io::Result<()> {
        let place = self.target.open(caller)?;
        caller.confirm()?;
        // From here on the open file is used, whatever happens to its name.
        let file = through_proc(&place);
        let real = file.read_link()?;
        let is_memfd = real.as_os_str().as_encoded_bytes().starts_with(b"/memfd:")
            && nix::sys::stat::fstat(&place)?.st_nlink == 0;
        if real.is_absolute()
            && !is_memfd
            && !writable.iter().any(|folder| real.starts_with(folder))
        {
            return Err(Errno::EACCES.into());
        }
        let as_c_string = || CString::new(file.clone().into_os_string().into_vec());
        match self.change {
            Change::Mode(mode) => fchmodat(
                AT_FDCWD,
                &file,
                Mode::from_bits_truncate(mode),
                FchmodatFlags::FollowSymlink,
            )?,
            Change::Owner(uid, gid) => std::os::unix::fs::chown(&file, Some(uid), Some(gid))?,
            Change::Times([accessed, modified]) => utimensat(
                AT_FDCWD,
                &file,
                &accessed,
                &modified,
                UtimensatFlags::FollowSymlink,
            )?,
            Change::SetAttribute { name, value, flags } => {
                xattr::set_by_path(&as_c_string()?, &name, &value, flags)?
            }
            Change::RemoveAttribute(name) => xattr::remove_by_path(&as_c_string()?, &name)?,
            Change::Size(length) => nix::unistd::truncate(&file, length)?,
        }
        Ok(())
    }
}

/// Reads two times. Each is seconds, and then a fraction in units of `nanoseconds`, if it has one.
fn times(caller: &Caller, argument: usize, nanoseconds: Option<i64>) -> io::Result<Change> {
    if caller.call.args[argument] == 0 {
        return Ok(Change::Times([TimeSpec::UTIME_NOW; 2]));
    }
    let bytes = caller.bytes(argument, if nanoseconds.is_some() { 32 } else { 16 })?;
    let word = |index: usize| i64::from_ne_bytes(bytes.as_chunks().0[index]);
    Ok(Change::Times([0, 1].map(|index| match nanoseconds {
        Some(unit) => TimeSpec::new(word(2 * index), word(2 * index + 1).saturating_mul(unit)),
        None => TimeSpec::new(word(index), 0),
    })))
}

impl Target {
    fn open(&self, caller: &Caller) -> io::Result<OwnedFd> {
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        let callers = |from: i32| {
            let name = if from == libc::AT_FDCWD {
                "cwd".into()
            } else {
                format!("fd/{from}")
            };
            let opened = open(
                format!("/proc/{}/{name}", caller.call.thread).as_str(),
                flags,
                Mode::empty(),
            );
            opened.map_err(|errno| {
                if errno == Errno::ENOENT {
                    Errno::EBADF
                } else {
                    errno
                }
            })
        };
        let Some(path) = &self.path else {
            return Ok(callers(self.from)?);
        };
        // The C library uses this form itself. Here "self" would be the launcher.
        if let Some(descriptor) = own_descriptor(path).filter(|_| self.follow) {
            return Ok(callers(descriptor)?);
        }
        let how = OpenHow::new()
            .flags(if self.follow {
                flags
            } else {
                flags | OFlag::O_NOFOLLOW
            })
            .resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS);
        Ok(openat2(
            callers(if path.is_absolute() {
                libc::AT_FDCWD
            } else {
                self.from
            })?,
            path,
            how,
        )?)
    }
}

fn own_descriptor(path: &Path) -> Option<i32> {
    let number = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"]
        .iter()
        .find_map(|folder| path.strip_prefix(folder).ok())?;
    number
        .to_str()?
        .parse()
        .ok()
        .filter(|descriptor| *descriptor >= 0)
}
