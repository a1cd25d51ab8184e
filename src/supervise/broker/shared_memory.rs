//! Gives the C library's `sem_open` and `shm_open` a private folder in place of the host's /dev/shm.

use super::caller::Caller;
use crate::sys::notify::Answer;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use syscalls::Sysno;

/// Any other path goes on to the kernel, where Landlock judges it. `None` means answered.
pub fn decide(caller: &Caller, folder: &Path) -> io::Result<Option<Answer>> {
    let private = |argument| {
        let path = caller.path(argument).ok()?;
        let name = path
            .file_name()
            .filter(|_| path.parent() == Some(Path::new("/dev/shm")))?;
        caller.confirm().ok().map(|()| folder.join(name))
    };
    let name = Sysno::new(caller.call.number as usize).map_or("", |call| call.name());
    let first = usize::from(name.ends_with("at"));
    let Some(path) = private(first) else {
        return Ok(Some(Answer::Continue));
    };
    match name {
        "open" | "openat" => {
            let asked = OFlag::from_bits_truncate(caller.int(first + 1));
            let flags = asked & (OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_TRUNC)
                | OFlag::O_RDWR
                | OFlag::O_CLOEXEC;
            // The command has no other way into this folder, so it holds only plain files.
            fs::create_dir_all(folder)?;
            let file = open(&path, flags, Mode::S_IRUSR | Mode::S_IWUSR)?;
            caller.listener.answer_with_file(
                &caller.call,
                file.as_fd(),
                asked.contains(OFlag::O_CLOEXEC),
            )?;
            return Ok(None);
        }
        "link" | "linkat" => fs::hard_link(
            path,
            private(2 * first + 1).ok_or(nix::errno::Errno::EXDEV)?,
        )?,
        "unlink" | "unlinkat" => fs::remove_file(path)?,
        _ => return Err(nix::errno::Errno::ENOSYS.into()),
    }
    Ok(Some(Answer::Return(0)))
}
