//! What the relay reads. No target opens a socket.

#[path = "../../src/network/entry.rs"]
mod entry;
#[path = "../../src/network/host.rs"]
mod host;
#[path = "../../src/network/http.rs"]
mod http;
#[path = "../../src/network/proxy.rs"]
mod proxy;
#[path = "../../src/network/resolver.rs"]
mod resolver;
#[path = "../../src/network/tls.rs"]
mod tls;
#[path = "../../src/network/trust.rs"]
mod trust;

/// Stands in for the module that opens the sockets.
mod inside {
    pub const RESOLVER: std::net::Ipv4Addr = std::net::Ipv4Addr::LOCALHOST;
}

use crate::Target;
use crate::input::{fields, saved};
use entry::{Entry, Hosts};
use host::{Host, Name};
use tls::{Hello, Reading};

pub const TARGETS: &[Target] = &[
    Target {
        name: "entry",
        check: entry,
        seeds: &[
            "*.Bücher.example.:8443".as_bytes(),
            b"xn--bcher-kva.example",
            b"[fd00::/8]:22",
            b"192.0.2.1/32",
            b"::ffff:192.0.2.1",
        ],
    },
    Target {
        name: "dns",
        check: dns,
        seeds: &[b"ab\x01\0\0\x01\0\0\0\0\0\0\x07Example\x03com\0\0\x01\0\x01"],
    },
    Target {
        name: "http",
        check: request,
        seeds: &[
            b"PUT http://a.example:81?q HTTP/1.1\r\nHost: b.example\r\nContent-Length: 1\r\n\r\nx",
            b"POST / HTTP/1.1\nTransfer-Encoding: chunked\n\n",
            b"OPTIONS * HTTP/1.0\r\nHost: [::1]:80\r\nUpgrade: websocket\r\n\r\n",
        ],
    },
    Target {
        name: "chunks",
        check: chunks,
        seeds: &[b"1aF ;a=b\r\n", b"Sum: 1\r\nHost: a\r\n\r\n"],
    },
    Target {
        name: "tls",
        check: hello,
        seeds: &[
            b"\x16\x03\x01\0\x41\x01\0\0\x3d\x03\x03rrrrrrrrrrrrrrrrrrrrrrrrrrrrrrrr\
            \0\0\x02\x13\x01\x01\0\0\x12\0\0\0\x0e\0\x0c\0\0\x09a.example",
        ],
    },
    Target {
        name: "proxy",
        check: proxy,
        seeds: &[
            b"socks5h://me:p%40@[2001:db8::1]:1/\0.example.org, *.example.com:443,192.0.2.0/24",
            b"proxy.example:3128",
        ],
    },
    Target {
        name: "certificates",
        check: certificates,
        seeds: &[b"-----BEGIN CERTIFICATE-----\nAAAA\n-----BEGIN X509 CRL-----\n"],
    },
];

fn dialled() -> host::Target {
    let host = Host::new("www.example.com").unwrap();
    host::Target { host, port: 443 }
}

fn holds(bytes: &[u8], text: &str) -> bool {
    (bytes.windows(text.len())).any(|part| part.eq_ignore_ascii_case(text.as_bytes()))
}

fn entry(bytes: &[u8]) {
    let Ok(entry) = String::from_utf8_lossy(bytes).parse::<Entry>() else {
        return;
    };
    assert_eq!(entry.to_string().parse::<Entry>().unwrap(), entry);
    assert!(!entry.ports().contains(&0));
    let (Hosts::Exactly(name) | Hosts::Below(name)) = &entry.hosts else {
        return;
    };
    let text = name.as_str();
    let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
    let is_label = |it: &str| (1..64).contains(&it.len()) && it.bytes().all(is_plain);
    assert!(text.len() <= 253 && text.split('.').all(is_label) && !name.is_local());
    let is_wildcard = matches!(entry.hosts, Hosts::Below(_));
    for (before, expected) in [("", !is_wildcard), ("a.", is_wildcard), ("a", false)] {
        if let Ok(other) = Name::new(&format!("{before}{text}")) {
            assert_eq!(entry.hosts.contain(&Host::Name(other)), expected);
        }
    }
}

fn dns(bytes: &[u8]) {
    let mut own = bytes.to_vec();
    let Some(query) = resolver::Query::parse(&mut own) else {
        // A client would wait out its timeout, so no sound question may be dropped.
        if let [_, _, 0 | 1, 0, 0, 1, _, _, _, _, _, _, question @ ..] = bytes {
            let rest = question.strip_prefix(b"\x07Example\x03com\0");
            assert!(!matches!(rest, Some([_, _, 0, 1, ..])));
        }
        return;
    };
    let name = query.host();
    let labels = name.iter().flat_map(|name| name.as_str().split('.'));
    assert!(labels.into_iter().all(|label| holds(bytes, label)));
    let address = name.map(|_| inside::RESOLVER);
    let reply = query.reply(address).unwrap();
    assert!(reply[..2] == bytes[..2] && reply.len() <= 512);
    let (is_response, code, answers) = (reply[2] >= 0x80, reply[3] & 0xf, reply[7]);
    assert!(is_response && (code == 0) == address.is_some());
    assert!(answers <= u8::from(address.is_some()));
}

