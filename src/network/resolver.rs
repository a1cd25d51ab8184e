//! Answers the sandbox's DNS queries from the policy alone. No query is ever passed on.

use super::host::Name;
use super::inside::RESOLVER;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, RCODE, ResourceRecord};
use std::net::{IpAddr, Ipv4Addr};

/// Each name keeps a listener for each of its ports until the run ends.
pub const MOST_NAMES: usize = 1024;
const TIME_TO_LIVE: u32 = 60;
const RECORD_COUNTS: std::ops::Range<usize> = 6..12;
const ADDRESS: [u8; 2] = [0, 1];
const ANY: [u8; 2] = [0, 255];

/// The loopback addresses that stand in for names inside.
#[derive(Default)]
pub struct StandIns(Vec<Name>);

impl StandIns {
    /// `None` once there are too many names.
    pub fn address_for(&mut self, name: &Name) -> Option<Ipv4Addr> {
        let known = self.0.iter().position(|known| known == name);
        let index = known.or_else(|| {
            (self.0.len() < MOST_NAMES).then(|| {
                self.0.push(name.clone());
                self.0.len() - 1
            })
        })?;
        Some((RESOLVER.to_bits() + 1 + index as u32).into())
    }

    pub fn name_at(&self, address: IpAddr) -> Option<&Name> {
        let IpAddr::V4(address) = address else {
            return None;
        };
        let index = address.to_bits().checked_sub(RESOLVER.to_bits() + 1)?;
        self.0.get(index as usize)
    }
}

pub struct Query<'a> {
    packet: Packet<'a>,
    /// The type of record that is asked for, as it was sent.
    kind: [u8; 2],
}

/// Where the type stands in the first question: after its name, which ends with an empty label.
fn kind_in(message: &mut [u8]) -> Option<&mut [u8; 2]> {
    let mut end = RECORD_COUNTS.end;
    while let length @ 1.. = *message.get(end)? {
        // A greater length points to an earlier name, and there is none.
        end += (length < 64).then_some(usize::from(length) + 1)?;
    }
    message[end + 1..].first_chunk_mut()
}

impl<'a> Query<'a> {
    pub fn parse(bytes: &'a mut [u8]) -> Option<Self> {
        // Only the question matters, so the command gets no use of the parsers for records.
        bytes.get_mut(RECORD_COUNTS)?.fill(0);
        // The parser refuses a type that it does not know, and a client with no answer stalls.
        let kind = std::mem::replace(kind_in(bytes)?, ADDRESS);
        let packet = Packet::parse(bytes).ok()?;
        let is_query = !packet.has_flags(PacketFlag::RESPONSE)
            && packet.opcode() == OPCODE::StandardQuery
            && packet.questions.len() == 1;
        is_query.then_some(Self { packet, kind })
    }

    /// The host asked about. Queries for other records, such as reverse look-ups, name none.
    pub fn host(&self) -> Option<Name> {
        let question = &self.packet.questions[0];
        let labels: Vec<_> = question.qname.as_bytes().collect();
        let is_plain = |label: &&[u8]| label.is_ascii() && !label.contains(&b'.');
        let name = String::from_utf8(labels.join(&b'.')).ok()?;
        let name = Name::new(&name).ok()?;
        let is_reverse = name.is_below("in-addr.arpa") || name.is_below("ip6.arpa");
        (labels.iter().all(is_plain) && !is_reverse).then_some(name)
    }

