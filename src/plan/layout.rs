//! The new root, as a list of steps that is built first and applied later.

use super::{Access, Enforcement, Grant, Ids, Origin, Plan};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const DEVICES: [&str; 6] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
];
pub const HOSTNAME: &str = "sandbox";
/// Inside: where the launcher keeps the files that it mounts elsewhere.
pub const OWN_FOLDER: &str = "/.agent-exec";
const LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// A tree to copy from the host.
pub struct Source {
    pub path: PathBuf,
    pub is_folder: bool,
    /// `MOUNT_ATTR_*` flags.
    pub attributes: u64,
    /// For a root caller: whose files are the command's own.
    pub mapping: Mapping,
}

#[derive(Clone, Copy)]
pub enum Mapping {
    None,
    /// Wanted, but most such files are readable without it.
    Optional(Ids),
    Required(Ids),
}

pub enum Part {
    /// An index into the sources.
    Host(usize),
    /// An overlay of a draft folder on the workspace.
    Draft {
        workspace: usize,
        draft: usize,
    },
    /// A named folder of the scratch space.
    Scratch(&'static str),
    File(Vec<u8>),
    Link(PathBuf),
    Terminals,
    Proc,
}

pub enum Guard {
    Pin,
    Protect,
    Hide { is_folder: bool },
}

#[derive(Default)]
pub struct Layout {
    pub sources: Vec<Source>,
    /// Parents first. At one path, later parts cover earlier ones.
    pub parts: Vec<(PathBuf, Part)>,
    pub guards: Vec<(PathBuf, Guard)>,
    /// The flags of every mount that the command can write.
    pub writable: u64,
}

const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
/// A device can be written through a read-only mount; its mode and owner cannot.
pub const DEVICE: u64 = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NOEXEC;

impl Layout {
    pub fn new(plan: &Plan, enforcement: &Enforcement) -> std::io::Result<Self> {
        let no_programs = if plan.runs_own_programs {
            0
        } else {
            libc::MOUNT_ATTR_NOEXEC
        };
        let writable = libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV | no_programs;
        let mut layout = Self {
            writable,
            ..Self::default()
        };
        if !enforcement.has_namespaces() {
            return Ok(layout);
        }
        layout.add_private(plan)?;
        layout.add_grants(plan)?;
        layout.add_files(plan);
        layout.parts.sort_by(|a, b| a.0.cmp(&b.0));

        layout.guards.extend(
            plan.guards
                .pinned
                .iter()
                .map(|path| (path.clone(), Guard::Pin)),
        );
        layout.guards.extend(
            plan.guards
                .protected
                .iter()
                .map(|path| (path.clone(), Guard::Protect)),
        );
        let hidden = enforcement.hidden.iter();
        layout.guards.extend(hidden.map(|(path, is_folder)| {
            (
                path.clone(),
                Guard::Hide {
                    is_folder: *is_folder,
                },
            )
        }));
        layout.guards.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(layout)
    }

    fn add(&mut self, at: impl Into<PathBuf>, part: Part) {
        self.parts.push((at.into(), part));
    }

    fn source(
        &mut self,
        path: impl Into<PathBuf>,
        is_folder: bool,
        attributes: u64,
        mapping: Mapping,
    ) -> usize {
        self.sources.push(Source {
            path: path.into(),
            is_folder,
            attributes,
            mapping,
        });
        self.sources.len() - 1
    }

    /// A folder of the launcher's own, made since the plan was.
    fn own_source(&mut self, folder: &Path) -> std::io::Result<usize> {
        let owner = Ids::of(&folder.symlink_metadata()?);
        Ok(self.source(folder, true, self.writable, Mapping::Required(owner)))
    }

