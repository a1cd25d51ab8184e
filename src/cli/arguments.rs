//! The command line as it is typed. Help, the man page and completions all come from here.

use crate::plan::Promise;
use crate::profile::{Limit, Limits, Time};
use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use std::ffi::OsString;
use std::path::PathBuf;

const USAGE: &str = "agent-exec [OPTIONS] -- PROGRAM [ARG...]
       agent-exec [OPTIONS] -c LINE
       agent-exec <COMMAND>";
const STATUSES: &str = "Exit status: the command's own, or 128 plus its signal; 124 timed out; 125 usage, profile or \
    set-up error; 126 refused; 127 not found.";

/// Run an AI agent's shell commands without letting them harm the machine
#[derive(Parser)]
#[command(name = "agent-exec", version, override_usage = USAGE, after_help = STATUSES)]
#[command(
    args_conflicts_with_subcommands = true,
    args_override_self = true,
    disable_help_subcommand = true
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub run: RunArguments,
}

/// The same without the subcommands, which are slow to build.
#[derive(Parser)]
#[command(
    name = "agent-exec",
    args_override_self = true,
    disable_help_flag = true
)]
pub struct RunOnly {
    #[command(flatten)]
    pub run: RunArguments,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print allow, ask or deny, and why; run nothing
    Check(RunArguments),
    /// Show the resolved grants, limits and promises on this host
    Explain(Options),
    /// Say what is and is not possible, as a tool description for a model
    Describe(Options),
    /// Run confined, then print a profile that allows what was used
    Learn(RunArguments),
    /// Make a real launch, and report what this host supports and how to fix the rest
    Doctor(Options),
    /// List and show profiles
    #[command(subcommand)]
    Profile(ProfileCommand),
    /// Look at, apply, discard or undo the changes in a draft
    #[command(subcommand)]
    Draft(crate::draft::cli::Command),
    /// Serve the Model Context Protocol on stdio
    Mcp(Options),
    /// For the Python package
    #[command(subcommand, hide = true)]
    Library(crate::library::Command),
    /// Print the man page
    Man,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum ProfileCommand {
    /// List the built-in and installed profiles
    List,
    /// Print a profile as it is stored
    Show { name: PathBuf },
    /// Print the JSON Schema of the format, for editors
    Schema,
}

#[derive(Args)]
pub struct RunArguments {
    /// Run one command line, passed as a single argument
    #[arg(
        short = 'c',
        value_name = "LINE",
        allow_hyphen_values = true,
        conflicts_with = "program"
    )]
    pub line: Option<OsString>,
    /// Run one program, with no shell
    #[arg(last = true, value_name = "PROGRAM")]
    pub program: Vec<OsString>,
    /// Capture the output and print one result object
    #[arg(long)]
    pub json: bool,
    /// Answer yes to the `ask` rules that `check` lists for this same line
    #[arg(long)]
    pub approve: bool,
    /// For a calling program: never ask on the terminal, and end the run if it closes stdout
    #[arg(long)]
    pub unattended: bool,
    /// For a calling program: shorten the time limit to this, but never lengthen it
    #[arg(long, value_name = "TIME", hide = true)]
    pub within: Option<Limit<Time>>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args, Clone)]
pub struct Options {
    /// strict, readonly, dev, an installed name, or a file
    #[arg(short, long, value_name = "NAME|FILE", default_value = "readonly")]
    pub profile: PathBuf,
    /// The folder to work in [default: the current directory]
    #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub workspace: Option<PathBuf>,
    /// Grant reading; naming a hidden path lifts that rule
    #[arg(long, value_name = "PATH")]
    pub read: Vec<PathBuf>,
    /// Grant writing; naming a protected path lifts that rule
    #[arg(long, value_name = "PATH")]
    pub write: Vec<PathBuf>,
    /// Grant a device node, such as a GPU
    #[arg(long, value_name = "PATH")]
    pub device: Vec<PathBuf>,
    /// Pass a variable on, or set it
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// Allow commits; hooks and settings stay protected
    #[arg(long)]
    pub git_write: bool,
    /// Reach one outside host
    #[arg(long, value_name = "HOST[:PORT]")]
    pub allow_host: Vec<String>,
    /// Reach one port on the host's loopback
    #[arg(long, value_name = "PORT")]
    pub forward: Vec<u16>,
    /// Answer `ask` rules with this program: the request is JSON on its stdin, and exit 0 means yes
    #[arg(long, value_name = "PROGRAM")]
    pub approve_with: Option<PathBuf>,
    /// Keep the sandbox's home and /tmp in DIR from one run to the next
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub state: Option<PathBuf>,
    /// Make the workspace look writable, and put the changes in DIR
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub draft: Option<PathBuf>,
    /// Append JSON Lines records to FILE
    #[arg(long, value_name = "FILE")]
    pub audit: Option<PathBuf>,
    /// How to confine the command
    #[arg(long, value_name = "WAY", default_value = "auto")]
    pub isolation: IsolationChoice,
    /// Run although this host cannot keep that promise
    #[arg(long, value_name = "PROMISE")]
    pub waive: Vec<Promise>,
    #[command(flatten)]
    pub limits: Limits,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum IsolationChoice {
    Auto,
    Namespaces,
    Landlock,
}
