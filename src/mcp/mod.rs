//! A Model Context Protocol server on stdio. Each call starts the launcher again, with the options
//! that the server was given.
#![forbid(unsafe_code)]

mod calls;
mod launcher;
mod protocol;
mod tools;

use crate::cli::arguments::Options;
use anyhow::{Context, Result};
use calls::{Call, Calls};
use launcher::Launcher;
use nix::sys::signal::{SigSet, Signal};
use protocol::{Failure, Message};
use serde_json::{Value, json};
use std::ffi::OsString;
use std::io::{self, BufRead, Read};
use std::sync::{Arc, mpsc};
use std::thread::Builder;

/// Room for the longest line, with every character escaped.
const LONGEST_MESSAGE: u64 = 1 << 20;
const MOST_AT_ONCE: usize = 16;

struct Server {
    tools: Value,
    calls: Arc<Calls>,
}

/// `words` are the same options as they were typed.
pub fn serve(options: &Options, words: &[OsString]) -> Result<u8> {
    let ending = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
    crate::sys::signal_mask::block(ending | Signal::SIGPIPE).context("cannot block signals")?;
    crate::sys::process::keep_child_statuses().context("cannot reset SIGCHLD")?;
    if options.state.is_some() {
        return serve_until(ending, options, words);
    }
    let state = nix::unistd::mkdtemp(&std::env::temp_dir().join("agent-exec-mcp-XXXXXX"))
        .context("cannot make a folder for the sandbox's home; point TMPDIR at a writable folder, or give --state")?;
    let mut option = OsString::from("--state=");
    option.push(&state);
    let options = Options {
        state: Some(state.clone()),
        ..options.clone()
    };
    let status = serve_until(ending, &options, &[&[option], words].concat());
    crate::scratch::remove_state(&state).and(status)
}

/// Returns at the end of input or on a signal, once every command has ended.
fn serve_until(ending: SigSet, options: &Options, words: &[OsString]) -> Result<u8> {
    let launcher = Launcher::new(words)?;
    let tools = tools::list(&launcher.describe()?);
    options
        .plan(true)?
        .remarks
        .iter()
        .for_each(|remark| crate::text::say(remark));
    // A draft takes one run at a time.
    let most_at_once = if options.draft.is_some() {
        1
    } else {
        MOST_AT_ONCE
    };
    let calls = Arc::new(Calls::new(launcher, most_at_once));
    let server = Server {
        tools,
        calls: calls.clone(),
    };
    let (on_input, ended) = mpsc::channel();
    let on_signal = on_input.clone();
    Builder::new().spawn(move || {
        on_signal.send(
            ending
                .wait()
                .map(|signal| 128 + signal as u8)
                .map_err(io::Error::from),
        )
    })?;
    Builder::new().spawn(move || on_input.send(server.read_input().map(|()| 0)))?;
    let status = ended.recv()?;
    calls.end_all();
    match status {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(0),
        status => status.context("cannot talk to the client"),
    }
}

impl Server {
    fn read_input(&self) -> io::Result<()> {
        let (mut input, mut line) = (io::stdin().lock(), Vec::new());
        loop {
            line.clear();
            if input
                .by_ref()
                .take(LONGEST_MESSAGE)
                .read_until(b'\n', &mut line)?
                == 0
            {
                return Ok(());
            }
            if line.len() as u64 == LONGEST_MESSAGE && !line.ends_with(b"\n") {
                let failure = Failure::invalid_request(
                    "the message is longer than 1 MiB; send a shorter command",
                );
                protocol::reply(&protocol::id_in_head(&line), Err(failure))?;
                input.skip_until(b'\n')?;
                continue;
            }
            match protocol::parse(&line) {
                Message::Ignored => {}
                Message::Cancel(id) => self.calls.cancel(&id),
                Message::Bad(id, failure) => protocol::reply(&id, Err(failure))?,
                Message::Request { id, method, params } => {
                    if let Some(answer) = self.answer(&id, &method, &params).transpose() {
                        protocol::reply(&id, answer)?;
                    }
                }
            }
        }
    }

    /// `None` for a call, which answers when it ends.
    fn answer(&self, id: &Value, method: &str, params: &Value) -> Result<Option<Value>, Failure> {
        Ok(Some(match method {
            "initialize" => protocol::handshake(params),
            "server/discover" => protocol::discovery(),
            "ping" => json!({}),
            "tools/list" => json!({ "tools": self.tools, "ttlMs": 0, "cacheScope": "private" }),
            "tools/call" => {
                let tool = tools::named(&params["name"])?;
                let started = tools::line(&params["arguments"]).and_then(|line| {
                    self.calls.add(Call {
                        id: id.clone(),
                        tool,
                        line,
                    })
                });
                return Ok(started.err().map(|error| tools::failed(&error)));
            }
            _ => return Err(Failure::unknown_method(method)),
        }))
    }
}
