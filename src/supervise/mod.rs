//! Runs outside the sandbox: clock, signals, limits, output, terminal, gate, relays and audit.

pub mod audit;
pub mod gate;
pub mod journal;
