//! Reads the server names in a TLS ClientHello. Nothing is decrypted or changed.

use super::host::Host;
use tls_parser::{TlsExtension, TlsExtensionType, TlsMessage, TlsMessageHandshake, TlsRecordType};
use tls_parser::{parse_tls_extension_sni_content, parse_tls_extension_unknown};
use tls_parser::{parse_tls_message_handshake, parse_tls_raw_record};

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
            match parse_tls_message_handshake(&self.message) {
                Ok(([], TlsMessage::Handshake(TlsMessageHandshake::ClientHello(hello)))) => {
                    let names = server_names(hello.ext.unwrap_or_default());
                    return names.map_or(Reading::Malformed, Reading::Names);
                }
                Err(error) if error.is_incomplete() => {}
                _ => break,
            }
        }
        Reading::Malformed
    }
}

/// Every name counts, since servers differ in which of several they use.
fn server_names(mut extensions: &[u8]) -> Option<Vec<Host>> {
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
