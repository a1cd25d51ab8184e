//! Moves bytes between two sockets, taking from one only as fast as the other accepts.

use super::report::Refusal;
use crate::sys::net::writable_only_when_sent;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, splice};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, Shutdown, recv, setsockopt, shutdown, sockopt};
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use tokio::io::Interest;
use tokio::net::TcpStream;

/// The most that is moved at once, and so the most that a stalled direction can hold.
/// The large one is faster, and is taken while few are stalled.
const LARGE_STEP: usize = 512 << 10;
const SMALL_STEP: usize = 64 << 10;
const FEW: usize = 8;
const MOST_DISCARDED: usize = 16 << 20;

/// Why one direction of a connection ended before its sender closed it.
#[derive(Debug)]
pub enum Stop {
    SenderFailed,
    ReceiverFailed,
    SenderNeverReads,
    Refused(Refusal),
}

/// One pipe serves every connection: it is empty whenever a task waits.
pub struct Pump {
    reader: PipeReader,
    writer: PipeWriter,
    /// Each stalled direction holds a clone.
    stalled: Arc<()>,
}

impl Pump {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        // A smaller pipe is only slower.
        let _ = fcntl(&writer, FcntlArg::F_SETPIPE_SZ(LARGE_STEP as i32));
        let stalled = Arc::default();
        Ok(Self {
            reader,
            writer,
            stalled,
        })
    }

    /// Copies `length` bytes, or fewer if the sender closes first.
    pub async fn copy(&self, from: &TcpStream, to: &TcpStream, length: u64) -> Result<(), Stop> {
        let mut left = length;
        while left > 0 {
            from.readable().await.or(Err(Stop::SenderFailed))?;
            room_in(to).await.or(Err(Stop::ReceiverFailed))?;
            let few_are_stalled = Arc::strong_count(&self.stalled) <= FEW;
            let step = if few_are_stalled {
                LARGE_STEP
            } else {
                SMALL_STEP
            };
            let most = left.min(step as u64) as usize;
            match from.try_io(Interest::READABLE, || self.step(from, to, most)) {
                Ok((0, _)) => break,
                Ok((taken, unsent)) => {
                    left -= taken as u64;
                    let _stalled = self.stalled.clone();
                    send(to, &unsent).await?;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => return Err(Stop::SenderFailed),
            }
        }
        Ok(())
    }

    /// Returns how many bytes it took, and those of them that `to` did not accept.
    fn step(&self, from: &TcpStream, to: &TcpStream, most: usize) -> io::Result<(usize, Vec<u8>)> {
        let flags = SpliceFFlags::SPLICE_F_NONBLOCK;
        let taken = match splice(from, None, &self.writer, None, most, flags) {
            // `splice` also stops at urgent data, which only an ordinary read gets past.
            Ok(0) | Err(Errno::EAGAIN) => {
                let mut byte = [0];
                let taken = recv(from.as_raw_fd(), &mut byte, MsgFlags::empty())?;
                return Ok((taken, byte[..taken].to_vec()));
            }
            taken => taken?,
        };
        // A failure here shows again when the rest is sent.
        let sent = splice(&self.reader, None, to, None, taken, flags).unwrap_or(0);
        let mut unsent = vec![0; taken - sent];
        (&self.reader).read_exact(&mut unsent)?;
        Ok((taken, unsent))
    }
}

pub fn is_ready(socket: impl AsFd, event: PollFlags) -> bool {
    poll(&mut [PollFd::new(socket.as_fd(), event)], PollTimeout::ZERO) == Ok(1)
}

/// Asks the kernel afresh: the runtime calls a socket writable until a write fails.
async fn room_in(socket: &TcpStream) -> io::Result<()> {
    let has_room = || match is_ready(socket, PollFlags::POLLOUT) {
        true => Ok(()),
        false => Err(ErrorKind::WouldBlock.into()),
    };
    socket.async_io(Interest::WRITABLE, has_room).await
}

pub async fn send(to: &TcpStream, mut bytes: &[u8]) -> Result<(), Stop> {
    while !bytes.is_empty() {
        let write = || Ok(nix::unistd::write(to, bytes)?);
        let sent = to.async_io(Interest::WRITABLE, write).await;
        bytes = &bytes[sent.or(Err(Stop::ReceiverFailed))?..];
    }
    Ok(())
}

/// Waits until all that was written has left, since a reset discards the rest.
pub async fn flush(socket: &TcpStream) {
    if writable_only_when_sent(socket).is_ok() {
        let _ = room_in(socket).await;
    }
}

/// Tells the peer that nothing more will come.
pub async fn finish_sending(socket: &TcpStream) {
    flush(socket).await;
    // If the peer has gone, the other direction finds out.
    let _ = shutdown(socket.as_raw_fd(), Shutdown::Write);
}

/// Makes closing the socket a reset, so that its peer cannot take a failure for the end.
pub fn reset_on_close(socket: &TcpStream) {
    let at_once = libc::linger {
        l_onoff: 1,
        l_linger: 0,
    };
    let _ = setsockopt(socket, sockopt::Linger, &at_once);
}

/// A sender whose bytes are read before they are passed on.
pub struct Reader<'a> {
    from: &'a TcpStream,
    pump: &'a Pump,
    /// Read, and not yet passed on.
    pub held: Vec<u8>,
}

impl<'a> Reader<'a> {
    pub fn new(from: &'a TcpStream, pump: &'a Pump) -> Self {
        let held = Vec::new();
        Self { from, pump, held }
    }

    /// Reads more, and returns false if the sender has closed instead.
    pub async fn fill(&mut self) -> Result<bool, Stop> {
        let read = || {
            let mut bytes = [0; 4096];
            let length = nix::unistd::read(self.from, &mut bytes)?;
            self.held.extend(&bytes[..length]);
            Ok(length > 0)
        };
        let more = self.from.async_io(Interest::READABLE, read).await;
        more.or(Err(Stop::SenderFailed))
    }

    /// Drops what has nowhere to go: a sender that is held up would never learn of the failure.
    pub async fn discard(mut self) -> Result<(), Stop> {
        let mut discarded = 0;
        while let Ok(true) = self.fill().await {
            discarded += std::mem::take(&mut self.held).len();
            if discarded > MOST_DISCARDED {
                return Err(Stop::SenderNeverReads);
            }
        }
        Ok(())
    }

    /// Passes `length` bytes on unread, or fewer if the sender closes first.
    pub async fn pass(&mut self, to: &TcpStream, length: u64) -> Result<(), Stop> {
        let held = length.min(self.held.len() as u64);
        send(to, &self.held[..held as usize]).await?;
        self.held = self.held.split_off(held as usize);
        self.pump.copy(self.from, to, length - held).await
    }

    pub async fn pass_all(&mut self, to: &TcpStream) -> Result<(), Stop> {
        self.pass(to, u64::MAX).await
    }
}
