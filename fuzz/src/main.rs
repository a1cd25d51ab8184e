//! Every fuzzing target in one binary. `FUZZ_TARGET` names the one to run.
//!
//! A target beside private code includes that code's files by path, so the launcher needs no hooks.
#![no_main]
// Only the parsers of the included files are called.
#![allow(dead_code)]

mod draft;
mod git;
mod input;
mod mcp;
mod network;
mod output;
mod profiles;
mod rules;
mod system;

// What the included files expect to find at the top of their crate.
use agent_exec::{job, plan, profile, sys, text};
use std::{fs, path::Path, sync::LazyLock};

struct Target {
    name: &'static str,
    check: fn(&[u8]),
    seeds: &'static [&'static [u8]],
}

fn targets() -> impl Iterator<Item = &'static Target> {
    let groups = [
        draft::TARGETS,
        git::TARGETS,
        mcp::TARGETS,
        network::TARGETS,
        output::TARGETS,
        profiles::TARGETS,
        rules::TARGETS,
        system::TARGETS,
    ];
    groups.into_iter().flatten()
}

/// With no target named, it makes a corpus folder for each and exits.
static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    if let Ok(name) = std::env::var("FUZZ_TARGET") {
        let found = targets().find(|target| target.name == name);
        return found.expect("FUZZ_TARGET names no target");
    }
    for target in targets() {
        let folder = Path::new("corpus").join(target.name);
        fs::create_dir_all(&folder).unwrap();
        for (number, seed) in target.seeds.iter().enumerate() {
            fs::write(folder.join(format!("seed-{number}")), seed).unwrap();
        }
    }
    std::process::exit(0)
});

libfuzzer_sys::fuzz_target!(
    init: LazyLock::force(&CHOSEN),
    |bytes: &[u8]| (CHOSEN.check)(bytes)
);
