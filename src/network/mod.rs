//! Network for named hosts only.
//!
//! The sandbox's network namespace has no way out. [`listen`] opens sockets in it and hands them
//! to the [`Relay`] in the supervisor. The relay answers a query for an allowed name with a
//! loopback address that stands in for it, accepts the connections made to that address, and
//! makes each again from the host.

mod connection;
mod dial;
mod entry;
mod guard;
mod host;
mod http;
mod inside;
mod policy;
mod proxy;
mod pump;
mod relay;
mod report;
mod requests;
mod resolver;
mod routes;
mod tls;
mod trust;
mod watch;

pub use inside::{RESOLV_CONF, listen};
pub use policy::Policy;
pub use relay::Relay;
