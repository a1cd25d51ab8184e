//! The audit log: versioned JSON Lines.

use crate::job::Job;
use crate::outcome::{Denial, Ending, Usage};
use crate::profile::Verdict;
use crate::rules::split_at_cut;
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

const VERSION: u32 = 1;
const RECORD_START: &[u8] = b"{\"version\":";
/// Shorter values, such as `1` or `true`, are no secret and occur everywhere.
const SHORTEST_SECRET: usize = 6;
const PUBLIC_VARIABLES: [&str; 9] = [
    "PATH", "HOME", "PWD", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "TZ",
];

pub struct Audit {
    path: PathBuf,
    /// `None` once a write has failed: a log with a gap must not look whole.
    file: Mutex<Option<File>>,
    /// Tells this run's records from those of others that share the file.
    run: String,
    /// Each value, and the `${NAME}` that stands for it.
    secrets: Vec<(String, String)>,
}

#[derive(Serialize)]
struct Record<'a> {
    version: u32,
    time: String,
    run: &'a str,
    event: &'a str,
    #[serde(flatten)]
    details: Value,
}

/// An exec that the gate has judged.
pub struct Judged<'a> {
    pub pid: i32,
    pub program: &'a Path,
    pub argv: &'a [OsString],
    pub verdict: Verdict,
    pub rule: &'a str,
    pub started: bool,
}

impl Audit {
    /// `path` has had its links resolved, with care for those that the workspace controls.
    /// A value of `environment` that turns up in a command is written as `${NAME}`.
    pub fn open(path: &Path, environment: &BTreeMap<OsString, OsString>) -> Result<Self> {
        let file = open_log(path)
            .with_context(|| format!("cannot use {} as the audit log", path.display()))?;
        Ok(Self {
            path: path.into(),
            file: Mutex::new(Some(file)),
            run: format!("{:016x}", RandomState::new().hash_one(std::process::id())),
            secrets: secrets_in(environment),
        })
    }

    pub fn start(&self, job: &Job, profile: &str, workspace: &Path) -> Result<()> {
        let details = json!({
            "command": self.concealed(&job.display()),
            "profile": profile,
            "workspace": workspace.to_string_lossy(),
            "uid": nix::unistd::getuid().as_raw(),
        });
        self.write("start", details)
    }

    pub fn exec(&self, exec: &Judged) -> Result<()> {
        let argv = exec.argv.iter();
        let argv: Vec<_> = argv
            .map(|it| self.concealed(&it.to_string_lossy()))
            .collect();
        let details = json!({
            "pid": exec.pid,
            "program": exec.program.to_string_lossy(),
            "argv": argv,
            "verdict": exec.verdict,
            "rule": exec.rule,
            "started": exec.started,
        });
        self.write("exec", details)
    }

    pub fn approval(&self, asked: &Denial, answer: &str, by: &str) -> Result<()> {
        let subject = self.concealed_subject(&asked.subject);
        let details = json!({"subject": subject, "rule": asked.rule, "answer": answer, "by": by});
        self.write("approval", details)
    }

    /// A failure here is kept, and ends the run at its next record.
    pub fn denial(&self, denial: &Denial) {
        let mut details = json!(denial);
        details["subject"] = self.concealed_subject(&denial.subject).into();
        let _ = self.write("denial", details);
    }

    pub fn outcome(&self, ending: Ending, duration: Duration, usage: Usage) -> Result<()> {
        let details = json!({
            "status": ending.status,
            "exit_code": ending.exit_code,
            "duration_ms": duration.as_millis() as u64,
            "usage": usage,
        });
        self.write("outcome", details)
    }

    /// A subject that has been cut short may end in the first part of a value.
    fn concealed_subject(&self, subject: &str) -> String {
        let cut_value = split_at_cut(subject).and_then(|(kept, mark)| {
            kept.char_indices().find_map(|(at, _)| {
                let mut secrets = self.secrets.iter();
                let (_, name) = secrets.find(|(value, _)| value.starts_with(&kept[at..]))?;
                Some(self.concealed(&kept[..at]) + name + mark)
            })
        });
        cut_value.unwrap_or_else(|| self.concealed(subject))
    }

    fn concealed(&self, text: &str) -> String {
        let secrets = self.secrets.iter();
        secrets.fold(text.into(), |text, (value, name)| text.replace(value, name))
    }

    fn write(&self, event: &str, details: Value) -> Result<()> {
        let record = Record {
            version: VERSION,
            time: humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            run: &self.run,
            event,
            details,
        };
        let line = ascii(&serde_json::to_string(&record)?) + "\n";
        let failure = || format!("cannot write the audit log {}", self.path.display());
        let mut slot = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let file = slot.take().with_context(failure)?;
        append(&file, line.as_bytes()).with_context(failure)?;
        *slot = Some(file);
        Ok(())
    }
}

/// The longest come first, since one value may hold another.
fn secrets_in(environment: &BTreeMap<OsString, OsString>) -> Vec<(String, String)> {
    let mut secrets = Vec::new();
    for (name, value) in environment {
        let (name, text) = (name.to_string_lossy(), value.to_string_lossy());
        if text.len() >= SHORTEST_SECRET
            && !PUBLIC_VARIABLES.contains(&&*name)
            && !(text.starts_with('/') && Path::new(value).is_dir())
        {
            // A command is also recorded as it is shown: with escapes, and perhaps in quotes.
            let shown = crate::text::printable(value);
            let mut forms = vec![shown.replace('\'', r"'\''"), shown, text.into()];
            forms.dedup();
            secrets.extend(forms.into_iter().map(|form| (form, format!("${{{name}}}"))));
        }
    }
    secrets.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
    secrets
}

fn open_log(path: &Path) -> Result<File> {
    let mut options = File::options();
    options.read(true).append(true).create(true).mode(0o600);
    let file = options
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)?;
    let metadata = file.metadata()?;
    ensure!(metadata.is_file(), "it is not a regular file; name one");
    ensure!(
        metadata.nlink() == 1,
        "it has a second hard link, by which the command might reach it; name a new file"
    );
    let mut start = [0; RECORD_START.len()];
    let length = file.read_at(&mut start, 0)?;
    ensure!(
        RECORD_START.starts_with(&start[..length]),
        "it holds something else; name a new file"
    );
    if metadata.mode() & 0o7777 != 0o600 {
        let private = Permissions::from_mode(0o600);
        file.set_permissions(private)
            .context("cannot make it private")?;
    }
    Ok(file)
}

/// Adds a whole line or nothing, whatever other runs do and however full the disk is.
fn append(mut file: &File, line: &[u8]) -> io::Result<()> {
    file.lock()?;
    let end = file.seek(SeekFrom::End(0))?;
    if let Err(error) = file.write_all(line) {
        let _ = file.set_len(end);
        return Err(error);
    }
    file.unlock()
}

/// The same JSON in printable ASCII, so that `cat` on the log cannot drive a terminal.
fn ascii(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len() + 1);
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => escaped.push(byte.into()),
            _ => escaped += &format!("\\u{unit:04x}"),
        }
    }
    escaped
}
