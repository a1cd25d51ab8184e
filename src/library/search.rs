//! Listing and searching. The output is records ended by NULs, with fields split by spaces:
//!
//! - `f SIZE MTIME NAME` and `d SIZE MTIME NAME`: a file and a folder, named from where the search began
//! - `m FILE LINE TEXT`: a match, with the file's index in the input
//! - `unreadable` and `budget`: something was left out, and why

use super::files::open_to_read;
use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Under the time that deepagents waits for a search, and under `strict`'s timeout.
const BUDGET: Duration = Duration::from_secs(5);
const MOST_FILES: usize = 500_000;
const LONGEST_LINE: u64 = 16 << 20;
const LONGEST_SHOWN: usize = 2000;

fn entry(name: &Path, metadata: &Metadata, out: &mut impl Write) -> io::Result<()> {
    let kind = if metadata.is_dir() { 'd' } else { 'f' };
    write!(out, "{kind} {} {} ", metadata.len(), metadata.mtime())?;
    out.write_all(name.as_os_str().as_bytes())?;
    out.write_all(b"\0")
}

pub fn list(folder: &Path, out: &mut impl Write) -> io::Result<()> {
    for found in folder.read_dir()? {
        let found = found?;
        if let Ok(metadata) = found.path().metadata().or_else(|_| found.metadata()) {
            entry(found.file_name().as_ref(), &metadata, out)?;
        }
    }
    Ok(())
}

/// Shallow files come first. A link to a file counts, and a link to a folder is not entered.
pub fn walk(top: &Path, skipped: &[PathBuf], out: &mut impl Write) -> io::Result<()> {
    let metadata = top.metadata()?;
    if metadata.is_file() {
        return entry("".as_ref(), &metadata, out);
    }
    let (top, started, mut files) = (top.canonicalize()?, Instant::now(), 0);
    let mut pending = VecDeque::from([PathBuf::new()]);
    while let Some(folder) = pending.pop_front() {
        let entries = match top.join(&folder).read_dir() {
            Err(error) if folder.as_os_str().is_empty() => return Err(error),
            Err(_) => {
                out.write_all(b"unreadable\0")?;
                continue;
            }
            Ok(entries) => entries,
        };
        for found in entries.flatten() {
            if files == MOST_FILES || started.elapsed() > BUDGET {
                return out.write_all(b"budget\0");
            }
            let (name, path) = (found.file_name(), found.path());
            if found.file_type().is_ok_and(|kind| kind.is_dir()) {
                let is_kernels = ["/proc", "/sys", "/dev"]
                    .iter()
                    .any(|folder| path == Path::new(folder));
                if !is_kernels && !skipped.iter().any(|skip| *skip == name) {
                    pending.push_back(folder.join(name));
                }
            } else if let Some(metadata) = path.metadata().ok().filter(Metadata::is_file) {
                entry(&folder.join(name), &metadata, out)?;
                files += 1;
            }
        }
    }
    Ok(())
}

pub fn grep(
    top: &Path,
    input: &[u8],
    mut most_matches: usize,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut fields = input
        .strip_suffix(b"\0")
        .unwrap_or(input)
        .split(|byte| *byte == 0);
    let wanted = String::from_utf8_lossy(fields.next().unwrap_or_default());
    let (started, mut line) = (Instant::now(), Vec::new());
    for (index, name) in fields.enumerate() {
        let opened = match name {
            b"" => Ok(open_to_read(top)?),
            _ => open_to_read(&top.join(OsStr::from_bytes(name))),
        };
        let Ok(mut file) = opened.map(BufReader::new) else {
            continue;
        };
        for number in 1u64.. {
            line.clear();
            // As for grep, a NUL marks a binary file.
            if !matches!(
                file.by_ref()
                    .take(LONGEST_LINE)
                    .read_until(b'\n', &mut line),
                Ok(1..)
            ) || line.contains(&0)
            {
                break;
            }
            let text = String::from_utf8_lossy(&line);
            let found = text.find(&*wanted);
            let is_late = number % 1024 == 1 && started.elapsed() > BUDGET;
            if is_late || line.len() as u64 == LONGEST_LINE || found.is_some() && most_matches == 0
            {
                return out.write_all(b"budget\0");
            }
            if let Some(start) = found {
                write!(
                    out,
                    "m {index} {number} {}\0",
                    excerpt(text.trim_end_matches(['\r', '\n']), start)
                )?;
                most_matches -= 1;
            }
        }
    }
    Ok(())
}

/// A long line is cut to the part around its match.
fn excerpt(line: &str, start: usize) -> &str {
    let first = start
        .saturating_sub(LONGEST_SHOWN / 2)
        .min(line.len().saturating_sub(LONGEST_SHOWN));
    &line[line.floor_char_boundary(first)..line.floor_char_boundary(first + LONGEST_SHOWN)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_is_short_and_holds_the_match() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let mut filler = || -> String {
                (0..random.usize(..1500))
                    .map(|_| ['a', 'é', '🦀'][random.usize(..3)])
                    .collect()
            };
            let (before, after) = (filler(), filler());
            let line = format!("{before}needle{after}");
            let shown = excerpt(&line, before.len());
            assert!(shown.contains("needle") && shown.len() <= LONGEST_SHOWN + 3);
            assert!(line.len() > LONGEST_SHOWN || shown == line);
        }
    }
}
