//! One exec, and the commands that it amounts to: a script under its interpreter, a program
//! under the dynamic loader, an applet of a multi-call file.

use super::lookup::{Catalog, Installed, is_path};
use super::pattern::{file_name, is_flag};
use super::program::{Files, Program};
use super::shell::is_shell;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

/// Files that are a different program under each name.
const MULTI_CALL: [&str; 10] = [
    "busybox",
    "toybox",
    "coreutils",
    "rustup",
    "mise",
    "volta-shim",
    "ccache",
    "snap",
    "kmod",
    "systemctl",
];
/// Those that also take the name as their first argument.
const APPLET_HOSTS: [&str; 3] = ["busybox", "toybox", "coreutils"];
#[cfg(target_arch = "x86_64")]
const LOADERS: [&str; 2] = ["/lib64/ld-linux-x86-64.so.2", "/lib/ld-musl-x86_64.so.1"];
#[cfg(target_arch = "aarch64")]
const LOADERS: [&str; 2] = ["/lib/ld-linux-aarch64.so.1", "/lib/ld-musl-aarch64.so.1"];
const LOADER_SWITCHES: [&str; 2] = ["--inhibit-cache", "--"];
/// The kernel follows this many `#!` lines.
const DEEPEST_SCRIPT: usize = 5;
/// An interpreter's options that may stand before its script.
const MOST_WORDS_BEFORE_A_SCRIPT: usize = 4;

/// A file and its arguments, as they stand once the kernel has loaded it.
pub struct Exec {
    /// `None` where the pre-check cannot tell.
    pub file: Option<Rc<Program>>,
    /// Never empty.
    pub argv: Vec<OsString>,
    /// The name in the path that was asked for.
    asked_name: Option<OsString>,
    /// A script was asked for, so it is the script that must be allowed.
    for_script: bool,
}

/// One reading of an exec.
pub struct Command<'a> {
    pub file: Option<Rc<Program>>,
    /// What the program believes it is called.
    pub name: &'a OsStr,
    pub other_name: Option<&'a OsStr>,
    pub args: &'a [OsString],
    /// Whether an allow rule for this command covers the exec.
    pub can_allow: bool,
}

impl Exec {
    pub fn loaded(file: Option<Rc<Program>>, mut argv: Vec<OsString>) -> Self {
        if argv.is_empty() {
            argv.push(OsString::new());
        }
        Self {
            file,
            argv,
            asked_name: None,
            for_script: false,
        }
    }

    /// What the kernel will load when asked for `file`, found at `path`.
    pub fn predict(path: &Path, file: Rc<Program>, argv: Vec<OsString>, files: &dyn Files) -> Self {
        let mut exec = Self::loaded(Some(file), argv);
        exec.asked_name = Some(file_name(path.as_os_str()).into());
        let mut path = path.as_os_str().to_owned();
        for _ in 0..DEEPEST_SCRIPT {
            let Some(shebang) = exec.file.as_ref().and_then(|file| file.shebang()) else {
                break;
            };
            let Some(interpreter) = files.program(shebang.interpreter.as_ref()) else {
                break;
            };
            exec.argv[0] = std::mem::replace(&mut path, shebang.interpreter.clone());
            exec.argv.splice(..0, shebang.words());
            exec.file = Some(interpreter.into());
            exec.asked_name = None;
            exec.for_script = true;
        }
        exec
    }

    /// The exec as it stands, then each command that it runs without another exec.
    pub fn commands(&self, files: &dyn Files, catalog: &Catalog) -> Vec<Command<'_>> {
        let mut commands = vec![Command {
            file: self.file.clone(),
            name: called(&self.argv[0]),
            other_name: self.asked_name.as_deref(),
            args: &self.argv[1..],
            can_allow: !self.for_script,
        }];
        while commands.len() <= DEEPEST_SCRIPT
            && let Some(outer) = commands.last()
            && let Some(inner) = (outer.applet())
                .or_else(|| outer.loaded_program(files, catalog))
                .or_else(|| outer.script(self, commands.len() == 1, files, catalog))
        {
            commands.push(inner);
        }
        commands
    }
}

