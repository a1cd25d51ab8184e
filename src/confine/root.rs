//! Builds the new root from a layout, and moves into it.

use super::Step;
use super::mount_point::{Cursor, Shape};
use crate::plan::layout::{Guard, Layout, OWN_FOLDER, Part};
use crate::plan::paths::{open_place, through_proc};
use crate::plan::{Origin, Plan};
use crate::sys::mount::Mount;
use anyhow::{Context, Result, anyhow};
use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat};
use nix::mount::{MntFlags, umount2};
use nix::sys::stat::{Mode, mkdirat, umask};
use nix::unistd::{fchdir, pivot_root};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

struct Builder<'a> {
    plan: &'a Plan,
    layout: &'a Layout,
    sources: &'a [Mount],
    root: &'a Mount,
    cursor: Cursor<'a>,
    /// The launcher's own folder in the root.
    own: OwnedFd,
    made: usize,
}

/// Returns the root's mount, whose free space is the scratch space's.
pub fn enter(plan: &Plan, layout: &Layout, sources: &[Mount]) -> Result<Mount> {
    umask(Mode::empty());
    let root = new_root(plan, layout).map_err(|error| Step::Mount.failed(error))?;
    let own = relative(OWN_FOLDER.as_ref());
    let own =
        mkdirat(&root, own, Mode::from_bits_truncate(0o755)).and_then(|()| open_place(&root, own));
    let own = own.context("cannot fill the new root")?;
    let cursor = Cursor::new(root.as_fd());
    let mut builder = Builder {
        plan,
        layout,
        sources,
        root: &root,
        cursor,
        own,
        made: 0,
    };
    for (at, part) in &layout.parts {
        builder
            .add(at, part)
            .with_context(|| format!("cannot set up {} inside", at.display()))?;
    }
    builder.add_guards()?;
    root.seal().context("cannot make the new root read-only")?;
    // This stacks the old root on the new one, from where it is detached.
    fchdir(&root)
        .and_then(|()| pivot_root(".", "."))
        .and_then(|()| umount2(".", MntFlags::MNT_DETACH))
        .map_err(|errno| match errno {
            // The kernel's answer where the old root is the initramfs.
            Errno::EINVAL => anyhow::Error::new(super::Refusal {
                step: Step::Mount,
                errno: libc::EINVAL,
            }),
            _ => Step::Mount.failed(errno),
        })
        .context("cannot move into the new root")?;
    drop(builder);
    Ok(root)
}

