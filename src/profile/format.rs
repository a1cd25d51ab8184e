//! The keys of a profile. Their doc comments are the descriptions in `profile schema`.

use super::quantity::{Bytes, Cores, Count, Limit, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// What a command may start, reach and use.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// The format's version. Only 1 exists, and it may be left out.
    pub version: Option<u32>,
    /// A built-in, or a path relative to this file. The default is "readonly".
    pub extends: Option<String>,
    /// Append JSON Lines records of each run to this file.
    pub audit: Option<PathBuf>,
    pub commands: Commands,
    pub filesystem: Filesystem,
    pub network: Network,
    pub environment: Environment,
    pub limits: Limits,
    pub syscalls: Syscalls,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Commands {
    /// The verdict for a program that no rule matches.
    pub default: Option<Verdict>,
    /// May a line use pipes, redirection, globs and loops?
    pub shell: Option<bool>,
    /// A program on the trusted PATH, and the words that must be its first arguments.
    pub allow: Vec<Rule>,
    /// A program, and words that may stand anywhere. A person must agree.
    pub ask: Vec<Rule>,
    /// A program, and words that may stand anywhere. Nothing lifts a deny.
    pub deny: Vec<Rule>,
}

/// Ordered from the most to the least permissive.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allow,
    Ask,
    Deny,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "a rule is \"git push\" or { match = \"git push\", reason = \"...\" }")]
pub enum Rule {
    Pattern(String),
    Explained {
        #[serde(rename = "match")]
        pattern: String,
        /// Shown with a refusal: say what to do instead.
        reason: Option<String>,
    },
}

impl Rule {
    pub fn pattern(&self) -> &str {
        let (Self::Pattern(pattern) | Self::Explained { pattern, .. }) = self;
        pattern
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Pattern(_) => None,
            Self::Explained { reason, .. } => reason.as_deref(),
        }
    }
}

/// Paths are absolute, start with `~/`, or are relative to the workspace.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filesystem {
    /// What the command may do with the workspace.
    pub workspace: Option<WorkspaceAccess>,
    /// How much of the host's installed software the command sees.
    pub system: Option<SystemView>,
    /// More paths to read.
    pub read: Vec<PathBuf>,
    /// More paths to read and change.
    pub write: Vec<PathBuf>,
    /// Device nodes to use, such as "/dev/nvidia*".
    pub devices: Vec<PathBuf>,
    /// Opening these fails. The last part may be a glob; a leading `!` exempts from earlier entries.
    pub hide: Vec<PathBuf>,
    /// Read-only inside a writable folder. Written like `hide`.
    pub protect: Vec<PathBuf>,
    /// Use this unpacked tree's programs instead of the host's.
    pub rootfs: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WorkspaceAccess {
    Read,
    Write,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SystemView {
    /// System programs and libraries, and of /etc only what they need to start.
    Minimal,
    /// Also all of /etc, and the toolchains on PATH.
    Full,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// Hosts to reach: "example.com", "*.example.org:8443", an address or a range.
    pub allow: Vec<String>,
    /// Ports to reach on the host's loopback.
    pub forward: Vec<u16>,
    /// Share the host's network.
    pub host: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Environment {
    /// Names, or globs such as "RUST_*", to copy from the caller.
    pub pass: Vec<String>,
    /// Variables with fixed values.
    pub set: BTreeMap<String, String>,
}

/// Each limit covers the whole process tree, and may be "none".
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(about = None, long_about = None, next_help_heading = "Limits (each may be `none`)")]
pub struct Limits {
    /// Wall-clock time, such as 30s or 5m
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<Limit<Time>>,
    /// Memory, such as 256MiB or 50%
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Limit<Bytes>>,
    /// Share of the processors, such as 0.5
    #[arg(long, value_name = "CORES")]
    pub cpus: Option<Limit<Cores>>,
    /// Processes and threads at one time
    #[arg(long, value_name = "COUNT")]
    pub processes: Option<Limit<Count>>,
    /// Space in the private home and /tmp together
    #[arg(long, value_name = "SIZE")]
    pub scratch: Option<Limit<Bytes>>,
    /// Bytes kept of each of stdout and stderr; the middle is dropped
    #[arg(long, value_name = "SIZE")]
    pub output: Option<Limit<Bytes>>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Syscalls {
    /// System calls to add to the allow-list.
    pub allow: Vec<String>,
    /// System calls to take off it.
    pub deny: Vec<String>,
}

impl Profile {
    /// Lays a profile over this one: lists add, and single values replace.
    pub fn extend(&mut self, over: Self) {
        replace(&mut self.audit, over.audit);

        replace(&mut self.commands.default, over.commands.default);
        replace(&mut self.commands.shell, over.commands.shell);
        self.commands.allow.extend(over.commands.allow);
        self.commands.ask.extend(over.commands.ask);
        self.commands.deny.extend(over.commands.deny);

        replace(&mut self.filesystem.workspace, over.filesystem.workspace);
        replace(&mut self.filesystem.system, over.filesystem.system);
        replace(&mut self.filesystem.rootfs, over.filesystem.rootfs);
        self.filesystem.read.extend(over.filesystem.read);
        self.filesystem.write.extend(over.filesystem.write);
        self.filesystem.devices.extend(over.filesystem.devices);
        self.filesystem.hide.extend(over.filesystem.hide);
        self.filesystem.protect.extend(over.filesystem.protect);

        replace(&mut self.network.host, over.network.host);
        self.network.allow.extend(over.network.allow);
        self.network.forward.extend(over.network.forward);

        self.environment.pass.extend(over.environment.pass);
        self.environment.set.extend(over.environment.set);

        self.limits.extend(over.limits);

        self.syscalls.allow.extend(over.syscalls.allow);
        self.syscalls.deny.extend(over.syscalls.deny);
    }
}

impl Limits {
    pub fn extend(&mut self, over: Self) {
        replace(&mut self.timeout, over.timeout);
        replace(&mut self.memory, over.memory);
        replace(&mut self.cpus, over.cpus);
        replace(&mut self.processes, over.processes);
        replace(&mut self.scratch, over.scratch);
        replace(&mut self.output, over.output);
    }
}

fn replace<T>(value: &mut Option<T>, over: Option<T>) {
    *value = over.or(value.take());
}
