//! Reads HTTP/1 requests, to see which host each one asks for and where the next one starts.
//!
//! What a server could read in two ways is refused, and the rest is written out afresh.

use super::host::{Host, Target, split_port};
use httparse::{EMPTY_HEADER, Header, Status};

pub const LONGEST_HEAD: usize = 64 << 10;
const MOST_HEADERS: usize = 256;

/// A value and the number of bytes it took, `None` if more are needed, or what is wrong.
pub type Parsed<T> = Result<Option<(T, usize)>, &'static str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Length(u64),
    Chunked,
}

#[derive(Debug)]
pub struct Request {
    /// Every host that the request names.
    pub named: Vec<Target>,
    pub body: Body,
    pub opens_websocket: bool,
    method: String,
    path: String,
    /// From the version to the blank line.
    rest: Vec<u8>,
}

impl Request {
    pub fn parse(bytes: &[u8], dialled: &Target) -> Parsed<Self> {
        let mut headers = [EMPTY_HEADER; MOST_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let status = head.parse(bytes).map_err(|error| match error {
            httparse::Error::TooManyHeaders => "the request has more than 256 headers",
            _ => "ports 80 and 443 carry only HTTP/1 and TLS",
        })?;
        let (Status::Complete(length), Some(method), Some(uri), Some(minor)) =
            (status, head.method, head.path, head.version)
        else {
            return Ok(None);
        };
        if method.eq_ignore_ascii_case("CONNECT") {
            return Err("CONNECT would open a tunnel to another host");
        }
        let (in_uri, path) = split_uri(uri)?;
        let in_header = only(head.headers, "host")?;
        let named = in_uri.into_iter().chain(in_header);
        let named = named.map(|text| authority(text, dialled.port));
        let named = named.collect::<Option<_>>();
        let body = body_of(head.headers, minor)?;
        let opens_websocket = body == Body::Length(0)
            && only(head.headers, "upgrade")?
                .is_some_and(|to| to.eq_ignore_ascii_case("websocket"));

        let mut rest = format!("HTTP/1.{minor}\r\n").into_bytes();
        if in_header.is_none() {
            // Without it a shared address would answer for whichever host is its default.
            let host = in_uri.map_or_else(|| dialled.host.to_string(), String::from);
            rest.extend(format!("Host: {host}\r\n").bytes());
        }
        // Another protocol, such as HTTP/2, could name other hosts unseen.
        let kept = head.headers.iter();
        let kept = kept.filter(|header| opens_websocket || !is(header, "upgrade"));
        rest.extend(fields(kept));
        let request = Self {
            named: named.ok_or("the request names no valid host")?,
            body,
            opens_websocket,
            method: method.into(),
            path,
            rest,
        };
        Ok(Some((request, length)))
    }

    /// A proxy needs the `origin` in front of the path.
    pub fn head(&self, origin: Option<&Target>) -> Vec<u8> {
        let Self { method, path, .. } = self;
        let line = match origin {
            Some(origin) => format!("{method} http://{origin}{} ", path.trim_start_matches('*')),
            None => format!("{method} {path} "),
        };
        [line.as_bytes(), &self.rest].concat()
    }
}

/// The authority, if there is one, and the path.
fn split_uri(uri: &str) -> Result<(Option<&str>, String), &'static str> {
    if uri.starts_with('/') || uri == "*" {
        return Ok((None, uri.into()));
    }
    match uri.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => {
            let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            let path = path.strip_prefix('/').unwrap_or(path);
            Ok((Some(authority), format!("/{path}")))
        }
        _ => Err("the request's target is neither a path nor an http URL"),
    }
}

fn authority(text: &str, default_port: u16) -> Option<Target> {
    let (host, port) = split_port(text).ok().filter(|_| text.is_ascii())?;
    Some(Target {
        host: Host::new(host).ok()?,
        port: port.unwrap_or(default_port),
    })
}

