//! Finds the toolchains behind PATH, and grants them without the credentials beside them.

use super::caller::Caller;
use super::environment::{Variables, search_path};
use super::grants::{Origin, View};
use super::guards::Wanted;
use super::paths::{Resolved, resolve};
use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A version manager: the variable that locates it, its usual folder under home, and the parts
/// that hold programs. No parts means the whole folder.
const MANAGERS: [(&str, &str, &[&str]); 9] = [
    ("PYENV_ROOT", ".pyenv", &[]),
    ("RBENV_ROOT", ".rbenv", &[]),
    ("NODENV_ROOT", ".nodenv", &[]),
    ("NVM_DIR", ".nvm", &["versions", "alias", "nvm.sh"]),
    ("VOLTA_HOME", ".volta", &["bin", "tools"]),
    ("ASDF_DATA_DIR", ".asdf", &[]),
    ("MISE_DATA_DIR", ".local/share/mise", &["installs", "shims"]),
    ("SDKMAN_DIR", ".sdkman", &["candidates"]),
    ("CARGO_HOME", ".cargo", &["bin"]),
];
/// What the programs in ~/.local/bin link to or import.
const USER_INSTALLS: [&str; 4] = ["lib", "share/uv/tools", "share/pipx/venvs", "pipx/venvs"];
/// The parts of an installation prefix that hold code, and not settings or data.
const PREFIX_PARTS: [&str; 6] = ["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];
/// A file that shows a folder to be one toolchain: a virtualenv, conda, Go, a JDK, Homebrew.
const WHOLE_PREFIX_MARKS: [&str; 5] = [
    "pyvenv.cfg",
    "conda-meta",
    "pkg/tool",
    "lib/modules",
    "Cellar",
];
const CREDENTIALS: [&str; 6] = [
    "credentials",
    "credentials.toml",
    ".condarc",
    "pip.conf",
    "etc/npmrc",
    ".npmrc",
];
/// Copied where they name a folder that is visible inside.
const LOCATORS: [&str; 4] = ["VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT"];
const VERSION_CHOICES: [&str; 4] = [
    "PYENV_VERSION",
    "RBENV_VERSION",
    "RUSTUP_TOOLCHAIN",
    "CONDA_DEFAULT_ENV",
];

pub struct Site<'a> {
    pub caller: &'a Caller,
    pub workspace: &'a Path,
    pub state: Option<&'a Path>,
    /// Whether the command can fetch packages, and so needs caches that it can write.
    pub own_downloads: bool,
    /// The real paths of the folders where the caller's programs keep their data and settings.
    pub user_data: Vec<PathBuf>,
}

pub fn user_data(caller: &Caller) -> Vec<PathBuf> {
    let usual = caller
        .home
        .iter()
        .flat_map(|home| [home.join(".local/share"), home.join(".config")]);
    let moved = ["XDG_DATA_HOME", "XDG_CONFIG_HOME"]
        .into_iter()
        .filter_map(std::env::var_os);
    usual
        .chain(moved.map(PathBuf::from))
        .filter_map(|path| Some(resolve(&path).ok()?.real))
        .collect()
}