fn request(bytes: &[u8]) {
    let parse = |bytes: &[u8]| http::Request::parse(bytes, &dialled());
    let Ok(Some((first, length))) = parse(bytes) else {
        return;
    };
    assert!(matches!(parse(&bytes[..length - 1]), Ok(None)));
    for origin in [None, Some(&dialled())] {
        let head = first.head(origin);
        // However a server splits lines, it finds the same ones.
        let text = String::from_utf8_lossy(&head).to_ascii_lowercase();
        assert!(!text.replace("\r\n", "").contains(['\r', '\n', '\0']));
        assert!(!text.contains("\n ") && !text.contains("\n\t"));
        assert_eq!(text.find("\r\n\r\n"), Some(text.len() - 4));
        let count = |name: &str| text.matches(&format!("\n{name}:")).count();
        assert_eq!(count("host"), 1);
        assert!(count("content-length") + count("transfer-encoding") <= 1);
        assert_eq!(count("upgrade"), usize::from(first.opens_websocket));
        let (second, _) = parse(&head).unwrap().unwrap();
        let was_checked = |one| first.named.contains(one) || *one == dialled();
        assert!(second.body == first.body && second.named.iter().all(was_checked));
    }
}

fn chunks(bytes: &[u8]) {
    if let Ok(Some((size, length))) = http::chunk_size(bytes) {
        let line = String::from_utf8_lossy(&bytes[..length]);
        assert_eq!(line.find('\n'), Some(line.len() - 1));
        let digits = line.split(|it: char| !it.is_ascii_hexdigit()).next();
        assert_eq!(u64::from_str_radix(digits.unwrap(), 16), Ok(size));
    }
    if let Ok(Some((written, length))) = http::trailers(bytes) {
        assert_eq!(http::trailers(&bytes[..length - 1]), Ok(None));
        assert!(!holds(&[b"\n", &written[..]].concat(), "\nhost:"));
        let again = http::trailers(&written).unwrap().unwrap();
        assert_eq!(again, (written.clone(), written.len()));
    }
}

fn hello(stream: &[u8]) {
    let whole = Hello::default().read(stream);
    let mut reader = Hello::default();
    let mut readings = (0..=stream.len()).map(|length| reader.read(&stream[..length]));
    let bytewise = readings.find(|reading| *reading != Reading::Incomplete);
    assert_eq!(bytewise.unwrap_or(Reading::Incomplete), whole);
    // One whole record that holds one whole message.
    let [tls::HANDSHAKE, _, _, a, b, 1, 0, c, d, body @ ..] = stream else {
        return;
    };
    let length = |high: &u8, low: &u8| usize::from(u16::from_be_bytes([*high, *low]));
    if (length(a, b), length(c, d)) == (body.len() + 4, body.len()) {
        match whole {
            Reading::Incomplete => panic!("it waits for bytes that will never come"),
            Reading::Malformed => {}
            Reading::Names(hosts) => assert_eq!(Some(hosts), names_in(body)),
        }
    }
}

/// The layout of RFC 8446, section 4.1.2, and RFC 6066, section 3, with no byte left unread.
fn names_in(body: &[u8]) -> Option<Vec<Host>> {
    fn counted<'a>(width: usize, bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
        let digits = bytes.split_off(..width)?.iter();
        bytes.split_off(..digits.fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
    }
    let (mut rest, mut hosts) = (body.get(34..)?, Vec::new());
    for width in [1, 2, 1] {
        counted(width, &mut rest)?;
    }
    let mut extensions = match rest {
        [] => rest,
        _ => counted(2, &mut rest)?,
    };
    while !extensions.is_empty() {
        let (kind, mut data) = (extensions.split_off(..2)?, counted(2, &mut extensions)?);
        let mut names = match kind {
            [0, 0] => counted(2, &mut data)?,
            _ => continue,
        };
        while names.split_off(..1).is_some() {
            hosts.push(Host::new(str::from_utf8(counted(2, &mut names)?).ok()?).ok()?);
        }
    }
    rest.is_empty().then_some(hosts)
}

fn proxy(bytes: &[u8]) {
    let [url, exempt] = fields(bytes).map(String::from_utf8_lossy);
    let choose = |url: &str, exempt: &str| {
        let chosen = proxy::Proxy::choose(&dialled(), |name| match name {
            "https_proxy" => Some(url.into()),
            "no_proxy" => Some(exempt.into()),
            _ => None,
        });
        let server = chosen.map(|proxy| proxy.map(|proxy| proxy.server));
        server.map_err(|error| format!("{error:#}"))
    };
    match choose(&url, "") {
        // The message is the same for any value, so it cannot hold a password.
        Err(message) => assert_eq!(Err(message), choose("ftp://", "")),
        Ok(server) => assert_eq!(server.is_none(), url.trim().is_empty()),
    }
    let with_password = format!("http://me:{url}@proxy.example:1");
    let server = choose(&with_password, "").unwrap().unwrap();
    assert_eq!(server.to_string(), "proxy.example:1");
    let is_direct = |exempt: &str| choose("proxy.example", exempt).unwrap().is_none();
    assert!(is_direct(&format!("{exempt},example.com")));
    if is_direct(&exempt) && exempt.is_ascii() {
        assert!(exempt.contains('*') || holds(exempt.as_bytes(), "com"));
    }
}

fn certificates(bytes: &[u8]) {
    let is_passed = |bytes: &[u8]| {
        let file = saved("bundle", bytes);
        let trust = trust::Trust::of(|name| (name == "PIP_CERT").then(|| file.clone().into()));
        !trust.variables.is_empty()
    };
    assert!(!is_passed(bytes) || holds(bytes, "-----BEGIN "));
    let (before, after) = bytes.split_at(bytes.len() / 2);
    assert!(!is_passed(
        &[before, b"-----BEGIN PRIVATE KEY-----", after].concat()
    ));
}
