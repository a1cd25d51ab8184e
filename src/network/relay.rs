//! The supervisor's end: one thread that serves every query and connection of a run.

use super::connection;
use super::dial::Dialler;
use super::host::{Host, Name, Target};
use super::inside::{Sockets, Spares};
use super::policy::Policy;
use super::pump::{Pump, is_ready};
use super::report::{Refusal, Report};
use super::resolver::{MOST_NAMES, Query, StandIns};
use super::watch::next_closed;
use crate::supervise::journal::Journal;
use crate::sys::net::{OwnedSocket, register};
use anyhow::{Context, Result};
use nix::poll::PollFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{LocalSet, spawn_local, yield_now};
use tokio::time::sleep;

/// More wait to be accepted.
const MOST_CONNECTIONS: u64 = 4096;
/// Kept for the rest of the supervisor.
const SPARE_DESCRIPTORS: u64 = 128;
const MOST_LOOK_UPS_AT_ONCE: usize = 16;
/// How long the end of a run waits for servers to take what the command sent.
const LAST_DELIVERY: Duration = Duration::from_secs(2);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

pub struct Relay {
    stop: oneshot::Sender<()>,
    entries: mpsc::Receiver<BTreeSet<String>>,
}

impl Relay {
    /// `sockets` are those of [`super::listen`], in the same order.
    pub fn start(policy: Policy, sockets: Vec<OwnedFd>, journal: Arc<Journal>) -> Result<Self> {
        Self::spawn(policy, sockets, journal).context("cannot start the network relay")
    }

    fn spawn(policy: Policy, sockets: Vec<OwnedFd>, journal: Arc<Journal>) -> Result<Self> {
        for name in &policy.trust().withheld {
            journal.say(&format!(
                "{name} is not passed on: it must name PEM certificates and nothing else"
            ));
        }
        let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors)?;
        let slots = (descriptors.saturating_sub(SPARE_DESCRIPTORS) / 2).clamp(1, MOST_CONNECTIONS);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MOST_LOOK_UPS_AT_ONCE)
            .build()?;
        let sockets = Sockets::sort(sockets)?;
        let pump = Pump::new()?;
        let (stop, stopped) = oneshot::channel();
        let (send_entries, entries) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            // `splice` cannot be told not to raise it.
            let _ = crate::sys::signal_mask::block(Signal::SIGPIPE);
            let shared = Shared::new(policy, journal, pump, slots as usize);
            let tasks = LocalSet::new();
            tasks.block_on(&runtime, async {
                if let Err(error) = shared.open(sockets) {
                    shared.report.remark(&format!("no network: {error}"));
                }
                let _ = stopped.await;
                shared.settle().await;
            });
            let _ = send_entries.send(shared.report.entries());
        })?;
        Ok(Self { stop, entries })
    }

    /// Call once every process inside is dead. Delivers what the command had already sent, and
    /// returns the entries of `network.allow` that it used or would have needed.
    pub fn finish(self) -> BTreeSet<String> {
        drop(self.stop);
        // The relay can be held up by a stderr that nobody reads.
        let entries = self.entries.recv_timeout(2 * LAST_DELIVERY);
        entries.unwrap_or_default()
    }
}

pub struct Shared {
    pub policy: Rc<Policy>,
    pub report: Rc<Report>,
    pub dialler: Dialler,
    pub pump: Pump,
    stand_ins: RefCell<StandIns>,
    listening: RefCell<HashSet<SocketAddr>>,
    slots: Arc<Semaphore>,
    /// Every socket on which the sandbox can leave something for the relay.
    inlets: RefCell<Vec<Rc<dyn AsFd>>>,
    /// Cloned by each connection while the command's bytes may be on their way.
    sending: Rc<()>,
}

impl Shared {
    fn new(policy: Policy, journal: Arc<Journal>, pump: Pump, slots: usize) -> Rc<Self> {
        let (policy, report) = (Rc::new(policy), Rc::new(Report::new(journal)));
        Rc::new(Self {
            dialler: Dialler::new(policy.clone(), report.clone()),
            policy,
            report,
            pump,
            stand_ins: RefCell::default(),
            listening: RefCell::default(),
            slots: Arc::new(Semaphore::new(slots)),
            inlets: RefCell::default(),
            sending: Rc::default(),
        })
    }

    /// What an address inside means.
    pub fn target_at(&self, address: SocketAddr) -> Target {
        match self.stand_ins.borrow().name_at(address.ip()) {
            Some(name) => Target {
                host: Host::Name(name.clone()),
                port: address.port(),
            },
            None => Target::address(address.ip(), address.port()),
        }
    }

    fn open(self: &Rc<Self>, sockets: Sockets) -> io::Result<()> {
        let resolver = self.inlet(sockets.resolver)?;
        spawn_local(self.clone().answer_queries(resolver, sockets.spares));
        for watch in sockets.watches {
            spawn_local(self.clone().explain_closed_ports(self.inlet(watch)?));
        }
        let mut listeners = sockets.listeners.into_iter();
        listeners.try_for_each(|listener| self.accept_on(listener))
    }

