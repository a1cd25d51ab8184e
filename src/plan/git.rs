//! Git's folders: following a verified `.git` pointer, and what stays protected under `--git-write`.

use super::caller::Caller;
use super::grants::{Access, Origin, View};
use super::guards::Wanted;
use super::paths;
use anyhow::{Result, ensure};
use nix::fcntl::OFlag;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// What makes git run a program, or look for its settings elsewhere.
const STEERING: [&str; 8] = [
    "hooks",
    "config",
    "config.worktree",
    "commondir",
    "gitdir",
    "info",
    "modules",
    "worktrees",
];

struct Repository {
    /// The folder with this work tree's HEAD and index.
    own: PathBuf,
    /// The folder with the objects, which linked worktrees share.
    common: PathBuf,
}

pub fn add(
    view: &mut View,
    guards: &mut Wanted,
    workspace: &Path,
    write: bool,
    drafted: bool,
) -> Result<()> {
    ensure!(
        !write || view.is_writable(workspace),
        "--git-write needs a writable workspace; add --profile dev"
    );
    if !view.grants.contains_key(workspace) {
        return Ok(());
    }
    let dot_git = workspace.join(".git");
    let Repository { own, common } = match dot_git.metadata() {
        Ok(found) if found.is_dir() => Repository::at(&dot_git),
        Ok(found) if found.is_file() => match pointed_to(workspace, &dot_git) {
            Some(own) => {
                if let Some(common) = verified(view, workspace, &own) {
                    ensure!(
                        !(write && drafted),
                        "--git-write would change {}, which lies outside the workspace and so outside the draft; leave it out, or use a clone in place of this worktree or submodule",
                        common.display()
                    );
                    let access = if write { Access::Write } else { Access::Read };
                    view.add(paths::resolve(&common)?, access, Origin::Repository);
                }
                Repository::at(&own)
            }
            None => return Ok(()),
        },
        _ => return Ok(()),
    };
    // Protecting takes no trust, so this goes by what git itself would follow.
    if write {
        guards.protect.extend(
            [&own, &common]
                .iter()
                .flat_map(|folder| STEERING.map(|name| folder.join(name))),
        );
        guards.unprotect = dot_git.is_dir().then_some(dot_git);
        guards.open.extend(own.canonicalize().ok().filter(|own| {
            own.parent()
                .is_some_and(|folder| folder.ends_with("worktrees"))
        }));
    } else {
        guards.protect.extend([own, common]);
    }
    Ok(())
}

/// A granted repository above the workspace lies across a mount, where git would stop looking.
pub fn environment(view: &View, workspace: &Path) -> Option<(OsString, OsString)> {
    let mut above = workspace.ancestors().skip(1);
    above
        .any(|folder| view.grants.contains_key(&folder.join(".git")))
        .then(|| ("GIT_DISCOVERY_ACROSS_FILESYSTEM".into(), "1".into()))
}

impl Repository {
    fn at(own: &Path) -> Self {
        let common = read_small(&own.join("commondir"))
            .map_or(own.into(), |written| own.join(written.trim()));
        Self {
            own: own.into(),
            common,
        }
    }
}

fn pointed_to(workspace: &Path, pointer: &Path) -> Option<PathBuf> {
    Some(workspace.join(read_small(pointer)?.strip_prefix("gitdir:")?.trim()))
}

/// The folder to grant. The workspace is untrusted, so its pointer counts only if what it names points back.
fn verified(view: &View, workspace: &Path, own: &Path) -> Option<PathBuf> {
    let own = view.resolve_trusted(own)?.real;
    let leads_to = |written: &str, place: &Path| {
        own.join(written.trim())
            .canonicalize()
            .is_ok_and(|real| real == place)
    };
    if let Some(back) = read_small(&own.join("gitdir")) {
        let worktrees = own
            .parent()
            .filter(|folder| folder.ends_with("worktrees"))?;
        let common = worktrees
            .parent()
            .filter(|folder| folder.join("objects").is_dir())?
            .into();
        return leads_to(&back, &workspace.join(".git")).then_some(common);
    }
    let settings = read_small(&own.join("config"))?;
    leads_to(setting(&settings, "core", "worktree")?, workspace).then(|| own.clone())
}

/// The caller's name and address, which commits need and the private home lacks.
pub fn identity(caller: &Caller) -> Option<String> {
    let home = caller.home.as_ref()?;
    let files = [".config/git/config", ".gitconfig"]
        .map(|name| read_small(&home.join(name)).unwrap_or_default());
    let settings = files.join("\n");
    let line = |key| setting(&settings, "user", key).map(|value| format!("\t{key} = {value}\n"));
    let lines: String = ["name", "email"].into_iter().filter_map(line).collect();
    (!lines.is_empty()).then(|| format!("[include]\n\tpath = /etc/gitconfig\n[user]\n{lines}"))
}

/// The last value of a key in git's configuration format, as it is written.
fn setting<'a>(text: &'a str, section: &str, key: &str) -> Option<&'a str> {
    let mut inside = false;
    let mut value = None;
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if let Some((header, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            inside = header.eq_ignore_ascii_case(section);
        } else if let Some((name, written)) = line.split_once('=')
            && inside
            && name.trim().eq_ignore_ascii_case(key)
        {
            value = Some(written.trim());
        }
    }
    value
}

fn read_small(path: &Path) -> Option<String> {
    let mut options = std::fs::File::options();
    let file = options
        .read(true)
        .custom_flags(OFlag::O_NONBLOCK.bits())
        .open(path)
        .ok()?;
    let mut bytes = Vec::new();
    file.take(1 << 20).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

#[cfg(test)]
mod tests {
    use super::setting;

    #[test]
    fn a_setting_is_the_last_of_its_section() {
        let text = "\u{feff}[User]\r\n name=A\r\n[user \"x\"]\nname = B\n[user] # me\n\tName = C D\n[core]\nname = E";
        assert_eq!(setting(text, "user", "name"), Some("C D"));
        assert_eq!(setting(text, "user", "email"), None);
    }

    #[test]
    fn no_other_section_key_or_comment_supplies_a_setting() {
        let headers = ["[user]", " [USER] ; me", "[user \"x\"]", "[core]"];
        let keys = ["name", "\tNAME ", "names", "# name", ";name"];
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..2000 {
            let (mut text, mut expected) = (String::new(), None);
            for value in ["a", "b = c", "[user]"] {
                let (header, key) = (random.usize(..headers.len()), random.usize(..keys.len()));
                let end = ["\n", " \r\n"][random.usize(..2)];
                text += &format!("{}{end}{}= {value}{end}", headers[header], keys[key]);
                expected = (header < 2 && key < 2).then_some(value).or(expected);
            }
            assert_eq!(setting(&text, "user", "name"), expected, "{text}");
        }
    }
}
