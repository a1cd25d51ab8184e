//! Tells addresses on the internet from those that lead to this machine or its surroundings.
//!
//! Whoever controls a name chooses its address, so allowing the name cannot allow these.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const LOOPBACK: &str = "a loopback address";
const LINK_LOCAL: &str = "a link-local address";
const PRIVATE: &str = "a private address";
const RESERVED: &str = "a reserved address";
const OWN: &str = "an address of this machine";

/// What kind of inner address this is, or `None` for one on the internet.
pub fn inner_kind(address: IpAddr, own: &[IpAddr]) -> Option<&'static str> {
    let kind = match address {
        IpAddr::V4(address) => kind_v4(address),
        IpAddr::V6(address) => match embedded_v4(address) {
            Some(embedded) => inner_kind(embedded.into(), own),
            None => kind_v6(address),
        },
    };
    kind.or(own.contains(&address).then_some(OWN))
}

fn kind_v4(address: Ipv4Addr) -> Option<&'static str> {
    match address.octets() {
        // A connection to 0.0.0.0 arrives on loopback.
        [127, ..] | [0, 0, 0, 0] => Some(LOOPBACK),
        [169, 254, ..] => Some(LINK_LOCAL),
        [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] => Some(PRIVATE),
        // Azure serves each virtual machine's own configuration here.
        [168, 63, 129, 16] => Some(PRIVATE),
        [0, ..] | [192, 0, 0, _] | [198, 18..=19, ..] | [224..=255, ..] => Some(RESERVED),
        _ => None,
    }
}

fn kind_v6(address: Ipv6Addr) -> Option<&'static str> {
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Some(LOOPBACK),
        [0xfe80..=0xfebf, ..] => Some(LINK_LOCAL),
        [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] => Some(PRIVATE),
        // Protocol assignments, Teredo among them.
        [0x2001, 0..=0x1ff, ..] => Some(RESERVED),
        [0x2000..=0x3fff, ..] => None,
        _ => Some(RESERVED),
    }
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address leads to.
fn embedded_v4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Some((u32::from(high) << 16 | u32::from(low)).into()),
        _ => None,
    }
}
