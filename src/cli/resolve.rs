//! From arguments as typed to a job and a plan.

use super::arguments::{IsolationChoice, Options, RunArguments};
use crate::job::Job;
use crate::plan::{Isolation, Plan, Request, paths};
use crate::profile;
use anyhow::{Context, Result, bail};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

impl RunArguments {
    pub fn resolve(&self, captures_output: bool) -> Result<(Job, Plan)> {
        let mut job = self.job()?;
        let mut plan = self.options.plan(captures_output)?;
        if let Some(line) = &self.line {
            job = crate::rules::prefer_built_in(job, line, &plan.profile.commands);
        }
        let times = [plan.limits.timeout, self.within.and_then(|limit| limit.0)];
        plan.limits.timeout = times.into_iter().flatten().min_by_key(|time| time.0);
        Ok((job, plan))
    }

    fn job(&self) -> Result<Job> {
        match &self.line {
            Some(line) => Job::from_line(line.clone()),
            None if self.program.is_empty() => {
                bail!("nothing to run; use `agent-exec -- PROGRAM ARG...` or `agent-exec -c LINE`")
            }
            None => Ok(Job::Program(self.program.clone())),
        }
    }
}

impl Options {
    pub fn isolation(&self) -> Option<Isolation> {
        match self.isolation {
            IsolationChoice::Auto => None,
            IsolationChoice::Namespaces => Some(Isolation::Namespaces),
            IsolationChoice::Landlock => Some(Isolation::Landlock),
        }
    }

    pub fn plan(&self, captures_output: bool) -> Result<Plan> {
        Plan::new(self.request(captures_output)?)
    }

    /// The profile with the options laid over it.
    pub fn request(&self, captures_output: bool) -> Result<Request> {
        let profile::Loaded {
            mut profile,
            files: mut trusted_files,
        } = profile::load(&self.profile)?;
        let each = |paths: &[PathBuf]| {
            paths
                .iter()
                .map(|path| absolute(path))
                .collect::<Result<Vec<_>>>()
        };
        let optional = |path: &Option<PathBuf>| path.as_deref().map(absolute).transpose();
        profile.filesystem.read.extend(each(&self.read)?);
        profile.filesystem.write.extend(each(&self.write)?);
        profile.filesystem.devices.extend(each(&self.device)?);
        profile
            .network
            .allow
            .extend(self.allow_host.iter().cloned());
        profile.network.forward.extend(&self.forward);
        profile.limits.extend(self.limits.clone());
        profile.audit = optional(&self.audit)?.or(profile.audit);
        crate::confine::seccomp::check_names(&profile.syscalls)?;
        trusted_files.extend(self.approver()?);
        Ok(Request {
            profile,
            trusted_files,
            workspace: optional(&self.workspace)?,
            variables: self
                .env
                .iter()
                .map(|assignment| split_assignment(assignment))
                .collect(),
            git_write: self.git_write,
            state: optional(&self.state)?,
            draft: optional(&self.draft)?,
            captures_output,
            waived: self.waive.clone(),
        })
    }

    /// Found once, before the command runs, so that it can be protected from the command.
    pub fn approver(&self) -> Result<Option<PathBuf>> {
        let Some(program) = &self.approve_with else {
            return Ok(None);
        };
        let candidates = match program.as_os_str().as_bytes().contains(&b'/') {
            true => vec![absolute(program)?],
            false => {
                let path = std::env::var_os("PATH").unwrap_or_default();
                std::env::split_paths(&path)
                    .filter(|folder| folder.is_absolute())
                    .map(|folder| folder.join(program))
                    .collect()
            }
        };
        let is_program = |file: &PathBuf| {
            file.is_file() && nix::unistd::access(file, nix::unistd::AccessFlags::X_OK).is_ok()
        };
        let found = candidates.into_iter().find(is_program);
        found.map(Some).with_context(|| {
            format!(
                "--approve-with {} is not an executable file; give its path",
                program.display()
            )
        })
    }
}

/// A path from the command line starts at the current directory. `~/` works even when it was quoted.
fn absolute(path: &Path) -> Result<PathBuf> {
    if path.starts_with("~") {
        return paths::anchor(path, Path::new("/"), std::env::home_dir().as_deref());
    }
    std::path::absolute(path)
        .with_context(|| format!("cannot use the path {path:?}; give it in full"))
}

/// Any user can read arguments, so the value of NAME may also come in AGENT_EXEC_ENV_NAME.
fn split_assignment(assignment: &OsStr) -> (OsString, Option<OsString>) {
    let mut parts = assignment
        .as_bytes()
        .splitn(2, |byte| *byte == b'=')
        .map(|part| OsStr::from_bytes(part).to_owned());
    let name = parts.next().unwrap_or_default();
    let carrier = OsString::from_iter(["AGENT_EXEC_ENV_".as_ref(), name.as_os_str()]);
    (name, parts.next().or_else(|| std::env::var_os(carrier)))
}
