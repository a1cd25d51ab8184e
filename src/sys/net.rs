//! What the network relay needs of the kernel and of libc.

use super::{check, new_fd};
use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use std::ffi::c_int;
use std::io;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Keeps `getaddrinfo` to the sources built into libc. Any other is a shared library that
/// belongs to the host's libc, and loading it into a static binary can crash.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
pub fn use_built_in_name_sources() -> io::Result<()> {
    use std::ffi::c_char;
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
    }
    // SAFETY: both arguments are NUL-terminated and live for the whole program.
    check(unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) }).map(drop)
}

#[cfg(not(all(target_env = "gnu", target_feature = "crt-static")))]
pub fn use_built_in_name_sources() -> io::Result<()> {
    Ok(())
}

/// # Safety
/// The type owns one open descriptor, the same for as long as it lives.
pub unsafe trait OwnedSocket: AsFd + AsRawFd + 'static {}
// SAFETY: owning one descriptor is what the type is for.
unsafe impl OwnedSocket for OwnedFd {}
// SAFETY: it wraps an `OwnedFd`.
unsafe impl OwnedSocket for TcpListener {}
// SAFETY: it wraps an `OwnedFd`.
unsafe impl OwnedSocket for UdpSocket {}

/// Lets tasks of the current runtime wait until `socket` is readable.
pub fn register<T: OwnedSocket>(socket: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: an `OwnedSocket` keeps its descriptor until the `AsyncFd` drops it.
    Ok(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?)
}

/// New non-blocking IPv4 stream sockets in the network namespace of `neighbour`.
///
/// A process with threads cannot enter a user namespace, so a child that shares this process's
/// descriptors enters, makes the sockets and exits.
pub fn streams_beside(neighbour: impl AsFd, count: usize) -> io::Result<Vec<OwnedFd>> {
    // SAFETY: the request takes no argument, and returns a new descriptor.
    let network = unsafe { new_fd(libc::ioctl(neighbour.as_fd().as_raw_fd(), libc::SIOCGSKNS)) }?;
    // SAFETY: as above.
    let user = unsafe { new_fd(libc::ioctl(network.as_raw_fd(), libc::NS_GET_USERNS)) }?;
    let places = (0..count).map(|_| network.try_clone());
    let places = places.collect::<io::Result<Vec<_>>>()?;
    let fill = || {
        // Needed only for the right to take the next step.
        let _ = setns(&user, CloneFlags::CLONE_NEWUSER);
        setns(&network, CloneFlags::CLONE_NEWNET)?;
        places.iter().try_for_each(|place| {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let stream = socket(AddressFamily::Inet, SockType::Stream, flags, None)?;
            // SAFETY: `place` is owned here, and stays open as another file.
            Errno::result(unsafe {
                libc::dup3(stream.as_raw_fd(), place.as_raw_fd(), libc::O_CLOEXEC)
            })
            .map(drop)
        })
    };
    // With no exit signal, the child is invisible to the supervisor's own waiting.
    let flags = (libc::CLONE_FILES | libc::CLONE_VFORK) as libc::c_ulong;
    // SAFETY: the child has a copy of this memory, as after `fork`. It only makes system calls,
    // so it needs no lock that another thread held, and it drops nothing of the parent's.
    let child = check(unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) })?;
    if child == 0 {
        let status = fill().err().map_or(0, |errno| errno as c_int);
        // SAFETY: ends the child without running a destructor or a handler.
        unsafe { libc::_exit(status) }
    }
    match waitpid(Pid::from_raw(child as i32), Some(WaitPidFlag::__WCLONE)) {
        Ok(WaitStatus::Exited(_, errno @ 1..)) => Err(io::Error::from_raw_os_error(errno)),
        // Should the status be lost, a place that was not filled fails when it is used.
        _ => Ok(places),
    }
}

/// From now on the socket polls as writable only when it has nothing left to send.
pub fn writable_only_when_sent(socket: impl AsFd) -> io::Result<()> {
    set_option(socket, libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, &1)
}

/// Has the kernel drop every packet for this socket that `program` does not accept.
pub fn attach_filter(socket: impl AsFd, program: &[libc::sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog {
        len: program.len() as u16,
        filter: program.as_ptr().cast_mut(),
    };
    set_option(socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &program)
}

fn set_option<T>(socket: impl AsFd, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let (socket, length) = (
        socket.as_fd().as_raw_fd(),
        size_of::<T>() as libc::socklen_t,
    );
    let value = std::ptr::from_ref(value).cast();
    // SAFETY: `value` is readable for `length` bytes, and the kernel only reads it.
    check(unsafe { libc::setsockopt(socket, level, name, value, length) }).map(drop)
}
