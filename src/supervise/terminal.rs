//! Stands between the caller's terminal and the sandbox's own, so the command never holds the real one.

use crate::sys::terminal;
use crate::text::Patient;
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::pty::Winsize;
use nix::sys::termios::{
    LocalFlags, SetArg, SpecialCharacterIndices as Key, Termios, cfmakeraw, tcgetattr, tcsetattr,
};
use nix::unistd::{getpgrp, read, tcgetpgrp, write};
use std::fs::{File, Metadata};
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

const CHUNK: usize = 4096;

pub struct Terminal {
    keyboard: Option<File>,
    screen: File,
    /// Both stdin and stdout are the terminal. Otherwise it is shared with a pipeline, and stays as it is.
    is_interactive: bool,
    master: Option<OwnedFd>,
    /// The caller's settings, while the terminal is raw.
    saved: Option<Termios>,
    typed: Vec<u8>,
    to_show: Vec<u8>,
    /// Whether the last thing typed was the suspend key.
    pub saw_suspend_key: bool,
    /// And whether it was the interrupt key.
    pub saw_interrupt_key: bool,
}

impl Terminal {
    pub fn new(keyboard: Option<File>, screen: File, is_interactive: bool) -> Self {
        Self {
            keyboard,
            screen,
            is_interactive,
            master: None,
            saved: None,
            typed: Vec::new(),
            to_show: Vec::new(),
            saw_suspend_key: false,
            saw_interrupt_key: false,
        }
    }

    pub fn has_keyboard(&self) -> bool {
        self.keyboard.is_some()
    }

    pub fn is_interactive(&self) -> bool {
        self.is_interactive
    }

    pub fn shows(&self, stream: &Metadata) -> bool {
        stream.file_type().is_char_device()
            && self
                .screen
                .metadata()
                .is_ok_and(|screen| screen.rdev() == stream.rdev())
    }

    pub fn inner_settings(&self) -> Result<(libc::termios, Winsize)> {
        let mut settings: libc::termios = tcgetattr(&self.screen)
            .context("cannot read the terminal's settings")?
            .into();
        if !self.is_interactive {
            // The caller's terminal goes on echoing and translating, which must not happen twice.
            settings.c_lflag &= !libc::ECHO;
            settings.c_oflag &= !libc::OPOST;
        }
        Ok((
            settings,
            terminal::size(self.screen.as_fd()).context("cannot read the terminal's size")?,
        ))
    }

    pub fn attach(&mut self, master: OwnedFd) -> Result<()> {
        self.master = Some(master);
        self.take()
    }

    /// A terminal that is not ours to control has no foreground, and never stops us.
    fn is_in_foreground(&self) -> bool {
        tcgetpgrp(self.keyboard.as_ref().unwrap_or(&self.screen))
            .ok()
            .is_none_or(|group| group == getpgrp())
    }

    /// Makes the caller's terminal raw, so that keys such as Ctrl-C are the inner one's to interpret.
    pub fn take(&mut self) -> Result<()> {
        if self.is_interactive
            && self.master.is_some()
            && self.saved.is_none()
            && self.is_in_foreground()
        {
            let saved = tcgetattr(&self.screen).context("cannot read the terminal's settings")?;
            let mut raw = saved.clone();
            cfmakeraw(&mut raw);
            self.saved = Some(saved);
            tcsetattr(&self.screen, SetArg::TCSANOW, &raw).context("cannot set up the terminal")?;
        }
        self.resize();
        Ok(())
    }

    pub fn give_back(&mut self) {
        if let Some(saved) = self.saved.take() {
            // A terminal that has hung up has no settings to restore.
            let _ = tcsetattr(&self.screen, SetArg::TCSANOW, &saved);
        }
    }

    pub fn resize(&self) {
        if let (Some(master), Ok(size)) = (&self.master, terminal::size(self.screen.as_fd())) {
            let _ = terminal::resize(master.as_fd(), &size);
        }
    }

    fn may_read_keys(&self) -> bool {
        // A pager further down the pipeline has left line mode, and the keys are then its own.
        let is_in_line_mode = |keyboard| {
            tcgetattr(keyboard).is_ok_and(|now| now.local_flags.contains(LocalFlags::ICANON))
        };
        self.keyboard.as_ref().is_some_and(|keyboard| {
            self.saved.is_some()
                || !self.is_interactive && self.is_in_foreground() && is_in_line_mode(keyboard)
        })
    }

    /// What to wait for, toward the command and then from it. Each side reads only when it has nothing left to write.
    pub fn interests(&self) -> [Option<(BorrowedFd<'_>, PollFlags)>; 2] {
        let Some(master) = self.master.as_ref().map(AsFd::as_fd) else {
            return [None, None];
        };
        let keys = self
            .keyboard
            .as_ref()
            .filter(|_| self.may_read_keys())
            .map(|keyboard| (keyboard.as_fd(), PollFlags::POLLIN));
        [
            if self.typed.is_empty() {
                keys
            } else {
                Some((master, PollFlags::POLLOUT))
            },
            Some(if self.to_show.is_empty() {
                (master, PollFlags::POLLIN)
            } else {
                (self.screen.as_fd(), PollFlags::POLLOUT)
            }),
        ]
    }

    pub fn relay_input(&mut self) {
        let (Some(master), Some(keyboard)) = (&self.master, &self.keyboard) else {
            return;
        };
        if !self.typed.is_empty() {
            match write(master, &self.typed) {
                Ok(length) => drop(self.typed.drain(..length)),
                Err(Errno::EAGAIN) => {}
                Err(_) => self.typed.clear(),
            }
        } else if self.may_read_keys() {
            let mut buffer = [0; CHUNK];
            let key = |index: Key| {
                tcgetattr(master).map_or(0, |inner| inner.control_chars[index as usize])
            };
            match read(keyboard, &mut buffer) {
                Ok(0) if self.saved.is_none() => self.typed.push(key(Key::VEOF)),
                Ok(0) | Err(Errno::EIO) => self.keyboard = None,
                Ok(length) => self.typed.extend(&buffer[..length]),
                Err(_) => {}
            }
            self.saw_interrupt_key = self.typed.contains(&key(Key::VINTR));
            self.saw_suspend_key = self.typed.contains(&key(Key::VSUSP));
        }
    }

    pub fn relay_output(&mut self) {
        if self.to_show.is_empty() {
            self.read_output();
        } else {
            match write(&self.screen, &self.to_show) {
                Ok(length) => drop(self.to_show.drain(..length)),
                Err(Errno::EAGAIN) => {}
                Err(_) => self.to_show.clear(),
            }
        }
    }

    fn read_output(&mut self) -> bool {
        let mut buffer = [0; CHUNK];
        let length = self
            .master
            .as_ref()
            .and_then(|master| read(master, &mut buffer).ok())
            .unwrap_or(0);
        self.to_show.extend(&buffer[..length]);
        length > 0
    }

    /// Shows all that the command has written. Call it when the command is dead or frozen.
    pub fn drain(&mut self) {
        while self.read_output() && self.to_show.len() < 64 * CHUNK {}
        let _ = Patient(&self.screen).write_all(&std::mem::take(&mut self.to_show));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.give_back();
    }
}
