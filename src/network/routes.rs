//! Makes every address local to the sandbox's network namespace.
//!
//! A connection to a listed address then finds the relay's listener, and one to any other is
//! reset where the relay can see it. No packet gains a way out: loopback is the only device.

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};
use nix::sys::socket::{recv, send, socket};
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd};

/// Loopback has this index in every network namespace.
const LOOPBACK_INDEX: [u8; 4] = 1u32.to_ne_bytes();
const HEADER_LENGTH: usize = size_of::<libc::nlmsghdr>();

pub struct Routes(OwnedFd);

impl Routes {
    pub fn open() -> nix::Result<Self> {
        let (flags, protocol) = (SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute);
        socket(AddressFamily::Netlink, SockType::Raw, flags, protocol).map(Self)
    }

    /// `ip address add ADDRESS/32 dev lo`
    pub fn add_address(&self, address: Ipv4Addr) -> nix::Result<()> {
        let (family, prefix, flags) = (libc::AF_INET as u8, 32, 0);
        let parts: [&[u8]; 3] = [
            &[family, prefix, flags, libc::RT_SCOPE_HOST],
            &LOOPBACK_INDEX,
            &attribute(libc::IFA_LOCAL, address.octets()),
        ];
        self.create(libc::RTM_NEWADDR, &parts.concat())
    }

    /// `ip route add local default dev lo`
    pub fn make_all_local(&self, family: AddressFamily) -> nix::Result<()> {
        let (prefix, source_prefix, service) = (0, 0, 0);
        let (table, origin) = (libc::RT_TABLE_MAIN, libc::RTPROT_BOOT);
        let parts: [&[u8]; 4] = [
            &[family as u8, prefix, source_prefix, service],
            &[table, origin, libc::RT_SCOPE_HOST, libc::RTN_LOCAL],
            &0u32.to_ne_bytes(),
            &attribute(libc::RTA_OIF, LOOPBACK_INDEX),
        ];
        let mut route = parts.concat();
        if family == AddressFamily::Inet {
            // Otherwise a program that asks for its own address is told its peer's.
            route.extend(attribute(libc::RTA_PREFSRC, Ipv4Addr::LOCALHOST.octets()));
        }
        self.create(libc::RTM_NEWROUTE, &route)
    }

    fn create(&self, kind: u16, body: &[u8]) -> nix::Result<()> {
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
        let sequence_and_sender = [0; 8];
        let parts: [&[u8]; 5] = [
            &((HEADER_LENGTH + body.len()) as u32).to_ne_bytes(),
            &kind.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &sequence_and_sender,
            body,
        ];
        send(self.0.as_raw_fd(), &parts.concat(), MsgFlags::empty())?;
        let mut reply = [0; HEADER_LENGTH + 4];
        recv(self.0.as_raw_fd(), &mut reply, MsgFlags::empty())?;
        let [.., a, b, c, d] = reply;
        match i32::from_ne_bytes([a, b, c, d]) {
            0 => Ok(()),
            negated => Err(Errno::from_raw(-negated)),
        }
    }
}

fn attribute(kind: u16, value: [u8; 4]) -> Vec<u8> {
    [&8u16.to_ne_bytes()[..], &kind.to_ne_bytes(), &value].concat()
}