impl<'a> Command<'a> {
    fn inner(file: Option<Program>, name: &'a OsStr, args: &'a [OsString]) -> Self {
        Self {
            file: file.map(Rc::new),
            name: called(name),
            other_name: None,
            args,
            can_allow: false,
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &OsStr> {
        let real = self.file.iter().filter_map(|f| f.real_path().file_name());
        std::iter::once(self.name)
            .chain(self.other_name)
            .chain(real)
    }

    /// `busybox rm -r x`
    fn applet(&self) -> Option<Self> {
        let is_host = |host: &&str| self.name.as_bytes().starts_with(host.as_bytes());
        let (first, args) = self.args.split_first()?;
        let name = first.as_bytes();
        let name = OsStr::from_bytes(name.strip_prefix(b"--coreutils-prog=").unwrap_or(name));
        (APPLET_HOSTS.iter().any(is_host)).then(|| Self::inner(None, name, args))
    }

    /// `ld.so [OPTION VALUE]... PROGRAM ARG...`
    fn loaded_program(&self, files: &dyn Files, catalog: &Catalog) -> Option<Self> {
        let file = self.file.as_ref().filter(|_| !self.args.is_empty())?;
        let name = file.real_path().file_name()?.to_string_lossy();
        let is_copy = |loader: &&str| {
            let installed = catalog.installed(loader.as_ref());
            installed.iter().any(|it| catalog.resembles(it, file))
        };
        if !(name.starts_with("ld-") && name.contains(".so") || LOADERS.iter().any(is_copy)) {
            return None;
        }
        let mut argv0 = None;
        let mut words = self.args.iter();
        while let Some(word) = words.next() {
            if word == "--list" || word == "--verify" {
                return None;
            } else if word == "--argv0" {
                argv0 = words.next();
            } else if !word.as_bytes().starts_with(b"--") {
                let program = files.program(word.as_ref());
                let mut inner = Self::inner(program, argv0.unwrap_or(word), words.as_slice());
                inner.other_name = Some(file_name(word));
                return Some(inner);
            } else if !LOADER_SWITCHES.iter().any(|switch| word == switch) {
                words.next();
            }
        }
        None
    }

    /// `sh /usr/bin/zcat x`, which is how the kernel runs `zcat x`.
    fn script(
        &self,
        exec: &Exec,
        is_outermost: bool,
        files: &dyn Files,
        catalog: &Catalog,
    ) -> Option<Self> {
        let early = self.args.iter().take(MOST_WORDS_BEFORE_A_SCRIPT);
        early.enumerate().find_map(|(at, path)| {
            if is_flag(path) || !(is_path(path) || exec.for_script || is_shell(self.name)) {
                return None;
            }
            let script = files.program(path.as_ref())?;
            if !script.is_executable && !is_shell(self.name) {
                return None;
            }
            let shebang = script.shebang()?;
            let forms = [Some(shebang.words()), shebang.words_after_env()];
            let forms = || forms.iter().flatten().filter_map(|form| form.split_first());
            let options = &self.args[..at];
            let as_written = forms().any(|(interpreter, expected)| {
                called(interpreter) == self.name
                    && expected == options
                    && (self.file.as_ref()).is_none_or(|file| catalog.is(interpreter, file))
            });
            let by_hand = options.iter().all(|option| is_flag(option))
                && (is_shell(self.name) || forms().any(|(it, _)| called(it) == self.name));
            (as_written || by_hand).then(|| Self {
                can_allow: as_written && is_outermost,
                ..Self::inner(Some(script), path, &self.args[at + 1..])
            })
        })
    }
}

/// The name in an `argv[0]`. A login shell's starts with a dash.
fn called(argv0: &OsStr) -> &OsStr {
    let name = file_name(argv0).as_bytes();
    OsStr::from_bytes(name.strip_prefix(b"-").unwrap_or(name))
}

/// Whether sharing this file says nothing about being the same program.
pub fn is_multi_call(installed: &Installed, catalog: &Catalog) -> bool {
    let Some(file) = catalog.lookup.program(&installed.path) else {
        return false;
    };
    let real = file.real_path();
    MULTI_CALL.iter().any(|name| {
        let is_hard_link = || {
            let sibling = catalog.lookup.program(&installed.path.with_file_name(name));
            sibling.is_some_and(|sibling| sibling.stamp.is_same_file(&file.stamp))
        };
        !installed.path.ends_with(name) && (real.ends_with(name) || is_hard_link())
    })
}
