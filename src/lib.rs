//! Runs an AI agent's commands confined.
//!
//! Data flows one way: arguments → profile → verdict → plan → enforcement → outcome.

pub mod draft;
pub mod job;
pub mod network;
pub mod outcome;
pub mod plan;
pub mod profile;
pub mod rules;
pub mod supervise;
#[allow(unsafe_code)]
pub mod sys;
pub mod text;
