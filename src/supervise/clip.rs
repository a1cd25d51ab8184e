//! Keeps the head and the tail of a stream, in constant memory.

use std::collections::VecDeque;
use std::io::{self, Write};

/// The most continuation bytes in one UTF-8 character.
const LONGEST_REST: usize = 3;

/// Passes the head on at once, and the tail at the end.
pub struct Clip<W> {
    out: W,
    limit: usize,
    written: usize,
    in_head: bool,
    tail: VecDeque<u8>,
    dropped: u64,
}

fn continues_a_character(byte: &u8) -> bool {
    byte & 0xc0 == 0x80
}

impl<W: Write> Clip<W> {
    pub fn new(out: W, limit: usize) -> Self {
        Self {
            out,
            limit,
            written: 0,
            in_head: true,
            tail: VecDeque::new(),
            dropped: 0,
        }
    }

    pub fn push(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        if self.in_head {
            // The head runs on to the end of its last character, at the tail's expense.
            let half = self.limit / 2;
            let fits = |(index, byte): &(usize, &u8)| {
                let position = self.written + index;
                position < self.limit.min(half + LONGEST_REST) && continues_a_character(byte)
            };
            let certain = half.saturating_sub(self.written).min(bytes.len());
            let length = certain
                + bytes
                    .iter()
                    .enumerate()
                    .skip(certain)
                    .take_while(fits)
                    .count();
            self.out.write_all(&bytes[..length])?;
            self.written += length;
            bytes = &bytes[length..];
            self.in_head = bytes.is_empty();
        }
        let room = self.limit - self.written;
        let excess = (self.tail.len() + bytes.len()).saturating_sub(room);
        let from_tail = excess.min(self.tail.len());
        self.tail.drain(..from_tail);
        self.tail.extend(&bytes[excess - from_tail..]);
        self.dropped += excess as u64;
        Ok(())
    }

    /// Returns how many bytes were dropped.
    pub fn finish(mut self) -> io::Result<u64> {
        if self.dropped > 0 {
            let broken = self
                .tail
                .iter()
                .take(LONGEST_REST)
                .take_while(|byte| continues_a_character(byte))
                .count();
            self.tail.drain(..broken);
            self.dropped += broken as u64;
            self.out.write_all(
                format!("\n[agent-exec: {} bytes dropped]\n", self.dropped).as_bytes(),
            )?;
        }
        self.out.write_all(self.tail.make_contiguous())?;
        Ok(self.dropped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_chunking_keeps_whole_characters_of_the_head_and_the_tail() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..5000 {
            let text: String = (0..random.usize(..60))
                .map(|_| ['a', 'é', '€', '🦀'][random.usize(..4)])
                .collect();
            let limit = random.usize(8..80);
            let mut out = Vec::new();
            let mut clip = Clip::new(&mut out, limit);
            text.as_bytes()
                .chunks(random.usize(1..50))
                .for_each(|chunk| clip.push(chunk).unwrap());
            let dropped = clip.finish().unwrap() as usize;
            let out = String::from_utf8(out).unwrap();
            if text.len() <= limit {
                assert_eq!((out, dropped), (text, 0));
                continue;
            }
            let (head, tail) = out
                .split_once(&format!("\n[agent-exec: {dropped} bytes dropped]\n"))
                .unwrap();
            assert!(text.starts_with(head) && text.ends_with(tail));
            assert_eq!(head.len() + dropped + tail.len(), text.len());
            assert!((limit - 3..=limit).contains(&(head.len() + tail.len())));
        }
    }
}
