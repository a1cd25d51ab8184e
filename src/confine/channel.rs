//! Typed messages between the supervisor and init.

use super::Refusal;
use crate::outcome::Usage;
use crate::sys::socket;
use anyhow::{Context, Result};
use nix::sys::socket::{
    AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, sendmsg, socketpair,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::io::{ErrorKind, IoSlice};
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

const LONGEST_MESSAGE: usize = 4096;

/// From the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// The id maps are written and the mounts are mapped.
    Build,
    /// Comes with the version 1 cgroup files that the command adds itself to.
    Start {
        processes_counted: bool,
    },
    /// For the command's process group.
    Signal(i32),
    KillAll,
}

/// From init, or from the command before its exec.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// Comes with some of the relay's sockets.
    Sockets,
    /// Comes with the pseudo-terminal's master.
    Terminal,
    /// The sandbox is built. With namespaces, comes with its /proc and its scratch space.
    Built,
    /// Comes with the seccomp listener.
    Listener,
    Refused(Refusal),
    Failed(String),
    ExecFailed(i32),
    /// The command, by its number inside, has been stopped.
    Stopped(i32),
    /// Every process is dead. `leftovers` outlived the command.
    Ended {
        status: i32,
        usage: Usage,
        leftovers: u64,
    },
}

impl Report {
    pub fn of(error: &anyhow::Error) -> Self {
        if let Some(refusal) = error.downcast_ref() {
            return Self::Refused(*refusal);
        }
        let mut message = format!("{error:#}");
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE - 16));
        Self::Failed(message)
    }
}

pub struct Channel<Out, In>(OwnedFd, PhantomData<(Out, In)>);
pub type ToInit = Channel<Order, Report>;
pub type ToSupervisor = Channel<Report, Order>;

pub fn pair() -> Result<(ToInit, ToSupervisor)> {
    let (outside, inside) = socketpair(
        AddressFamily::Unix,
        SockType::SeqPacket,
        None,
        SockFlag::SOCK_CLOEXEC,
    )
    .context("cannot make a socket pair")?;
    Ok((Channel(outside, PhantomData), Channel(inside, PhantomData)))
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    /// A peer that has gone is no error here: what it said last, or its silence, is found by `receive`.
    pub fn send(&self, message: &Out, descriptors: &[BorrowedFd]) -> Result<()> {
        use nix::errno::Errno::{ECONNRESET, EPIPE};
        let bytes = postcard::to_stdvec(message)?;
        let descriptors: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let control = [ControlMessage::ScmRights(&descriptors)];
        let control = &control[..descriptors.len().min(1)];
        match sendmsg::<()>(
            self.0.as_raw_fd(),
            &[IoSlice::new(&bytes)],
            control,
            MsgFlags::MSG_NOSIGNAL,
            None,
        ) {
            Ok(_) | Err(EPIPE | ECONNRESET) => Ok(()),
            Err(errno) => Err(errno).context("cannot send to the launcher's other process"),
        }
    }

    /// `None` once the peer has gone.
    pub fn receive(&self) -> Result<Option<(In, Vec<OwnedFd>)>> {
        let mut buffer = [0; LONGEST_MESSAGE];
        loop {
            return match socket::receive(self.0.as_fd(), &mut buffer) {
                Ok((0, _)) => Ok(None),
                Ok((length, descriptors)) => Ok(Some((
                    postcard::from_bytes(&buffer[..length])?,
                    descriptors,
                ))),
                // The peer left something unread. Its own last words are still queued.
                Err(error) if error.kind() == ErrorKind::ConnectionReset => continue,
                Err(error) => Err(error).context("cannot hear from the launcher's other process"),
            };
        }
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