/// One tmpfs holds the root's skeleton and the scratch folders, so one size bounds them all.
fn new_root(plan: &Plan, layout: &Layout) -> io::Result<Mount> {
    // Zero is tmpfs's word for no limit. Empty files take memory too, so their number is bound.
    let bytes = plan.limits.scratch.map_or(0, |limit| limit.0);
    let files = plan
        .limits
        .scratch
        .map_or(0, |_| bytes / 4096 + 8 * layout.parts.len() as u64);
    let options = [
        (c"mode", "755"),
        (c"size", &bytes.to_string()),
        (c"nr_inodes", &files.to_string()),
    ];
    let root = Mount::new(c"tmpfs", &options, layout.writable)?;
    // In a namespace of a new user, the host's shared mounts are slaves: nothing propagates back.
    root.attach(open_place(AT_FDCWD, Path::new("/"))?)?;
    Ok(root)
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

impl Builder<'_> {
    fn add(&mut self, at: &Path, part: &Part) -> Result<()> {
        const INERT: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC;
        match part {
            Part::Host(index) => {
                let shape = if self.layout.sources[*index].is_folder {
                    Shape::Folder
                } else {
                    Shape::File
                };
                self.put(at, shape, Some(&self.sources[*index]))?;
            }
            Part::Draft { workspace, draft } => {
                self.add_draft(at, &self.sources[*workspace], &self.sources[*draft])?
            }
            Part::Scratch(name) => {
                mkdirat(
                    &self.own,
                    *name,
                    Mode::from_bits_truncate(if *name == "home" { 0o700 } else { 0o1777 }),
                )?;
                let folder = Mount::copy_of(open_place(&self.own, name.as_ref())?)?;
                self.put(at, Shape::Folder, Some(&folder))?;
            }
            Part::File(content) => {
                let file = self.own_file(content, 0o644)?;
                match self.put(at, Shape::File, Some(&file)) {
                    // The host has no such file, and the C library's defaults are the same as ours.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    result => result?,
                }
            }
            Part::Link(target) => self.put(at, Shape::Link(target), None)?,
            Part::Terminals => {
                let options = [(c"mode", "620"), (c"ptmxmode", "666"), (c"max", "256")];
                self.put(
                    at,
                    Shape::Folder,
                    Some(&Mount::new(c"devpts", &options, INERT)?),
                )?;
            }
            Part::Proc => {
                // Init is not traceable, so this hides it, and the launcher's arguments with it.
                let proc = Mount::new(
                    c"proc",
                    &[(c"hidepid", "ptraceable")],
                    INERT | MOUNT_ATTR_NODEV | MOUNT_ATTR_RDONLY,
                );
                self.put(
                    at,
                    Shape::Folder,
                    Some(&proc.map_err(|error| Step::Proc.failed(error))?),
                )?;
            }
        }
        Ok(())
    }

    /// Nothing is ever created in a granted folder.
    fn put(&mut self, at: &Path, shape: Shape, mount: Option<&Mount>) -> io::Result<()> {
        let may_create = |path: &Path| {
            path.parent()
                .is_some_and(|parent| self.plan.view.covering(parent).is_none())
        };
        let (folder, name) = self.cursor.place(at, shape, may_create)?;
        mount.map_or(Ok(()), |mount| mount.attach_in(folder, name))
    }

    /// The layers must be mounted somewhere, so they go beneath the overlay, where nothing reaches them.
    fn add_draft(&mut self, at: &Path, workspace: &Mount, draft: &Mount) -> Result<()> {
        self.put(at, Shape::Folder, Some(draft))?;
        workspace.attach(draft)?;
        let upper = open_place(draft, crate::draft::UPPER.as_ref())?;
        let work = open_place(draft, crate::draft::WORK.as_ref())?;
        let [lower, upper, work] = [workspace.as_fd(), upper.as_fd(), work.as_fd()]
            .map(|layer| through_proc(&layer).display().to_string());
        let options = [
            (c"lowerdir", &*lower),
            (c"upperdir", &upper),
            (c"workdir", &work),
            (c"userxattr", ""),
            (c"index", "off"),
        ];
        let overlay = Mount::new(c"overlay", &options, self.layout.writable).map_err(|error| {
            anyhow!(
                "this host cannot mount the draft ({error}); it takes overlayfs, a workspace with no mount inside it, and a draft folder on a local file system that is not itself an overlay"
            )
        })?;
        Ok(overlay.attach(workspace)?)
    }

    fn add_guards(&mut self) -> Result<()> {
        // Every copy is taken first, so that a path reopened inside a protected folder is still writable.
        let mut covers = Vec::new();
        for (at, guard) in &self.layout.guards {
            let cover = self
                .cover(at, guard)
                .with_context(|| format!("cannot guard {}", at.display()))?;
            covers.extend(cover.map(|cover| (at, cover)));
        }
        for (at, cover) in covers {
            let place = open_place(self.root, relative(at)).map_err(Into::into);
            place
                .and_then(|place| cover.attach(place))
                .with_context(|| format!("cannot guard {}", at.display()))?;
        }
        Ok(())
    }

    fn cover(&mut self, at: &Path, guard: &Guard) -> Result<Option<Mount>> {
        let in_draft = self.plan.draft.is_some()
            && self
                .plan
                .view
                .covering(at)
                .is_some_and(|grant| grant.origin == Origin::Workspace);
        let place = match open_place(self.root, relative(at)) {
            // An earlier run of the draft has removed it, or the new /proc has no such entry.
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP)
                if in_draft || at.starts_with("/proc") =>
            {
                return Ok(None);
            }
            place => place?,
        };
        Ok(Some(match guard {
            Guard::Pin => Mount::copy_of(place)?,
            Guard::Protect => read_only_copy(place)?,
            Guard::Hide { is_folder: false } => self.own_file(b"", 0)?,
            Guard::Hide { is_folder: true } => {
                let name = self.new_name();
                mkdirat(&self.own, &name, Mode::empty())?;
                read_only_copy(open_place(&self.own, &name)?)?
            }
        }))
    }

    fn own_file(&mut self, content: &[u8], mode: u32) -> Result<Mount> {
        let (name, flags) = (
            self.new_name(),
            OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC,
        );
        let mut file = File::from(openat(
            &self.own,
            &name,
            flags,
            Mode::from_bits_truncate(mode),
        )?);
        file.write_all(content)?;
        read_only_copy(file)
    }

    fn new_name(&mut self) -> PathBuf {
        self.made += 1;
        self.made.to_string().into()
    }
}

fn read_only_copy(place: impl AsFd) -> Result<Mount> {
    let copy = Mount::copy_of(place)?;
    copy.restrict(MOUNT_ATTR_RDONLY)?;
    Ok(copy)
}
