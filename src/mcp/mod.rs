//! A Model Context Protocol server on stdio.

use crate::cli::arguments::Options;
use std::ffi::OsString;

/// `words` are the same options as they were typed.
pub fn serve(_options: &Options, _words: &[OsString]) -> anyhow::Result<u8> {
    anyhow::bail!("this build has no MCP server")
}
