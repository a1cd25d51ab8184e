//! Landlock: the second wall behind the mounts, and the only one where there are none.

use super::Setup;
use crate::plan::layout::DEVICES;
use crate::plan::paths::{self, open_place};
use crate::plan::{Access as Granted, Origin};
use anyhow::{Context, Result, ensure};
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use nix::fcntl::{AT_FDCWD, OFlag, open};
use nix::sys::stat::Mode;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

/// Without a /proc of its own, the command gets the entries that say nothing of other processes.
const SHARED_PROC: [&str; 14] = [
    "cpuinfo",
    "meminfo",
    "stat",
    "loadavg",
    "uptime",
    "version",
    "filesystems",
    "vmstat",
    "sys/kernel/osrelease",
    "sys/kernel/ostype",
    "sys/kernel/random",
    "sys/kernel/pid_max",
    "sys/kernel/ngroups_max",
    "sys/vm/overcommit_memory",
];
/// With no mount for made-up ones, users' names come from the host's.
const ACCOUNTS: [&str; 3] = ["/etc/passwd", "/etc/group", "/etc/nsswitch.conf"];
/// The newest ABI whose rights are used here.
const NEWEST: i32 = 9;

type Rights = BitFlags<AccessFs>;

pub struct Walls<'a> {
    setup: &'a Setup<'a>,
    rules: RulesetCreated,
    abi: ABI,
}

