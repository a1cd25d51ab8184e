//! The reader of git's configuration.

#[path = "../../src/plan/caller.rs"]
mod caller;
#[path = "../../src/plan/grants.rs"]
mod grants;
#[path = "../../src/plan/guards.rs"]
mod guards;
#[path = "../../src/plan/paths.rs"]
mod paths;
#[path = "../../src/plan/git.rs"]
mod reader;

use crate::Target;
use crate::input::{saved, scratch};

pub const TARGETS: &[Target] = &[Target {
    name: "git-config",
    check: config,
    seeds: &[b"[User] # me\r\n\tname = \"A B\"\n email=a@example.com\n[user \"x\"]\nname = C\n"],
}];

fn config(bytes: &[u8]) {
    let mut caller = caller::Caller::current();
    caller.home = Some(scratch(""));
    let read = |bytes: &[u8]| {
        saved(".gitconfig", bytes);
        reader::identity(&caller)
    };
    let later = read(&[bytes, b"\n\n[user]\nname = Last\n"].concat());
    assert!(later.unwrap().contains("\tname = Last\n"));
    let Some(identity) = read(bytes) else {
        return;
    };
    // No other setting of the caller's, such as a token, comes along.
    let (_, settings) = identity.split_once("[user]\n").unwrap();
    let keys: Vec<_> = (settings.lines())
        .map(|line| line.split_once(" = ").unwrap().0)
        .collect();
    assert!(matches!(
        keys[..],
        ["\tname"] | ["\temail"] | ["\tname", "\temail"]
    ));
    assert_eq!(read(identity.as_bytes()), Some(identity));
}
