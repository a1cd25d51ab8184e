//! Runs an AI agent's commands confined.
//!
//! Data flows one way: arguments → profile → verdict → plan → enforcement → outcome.

pub mod cli;
pub mod confine;
pub mod draft;
pub mod job;
pub mod library;
pub mod mcp;
pub mod network;
pub mod outcome;
pub mod owner;
pub mod plan;
pub mod profile;
pub mod rules;
pub mod scratch;
pub mod supervise;
#[allow(unsafe_code)]
pub mod sys;
pub mod text;
pub mod tree;
