//! Notices connections that the sandbox's kernel refused because nothing listened for them.
//!
//! This only explains a refusal. The namespace is what makes it.

use super::inside::SOCKET_FLAGS;
use crate::sys::net::attach_filter;
use libc::{BPF_B, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX, BPF_MSH};
use libc::{BPF_RET, BPF_W, sock_filter};
use nix::sys::socket::{AddressFamily, SockProtocol, SockType, SockaddrStorage, recvfrom, socket};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};

const SEQUENCE_OFFSET: u32 = 4;
const FLAGS_OFFSET: u32 = 13;
const RESET_AND_ACKNOWLEDGE: u32 = 0x14;

/// A socket that receives each answer of a closed port: a reset with sequence number zero.
pub fn open(family: AddressFamily) -> io::Result<OwnedFd> {
    let step = |code: u32, k| sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    };
    let drop_unless = |value| {
        let skip_next = sock_filter {
            jt: 1,
            ..step(BPF_JMP | BPF_JEQ, value)
        };
        [skip_next, step(BPF_RET, 0)]
    };
    // Only IPv4 packets come with their IP header.
    let find_tcp_header = match family {
        AddressFamily::Inet => step(BPF_LDX | BPF_B | BPF_MSH, 0),
        _ => step(BPF_LDX | BPF_IMM, 0),
    };
    let program: [&[sock_filter]; 6] = [
        &[find_tcp_header],
        &[step(BPF_LD | BPF_B | BPF_IND, FLAGS_OFFSET)],
        &drop_unless(RESET_AND_ACKNOWLEDGE),
        &[step(BPF_LD | BPF_W | BPF_IND, SEQUENCE_OFFSET)],
        &drop_unless(0),
        &[step(BPF_RET, u32::MAX)],
    ];
    let watch = socket(family, SockType::Raw, SOCKET_FLAGS, SockProtocol::Tcp)?;
    attach_filter(&watch, &program.concat())?;
    Ok(watch)
}

/// The next address and port that turned a connection away.
pub fn next_closed(watch: &OwnedFd) -> io::Result<Option<SocketAddr>> {
    let mut packet = [0; 64];
    let (_, sender) = recvfrom::<SockaddrStorage>(watch.as_raw_fd(), &mut packet)?;
    Ok(sender.as_ref().and_then(ip_of).map(|address| {
        let start = match address {
            IpAddr::V4(_) => usize::from(packet[0] & 0xf) * 4,
            IpAddr::V6(_) => 0,
        };
        let port = u16::from_be_bytes([packet[start], packet[start + 1]]);
        SocketAddr::new(address, port)
    }))
}

pub fn ip_of(address: &SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
    v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}
