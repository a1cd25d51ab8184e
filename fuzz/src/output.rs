//! What carries untrusted bytes to a reader.

#[path = "../../src/supervise/clip.rs"]
mod clip;

use crate::Target;
use crate::input::{os, words};
use crate::text::{command_line, json_line, printable};

pub const TARGETS: &[Target] = &[
    Target {
        name: "clip",
        check: clip,
        seeds: &["\x10\x03aé€🦀aé€🦀aé€🦀".as_bytes()],
    },
    Target {
        name: "text",
        check: text,
        seeds: &["a 'b\" \x1b[2J\u{9b}\u{202e}\u{e0041}é".as_bytes()],
    },
];

fn clip(bytes: &[u8]) {
    let [limit, step, stream @ ..] = bytes else {
        return;
    };
    let limit = usize::from(*limit);
    let clipped = |step: usize| {
        let mut out = Vec::new();
        let mut clip = clip::Clip::new(&mut out, limit);
        for chunk in stream.chunks(step + 1) {
            clip.push(chunk).unwrap();
        }
        (clip.finish().unwrap() as usize, out)
    };
    let (dropped, out) = clipped((*step).into());
    assert_eq!(clipped(stream.len()), (dropped, out.clone()));
    if stream.len() <= limit {
        return assert_eq!((dropped, &out[..]), (0, stream));
    }
    let kept = stream.len() - dropped;
    assert!((limit.saturating_sub(3)..=limit).contains(&kept));
    let marker = format!("\n[agent-exec: {dropped} bytes dropped]\n");
    let cut_at = |at: usize| [&stream[..at], marker.as_bytes(), &stream[at + dropped..]].concat();
    assert!((limit / 2..=kept).any(|at| cut_at(at) == out));
    // A smaller limit may have no room for one whole character.
    if limit >= 6 && str::from_utf8(stream).is_ok() {
        str::from_utf8(&out).unwrap();
    }
}

fn text(bytes: &[u8]) {
    let is_harmless = |text: &str| {
        let reorders = |it| matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        !text.contains(|it: char| it.is_control() || reorders(it))
    };
    let shown = printable(os(bytes));
    assert!(is_harmless(&shown) && shown.len() >= bytes.len());
    assert_eq!(printable(&shown), shown);

    let words = words(bytes);
    let read_back = shell_words::split(&command_line(&words)).unwrap();
    assert_eq!(read_back, words.iter().map(printable).collect::<Vec<_>>());

    let value = String::from_utf8_lossy(bytes);
    let line = json_line(&value).unwrap();
    assert!(is_harmless(line.strip_suffix('\n').unwrap()));
    assert_eq!(serde_json::from_str::<String>(&line).unwrap(), value);
}
