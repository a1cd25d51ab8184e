//! Decides how each of the caller's standard streams reaches the command.

use super::terminal::Terminal;
use crate::confine::streams::{self, Stream, Streams};
use crate::plan::layout::{DEVICES, Mapping, Source};
use crate::plan::paths::{self, through_proc};
use crate::plan::{Enforcement, Identity, Ids};
use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, IsTerminal, PipeReader};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};

const NAMES: [&str; 3] = ["stdin", "stdout", "stderr"];

/// The pipes from the command's stdout and stderr, where they are relayed.
pub type Outputs = [Option<PipeReader>; 2];

pub struct Stdio {
    given: Vec<(File, Metadata)>,
    captures: bool,
    /// Whether output passes through the launcher, to be captured or cut.
    relays: bool,
    pub terminal: Option<Terminal>,
}

impl Stdio {
    pub fn inspect(captures: bool, cuts: bool) -> Result<Self> {
        Self::of(
            streams::standard().context("cannot look at the standard streams")?,
            captures,
            cuts,
        )
    }

    /// For a sandbox in which nothing runs.
    pub fn detached() -> Result<Self> {
        let null = || File::open("/dev/null").context("cannot open /dev/null");
        Self::of([null()?, null()?, null()?], false, false)
    }

    fn of(standard: [File; 3], captures: bool, cuts: bool) -> Result<Self> {
        let mut given = Vec::new();
        for (file, name) in standard.into_iter().zip(NAMES) {
            let metadata = file
                .metadata()
                .with_context(|| format!("cannot look at {name}"))?;
            ensure!(
                !metadata.is_dir(),
                "{name} is a folder, which would lead out of the sandbox; redirect it from a file or /dev/null"
            );
            given.push((file, metadata));
        }
        let relays = captures || cuts;
        let is_terminal = |index: usize| {
            given[index].1.file_type().is_char_device() && given[index].0.is_terminal()
        };
        let screen = (1..3).find(|index| is_terminal(*index));
        let terminal = match (is_terminal(0), screen.filter(|_| !relays)) {
            (false, None) => None,
            (has_keyboard, _) => {
                let is_interactive = has_keyboard
                    && screen == Some(1)
                    && !relays
                    && given[0].1.rdev() == given[1].1.rdev();
                let screen = given[screen.unwrap_or(0)].0.try_clone()?;
                Some(Terminal::new(
                    has_keyboard.then(|| given[0].0.try_clone()).transpose()?,
                    screen,
                    is_interactive,
                ))
            }
        };
        Ok(Self {
            given,
            captures,
            relays,
            terminal,
        })
    }

    pub fn connect(&self, enforcement: &Enforcement) -> Result<(Streams, Outputs)> {
        let (input, input_file) = self
            .input(enforcement)
            .context("cannot pass stdin to the command")?;
        let (stdout, from_stdout) = self
            .output(1, enforcement)
            .context("cannot pass stdout to the command")?;
        let [one, two] = [1, 2].map(|index| (self.given[index].1.dev(), self.given[index].1.ino()));
        let (stderr, from_stderr) = match &stdout {
            // One pipe keeps the two in order.
            Stream::Pipe(pipe) if one == two && !self.captures => {
                (Stream::Pipe(pipe.try_clone()?), None)
            }
            _ => self
                .output(2, enforcement)
                .context("cannot pass stderr to the command")?,
        };
        let terminal = self
            .terminal
            .as_ref()
            .map(Terminal::inner_settings)
            .transpose()?;
        Ok((
            Streams {
                standard: [input, stdout, stderr],
                terminal,
                input_file,
            },
            [from_stdout, from_stderr],
        ))
    }

    fn input(&self, enforcement: &Enforcement) -> Result<(Stream, Option<Source>)> {
        let (file, metadata) = &self.given[0];
        if self.terminal.as_ref().is_some_and(Terminal::has_keyboard) {
            return Ok((Stream::Terminal, None));
        }
        if !(enforcement.has_namespaces() && metadata.is_file() && metadata.nlink() > 0) {
            return Ok((self.pass(0, enforcement)?, None));
        }
        // Its owner could change a file's mode and times through any descriptor.
        let found = paths::resolve(&through_proc(file).read_link()?).ok();
        let Some(found) = found.filter(|found| {
            (found.metadata.dev(), found.metadata.ino()) == (metadata.dev(), metadata.ino())
        }) else {
            let is_own =
                enforcement.identity != Identity::Unused && metadata.uid() == geteuid().as_raw();
            ensure!(
                !is_own,
                "the file cannot be found by name, to be shared read-only; pipe it in instead"
            );
            return Ok((Stream::Inherited, None));
        };
        let mapping = if metadata.mode() & 0o004 == 0 {
            Mapping::Required(Ids::of(metadata))
        } else {
            Mapping::None
        };
        let source = Source {
            path: found.real,
            is_folder: false,
            attributes: libc::MOUNT_ATTR_RDONLY,
            mapping,
        };
        Ok((Stream::Inherited, Some(source)))
    }

    fn output(
        &self,
        index: usize,
        enforcement: &Enforcement,
    ) -> Result<(Stream, Option<PipeReader>)> {
        let (file, metadata) = &self.given[index];
        if !self.relays
            && self
                .terminal
                .as_ref()
                .is_some_and(|terminal| terminal.shows(metadata))
        {
            return Ok((Stream::Terminal, None));
        }
        // Its owner could change a file's mode and times, and the unused uid could not reopen it.
        let is_hosts = enforcement.has_namespaces()
            && (metadata.is_file() || metadata.file_type().is_fifo())
            && !is_nameless(file, metadata)?;
        if !(self.relays || is_hosts || metadata.file_type().is_char_device() && file.is_terminal())
        {
            return Ok((self.pass(index, enforcement)?, None));
        }
        let (reader, writer) = io::pipe()?;
        let writer = File::from(std::os::fd::OwnedFd::from(writer));
        if enforcement.identity == Identity::Unused {
            writer.set_permissions(Permissions::from_mode(0o602))?;
        }
        Ok((Stream::Pipe(writer.into()), Some(reader)))
    }

    fn pass(&self, index: usize, enforcement: &Enforcement) -> Result<Stream> {
        let (file, metadata) = &self.given[index];
        if enforcement.identity == Identity::PowerlessRoot && metadata.file_type().is_char_device()
        {
            let is_given = |path: &&str| {
                std::fs::metadata(path).is_ok_and(|device| device.rdev() == metadata.rdev())
            };
            return Ok(DEVICES
                .into_iter()
                .find(is_given)
                .map_or(Stream::Inherited, Stream::Device));
        }
        // Nobody can reach these by name, so a wider mode only lets /dev/stdin and /dev/stdout work.
        if enforcement.identity == Identity::Unused && is_nameless(file, metadata)? {
            let use_by_others = if index == 0 { 0o004 } else { 0o002 };
            file.set_permissions(Permissions::from_mode(metadata.mode() | use_by_others))?;
        }
        Ok(Stream::Inherited)
    }
}

fn is_nameless(file: &File, metadata: &Metadata) -> io::Result<bool> {
    Ok(metadata.is_file() && metadata.nlink() == 0
        || metadata.file_type().is_fifo() && streams::is_anonymous_pipe(file)?)
}