impl<'a> Walls<'a> {
    /// `None` on a kernel without Landlock, where the mounts stand alone.
    pub fn build(setup: &'a Setup) -> Result<Option<Self>> {
        if setup.enforcement.landlock == 0 {
            return Ok(None);
        }
        let abi = ABI::from(setup.enforcement.landlock.min(NEWEST));
        let mut rules = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(abi))?;
        if setup.enforcement.landlock_holds_signals() {
            rules = rules.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
        }
        let mut walls = Self {
            setup,
            rules: rules.create()?,
            abi,
        };
        walls.add_all().context("cannot build the Landlock rules")?;
        Ok(Some(walls))
    }

    fn read(&self) -> Rights {
        AccessFs::from_read(self.abi)
    }

    /// Without the right to resolve sockets, only those that the command itself made answer.
    fn write(&self) -> Rights {
        let never = AccessFs::ResolveUnix | AccessFs::MakeBlock | AccessFs::IoctlDev;
        let programs = if self.setup.plan.runs_own_programs {
            Rights::empty()
        } else {
            AccessFs::Execute.into()
        };
        // Overlayfs and `mv` make whiteouts, which count as character devices. Real ones take a capability.
        AccessFs::from_all(self.abi) & !never & !programs
    }

    fn device(&self) -> Rights {
        AccessFs::ReadFile
            | AccessFs::WriteFile
            | AccessFs::ReadDir
            | AccessFs::Truncate
            | AccessFs::IoctlDev
    }

    fn add_all(&mut self) -> Result<()> {
        let plan = self.setup.plan;
        for (path, grant) in &plan.view.grants {
            match grant.access {
                _ if grant.kind.is_socket() => {
                    self.allow_path(path, AccessFs::ResolveUnix.into())?
                }
                Granted::Device => self.allow_path(path, self.device())?,
                Granted::Write => self.allow_path(path, self.write())?,
                Granted::Read if self.setup.stand_ins.is_some() => {
                    self.allow_around_hidden(path, grant.origin)?
                }
                Granted::Read => {}
            }
        }
        if let Some(stand_ins) = self.setup.stand_ins {
            self.allow_if_present(&stand_ins.run.join("gitconfig"), self.read())?;
            for folder in [&stand_ins.home, &stand_ins.tmp] {
                self.allow_path(folder, self.write())?;
            }
            for device in DEVICES {
                self.allow_if_present(device.as_ref(), self.device())?;
            }
            for file in ACCOUNTS.map(Path::new) {
                let mut hidden = plan.profile.filesystem.hide.iter();
                if plan.view.covering(file).is_none() && !hidden.any(|it| file.starts_with(it)) {
                    self.allow_if_present(file, self.read())?;
                }
            }
            for entry in SHARED_PROC {
                self.allow_if_present(&Path::new("/proc").join(entry), self.read())?;
            }
        } else {
            // Only the new root: no descriptor that leads elsewhere can be reopened.
            self.allow_path("/".as_ref(), self.read())?;
            for folder in [&plan.home, Path::new("/tmp"), Path::new("/dev/shm")] {
                self.allow_path(folder, self.write())?;
            }
            self.allow_path("/dev".as_ref(), self.device())?;
        }
        if plan.runs_launcher {
            let launcher = open(
                "/proc/self/exe",
                OFlag::O_PATH | OFlag::O_CLOEXEC,
                Mode::empty(),
            )?;
            self.allow(launcher, self.read())?;
        }
        self.allow_standard_streams()
    }

    /// So that /dev/stdout can be reopened, and for nothing more than it was given for.
    fn allow_standard_streams(&mut self) -> Result<()> {
        let output = AccessFs::WriteFile | AccessFs::Truncate;
        for (stream, rights) in
            super::streams::standard()?
                .into_iter()
                .zip([AccessFs::ReadFile.into(), output, output])
        {
            let metadata = stream.metadata()?;
            let rights = if metadata.file_type().is_char_device() {
                self.device()
            } else {
                rights
            };
            if super::streams::has_a_path(&stream)? {
                self.allow(stream.into(), rights)?;
            }
        }
        Ok(())
    }

    /// Landlock cannot take a right away, so a hidden path's neighbours are granted one by one.
    fn allow_around_hidden(&mut self, path: &Path, origin: Origin) -> Result<()> {
        let hidden = &self.setup.enforcement.hidden;
        let mut inside = hidden
            .range(path.to_owned()..)
            .take_while(|(hidden, _)| hidden.starts_with(path))
            .peekable();
        match inside.peek() {
            None => return self.allow_if_present(path, self.read()),
            Some((first, _)) if *first == path => return Ok(()),
            Some(_) => {}
        }
        // Listing reaches all the way down, and the names in root's own folders are root's too.
        if origin != Origin::System || inside.all(|(_, is_folder)| !is_folder) {
            self.allow_path(path, AccessFs::ReadDir.into())?;
        }
        for entry in path.read_dir()? {
            let entry = entry?;
            if !entry.file_type()?.is_symlink() {
                self.allow_around_hidden(&entry.path(), origin)?;
            }
        }
        Ok(())
    }

    fn allow_path(&mut self, path: &Path, rights: Rights) -> Result<()> {
        let place = open_place(AT_FDCWD, path)
            .with_context(|| format!("cannot open {}", path.display()))?;
        self.allow(place, rights)
    }

    fn allow_if_present(&mut self, path: &Path, rights: Rights) -> Result<()> {
        match open_place(AT_FDCWD, path) {
            Err(errno) if paths::is_absent(&errno.into()) || errno == nix::errno::Errno::EACCES => {
                Ok(())
            }
            place => self.allow(place?, rights),
        }
    }

    fn allow(&mut self, place: OwnedFd, rights: Rights) -> Result<()> {
        let place = File::from(place);
        let possible = if place.metadata()?.is_dir() {
            AccessFs::from_all(self.abi)
        } else {
            AccessFs::from_file(self.abi)
        };
        if !(rights & possible).is_empty() {
            (&mut self.rules).add_rule(PathBeneath::new(place.as_fd(), rights & possible))?;
        }
        Ok(())
    }

    /// Called by the command's process alone, so that Landlock also stands between it and init.
    pub fn enforce(mut self) -> Result<()> {
        if self.setup.stand_ins.is_some() {
            self.allow_path(
                format!("/proc/{}", std::process::id()).as_ref(),
                self.read(),
            )?;
        }
        let status = self
            .rules
            .restrict_self()
            .context("cannot enforce the Landlock rules")?;
        ensure!(
            status.ruleset == RulesetStatus::FullyEnforced,
            "the kernel enforced only some of the Landlock rules"
        );
        Ok(())
    }
}
