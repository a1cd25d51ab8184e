//! The descriptor-based mount calls, which `nix` lacks.

use super::{check, new_fd};
use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::null;

/// A mount, at first attached nowhere. As a descriptor it names its own root.
pub struct Mount(OwnedFd);

impl Mount {
    /// A copy of the tree at `place`, with the mounts beneath it.
    pub fn copy_of(place: impl AsFd) -> io::Result<Self> {
        let flags = libc::OPEN_TREE_CLONE
            | libc::OPEN_TREE_CLOEXEC
            | (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE) as u32;
        let place = place.as_fd().as_raw_fd();
        // SAFETY: the path is a C string, and the call returns a new descriptor.
        unsafe {
            new_fd(libc::syscall(
                libc::SYS_open_tree,
                place,
                c"".as_ptr(),
                flags,
            ))
        }
        .map(Self)
    }

    /// A new file system. An option with an empty value is a flag.
    pub fn new(kind: &CStr, options: &[(&CStr, &str)], attributes: u64) -> io::Result<Self> {
        // SAFETY: `kind` is a C string, and the call returns a new descriptor.
        let context = unsafe {
            new_fd(libc::syscall(
                libc::SYS_fsopen,
                kind.as_ptr(),
                libc::FSOPEN_CLOEXEC,
            ))
        }?;
        let configure = |command: u32, key: Option<&CStr>, value: Option<&CStr>| {
            let [key, value] = [key, value].map(|text| text.map_or(null(), CStr::as_ptr));
            // SAFETY: each pointer is null or a C string that outlives the call.
            check(unsafe {
                libc::syscall(
                    libc::SYS_fsconfig,
                    context.as_raw_fd(),
                    command,
                    key,
                    value,
                    0,
                )
            })
        };
        const SET_FLAG: u32 = 0;
        const SET_STRING: u32 = 1;
        const CREATE: u32 = 6;
        for (key, value) in options {
            match *value {
                "" => configure(SET_FLAG, Some(key), None)?,
                value => configure(SET_STRING, Some(key), Some(&CString::new(value)?))?,
            };
        }
        configure(CREATE, None, None)?;
        let context = context.as_raw_fd();
        // SAFETY: the call takes only integers, and returns a new descriptor.
        unsafe {
            new_fd(libc::syscall(
                libc::SYS_fsmount,
                context,
                libc::FSMOUNT_CLOEXEC,
                attributes,
            ))
        }
        .map(Self)
    }

    /// Adds `MOUNT_ATTR_*` flags to the whole tree, and stops mount events passing to or from the host.
    pub fn restrict(&self, attributes: u64) -> io::Result<()> {
        self.set(attributes, libc::MS_PRIVATE, 0, libc::AT_RECURSIVE)
    }

    /// Makes this mount read-only, and not those beneath it.
    pub fn seal(&self) -> io::Result<()> {
        self.set(libc::MOUNT_ATTR_RDONLY, 0, 0, 0)
    }

    /// Shows owners through a user namespace's id map. Only before the mount is attached.
    pub fn map_ids(&self, namespace: BorrowedFd) -> io::Result<()> {
        let namespace = namespace.as_raw_fd() as u64;
        self.set(libc::MOUNT_ATTR_IDMAP, 0, namespace, libc::AT_RECURSIVE)
    }

    fn set(&self, attr_set: u64, propagation: u64, userns_fd: u64, flags: i32) -> io::Result<()> {
        let change = libc::mount_attr {
            attr_set,
            attr_clr: 0,
            propagation,
            userns_fd,
        };
        let (mount, flags) = (self.0.as_raw_fd(), flags | libc::AT_EMPTY_PATH);
        // SAFETY: `change` is live and its size is passed with it.
        check(unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                mount,
                c"".as_ptr(),
                flags,
                &change,
                size_of_val(&change),
            )
        })
        .map(drop)
    }

    pub fn attach(&self, place: impl AsFd) -> io::Result<()> {
        self.attach_in(place, OsStr::new(""))
    }

    /// On the entry `name` of a folder. If that is a link, on the link itself.
    pub fn attach_in(&self, place: impl AsFd, name: &OsStr) -> io::Result<()> {
        let name = CString::new(name.as_encoded_bytes())?;
        let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
        let (mount, place, empty) = (self.0.as_raw_fd(), place.as_fd().as_raw_fd(), c"".as_ptr());
        // SAFETY: both paths are C strings.
        check(unsafe {
            libc::syscall(
                libc::SYS_move_mount,
                mount,
                empty,
                place,
                name.as_ptr(),
                flags,
            )
        })
        .map(drop)
    }
}

impl AsFd for Mount {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
