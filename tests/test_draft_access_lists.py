"""Apply and undo neither lose an access list nor put one where it does not belong."""

import os
import struct

from drafts import Draft

OWN, INHERITED = "system.posix_acl_access", "system.posix_acl_default"
NO_ID = 0xFFFFFFFF


def shared_with(uid):
    """Read and write for the owner and that user, and nothing for the group or others."""
    entries = [(1, 6, NO_ID), (2, 6, uid), (4, 0, NO_ID), (0x10, 6, NO_ID), (0x20, 0, NO_ID)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)


def lists(path):
    return {name: os.getxattr(path, name) for name in os.listxattr(path)}


def test_a_changed_file_keeps_its_list_through_apply_and_undo(box):
    file, draft = box.write("file", "a\n"), Draft(box)
    os.setxattr(file, OWN, shared_with(54399))
    draft.sh("echo b >> file")
    for command, contents in (("apply", "a\nb\n"), ("undo", "a\n")):
        draft.must(command)
        assert (file.read_text(), lists(file)) == (contents, {OWN: shared_with(54399)})


def test_only_new_files_inherit_and_from_their_own_folder(box):
    old, draft = box.write("plain/old", "a\n", 0o640), Draft(box)
    os.setxattr(box.mkdir("shared"), INHERITED, shared_with(54398))
    os.setxattr(box.workspace, INHERITED, shared_with(54399))
    box.must("touch shared/direct")
    draft.sh("echo b >> plain/old; touch plain/new shared/new")
    draft.must("apply")
    assert lists(old) == lists(box.workspace / "plain/new") == {}
    assert lists(box.workspace / "shared/new") == lists(box.workspace / "shared/direct") != {}
