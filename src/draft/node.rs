//! What stands at a path, in enough detail to tell later whether it has changed.

use nix::sys::stat::FileStat;
use serde::{Deserialize, Serialize};

/// Nanoseconds since 1970.
pub type Time = i128;

const SECOND: Time = 1_000_000_000;

/// Stored in drafts: a new variant goes last.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    File,
    Folder,
    Symlink,
    /// A FIFO, socket or device.
    Special,
    /// The overlay's mark for a deleted name.
    Whiteout,
}

/// Stored in drafts: a change of fields needs a new format version.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub kind: Kind,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub inode: u64,
    pub has_other_names: bool,
    pub size: u64,
    pub modified: Time,
    pub changed: Time,
}

impl From<FileStat> for Node {
    fn from(stat: FileStat) -> Node {
        let kind = match stat.st_mode & libc::S_IFMT {
            libc::S_IFREG => Kind::File,
            libc::S_IFDIR => Kind::Folder,
            libc::S_IFLNK => Kind::Symlink,
            libc::S_IFCHR if stat.st_rdev == 0 => Kind::Whiteout,
            _ => Kind::Special,
        };
        Node {
            kind,
            mode: stat.st_mode & 0o7777,
            uid: stat.st_uid,
            gid: stat.st_gid,
            inode: stat.st_ino,
            has_other_names: kind != Kind::Folder && stat.st_nlink > 1,
            size: stat.st_size as u64,
            modified: Time::from(stat.st_mtime) * SECOND + Time::from(stat.st_mtime_nsec),
            changed: Time::from(stat.st_ctime) * SECOND + Time::from(stat.st_ctime_nsec),
        }
    }
}

impl Node {
    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    /// Equal in all that a rename leaves alone. What a folder holds is judged name by name.
    pub fn resembles(&self, other: &Node) -> bool {
        let contents = |node: &Node| (node.inode, node.size, node.modified);
        (self.kind, self.mode) == (other.kind, other.mode)
            && (self.is_folder() || contents(self) == contents(other))
    }

    /// The change time also shows an edit that put the modification time back. It says nothing
    /// about a file with several names, since applying one name moves it for all.
    pub fn is_unchanged_from(&self, earlier: &Node) -> bool {
        self.resembles(earlier)
            && (self.changed == earlier.changed
                || self.is_folder()
                || self.has_other_names
                || earlier.has_other_names)
    }

    pub fn may_have_changed_since(&self, time: Time) -> bool {
        // Some file systems round down to one or two seconds.
        let rounding = if self.changed % SECOND == 0 {
            2 * SECOND
        } else {
            0
        };
        self.changed + rounding >= time
    }
}

pub fn is_folder(node: Option<Node>) -> bool {
    node.is_some_and(|node| node.is_folder())
}

/// How a path differs from what stood there earlier, worded to follow its name.
pub fn difference(earlier: Option<Node>, now: Option<Node>) -> Option<&'static str> {
    match (earlier, now) {
        (None, None) => None,
        (None, Some(_)) => Some("created"),
        (Some(_), None) => Some("deleted"),
        (Some(earlier), Some(now)) => (!now.is_unchanged_from(&earlier)).then_some("changed"),
    }
}
