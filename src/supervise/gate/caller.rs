//! Looks into a process of the sandbox: what it asks to exec, and what the kernel then loaded.

use crate::rules::{Files, Program, Stamp};
use crate::supervise::peek;
use crate::sys::notify::Call;
use crate::sys::trace::is_main_thread;
use nix::{errno::Errno, unistd::Pid};
use std::collections::hash_map::{Entry, HashMap};
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// No page is smaller, so a read of one aligned block succeeds or fails as a whole.
const BLOCK: u64 = 4096;
/// The kernel's ceiling for arguments and their pointers, whatever the stack limit.
const MOST_ARGUMENT_BYTES: usize = 6 << 20;
const MOST_KEPT_BLOCKS: usize = 256;

#[derive(Clone, Copy)]
pub struct Caller(pub Pid);

/// The arguments of an exec call. Another thread may still change them.
pub struct Request {
    /// As the kernel will pass it to a script's interpreter.
    pub path: PathBuf,
    pub argv: Vec<OsString>,
}

impl Caller {
    pub fn request(self, call: &Call) -> nix::Result<Request> {
        let (folder, rest) = match call.number {
            libc::SYS_execveat => (call.args[0] as i32, &call.args[1..]),
            _ => (libc::AT_FDCWD, &call.args[..]),
        };
        let mut memory = Memory::of(self.0);
        let mut path = PathBuf::from(memory.string(rest[0])?);
        if folder != libc::AT_FDCWD && path.is_relative() {
            let descriptor = PathBuf::from(format!("/dev/fd/{folder}"));
            path = descriptor.components().chain(path.components()).collect();
        }
        Ok(Request {
            path,
            argv: memory.strings(rest[1])?,
        })
    }

    /// The file that `path` names for this process.
    pub fn open(self, path: &Path) -> io::Result<Program> {
        // Resolved by the supervisor, these would mean the supervisor.
        for (own, entry) in [
            ("/dev/fd", "fd"),
            ("/proc/self", ""),
            ("/proc/thread-self", ""),
        ] {
            if let Ok(rest) = path.strip_prefix(own) {
                return Program::open(&self.entry(entry).join(rest));
            }
        }
        let path = match path.is_absolute() {
            true => path.into(),
            false => self.entry("cwd").read_link()?.join(path),
        };
        Program::open_in(&self.entry("root"), &path)
    }

    pub fn loaded_stamp(self) -> io::Result<Stamp> {
        Ok(Stamp::of(&self.entry("exe").metadata()?))
    }

    pub fn loaded_file(self) -> io::Result<Program> {
        Program::open(&self.entry("exe"))
    }

    pub fn loaded_argv(self) -> io::Result<Vec<OsString>> {
        let mut bytes = Vec::with_capacity(BLOCK as usize);
        // Through `take`, which spares the two calls that ask for a size that /proc lacks.
        let file = std::fs::File::open(self.entry("cmdline"))?;
        file.take(u64::MAX).read_to_end(&mut bytes)?;
        let words = bytes.strip_suffix(&[0]).ok_or(Errno::ESRCH)?;
        let words = words.split(|byte| *byte == 0);
        Ok(words.map(|word| OsStr::from_bytes(word).into()).collect())
    }

    /// The process that this thread belongs to.
    pub fn process(self) -> io::Result<Pid> {
        if is_main_thread(self.0) {
            return Ok(self.0);
        }
        let status = std::fs::read(self.entry("status"))?;
        let status = String::from_utf8_lossy(&status);
        let number = status.lines().find_map(|line| line.strip_prefix("Tgid:"));
        let number = number.and_then(|number| number.trim().parse().ok());
        Ok(Pid::from_raw(number.ok_or(Errno::ESRCH)?))
    }

    /// When it started, which tells it from a later process with the same number.
    pub fn birth(self) -> Option<u64> {
        const FIELDS_BEFORE_START_TIME: usize = 19;
        let stat = std::fs::read(self.entry("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        fields.nth(FIELDS_BEFORE_START_TIME)?.parse().ok()
    }

    pub fn cwd(self) -> Option<PathBuf> {
        self.entry("cwd").read_link().ok()
    }

    /// Safe to print.
    pub fn name(self) -> String {
        let name = std::fs::read(self.entry("comm")).unwrap_or_default();
        crate::text::printable(OsStr::from_bytes(name.trim_ascii_end()))
    }

    fn entry(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }
}

impl Files for Caller {
    fn program(&self, path: &Path) -> Option<Program> {
        self.open(path).ok()
    }
}

struct Memory {
    thread: Pid,
    blocks: HashMap<u64, Vec<u8>>,
    allowance: usize,
}

impl Memory {
    fn of(thread: Pid) -> Self {
        Self {
            thread,
            blocks: HashMap::new(),
            allowance: MOST_ARGUMENT_BYTES,
        }
    }

    /// The bytes from `address` to the end of its block.
    fn at(&mut self, address: u64) -> nix::Result<&[u8]> {
        if self.blocks.len() > MOST_KEPT_BLOCKS {
            self.blocks.clear();
        }
        let start = address - address % BLOCK;
        let block = match self.blocks.entry(start) {
            Entry::Occupied(block) => block.into_mut(),
            Entry::Vacant(slot) => {
                let mut block = vec![0; BLOCK as usize];
                peek::read(self.thread, start, &mut block)?;
                slot.insert(block)
            }
        };
        Ok(&block[(address - start) as usize..])
    }

    fn spend(&mut self, bytes: usize) -> nix::Result<()> {
        self.allowance = self.allowance.checked_sub(bytes).ok_or(Errno::E2BIG)?;
        Ok(())
    }

    fn string(&mut self, address: u64) -> nix::Result<OsString> {
        let mut text = Vec::new();
        loop {
            let bytes = self.at(address.wrapping_add(text.len() as u64))?;
            let end = bytes.iter().position(|byte| *byte == 0);
            let length = end.unwrap_or(bytes.len());
            text.extend_from_slice(&bytes[..length]);
            self.spend(length)?;
            if end.is_some() {
                return Ok(OsString::from_vec(text));
            }
        }
    }

    /// A list of pointers that ends with a null one. The list itself may be null.
    fn strings(&mut self, mut address: u64) -> nix::Result<Vec<OsString>> {
        let mut strings = Vec::new();
        while address != 0 {
            let mut pointer = [0; size_of::<u64>()];
            let head = self.at(address)?.read(&mut pointer).unwrap_or_default();
            if head < pointer.len() {
                let _ = self
                    .at(address.wrapping_add(head as u64))?
                    .read(&mut pointer[head..]);
            }
            if pointer == [0; _] {
                break;
            }
            self.spend(pointer.len())?;
            strings.push(self.string(u64::from_ne_bytes(pointer))?);
            address = address.wrapping_add(pointer.len() as u64);
        }
        Ok(strings)
    }
}
