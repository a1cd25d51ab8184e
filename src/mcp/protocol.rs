//! JSON-RPC messages, one to a line, and the choice of protocol version.

use crate::text::{Patient, json_line};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Value, json};
use std::io::{self, Write};

/// Those that start with `initialize`, newest first.
const HANDSHAKE_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
/// This one has no handshake: each request names it.
const STATELESS_VERSION: &str = "2026-07-28";

pub enum Message {
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Cancel(Value),
    Bad(Value, Failure),
    /// A blank line, a response, or another notification.
    Ignored,
}

/// A JSON-RPC error object.
pub struct Failure(Value);

impl Failure {
    fn new(code: i32, message: &str) -> Self {
        Self(json!({ "code": code, "message": message }))
    }

    pub fn invalid_request(message: &str) -> Self {
        Self::new(-32600, message)
    }

    pub fn unknown_method(method: &str) -> Self {
        Self::new(
            -32601,
            &format!("this server has only tools, and no method {method:?}"),
        )
    }

    pub fn invalid_params(message: &str) -> Self {
        Self::new(-32602, message)
    }

    fn unknown_version(requested: &str) -> Self {
        let mut failure = Self::new(-32022, "unsupported protocol version");
        failure.0["data"] = json!({ "supported": versions(), "requested": requested });
        failure
    }
}

pub fn parse(line: &[u8]) -> Message {
    if line.trim_ascii().is_empty() {
        return Message::Ignored;
    }
    let mut fields = match serde_json::from_slice(line) {
        Ok(Value::Object(fields)) => fields,
        Ok(_) => {
            return Message::Bad(
                Value::Null,
                Failure::invalid_request("send one JSON object to a line, and no batches"),
            );
        }
        Err(error) => {
            return Message::Bad(
                id_in_head(line),
                Failure::new(-32700, &format!("the line is not JSON: {error}")),
            );
        }
    };
    let params = fields.remove("params").unwrap_or_default();
    match (fields.remove("id"), fields.remove("method")) {
        (None, Some(method)) if method == "notifications/cancelled" => {
            Message::Cancel(params["requestId"].clone())
        }
        (None, Some(Value::String(_))) => Message::Ignored,
        (_, None) if fields.contains_key("result") || fields.contains_key("error") => {
            Message::Ignored
        }
        (Some(id), Some(Value::String(method))) if is_id(&id) => {
            match params["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str() {
                Some(version) if !versions().contains(&version) => {
                    Message::Bad(id, Failure::unknown_version(version))
                }
                _ => Message::Request { id, method, params },
            }
        }
        (id, _) => Message::Bad(
            id.filter(is_id).unwrap_or_default(),
            Failure::invalid_request("a request has a method, and a string or a number as its id"),
        ),
    }
}

fn is_id(value: &Value) -> bool {
    value.is_string() || value.is_number()
}

/// The id of a message that cannot be read to its end, or null. A client that is answered without
/// its id goes on waiting.
pub fn id_in_head(head: &[u8]) -> Value {
    struct Seeker<'a>(&'a mut Value);
    impl<'de> Visitor<'de> for Seeker<'_> {
        type Value = ();

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
            while fields.next_key::<String>()?.is_some_and(|key| key != "id") {
                fields.next_value::<IgnoredAny>()?;
            }
            fields.next_value().map(|id| *self.0 = id)
        }
    }
    let mut id = Value::Null;
    let _ = serde_json::Deserializer::from_slice(head).deserialize_map(Seeker(&mut id));
    Some(id).filter(is_id).unwrap_or_default()
}

pub fn reply(id: &Value, answer: Result<Value, Failure>) -> io::Result<()> {
    let mut message = json!({ "jsonrpc": "2.0", "id": id });
    match answer {
        Err(Failure(error)) => message["error"] = error,
        // Some older clients take nothing but `{}` as the answer to a ping.
        Ok(result) if result == json!({}) => message["result"] = result,
        Ok(result) => {
            message["result"] = result;
            message["result"]["resultType"] = "complete".into();
        }
    }
    Patient(io::stdout().lock()).write_all(json_line(&message)?.as_bytes())
}

fn versions() -> Vec<&'static str> {
    [STATELESS_VERSION]
        .into_iter()
        .chain(HANDSHAKE_VERSIONS)
        .collect()
}

fn identity() -> Value {
    json!({ "name": "agent-exec", "version": env!("CARGO_PKG_VERSION") })
}

pub fn handshake(params: &Value) -> Value {
    let shared = HANDSHAKE_VERSIONS
        .into_iter()
        .find(|version| params["protocolVersion"] == *version);
    json!({ "protocolVersion": shared.unwrap_or(HANDSHAKE_VERSIONS[0]), "capabilities": { "tools": {} }, "serverInfo": identity() })
}

pub fn discovery() -> Value {
    json!({
        "supportedVersions": versions(),
        "capabilities": { "tools": {} },
        "ttlMs": 0,
        "cacheScope": "private",
        "_meta": { "io.modelcontextprotocol/serverInfo": identity() },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL: &str = r#"{"jsonrpc":"2.0","id":"é7","method":"tools/call","params":{"id":1,"arguments":{"command":"ls"}}}"#;

    #[test]
    fn a_cut_message_is_answered_with_its_own_id_or_with_null() {
        let id_ends = CALL.find(",\"method").unwrap();
        for length in 1..CALL.len() {
            let Message::Bad(id, _) = parse(&CALL.as_bytes()[..length]) else {
                panic!("{length} bytes were accepted")
            };
            assert_eq!(
                id,
                if length < id_ends {
                    Value::Null
                } else {
                    "é7".into()
                }
            );
        }
    }

    #[test]
    fn a_damaged_message_is_a_request_only_if_it_is_json_with_an_id() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..20_000 {
            let mut line = CALL.as_bytes().to_vec();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..line.len());
                line[at] = *random.choice(b"{}[]\":,0n\\\xff ").unwrap();
            }
            match parse(&line) {
                Message::Request { id, .. } => {
                    assert_eq!(id, serde_json::from_slice::<Value>(&line).unwrap()["id"])
                }
                Message::Bad(id, _) => assert!(id.is_null() || is_id(&id)),
                Message::Cancel(_) | Message::Ignored => {}
            }
        }
    }
}