    fn inlet<T: OwnedSocket>(&self, socket: T) -> io::Result<Rc<AsyncFd<T>>> {
        let inlet = Rc::new(register(socket)?);
        self.inlets.borrow_mut().push(inlet.clone());
        Ok(inlet)
    }

    /// Waits for the next thing to arrive. Errors here pass, such as a lack of descriptors.
    async fn next<S: OwnedSocket, T>(
        &self,
        inlet: &AsyncFd<S>,
        mut take: impl FnMut(&S) -> io::Result<T>,
    ) -> T {
        loop {
            match inlet.async_io(Interest::READABLE, &mut take).await {
                Ok(arrived) => return arrived,
                Err(error) => self
                    .report
                    .remark(&format!("the network is held up: {error}")),
            }
            sleep(PAUSE_AFTER_ERROR).await;
        }
    }

    async fn answer_queries(self: Rc<Self>, socket: Rc<AsyncFd<UdpSocket>>, mut spares: Spares) {
        let mut bytes = [0; 1500];
        loop {
            let (length, asker) = self.next(&socket, |udp| udp.recv_from(&mut bytes)).await;
            let Some(query) = Query::parse(&mut bytes[..length]) else {
                continue;
            };
            let address = query
                .host()
                .and_then(|name| self.stand_in_for(&name, &mut spares));
            if let Some(reply) = query.reply(address) {
                // A client that misses its answer asks again.
                let _ = socket.get_ref().send_to(&reply, asker);
            }
        }
    }

    /// An address at which connections to `name` are accepted from now on.
    fn stand_in_for(self: &Rc<Self>, name: &Name, spares: &mut Spares) -> Option<Ipv4Addr> {
        let host = Host::Name(name.clone());
        let ports = self.policy.ports_of(&host);
        if ports.is_empty() {
            if !name.is_local() {
                self.report.refuse(&Refusal::name(name));
            }
            return None;
        }
        let Some(stand_in) = self.stand_ins.borrow_mut().address_for(name) else {
            let reason = format!("one run can look up at most {MOST_NAMES} hosts");
            self.report.refuse(&Refusal::outright(host, reason));
            return None;
        };
        let mut reachable = false;
        for port in ports {
            match self.listen_at((stand_in, port).into(), spares) {
                Ok(()) => reachable = true,
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    self.report.remark(&format!(
                        "cannot reach {host}:{port} while a server in the sandbox holds that \
                         port on every address; have it listen on 127.0.0.1"
                    ));
                }
                Err(error) => self
                    .report
                    .remark(&format!("cannot reach {host}:{port}: {error}")),
            }
        }
        reachable.then_some(stand_in)
    }

    fn listen_at(self: &Rc<Self>, address: SocketAddr, spares: &mut Spares) -> io::Result<()> {
        let covering = [address, (Ipv4Addr::UNSPECIFIED, address.port()).into()];
        if covering
            .iter()
            .any(|one| self.listening.borrow().contains(one))
        {
            return Ok(());
        }
        self.accept_on(spares.listener_at(address)?)
    }

    fn accept_on(self: &Rc<Self>, listener: OwnedFd) -> io::Result<()> {
        let listener = self.inlet(TcpListener::from(listener))?;
        let address = listener.get_ref().local_addr()?;
        self.listening.borrow_mut().insert(address);
        spawn_local(self.clone().accept_connections(listener));
        Ok(())
    }

    async fn accept_connections(self: Rc<Self>, listener: Rc<AsyncFd<TcpListener>>) {
        loop {
            let (client, address) = self.next(&listener, accept).await;
            let (shared, sending) = (self.clone(), self.sending.clone());
            let slot = self.slots.clone().acquire_owned().await;
            spawn_local(async move {
                connection::serve(&shared, client, address, sending).await;
                drop(slot);
            });
        }
    }

    async fn explain_closed_ports(self: Rc<Self>, watch: Rc<AsyncFd<OwnedFd>>) {
        loop {
            let closed = self.next(&watch, next_closed).await;
            if let Some(target) = closed.map(|address| self.target_at(address))
                && !target.is_loopback()
                && self.policy.allowing(&target).is_none()
            {
                self.report.refuse(&Refusal::target(&target));
            }
        }
    }

    /// Lets the relay catch up with all that the command did before it ended.
    async fn settle(&self) {
        let deadline = Instant::now() + LAST_DELIVERY;
        let is_sending = || Rc::strong_count(&self.sending) > 1;
        let is_waiting = |inlet: &Rc<dyn AsFd>| is_ready(inlet.as_fd(), PollFlags::POLLIN);
        yield_now().await;
        while is_sending() || self.inlets.borrow().iter().any(is_waiting) {
            if Instant::now() > deadline {
                let message = "the command ended before a server had taken all that it sent";
                return self.report.remark(message);
            }
            sleep(Duration::from_millis(1)).await;
        }
    }
}

/// A new connection, and the address inside that it was made to.
fn accept(listener: &TcpListener) -> io::Result<(TcpStream, SocketAddr)> {
    let (client, _) = listener.accept()?;
    client.set_nonblocking(true)?;
    client.set_nodelay(true)?;
    let address = client.local_addr()?;
    Ok((TcpStream::from_std(client)?, address))
}