    fn add_private(&mut self, plan: &Plan) -> std::io::Result<()> {
        for (at, name) in [(plan.home.as_path(), "home"), (Path::new("/tmp"), "tmp")] {
            let part = match &plan.state {
                Some(state) => Part::Host(self.own_source(&state.join(name))?),
                None => Part::Scratch(name),
            };
            self.add(at, part);
        }
        self.add("/dev/shm", Part::Scratch("shm"));
        self.add("/dev/pts", Part::Terminals);
        self.add("/proc", Part::Proc);
        for device in DEVICES {
            let source = self.source(device, false, DEVICE, Mapping::None);
            self.add(device, Part::Host(source));
        }
        for (at, target) in LINKS {
            self.add(at, Part::Link(target.into()));
        }
        let var_tmp = Path::new("/var/tmp");
        if plan.view.covering(var_tmp).is_none()
            && !plan.view.has_grant_in(var_tmp)
            && !plan.home.starts_with(var_tmp)
        {
            self.add(var_tmp, Part::Link("/tmp".into()));
        }
        Ok(())
    }

    fn add_grants(&mut self, plan: &Plan) -> std::io::Result<()> {
        for (at, grant) in plan
            .view
            .grants
            .iter()
            .filter(|(at, _)| *at != Path::new("/proc"))
        {
            let draft = plan
                .draft
                .as_ref()
                .filter(|_| grant.origin == Origin::Workspace);
            let attributes = match grant.access {
                Access::Write if draft.is_none() => self.writable,
                Access::Device => DEVICE,
                _ => READ_ONLY,
            };
            let source = self.source(
                &grant.source,
                grant.kind.is_dir(),
                attributes,
                mapping(plan, grant),
            );
            let part = match draft {
                Some(draft) => Part::Draft {
                    workspace: source,
                    draft: self.own_source(draft)?,
                },
                None => Part::Host(source),
            };
            self.add(at, part);
        }
        for link in plan
            .view
            .links
            .iter()
            .filter(|link| !link.at.starts_with("/proc"))
        {
            self.add(&link.at, Part::Link(link.target.clone()));
        }
        Ok(())
    }

    fn add_files(&mut self, plan: &Plan) {
        let (Ids { uid, gid }, name) = (plan.caller.inner_ids(), &plan.caller.name);
        let home = plan.home.as_os_str().as_bytes();
        let home = if home.contains(&b':') || home.contains(&b'\n') {
            b"/tmp"
        } else {
            home
        };
        let others = "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n";
        let accounts = [
            format!("{others}{name}:x:{uid}:{gid}:{name}:").as_bytes(),
            home,
            b":/bin/sh\n",
        ]
        .concat();
        let mut files = vec![
            ("/etc/passwd", accounts),
            (
                "/etc/group",
                format!("root:x:0:\nnogroup:x:65534:\n{name}:x:{gid}:\n").into(),
            ),
        ];
        if !plan.host_network || plan.view.covering(Path::new("/etc/hosts")).is_none() {
            files.push((
                "/etc/hosts",
                format!("127.0.0.1 localhost\n::1 localhost\n127.0.0.1 {HOSTNAME}\n").into(),
            ));
        }
        if plan.network.needs_relay() {
            files.push(("/etc/resolv.conf", crate::network::RESOLV_CONF.into()));
            files.push((
                "/etc/nsswitch.conf",
                "passwd: files\ngroup: files\nhosts: files dns\n".into(),
            ));
        }
        for (at, content) in files
            .into_iter()
            .filter(|(at, _)| !plan.view.named.contains_key(Path::new(at)))
        {
            self.add(at, Part::File(content));
        }
        if let Some(settings) = &plan.git_identity {
            self.add(
                Path::new(OWN_FOLDER).join("gitconfig"),
                Part::File(settings.clone().into()),
            );
        }
    }
}

fn mapping(plan: &Plan, grant: &Grant) -> Mapping {
    match grant.origin {
        _ if grant.access == Access::Device || grant.source.starts_with("/sys") => Mapping::None,
        Origin::Toolchain if grant.source.starts_with(&plan.home) => Mapping::Optional(grant.owner),
        Origin::System | Origin::Toolchain => Mapping::None,
        Origin::Repository | Origin::Named | Origin::Workspace => Mapping::Required(grant.owner),
    }
}