    /// With no address, the name does not exist. With one, it has that record and no other.
    pub fn reply(&self, address: Option<Ipv4Addr>) -> Option<Vec<u8>> {
        let question = &self.packet.questions[0];
        let mut reply = Packet::new_reply(self.packet.id());
        reply.set_flags(PacketFlag::AUTHORITATIVE_ANSWER | PacketFlag::RECURSION_AVAILABLE);
        if self.packet.has_flags(PacketFlag::RECURSION_DESIRED) {
            reply.set_flags(PacketFlag::RECURSION_DESIRED);
        }
        reply.questions.push(question.clone());
        match address {
            None => *reply.rcode_mut() = RCODE::NameError,
            Some(address) if matches!(self.kind, ADDRESS | ANY) => {
                let (name, data) = (question.qname.clone(), RData::A(address.into()));
                let record = ResourceRecord::new(name, CLASS::IN, TIME_TO_LIVE, data);
                reply.answers.push(record);
            }
            Some(_) => {}
        }
        // Compressed, the longest name still fits in 512 bytes.
        let mut bytes = reply.build_bytes_vec_compressed().ok()?;
        *kind_in(&mut bytes)? = self.kind;
        Some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(labels: &[&str], kind: u8) -> Vec<u8> {
        let mut bytes = vec![0x12, 0x34, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
        for label in labels {
            bytes.push(label.len() as u8);
            bytes.extend(label.bytes());
        }
        [bytes, vec![0, 0, kind, 0, 1]].concat()
    }

    fn host(labels: &[&str]) -> Option<Name> {
        Query::parse(&mut query(labels, 1))?.host()
    }

    #[test]
    fn only_plain_labels_name_a_host() {
        assert_eq!(host(&["ExAmPlE", "com"]), Name::new("example.com").ok());
        assert_eq!(host(&["example.com"]), None);
        assert_eq!(host(&["a\0", "example", "com"]), None);
        assert_eq!(host(&["1", "0", "0", "127", "in-addr", "arpa"]), None);
    }

    #[test]
    fn an_allowed_name_has_one_record_and_any_other_does_not_exist() {
        let long = "a".repeat(62);
        let outcome = |kind, address| {
            let mut asked = query(&[long.as_str(); 4], kind);
            let bytes = Query::parse(&mut asked).unwrap().reply(address).unwrap();
            let reply = Packet::parse(&bytes).unwrap();
            assert!(reply.id() == 0x1234 && bytes.len() <= 512);
            (reply.rcode(), reply.answers.len())
        };
        assert_eq!(outcome(1, Some(RESOLVER)), (RCODE::NoError, 1));
        assert_eq!(outcome(28, Some(RESOLVER)), (RCODE::NoError, 0));
        assert_eq!(outcome(1, None), (RCODE::NameError, 0));
    }

    #[test]
    fn a_question_of_any_type_is_answered_and_repeated() {
        for kind in 0..=255 {
            let asked = query(&["example", "com"], kind);
            let mut bytes = asked.clone();
            let reply = Query::parse(&mut bytes).unwrap().reply(Some(RESOLVER));
            let reply = reply.unwrap();
            assert!(reply[12..].starts_with(&asked[12..]));
            assert_eq!(reply[7], u8::from(matches!(kind, 1 | 255)));
        }
    }

    #[test]
    fn a_damaged_query_is_dropped_or_answered_under_its_own_id() {
        let mut random = fastrand::Rng::with_seed(7);
        let with_options = [0, 0, 41, 16, 0, 0, 0, 0, 0, 0, 4, 0, 10, 0, 0];
        for _ in 0..100_000 {
            let mut bytes = [&query(&["a", "example", "com"], 1)[..], &with_options].concat();
            bytes[11] = 1;
            for _ in 0..random.usize(1..4) {
                let place = random.usize(..bytes.len());
                bytes[place] = random.u8(..);
            }
            bytes.truncate(random.usize(..2 * bytes.len()));
            if let Some(query) = Query::parse(&mut bytes)
                && let Some(reply) = query.reply(query.host().map(|_| RESOLVER))
            {
                assert_eq!(reply[..2], bytes[..2]);
            }
        }
    }

    #[test]
    fn a_name_keeps_its_own_address_when_there_is_no_room_for_more() {
        let mut stand_ins = StandIns::default();
        let name = |number| Name::new(&format!("n{number}.example.com")).unwrap();
        for number in (0..MOST_NAMES).chain([0]) {
            let address = stand_ins.address_for(&name(number)).unwrap();
            assert!(address.is_loopback());
            assert_eq!(stand_ins.name_at(address.into()), Some(&name(number)));
        }
        assert_eq!(stand_ins.address_for(&name(MOST_NAMES)), None);
        assert_eq!(stand_ins.name_at(RESOLVER.into()), None);
    }
}
