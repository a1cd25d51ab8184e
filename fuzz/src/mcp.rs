//! The MCP server's reader of JSON-RPC.

#[path = "../../src/mcp/protocol.rs"]
mod protocol;

use crate::Target;
use protocol::Message;
use serde_json::Value;

pub const TARGETS: &[Target] = &[Target {
    name: "mcp",
    check: message,
    seeds: &[
        br#"{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{"_meta":{},"id":[1]}}"#,
        br#"{"method":"notifications/cancelled","params":{"requestId":7}}"#,
        br#"{"id":1.5,"result":null}"#,
    ],
}];

fn message(line: &[u8]) {
    let whole = serde_json::from_slice::<Value>(line).unwrap_or_default();
    let is_id = |id: &Value| id.is_string() || id.is_number();
    let wants_an_answer = is_id(&whole["id"]) && whole["method"].is_string();
    match protocol::parse(line) {
        Message::Request { id, method, .. } => {
            assert!(wants_an_answer && id == whole["id"] && method == whole["method"]);
        }
        Message::Bad(id, _) if wants_an_answer => assert_eq!(id, whole["id"]),
        Message::Bad(id, _) => assert!(id.is_null() || is_id(&id)),
        Message::Cancel(_) | Message::Ignored => assert!(!wants_an_answer),
    }
    // Whatever follows its id, a message is answered under it.
    let cut = [br#"{"id":"a","#, line].concat();
    assert_eq!(protocol::id_in_head(&cut), "a");
}
