//! Answers the sandbox's DNS queries from the policy alone. No query is ever passed on.

use super::host::Name;
use super::inside::RESOLVER;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use std::net::{IpAddr, Ipv4Addr};

/// Each name keeps a listener for each of its ports until the run ends.
pub const MOST_NAMES: usize = 1024;
const TIME_TO_LIVE: u32 = 60;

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

pub struct Query<'a>(Packet<'a>);

impl<'a> Query<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let packet = Packet::parse(bytes).ok()?;
        let is_query = !packet.has_flags(PacketFlag::RESPONSE)
            && packet.opcode() == OPCODE::StandardQuery
            && packet.questions.len() == 1;
        is_query.then_some(Self(packet))
    }

    /// The host asked about. Queries for other records, such as reverse look-ups, name none.
    pub fn host(&self) -> Option<Name> {
        let question = &self.0.questions[0];
        let labels: Vec<_> = question.qname.as_bytes().collect();
        let is_plain = |label: &&[u8]| label.is_ascii() && !label.contains(&b'.');
        let name = String::from_utf8(labels.join(&b'.')).ok()?;
        let name = Name::new(&name).ok()?;
        let is_reverse = name.is_below("in-addr.arpa") || name.is_below("ip6.arpa");
        (labels.iter().all(is_plain) && !is_reverse).then_some(name)
    }

    /// With no address, the name does not exist. With one, it has that record and no other.
    pub fn reply(&self, address: Option<Ipv4Addr>) -> Option<Vec<u8>> {
        let question = &self.0.questions[0];
        let mut reply = Packet::new_reply(self.0.id());
        reply.set_flags(PacketFlag::AUTHORITATIVE_ANSWER | PacketFlag::RECURSION_AVAILABLE);
        if self.0.has_flags(PacketFlag::RECURSION_DESIRED) {
            reply.set_flags(PacketFlag::RECURSION_DESIRED);
        }
        reply.questions.push(question.clone());
        match address {
            None => *reply.rcode_mut() = RCODE::NameError,
            Some(address) if matches!(question.qtype, QTYPE::TYPE(TYPE::A) | QTYPE::ANY) => {
                let (name, data) = (question.qname.clone(), RData::A(address.into()));
                let record = ResourceRecord::new(name, CLASS::IN, TIME_TO_LIVE, data);
                reply.answers.push(record);
            }
            Some(_) => {}
        }
        // Compressed, the longest name still fits in 512 bytes.
        reply.build_bytes_vec_compressed().ok()
    }
}
