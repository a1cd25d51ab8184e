//! The relay's sockets in the sandbox's network namespace.

use super::policy::Policy;
use super::routes::Routes;
use super::watch;
use crate::sys::net::streams_beside;
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::socket::{
    self, AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage, getsockopt, sockopt,
};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};

/// The resolver's address. Those that stand in for names follow it.
pub const RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 128, 0, 1);
pub const RESOLV_CONF: &str = "nameserver 127.128.0.1\n";

/// Enough for most runs, and few enough to cost nothing at start-up.
const FIRST_SPARES: usize = 8;
const LATER_SPARES: usize = 32;

pub const SOCKET_FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);

/// Opens the relay's sockets. Needs loopback up, and every capability over the namespace.
pub fn listen(policy: &Policy) -> Result<Vec<OwnedFd>> {
    let families = route().context("cannot set up routes in the sandbox's network namespace")?;
    let resolver = UdpSocket::bind((RESOLVER, 53))
        .and_then(|resolver| resolver.set_nonblocking(true).map(|()| resolver))
        .context("cannot start the sandbox's resolver")?;
    let mut sockets = vec![resolver.into()];
    for _ in 0..FIRST_SPARES {
        sockets.push(new_stream(AddressFamily::Inet)?);
    }
    for &family in &families {
        sockets.push(watch::open(family).context("cannot watch for refused connections")?);
    }
    for address in policy.fixed_listeners() {
        if families.contains(&family_of(address)) {
            sockets.push(new_listener(address)?);
        }
    }
    Ok(sockets)
}

/// Returns the address families that this kernel has.
fn route() -> nix::Result<Vec<AddressFamily>> {
    let routes = Routes::open()?;
    // With no address but 127.0.0.1, glibc's AI_ADDRCONFIG finds no IPv4 address for any name.
    routes.add_address(RESOLVER)?;
    routes.make_all_local(AddressFamily::Inet)?;
    match routes.make_all_local(AddressFamily::Inet6) {
        Ok(()) => Ok(vec![AddressFamily::Inet, AddressFamily::Inet6]),
        // IPv6 is not in the kernel, or is switched off.
        Err(Errno::EOPNOTSUPP | Errno::EACCES) => Ok(vec![AddressFamily::Inet]),
        Err(error) => Err(error),
    }
}

fn family_of(address: SocketAddr) -> AddressFamily {
    match address {
        SocketAddr::V4(_) => AddressFamily::Inet,
        SocketAddr::V6(_) => AddressFamily::Inet6,
    }
}

fn new_stream(family: AddressFamily) -> nix::Result<OwnedFd> {
    socket::socket(family, SockType::Stream, SOCKET_FLAGS, None)
}

fn new_listener(address: SocketAddr) -> Result<OwnedFd> {
    new_stream(family_of(address))
        .and_then(|stream| listen_at(stream, address))
        .with_context(|| format!("cannot listen on {address} in the sandbox"))
}

fn listen_at(stream: OwnedFd, address: SocketAddr) -> nix::Result<OwnedFd> {
    socket::setsockopt(&stream, sockopt::ReuseAddr, &true)?;
    if address.is_ipv6() {
        socket::setsockopt(&stream, sockopt::Ipv6V6Only, &true)?;
        // Unlike IPv4, a local route alone does not make an address bindable.
        socket::setsockopt(&stream, sockopt::IpFreebind, &true)?;
    }
    socket::bind(stream.as_raw_fd(), &SockaddrStorage::from(address))?;
    socket::listen(&stream, Backlog::MAXALLOWABLE)?;
    Ok(stream)
}

/// What [`listen`] opened, as the supervisor receives it.
pub struct Sockets {
    pub resolver: UdpSocket,
    pub spares: Spares,
    pub watches: Vec<OwnedFd>,
    pub listeners: Vec<OwnedFd>,
}

impl Sockets {
    pub fn sort(sockets: Vec<OwnedFd>) -> Result<Self> {
        let mut sockets = sockets.into_iter();
        let resolver = sockets.next().context("the resolver's socket is missing")?;
        let is_raw = |one: &OwnedFd| getsockopt(one, sockopt::SockType) == Ok(SockType::Raw);
        let is_listening = |one: &OwnedFd| getsockopt(one, sockopt::AcceptConn) == Ok(true);
        let (watches, streams): (_, Vec<_>) = sockets.partition(is_raw);
        let (listeners, streams) = streams.into_iter().partition(is_listening);
        let neighbour = resolver.try_clone()?;
        Ok(Self {
            resolver: resolver.into(),
            spares: Spares { streams, neighbour },
            watches,
            listeners,
        })
    }
}

/// Unbound sockets in the sandbox's namespace, which become listeners as names are looked up.
///
/// The names under a wildcard are not known beforehand, and one listener on every address would
/// take its port from the command's own servers.
pub struct Spares {
    streams: Vec<OwnedFd>,
    neighbour: OwnedFd,
}

impl Spares {
    pub fn listener_at(&mut self, address: SocketAddr) -> io::Result<OwnedFd> {
        loop {
            match self.streams.pop() {
                Some(stream) => return Ok(listen_at(stream, address)?),
                None => self.streams = streams_beside(&self.neighbour, LATER_SPARES)?,
            }
        }
    }
}
