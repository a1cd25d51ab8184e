//! The rules against a folder of stand-in programs.

mod files;
mod lines;
mod patterns;

use super::*;
use crate::job::Job;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

/// `bin` is trusted. `work` is the workspace, and comes first on PATH.
struct Host(tempfile::TempDir);

impl Host {
    fn with(programs: &str) -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        for folder in ["bin", "work"] {
            fs::create_dir(host.path(folder)).unwrap();
        }
        for name in programs.split_whitespace() {
            host.install(&format!("bin/{name}"), name);
        }
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn install(&self, name: &str, contents: &str) {
        fs::write(self.path(name), contents).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn link(&self, name: &str, target: &str) {
        std::os::unix::fs::symlink(self.path(target), self.path(name)).unwrap();
    }

    fn lookup(&self) -> Lookup {
        Lookup {
            path: vec![self.path("work"), self.path("bin")],
            trusted_path: vec![self.path("bin")],
            rootfs: None,
            cwd: self.path("work"),
        }
    }

    fn rules(&self, commands: &str) -> Rules {
        Rules::new(&toml::from_str(commands).unwrap(), self.lookup()).unwrap()
    }
}

fn check(rules: &Rules, line: &str) -> Check {
    rules.check(&Job::from_line(line.into()).unwrap()).unwrap()
}

#[track_caller]
fn expect(rules: &Rules, verdict: Verdict, lines: &[&str]) {
    for line in lines {
        let check = check(rules, line);
        assert_eq!(check.verdict, verdict, "{line}: {:?}", check.denials);
    }
}

fn words(text: &str) -> Vec<std::ffi::OsString> {
    text.split_whitespace().map(Into::into).collect()
}
