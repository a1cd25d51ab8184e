//! Terminal requests that `nix` lacks.

use super::{check, new_fd};
use nix::pty::Winsize;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

pub fn size(terminal: BorrowedFd) -> io::Result<Winsize> {
    let mut size = Winsize {
        ws_row: 0,
        ws_col: 0,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: `size` is the struct that this request fills.
    check(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCGWINSZ, &mut size) })?;
    Ok(size)
}

pub fn resize(terminal: BorrowedFd, size: &Winsize) -> io::Result<()> {
    // SAFETY: `size` is the struct that this request reads.
    check(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, size) }).map(drop)
}

/// Opens a pseudo-terminal's other end without going by name, as the session's controlling terminal.
pub fn take_peer(master: BorrowedFd) -> io::Result<OwnedFd> {
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: the request takes flags by value and returns a new descriptor.
    let peer = unsafe { new_fd(libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags)) }?;
    // SAFETY: the request takes an integer by value.
    check(unsafe { libc::ioctl(peer.as_raw_fd(), libc::TIOCSCTTY, 0) })?;
    Ok(peer)
}