fn body_of(headers: &[Header], minor_version: u8) -> Result<Body, &'static str> {
    let length = only(headers, "content-length")?;
    let body = match (length, only(headers, "transfer-encoding")?) {
        (None, None) => Some(Body::Length(0)),
        (Some(length), None) if !length.starts_with('+') => length.parse().ok().map(Body::Length),
        (None, Some(coding)) if minor_version == 1 && coding.eq_ignore_ascii_case("chunked") => {
            Some(Body::Chunked)
        }
        _ => None,
    };
    body.ok_or("the length of the request's body is unclear")
}

fn is(header: &Header, name: &str) -> bool {
    header.name.eq_ignore_ascii_case(name)
}

fn only<'a>(headers: &[Header<'a>], name: &str) -> Result<Option<&'a str>, &'static str> {
    let named = headers.iter().filter(|header| is(header, name));
    let mut values = named.map(|header| str::from_utf8(header.value));
    match (values.next().transpose(), values.next()) {
        (Ok(value), None) => Ok(value),
        _ => Err("a header that gives the request's host or length is repeated or garbled"),
    }
}

/// Header lines and the blank line that ends them.
fn fields<'a>(headers: impl Iterator<Item = &'a Header<'a>>) -> Vec<u8> {
    let lines = headers.flat_map(|header| [header.name.as_bytes(), b": ", header.value, b"\r\n"]);
    lines.chain([&b"\r\n"[..]]).collect::<Vec<_>>().concat()
}

const BROKEN_CHUNK: &str = "the request's chunked body is malformed";

pub fn chunk_size(bytes: &[u8]) -> Parsed<u64> {
    // Left to itself, the parser takes no digits for zero and reads on past a bare line feed.
    let Some(end) = bytes.iter().position(|byte| *byte == b'\n') else {
        return Ok(None);
    };
    match httparse::parse_chunk_size(&bytes[..=end]) {
        Ok(Status::Complete((length, size))) if bytes[0].is_ascii_hexdigit() => {
            Ok(Some((size, length)))
        }
        _ => Err(BROKEN_CHUNK),
    }
}

pub fn chunk_end(bytes: &[u8]) -> Parsed<()> {
    match bytes {
        [b'\r', b'\n', ..] => Ok(Some(((), 2))),
        [] | [b'\r'] => Ok(None),
        _ => Err(BROKEN_CHUNK),
    }
}

/// The fields after the last chunk, written afresh.
pub fn trailers(bytes: &[u8]) -> Parsed<Vec<u8>> {
    let mut headers = [EMPTY_HEADER; MOST_HEADERS];
    let status = httparse::parse_headers(bytes, &mut headers).or(Err(BROKEN_CHUNK))?;
    let Status::Complete((length, headers)) = status else {
        return Ok(None);
    };
    let kept = headers.iter().filter(|header| !is(header, "host"));
    Ok(Some((fields(kept), length)))
}

