//! Profiles: the TOML format, loading and inheritance.
#![forbid(unsafe_code)]

mod format;
mod load;
mod quantity;

pub use format::*;
pub use load::{Loaded, available, load, source};
pub use quantity::{Bytes, Cores, Count, Limit, Time};
