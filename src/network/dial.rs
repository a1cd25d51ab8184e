//! Makes a connection from the host. A name is resolved here and nowhere else, and the addresses
//! that are dialled are the ones that were checked.

use super::host::{Host, Name, Target};
use super::policy::{LOOPBACKS, Policy};
use super::proxy::{Declined, Proxy};
use super::report::{Refusal, Report};
use super::watch::ip_of;
use crate::sys::net::use_built_in_name_sources;
use anyhow::{Context, Result, anyhow};
use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

const REMEMBER_ANSWER: Duration = Duration::from_secs(30);
/// How long one address is tried alone before the next joins it, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);
/// Behind a proxy, outside names often get no answer at all.
const LOOK_UP_BEHIND_PROXY: Duration = Duration::from_secs(1);
const GIVE_UP: Duration = Duration::from_secs(60);

pub enum Failure {
    Refused(Refusal),
    Unreachable(anyhow::Error),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Unreachable(error)
    }
}

pub struct Upstream {
    pub stream: TcpStream,
    /// The other end is an HTTP proxy that waits for requests, and not the target.
    pub is_proxy: bool,
}

#[derive(Clone)]
struct Answer {
    addresses: Vec<IpAddr>,
    /// The host's own addresses at that time.
    own: Vec<IpAddr>,
}

/// Shared by the connections that want the same name at about the same time.
type LookUp = Rc<OnceCell<Result<Answer, String>>>;

pub struct Dialler {
    policy: Rc<Policy>,
    report: Rc<Report>,
    look_ups: RefCell<HashMap<Name, (Instant, LookUp)>>,
}

impl Dialler {
    pub fn new(policy: Rc<Policy>, report: Rc<Report>) -> Self {
        Self {
            policy,
            report,
            look_ups: RefCell::default(),
        }
    }

    /// A development server may listen on either loopback address.
    pub async fn forwarded(&self, port: u16) -> Result<Upstream, Failure> {
        Ok(direct(connect(&LOOPBACKS, port).await?))
    }

    /// `speaks_http` says that the connection carries plain HTTP requests.
    pub async fn dial(&self, target: &Target, speaks_http: bool) -> Result<Upstream, Failure> {
        let attempt = async {
            let Some(proxy) = Proxy::choose(target, |name| std::env::var(name).ok())? else {
                let addresses = self.vetted(target, None).await?;
                return Ok(direct(connect(&addresses, target.port).await?));
            };
            // The proxy picks the address. What is known here to be an inner one is still refused.
            if let Err(Failure::Refused(refusal)) =
                self.vetted(target, Some(LOOK_UP_BEHIND_PROXY)).await
            {
                return Err(Failure::Refused(refusal));
            }
            let upstream = self.through(&proxy, target, speaks_http).await;
            Ok(upstream.with_context(|| format!("the proxy in {}", proxy.variable))?)
        };
        timeout(GIVE_UP, attempt).await.context("no answer")?
    }

    async fn through(&self, proxy: &Proxy, target: &Target, speaks_http: bool) -> Result<Upstream> {
        let addresses = match &proxy.server.host {
            Host::Address(address) => vec![*address],
            Host::Name(name) => self.look_up(name, None).await?.addresses,
        };
        let mut stream = connect(&addresses, proxy.server.port).await?;
        match proxy.tunnel(&mut stream, target).await? {
            Ok(()) => Ok(direct(stream)),
            // Many proxies open tunnels only to port 443.
            Err(_) if speaks_http && proxy.takes_requests() => Ok(Upstream {
                stream: connect(&addresses, proxy.server.port).await?,
                is_proxy: true,
            }),
            Err(Declined(status)) => Err(anyhow!("it declined a tunnel with status {status}")),
        }
    }

    /// The addresses of `target` that the policy lets it have.
    async fn vetted(
        &self,
        target: &Target,
        patience: Option<Duration>,
    ) -> Result<Vec<IpAddr>, Failure> {
        let Answer { addresses, own } = match &target.host {
            Host::Address(address) => return Ok(vec![*address]),
            Host::Name(name) => self.look_up(name, patience).await?,
        };
        let (mut passed, mut refusal) = (Vec::new(), None);
        for address in addresses {
            let with_port = SocketAddr::new(address, target.port);
            match self.policy.vet(with_port, &own) {
                Ok(entry) => {
                    entry.inspect(|entry| self.report.used(entry));
                    passed.push(address);
                }
                Err(kind) => {
                    refusal.get_or_insert_with(|| Refusal::inner_address(target, with_port, kind));
                }
            }
        }
        match refusal {
            Some(refusal) if passed.is_empty() => Err(Failure::Refused(refusal)),
            _ => Ok(passed),
        }
    }

    /// With `patience` the answer is optional: it is not awaited for longer, and its lack is
    /// remembered too.
    async fn look_up(&self, name: &Name, patience: Option<Duration>) -> Result<Answer> {
        let look_up = {
            let mut all = self.look_ups.borrow_mut();
            let fresh = || (Instant::now(), LookUp::default());
            let (since, look_up) = all.entry(name.clone()).or_insert_with(fresh);
            let must_retry = patience.is_none() && matches!(look_up.get(), Some(Err(_)));
            if must_retry || since.elapsed() > REMEMBER_ANSWER {
                (*since, *look_up) = fresh();
            }
            look_up.clone()
        };
        let ask = || async {
            let name = name.clone();
            let asking = spawn_blocking(move || ask_the_system(&name));
            let answer = async { timeout(patience.unwrap_or(GIVE_UP), asking).await?? };
            answer.await.map_err(|error| format!("{error:#}"))
        };
        let answer = look_up.get_or_init(ask).await;
        answer.clone().map_err(anyhow::Error::msg)
    }
}

fn ask_the_system(name: &Name) -> Result<Answer> {
    static CONFIGURED: OnceLock<std::io::Result<()>> = OnceLock::new();
    if let Err(error) = CONFIGURED.get_or_init(use_built_in_name_sources) {
        return Err(anyhow!("cannot set up name look-ups: {error}"));
    }
    let found = (name.as_str(), 0).to_socket_addrs()?;
    let interfaces = nix::ifaddrs::getifaddrs().context("cannot list this machine's addresses")?;
    Ok(Answer {
        addresses: found.map(|found| found.ip().to_canonical()).collect(),
        own: interfaces.filter_map(|one| ip_of(&one.address?)).collect(),
    })
}

fn direct(stream: TcpStream) -> Upstream {
    let is_proxy = false;
    Upstream { stream, is_proxy }
}

/// Connects to whichever address answers first, preferring the earlier ones.
async fn connect(addresses: &[IpAddr], port: u16) -> Result<TcpStream> {
    let mut waiting = addresses.iter();
    let mut attempts = JoinSet::new();
    let mut first_error = None;
    loop {
        if let Some(&address) = waiting.next() {
            attempts.spawn_local(TcpStream::connect(SocketAddr::new(address, port)));
        }
        match timeout(HEAD_START, attempts.join_next()).await {
            Ok(Some(attempt)) => match attempt? {
                Ok(stream) => {
                    stream.set_nodelay(true)?;
                    return Ok(stream);
                }
                Err(error) => first_error = first_error.or(Some(error)),
            },
            Ok(None) => return Err(first_error.context("it has no address")?.into()),
            Err(_) => {}
        }
    }
}
