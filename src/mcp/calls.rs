//! The calls that are waiting or running, first come first served.

use super::launcher::Launcher;
use super::protocol;
use super::tools::{self, Tool};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

const MOST_WAITING: usize = 256;

pub struct Call {
    pub id: Value,
    pub tool: Tool,
    pub line: String,
}

pub struct Calls {
    launcher: Launcher,
    most_at_once: usize,
    state: Mutex<State>,
    one_ended: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Call>,
    /// Dropping a call's pipe cancels it.
    running: Vec<(Value, Option<PipeWriter>)>,
    workers: usize,
    is_ending: bool,
}

impl Calls {
    pub fn new(launcher: Launcher, most_at_once: usize) -> Self {
        Self {
            launcher,
            most_at_once,
            state: Mutex::default(),
            one_ended: Condvar::new(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(self: &Arc<Self>, call: Call) -> Result<()> {
        let mut state = self.state();
        ensure!(!state.is_ending, "the server is shutting down");
        ensure!(
            state.waiting.len() < MOST_WAITING,
            "{MOST_WAITING} calls are waiting already; try again when some have ended"
        );
        let mut ids = state
            .waiting
            .iter()
            .map(|other| &other.id)
            .chain(state.running.iter().map(|(id, _)| id));
        ensure!(
            ids.all(|id| *id != call.id),
            "a call with this id has not ended yet; use a new id"
        );
        if state.workers < self.most_at_once {
            let calls = self.clone();
            std::thread::Builder::new()
                .spawn(move || calls.work())
                .context("cannot start a thread")?;
            state.workers += 1;
        }
        state.waiting.push_back(call);
        Ok(())
    }

    /// A cancelled call gets no answer.
    pub fn cancel(&self, id: &Value) {
        let mut state = self.state();
        state.waiting.retain(|call| call.id != *id);
        state
            .running
            .iter_mut()
            .filter(|(running, _)| running == id)
            .for_each(|(_, pipe)| *pipe = None);
    }

    /// Cancels everything, and waits until every command has ended.
    pub fn end_all(&self) {
        let mut state = self.state();
        state.is_ending = true;
        state.waiting.clear();
        state.running.iter_mut().for_each(|(_, pipe)| *pipe = None);
        drop(
            self.one_ended
                .wait_while(state, |state| !state.running.is_empty()),
        );
    }

    fn work(&self) {
        while let Some((call, cancelled)) = self.next() {
            let object = cancelled
                .context("cannot make a pipe")
                .and_then(|cancelled| self.launcher.call(&call, &cancelled));
            self.state().running.retain(|(id, _)| *id != call.id);
            self.one_ended.notify_all();
            if let Some(object) = object.transpose() {
                let result = object.map_or_else(
                    |error| tools::failed(&error),
                    |object| call.tool.result(object),
                );
                // A client that has gone also ends the input, and with that the server.
                let _ = protocol::reply(&call.id, Ok(result));
            }
        }
    }

    fn next(&self) -> Option<(Call, io::Result<PipeReader>)> {
        let mut state = self.state();
        let Some(call) = state.waiting.pop_front() else {
            state.workers -= 1;
            return None;
        };
        let cancelled = io::pipe().map(|(reader, writer)| {
            state.running.push((call.id.clone(), Some(writer)));
            reader
        });
        Some((call, cancelled))
    }
}