/// What the client gets in place of the server's response.
pub fn forbidden(line: &str) -> String {
    let length = line.len() + 1;
    format!(
        "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain; charset=utf-8\r\n\
         Content-Length: {length}\r\nConnection: close\r\n\r\n{line}\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dialled() -> Target {
        authority("example.com", 80).unwrap()
    }

    fn parse(text: &str) -> Result<Request, &'static str> {
        Request::parse(text.as_bytes(), &dialled()).map(|parsed| parsed.unwrap().0)
    }

    fn rewritten(text: &str, origin: Option<&Target>) -> String {
        String::from_utf8(parse(text).unwrap().head(origin)).unwrap()
    }

    #[test]
    fn hosts_are_taken_from_the_url_and_the_header() {
        let request = parse("GET HTTP://A.example:81?q HTTP/1.1\nhOST:  b.example. \n\n").unwrap();
        let named: Vec<_> = request.named.iter().map(Target::to_string).collect();
        assert_eq!(named, ["a.example:81", "b.example:80"]);
        assert!(request.head(None).starts_with(b"GET /?q HTTP/1.1\r\n"));
    }

    #[test]
    fn a_request_goes_out_with_a_host_and_no_other_protocol() {
        let typed = "GET /a HTTP/1.0\nUpgrade: h2c\nX: y\n\n";
        let rest = "/a HTTP/1.0\r\nHost: example.com\r\nX: y\r\n\r\n";
        assert_eq!(rewritten(typed, None), format!("GET {rest}"));
        let proxied = rewritten(typed, Some(&dialled()));
        assert_eq!(proxied, format!("GET http://example.com:80{rest}"));
        let websocket = "GET / HTTP/1.1\r\nHost: example.com\r\nUpgrade: WebSocket\r\n\r\n";
        assert_eq!(rewritten(websocket, None), websocket);
    }

    #[test]
    fn what_can_be_read_in_two_ways_is_refused() {
        for head in [
            "CONNECT example.com:80 HTTP/1.1",
            "PRI * HTTP/2.0",
            "SSH-2.0-client",
            "GET example.org HTTP/1.1",
            "GET http://example.com@example.org/ HTTP/1.1",
            "GET http://example.org#.example.com/ HTTP/1.1",
            "GET / HTTP/1.1\r\nHost: example.com\r\nHost: example.org",
            "GET / HTTP/1.1\r\nHost: example.com\r\n example.org",
            "GET / HTTP/1.1\r\nHost : example.org",
            "GET / HTTP/1.1\r\nHost:",
            "GET / HTTP/1.1\r\nX: a\rHost: example.org",
            "PUT / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked",
            "PUT / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2",
            "PUT / HTTP/1.1\r\nContent-Length: +1",
            "PUT / HTTP/1.1\r\nTransfer-Encoding: identity",
            "PUT / HTTP/1.0\r\nTransfer-Encoding: chunked",
        ] {
            assert!(parse(&format!("{head}\r\n\r\n")).is_err(), "{head}");
        }
    }

    #[test]
    fn a_chunk_size_is_digits_on_a_line_of_their_own() {
        let mut random = fastrand::Rng::with_seed(7);
        let pieces = ["", "0", "1f", ";a", "\r\n", "\n"];
        for _ in 0..5000 {
            let text: String = (0..4).flat_map(|_| random.choice(pieces)).collect();
            let expected = text.split_once('\n').map(|(line, _)| {
                let digits = line.strip_suffix('\r')?.split(';').next()?;
                Some((u64::from_str_radix(digits, 16).ok()?, line.len() + 1))
            });
            let expected = expected.map(|size| size.ok_or(BROKEN_CHUNK)).transpose();
            assert_eq!(chunk_size(text.as_bytes()), expected, "{text:?}");
        }
    }

    #[test]
    fn what_is_written_out_reads_the_same_again() {
        let sample =
            "PUT http://a.example/x HTTP/1.1\r\nHost: b.example\r\nContent-Length: 12\r\n\r\n";
        let mut random = fastrand::Rng::with_seed(7);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let mut bytes = sample.as_bytes().to_vec();
            for _ in 0..random.usize(1..3) {
                let byte = random.choice(*b"\r\n\t :/@#0a\0\xff").unwrap();
                bytes.insert(random.usize(..bytes.len()), byte);
            }
            let Ok(Some((first, _))) = Request::parse(&bytes, &dialled()) else {
                continue;
            };
            let head = first.head(None);
            let (second, length) = Request::parse(&head, &dialled()).unwrap().unwrap();
            assert_eq!((second.body, length), (first.body, head.len()));
            let was_checked = |one| first.named.contains(one) || *one == dialled();
            assert!(second.named.len() == 1 && second.named.iter().all(was_checked));
            accepted += 1;
        }
        assert!(accepted > 1000);
    }
}
