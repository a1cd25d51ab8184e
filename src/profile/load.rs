//! Finds a profile, follows `extends`, and words what is wrong with one.

use super::{Profile, Verdict};
use crate::text::{lookalike_before_quotes, nearest};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const BASE: &str = "readonly";
const BUILT_IN: [(&str, &str); 3] = [
    ("strict", include_str!("../../profiles/strict.toml")),
    (BASE, include_str!("../../profiles/readonly.toml")),
    ("dev", include_str!("../../profiles/dev.toml")),
];
const LARGEST_FILE: u64 = 1 << 20;
const LONGEST_CHAIN: usize = 16;

pub struct Loaded {
    pub profile: Profile,
    /// The files it was read from, which the command must not change.
    pub files: Vec<PathBuf>,
}

enum Source {
    BuiltIn(&'static str, &'static str),
    File(PathBuf),
}

/// Loads a built-in, an installed name or a path, with everything that it extends.
pub fn load(name: &Path) -> Result<Loaded> {
    let mut layers = Vec::new();
    let mut files = Vec::new();
    let mut source = find(name, Path::new(""))?;
    loop {
        let layer = source.parse()?;
        let parent = PathBuf::from(layer.extends.as_deref().unwrap_or(BASE));
        layers.push(layer);
        source = match source {
            Source::BuiltIn(BASE, _) => break,
            Source::BuiltIn(..) => find(&parent, Path::new(""))?,
            Source::File(file) => {
                ensure!(
                    files.len() < LONGEST_CHAIN,
                    "{}: `extends` goes round in a circle, or more than {LONGEST_CHAIN} deep; end the chain at a built-in",
                    file.display()
                );
                let found = find(&parent, file.parent().unwrap_or(&file))
                    .with_context(|| format!("{}: extends", file.display()))?;
                files.push(file);
                found
            }
        };
    }
    let mut profile = Profile::default();
    for layer in layers.into_iter().rev() {
        profile.extend(layer);
    }
    ensure!(
        profile.commands.allow.is_empty() || profile.commands.default != Some(Verdict::Allow),
        "{}: the `allow` list restricts nothing while commands.default is \"allow\"; set default = \"deny\" or \"ask\"",
        name.display()
    );
    Ok(Loaded { profile, files })
}

/// A profile's text as it is stored.
pub fn source(name: &Path) -> Result<Cow<'static, str>> {
    find(name, Path::new(""))?.text()
}

/// Every name that `--profile` accepts, with the file of those that are not built in.
pub fn available() -> Vec<(String, Option<PathBuf>)> {
    let mut found: Vec<_> = BUILT_IN.map(|(name, _)| (name.to_owned(), None)).into();
    for folder in folders() {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
        files.sort();
        for file in files {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            if let Some(name) = name.strip_suffix(".toml")
                && found.iter().all(|(earlier, _)| earlier != name)
            {
                found.push((name.to_owned(), Some(file.clone())));
            }
        }
    }
    found
}

fn folders() -> impl Iterator<Item = PathBuf> {
    // A relative value would let the working directory supply profiles.
    let absolute = |name| {
        std::env::var_os(name)
            .map(PathBuf::from)
            .filter(|p| p.is_absolute())
    };
    let user = absolute("XDG_CONFIG_HOME").or_else(|| Some(absolute("HOME")?.join(".config")));
    user.into_iter()
        .chain([PathBuf::from("/etc")])
        .map(|folder| folder.join("agent-exec"))
}

fn find(name: &Path, relative_to: &Path) -> Result<Source> {
    let text = name.to_string_lossy();
    if let Some((name, toml)) = BUILT_IN.iter().find(|(name, _)| *name == text) {
        return Ok(Source::BuiltIn(name, toml));
    }
    if text.contains('/') || text.ends_with(".toml") {
        let home = name.strip_prefix("~").ok().zip(std::env::home_dir());
        let file = home.map_or_else(|| relative_to.join(name), |(rest, home)| home.join(rest));
        return Ok(Source::File(std::path::absolute(file)?));
    }
    let mut installed = folders().map(|folder| folder.join(format!("{text}.toml")));
    if let Some(file) = installed.find(|file| file.exists()) {
        return Ok(Source::File(file));
    }
    let names: Vec<_> = available().into_iter().map(|(name, _)| name).collect();
    bail!(
        "no profile is named `{text}`; choose one of {}, or give a file as ./{text}.toml",
        names.join(", ")
    )
}

impl Source {
    fn text(&self) -> Result<Cow<'static, str>> {
        let file = match self {
            Self::BuiltIn(_, toml) => return Ok(Cow::Borrowed(toml)),
            Self::File(file) => file,
        };
        let mut bytes = Vec::new();
        File::open(file)
            .and_then(|opened| opened.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read the profile {}", file.display()))?;
        ensure!(
            bytes.len() as u64 <= LARGEST_FILE,
            "{}: a profile is at most 1 MiB; shorten it",
            file.display()
        );
        let text = String::from_utf8(bytes).map_err(|_| {
            anyhow!(
                "{}: a profile must be UTF-8; save it as that",
                file.display()
            )
        })?;
        Ok(text.into())
    }

    fn parse(&self) -> Result<Profile> {
        let text = self.text()?;
        let name = match self {
            Self::BuiltIn(name, _) => Path::new(name).display(),
            Self::File(file) => file.display(),
        };
        let profile: Profile = toml::from_str(&text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = text.bytes().take(offset).filter(|b| *b == b'\n').count() + 1;
            let pasted = text.lines().nth(line - 1).and_then(pasting_mistake);
            anyhow!(
                "{name}:{line}: {}",
                pasted.unwrap_or_else(|| reword(error.message()))
            )
        })?;
        if let Some(version @ (0 | 2..)) = profile.version {
            bail!("{name}: this agent-exec reads profile version 1, not {version}; upgrade it");
        }
        Ok(profile)
    }
}

fn pasting_mistake(line: &str) -> Option<String> {
    let line = line.trim_start_matches('\u{feff}');
    if line.starts_with("```") {
        return Some("this line is a Markdown fence; remove it".into());
    }
    lookalike_before_quotes(line.split('#').next()?)
}

/// Turns serde's "unknown field `x`, expected one of `a`, `b`" into a suggestion.
fn reword(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown field")
        && let Some(key) = quoted.next()
        && let Some(known) = nearest(key, quoted)
    {
        return match &sections_with(key)[..] {
            [] => format!("unknown key `{key}`; the nearest known key is `{known}`"),
            sections => format!(
                "unknown key `{key}` here; it goes under {}",
                sections.join(" or ")
            ),
        };
    }
    message.trim().replace('\n', "; ")
}

fn sections_with(key: &str) -> Vec<String> {
    let schema = schemars::schema_for!(Profile).to_value();
    let types = schema["$defs"].as_object().into_iter().flatten();
    types
        .filter(|(_, section)| section["properties"].get(key).is_some())
        .map(|(name, _)| format!("[{}]", name.to_lowercase()))
        .collect()
}
