//! Reads the server names in a TLS ClientHello. Nothing is decrypted or changed.

use super::host::Host;
use std::cmp::Ordering;
use tls_parser::{TlsExtension, TlsExtensionType, TlsHandshakeType, TlsRecordType};
use tls_parser::{parse_tls_extension_sni_content, parse_tls_extension_unknown};
use tls_parser::{parse_tls_handshake_client_hello, parse_tls_raw_record};

/// The first byte of every TLS connection.
pub const HANDSHAKE: u8 = TlsRecordType::Handshake.0;
const LONGEST_HELLO: usize = 64 << 10;

/// Puts a ClientHello together from any number of records.
#[derive(Default)]
pub struct Hello {
    bytes_used: usize,
    message: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reading {
    Incomplete,
    Malformed,
    Names(Vec<Host>),
}

impl Hello {
    /// `stream` is all that the client has sent so far.
    pub fn read(&mut self, stream: &[u8]) -> Reading {
        while self.bytes_used <= LONGEST_HELLO {
            match parse_tls_raw_record(&stream[self.bytes_used..]) {
                Ok((rest, record)) if record.hdr.record_type == TlsRecordType::Handshake => {
                    self.bytes_used = stream.len() - rest.len();
                    self.message.extend(record.data);
                }
                Err(error) if error.is_incomplete() => return Reading::Incomplete,
                _ => break,
            }
            // The parser cannot tell a message that is still arriving from one that is broken.
            if let [kind, a, b, c, ref body @ ..] = self.message[..] {
                match body.len().cmp(&(u32::from_be_bytes([0, a, b, c]) as usize)) {
                    _ if kind != TlsHandshakeType::ClientHello.0 => break,
                    Ordering::Less => {}
                    Ordering::Equal => {
                        return server_names(body).map_or(Reading::Malformed, Reading::Names);
                    }
                    Ordering::Greater => break,
                }
            }
        }
        Reading::Malformed
    }
}

/// Every name counts, since servers differ in which of several they use.
fn server_names(body: &[u8]) -> Option<Vec<Host>> {
    // Extensions that overrun the message are left unread, and must not pass for none.
    let ([], hello) = parse_tls_handshake_client_hello(body).ok()? else {
        return None;
    };
    let mut extensions = hello.ext.unwrap_or_default();
    let mut hosts = Vec::new();
    while !extensions.is_empty() {
        let (rest, extension) = parse_tls_extension_unknown(extensions).ok()?;
        extensions = rest;
        if let TlsExtension::Unknown(TlsExtensionType::ServerName, data) = extension {
            let ([], TlsExtension::SNI(names)) = parse_tls_extension_sni_content(data).ok()? else {
                return None;
            };
            // The parser stops quietly at a broken name, which a server might still read.
            let read: usize = names.iter().map(|(_, name)| 3 + name.len()).sum();
            if 2 + read != data.len() {
                return None;
            }
            for (_, name) in names {
                let name = str::from_utf8(name).ok().filter(|name| name.is_ascii())?;
                hosts.push(Host::new(name).ok()?);
            }
        }
    }
    Some(hosts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(width: usize, bytes: &[u8]) -> Vec<u8> {
        [&(bytes.len() as u32).to_be_bytes()[4 - width..], bytes].concat()
    }

    fn naming(names: &[&str]) -> Vec<u8> {
        let item = |name: &&str| [vec![0], counted(2, name.as_bytes())].concat();
        let list: Vec<u8> = names.iter().flat_map(item).collect();
        [vec![0, 0], counted(2, &counted(2, &list))].concat()
    }

    fn hello(extensions: &[u8]) -> Vec<u8> {
        let version_to_compression = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0x13, 1, 1, 0]].concat();
        let body = [version_to_compression, counted(2, extensions)].concat();
        [vec![1], counted(3, &body)].concat()
    }

    fn records(message: &[u8], size: usize) -> Vec<u8> {
        let record = |part| [vec![HANDSHAKE, 3, 1], counted(2, part)].concat();
        message.chunks(size).flat_map(record).collect()
    }

    fn read(extensions: &[u8]) -> Reading {
        Hello::default().read(&records(&hello(extensions), 1 << 14))
    }

    fn names(names: &[&str]) -> Reading {
        Reading::Names(names.iter().flat_map(|name| Host::new(name)).collect())
    }

    #[test]
    fn the_name_is_found_however_the_greeting_is_cut() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let padding = [vec![0, 21], counted(2, &vec![0; random.usize(..2000)])].concat();
            let message = hello(&[padding, naming(&["Example.com"])].concat());
            let stream = records(&message, random.usize(1..300));
            let (mut reader, mut arrived) = (Hello::default(), 0);
            while arrived < stream.len() {
                assert_eq!(reader.read(&stream[..arrived]), Reading::Incomplete);
                arrived += random.usize(1..500);
            }
            assert_eq!(reader.read(&stream), names(&["example.com"]));
        }
    }

    #[test]
    fn every_name_is_reported() {
        let twice = [naming(&["a.example", "b.example"]), naming(&["c.example"])].concat();
        assert_eq!(
            read(&twice),
            names(&["a.example", "b.example", "c.example"])
        );
        assert_eq!(read(&[]), names(&[]));
    }

    #[test]
    fn what_cannot_be_read_in_full_is_malformed() {
        let mut overlong_second = naming(&["a.example", "b"]);
        *overlong_second.iter_mut().nth_back(1).unwrap() = 9;
        let cut_short = [naming(&["a.example"]), vec![0, 0, 0]].concat();
        for extensions in [overlong_second, cut_short, naming(&["a\0.example"])] {
            assert_eq!(read(&extensions), Reading::Malformed);
        }
        let endless = [HANDSHAKE, 3, 1, 0, 0].repeat(LONGEST_HELLO);
        assert_eq!(Hello::default().read(&endless), Reading::Malformed);
    }

    #[test]
    fn a_whole_message_with_a_short_body_is_malformed() {
        let extensions = naming(&["a.example"]);
        let body = &hello(&extensions)[4..];
        for length in 0..body.len() {
            let message = [vec![1], counted(3, &body[..length])].concat();
            let expected = match length == body.len() - extensions.len() - 2 {
                true => names(&[]),
                false => Reading::Malformed,
            };
            assert_eq!(Hello::default().read(&records(&message, 99)), expected);
        }
    }

    #[test]
    fn damage_never_yields_a_name_that_was_not_sent() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..50_000 {
            let mut stream = records(&hello(&naming(&["example.com"])), 1 << 14);
            let place = random.usize(..stream.len());
            stream[place] = random.u8(..);
            if let Reading::Names(hosts) = Hello::default().read(&stream) {
                let sent = String::from_utf8_lossy(&stream).to_lowercase();
                assert!(hosts.iter().all(|host| sent.contains(&host.to_string())));
            }
        }
    }
}
