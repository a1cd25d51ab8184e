//! One connection from the sandbox, from its first byte to its last.

use super::dial::{Failure, Upstream};
use super::host::{Host, Target, WEB_PORTS};
use super::pump::{Reader, Stop, finish_sending, flush, reset_on_close};
use super::relay::Shared;
use super::report::Refusal;
use super::requests;
use super::tls::{self, Hello, Reading};
use std::cell::Cell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// How long a peer gets to take the last bytes of one that has failed.
const LAST_BYTES: Duration = Duration::from_secs(30);

/// Serves a connection that was made to `address` inside. `sending` is held for as long as the
/// command's bytes may still be on their way.
pub async fn serve(shared: &Shared, client: TcpStream, address: SocketAddr, sending: Rc<()>) {
    let connection = Connection {
        shared,
        client: &client,
        target: shared.target_at(address),
        sending: Cell::new(Some(sending)),
        outlives_server: Cell::new(false),
    };
    if let Err(stop) = connection.serve(address).await {
        if let Stop::Refused(refusal) = &stop {
            shared.report.refuse(refusal);
        }
        connection.sending.take();
        abort(&client, &stop).await;
    }
}

async fn abort(peer: &TcpStream, cause: &Stop) {
    if !matches!(cause, Stop::SenderNeverReads) {
        let _ = timeout(LAST_BYTES, flush(peer)).await;
    }
    reset_on_close(peer);
}

pub struct Connection<'a> {
    pub shared: &'a Shared,
    pub client: &'a TcpStream,
    pub target: Target,
    pub sending: Cell<Option<Rc<()>>>,
    /// The client has more coming after this server has closed.
    pub outlives_server: Cell<bool>,
}

impl Connection<'_> {
    async fn serve(&self, address: SocketAddr) -> Result<(), Stop> {
        let Shared {
            policy, dialler, ..
        } = self.shared;
        let mut reader = Reader::new(self.client, &self.shared.pump);
        let upstream = if policy.forwards(address) {
            dialler.forwarded(address.port()).await
        } else {
            match policy.allowing(&self.target) {
                Some(entry) => self.shared.report.used(entry),
                // A range's listener also gets what was meant for a closed port of the sandbox.
                None if self.target.is_loopback() => return Err(Stop::ReceiverFailed),
                None => return Err(Stop::Refused(Refusal::target(&self.target))),
            }
            if WEB_PORTS.contains(&self.target.port) {
                if !reader.fill().await? {
                    return Ok(());
                } else if reader.held[0] != tls::HANDSHAKE {
                    return requests::serve(self, reader).await;
                }
                self.check_hello(&mut reader).await?;
            }
            dialler.dial(&self.target, false).await
        };
        let server = &self.reached(upstream)?.stream;
        self.join(reader.pass_all(server), server).await
    }

    pub fn reached(&self, upstream: Result<Upstream, Failure>) -> Result<Upstream, Stop> {
        upstream.map_err(|failure| match failure {
            Failure::Refused(refusal) => Stop::Refused(refusal),
            Failure::Unreachable(error) => {
                let message = format!("cannot reach {}: {error:#}", self.target);
                self.shared.report.remark(&message);
                Stop::ReceiverFailed
            }
        })
    }

    /// Runs `upload` and copies the server's bytes back, until both have ended.
    pub async fn join(
        &self,
        upload: impl Future<Output = Result<(), Stop>>,
        server: &TcpStream,
    ) -> Result<(), Stop> {
        // A peer that takes no more may have left an answer, so the other direction goes on.
        let (broken, one_has_ended) = (Cell::new(false), Cell::new(false));
        let end = async |result, sender: &TcpStream, receiver: Option<&TcpStream>| {
            let is_unheard = matches!(result, Err(Stop::ReceiverFailed));
            match (result, receiver) {
                (Ok(()), Some(receiver)) if !broken.get() => finish_sending(receiver).await,
                (Ok(()), _) => {}
                (Err(Stop::ReceiverFailed), _) => broken.set(true),
                (Err(stop), _) => return Err(stop),
            }
            match one_has_ended.replace(true) {
                true if broken.get() => Err(Stop::ReceiverFailed),
                false if is_unheard => Reader::new(sender, &self.shared.pump).discard().await,
                _ => Ok(()),
            }
        };
        let upload = async {
            end(upload.await, self.client, Some(server)).await?;
            if !self.outlives_server.get() {
                self.sending.take();
            }
            Ok(())
        };
        let download = async {
            let result = self.shared.pump.copy(server, self.client, u64::MAX).await;
            let receiver = (!self.outlives_server.get()).then_some(self.client);
            end(result, server, receiver).await
        };
        let result = both(upload, download).await;
        if let Err(stop) = &result {
            abort(server, stop).await;
        }
        result
    }

    pub fn outright(&self, reason: &str) -> Stop {
        Stop::Refused(Refusal::outright(&self.target, reason))
    }

    /// One address may serve many hosts, so the host asked for must be allowed as well.
    pub fn check_named(&self, named: &Target) -> Result<(), Stop> {
        if self.target.is_loopback() && matches!(&named.host, Host::Name(name) if name.is_local()) {
            return Ok(());
        }
        let entry = self.shared.policy.allowing(named);
        let refuse = || Stop::Refused(Refusal::named_within(named, &self.target));
        self.shared.report.used(entry.ok_or_else(refuse)?);
        Ok(())
    }

    async fn check_hello(&self, reader: &mut Reader<'_>) -> Result<(), Stop> {
        let mut hello = Hello::default();
        let hosts = loop {
            match hello.read(&reader.held) {
                Reading::Names(hosts) => break hosts,
                Reading::Malformed => return Err(self.outright("its TLS greeting is malformed")),
                Reading::Incomplete if reader.fill().await? => {}
                Reading::Incomplete => return Err(Stop::SenderFailed),
            }
        };
        if hosts.is_empty() && matches!(self.target.host, Host::Name(_)) {
            return Err(self.outright("its TLS greeting has no server name; have it send one"));
        }
        let port = self.target.port;
        let mut named = hosts.into_iter().map(|host| Target { host, port });
        named.try_for_each(|named| self.check_named(&named))
    }
}

/// Runs two futures until both are done, or one fails.
async fn both(
    first: impl Future<Output = Result<(), Stop>>,
    second: impl Future<Output = Result<(), Stop>>,
) -> Result<(), Stop> {
    let (mut first, mut second) = (pin!(first), pin!(second));
    let (mut first_done, mut second_done) = (false, false);
    poll_fn(|context| {
        first_done = first_done || first.as_mut().poll(context)?.is_ready();
        second_done = second_done || second.as_mut().poll(context)?.is_ready();
        match first_done && second_done {
            true => Poll::Ready(Ok(())),
            false => Poll::Pending,
        }
    })
    .await
}
