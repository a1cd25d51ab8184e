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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_told_apart_up_to_its_edges() {
        let table = [
            (Some(LOOPBACK), "127.0.0.1 127.255.255.255 0.0.0.0 ::1 ::"),
            (Some(LINK_LOCAL), "169.254.169.254 fe80::1 febf::1"),
            (
                Some(PRIVATE),
                "10.0.0.0 172.16.0.0 172.31.255.255 192.168.1.1",
            ),
            (Some(PRIVATE), "100.64.0.0 100.100.100.200 100.127.255.255"),
            (Some(PRIVATE), "168.63.129.16 fc00:: fd00:ec2::254 fec0::1"),
            (Some(RESERVED), "0.0.0.1 192.0.0.192 198.19.0.1 224.0.0.1"),
            (Some(RESERVED), "255.255.255.255 ff02::1 2001::1 ::10.0.0.1"),
            (Some(RESERVED), "64:ff9b:1::a00:1 ::ffff:0:10.0.0.1"),
            (None, "9.255.255.255 11.0.0.0 172.15.255.255 172.32.0.0"),
            (
                None,
                "100.63.255.255 100.128.0.0 223.255.255.255 2001:db8::1",
            ),
        ];
        for (kind, addresses) in table {
            for address in addresses.split(' ') {
                assert_eq!(inner_kind(address.parse().unwrap(), &[]), kind, "{address}");
            }
        }
    }

    #[test]
    fn an_address_of_this_machine_is_inner_in_any_form() {
        let own = ["203.0.113.1", "2001:db8::1"].map(|own| own.parse().unwrap());
        for address in ["203.0.113.1", "::ffff:203.0.113.1", "2001:db8::1"] {
            assert_eq!(inner_kind(address.parse().unwrap(), &own), Some(OWN));
        }
        assert_eq!(inner_kind("203.0.113.2".parse().unwrap(), &own), None);
    }

    #[test]
    fn an_embedded_address_is_judged_as_itself() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..100_000 {
            let address = Ipv4Addr::from(random.u32(..));
            let kind = inner_kind(address.into(), &[]);
            if address.is_private() || address.is_loopback() || address.is_link_local() {
                assert!(kind.is_some(), "{address}");
            }
            let bits = u128::from(address.to_bits());
            let six_to_four = 0x2002 << 112 | bits << 80 | u128::from(random.u64(..));
            for form in [0xffff << 32 | bits, 0x64_ff9b << 96 | bits, six_to_four] {
                assert_eq!(inner_kind(Ipv6Addr::from(form).into(), &[]), kind);
            }
        }
    }
}