impl Site<'_> {
    pub fn add(&self, view: &mut View, guards: &mut Wanted, variables: &mut Variables) {
        let managers = MANAGERS
            .map(|(variable, usual, parts)| (self.locate(variable, usual), variable, parts));
        let mut seen = HashSet::new();
        for folder in search_path(variables) {
            let manager = managers.iter().find_map(|(root, variable, parts)| {
                Some((
                    root.as_ref().filter(|root| folder.starts_with(root))?,
                    *variable,
                    *parts,
                ))
            });
            let is_new = seen.insert(manager.map_or(folder.clone(), |(root, ..)| root.clone()));
            match manager {
                _ if !is_new => {}
                Some((root, variable, parts)) => {
                    self.add_manager(view, root, parts);
                    if variable == "CARGO_HOME" {
                        self.add_rust(view, guards, variables, root);
                    } else {
                        self.caller
                            .home
                            .iter()
                            .for_each(|home| _ = self.offer(view, &home.join(".tool-versions")));
                        variables.entry(variable.into()).or_insert(root.into());
                    }
                }
                None if is_system(&folder) => {}
                None => self.add_folder(view, guards, &folder),
            }
            // Each installed version is a prefix of its own.
            if let Some(prefix) = manager.and(folder.parent()) {
                hide_credentials(view, guards, prefix);
            }
        }
        let homes = self.caller.home.iter();
        let own_programs = homes.flat_map(|home| [home.join(".local/bin"), home.join("bin")]);
        for folder in own_programs
            .chain(["/usr/local/bin".into()])
            .filter(|folder| seen.contains(folder))
        {
            self.add_linked_programs(view, guards, &folder);
        }
        // A virtualenv in the workspace may link here, and workspace content is never followed out.
        if let Some(pythons) = self.locate("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python")
            && self.offer(view, &pythons)
        {
            variables
                .entry("UV_PYTHON_INSTALL_DIR".into())
                .or_insert(pythons.into());
        }
        for (name, value) in std::env::vars_os() {
            let visible = || {
                LOCATORS.iter().any(|known| name == *known)
                    && resolve(value.as_ref())
                        .is_ok_and(|found| view.covering(&found.real).is_some())
            };
            if VERSION_CHOICES.iter().any(|known| name == *known) || visible() {
                variables.entry(name).or_insert(value);
            }
        }
    }

    fn locate(&self, variable: &str, usual: &str) -> Option<PathBuf> {
        let set = std::env::var_os(variable)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute());
        set.or_else(|| Some(self.caller.home.as_ref()?.join(usual)))
    }

    /// A folder that holds the home directory, its data or the workspace holds more than a toolchain.
    fn offer(&self, view: &mut View, path: &Path) -> bool {
        let Some(found) = view.resolve_trusted(path) else {
            return false;
        };
        let shared = ["/tmp", "/run", "/var", "/opt"]
            .iter()
            .any(|folder| found.real == Path::new(folder));
        let holds_data = self
            .user_data
            .iter()
            .any(|data| data.starts_with(&found.real));
        let acceptable = !holds_data
            && !shared
            && !self.workspace.starts_with(&found.real)
            && !self.caller.lives_in(&found.real);
        if acceptable {
            view.add(found, super::Access::Read, Origin::Toolchain);
        }
        acceptable
    }

    fn add_manager(&self, view: &mut View, root: &Path, parts: &[&str]) {
        if parts.is_empty() {
            self.offer(view, root);
        }
        for part in parts {
            self.offer(view, &root.join(part));
        }
    }

    fn add_rust(
        &self,
        view: &mut View,
        guards: &mut Wanted,
        variables: &mut Variables,
        cargo: &Path,
    ) {
        if let Some(rustup) = self.locate("RUSTUP_HOME", ".rustup")
            && self.offer(view, &rustup)
        {
            variables
                .entry("RUSTUP_HOME".into())
                .or_insert(rustup.into());
        }
        // The caller's downloads are read-only, so they would be in the way of the command's own.
        let has_own = self
            .state
            .is_some_and(|state| state.join("home/.cargo/registry/index").exists());
        if !self.own_downloads && !has_own {
            variables.entry("CARGO_HOME".into()).or_insert(cargo.into());
            self.add_manager(view, cargo, &["registry", "git"]);
        }
        // Mirrors are set here, and cached crates are found by mirror. So are tokens, at times.
        let settings = cargo.join("config.toml");
        if let Ok(text) = std::fs::read_to_string(&settings) {
            if ["token", "password", "secret", "@", "[env"]
                .iter()
                .any(|mark| text.contains(mark))
            {
                guards.hide.push(settings);
            } else {
                self.offer(view, &settings);
            }
        }
        hide_credentials(view, guards, cargo);
    }

    fn add_folder(&self, view: &mut View, guards: &mut Wanted, folder: &Path) {
        // Any other folder on PATH may as well be somebody's project.
        let for_programs = folder
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().ends_with(b"bin") || name == "shims");
        if !(for_programs || folder.starts_with("/opt")) || !self.offer(view, folder) {
            return;
        }
        let prefix = folder
            .parent()
            .and_then(|prefix| view.resolve_trusted(prefix));
        let Some(prefix) =
            prefix.filter(|prefix| for_programs && !self.caller.lives_in(&prefix.real))
        else {
            return;
        };
        let prefix = prefix.real.as_path();
        if prefix.ends_with(".local") {
            self.add_manager(view, prefix, &USER_INSTALLS);
        } else if WHOLE_PREFIX_MARKS
            .iter()
            .any(|mark| prefix.join(mark).exists())
            && self.offer(view, prefix)
        {
            self.add_base_interpreter(view, folder);
        } else if prefix.starts_with("/opt")
            || prefix.join("lib").exists() && !prefix.join(".git").exists()
        {
            self.add_manager(view, prefix, &PREFIX_PARTS);
        }
        hide_credentials(view, guards, prefix);
    }

    /// People install a tool by linking to it. Unseen, it would lose to another of its name further down PATH.
    fn add_linked_programs(&self, view: &mut View, guards: &mut Wanted, folder: &Path) {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            let is_program =
                |found: &Resolved| found.metadata.is_file() && found.metadata.mode() & 0o111 != 0;
            let Some(program) = view.resolve_trusted(&entry.path()).filter(is_program) else {
                continue;
            };
            if let Some(beside) = program
                .real
                .parent()
                .filter(|_| view.covering(&program.real).is_none())
            {
                self.add_folder(view, guards, beside);
            }
            view.add(program, super::Access::Read, Origin::Toolchain);
        }
    }

    /// A virtualenv's `python` is a link to another installation.
    fn add_base_interpreter(&self, view: &mut View, programs: &Path) {
        let Some(python) = view.resolve_trusted(&programs.join("python")) else {
            return;
        };
        if let Some(base) = python
            .real
            .ancestors()
            .nth(2)
            .filter(|base| !self.caller.lives_in(base))
        {
            self.add_manager(view, base, &["bin", "lib", "include"]);
            view.links.extend(python.links);
        }
    }
}

fn is_system(folder: &Path) -> bool {
    ["/usr", "/bin", "/sbin"]
        .iter()
        .any(|system| folder.starts_with(system))
}

fn hide_credentials(view: &View, guards: &mut Wanted, prefix: &Path) {
    if is_system(prefix) || view.covering(prefix).is_some() {
        guards
            .hide
            .extend(CREDENTIALS.map(|name| prefix.join(name)));
    }
}
