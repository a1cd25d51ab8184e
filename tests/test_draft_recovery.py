"""Apply and undo are killed, or run out of space, at each system call that writes.

Each kind of caller and disk takes a quarter of the calls. Set DRAFT_STRIDE=1 for all to take all.
"""

import collections
import os
import tempfile
from pathlib import Path

import pytest
from drafts import Draft, snapshot
from support import needs, remove_tree

pytestmark = needs("strace")

STRIDE = int(os.environ.get("DRAFT_STRIDE", "4"))
WRITES = (
    "write,copy_file_range,sendfile,ftruncate,fdatasync,mkdirat,mknodat,symlinkat,linkat,unlinkat,"
    "renameat2,?renameat,?chmod,fchmodat,fchownat,utimensat,fsetxattr,fremovexattr"
)
ORIGINAL = "mkdir gone again mode; echo old | tee file gone/f again/f to-folder"
EDITS = (
    "echo new > file; rm -r gone again to-folder; mkdir again to-folder; chmod 700 mode; "
    "echo new > to-folder/f; ln -s file gone"
)
VIEW = "find . -printf '%p %M %l\n' | sort; grep -r . | sort"


@pytest.fixture(params=["same disk", "other disk"])
def place(request, box):
    """Where drafts go. On another file system, old files are copied instead of linked."""
    parent = box.top if request.param == "same disk" else "/dev/shm"
    folder = Path(tempfile.mkdtemp(prefix="ae-test-", dir=parent))
    os.chown(folder, box.uid, box.gid)
    yield folder
    remove_tree(folder)


def prepare(box, place, command="apply"):
    box.must(f"rm -rf ./*; {ORIGINAL}")
    draft = Draft(box, Path(tempfile.mktemp(dir=place)))
    draft.sh(EDITS)
    if command == "undo":
        draft.must("apply")
    return draft


def traced(draft, command, *options):
    log = draft.box.top / "trace"
    argv = draft.box.argv("draft", command, draft.folder)
    result = draft.box.bare(["strace", "-o", log, "-e", f"trace={WRITES}", *options, *argv])
    return result, log.read_text().splitlines()


def fault_points(trace):
    """Each call that writes to a disk, as its name and its number among calls of that name."""
    counts = collections.Counter()
    for line in trace[:-1]:
        name = line.partition("(")[0]
        counts[name] += 1
        if not line.startswith("write(1,"):
            yield name, counts[name]


@pytest.mark.parametrize("fault", ["signal=KILL:when={}", "error=ENOSPC:when={}+"])
@pytest.mark.parametrize("command", ["apply", "undo"])
def test_the_next_call_finishes_or_rolls_back(box, place, command, fault):
    draft = prepare(box, place, command)
    before, view = snapshot(box.workspace), draft.sh(VIEW)
    _, trace = traced(draft, command)
    after = snapshot(box.workspace)
    endings = set()
    share = 2 * (box.caller == "root") + place.is_relative_to(box.top)
    for number, (name, count) in enumerate([*fault_points(trace)][share % STRIDE :: STRIDE]):
        point = f"inject={name}:{fault.format(count)}"
        draft = prepare(box, place, command)
        result, _ = traced(draft, command, "-e", point)
        if number % 2:
            assert draft.changes("conflict") == {}, point
        assert draft.sh(VIEW) == view, point
        now = snapshot(box.workspace)
        assert now == after or (now == before and result.returncode != 0), point
        endings.add(now == after)
        if now == before:
            draft.must(command)
        assert snapshot(box.workspace) == after, point
        draft.must("undo" if command == "apply" else "apply")
        assert snapshot(box.workspace) == before, point
    assert endings == {False, True}


def kill_before_commit(box):
    """An apply that has changed the whole workspace, but has not yet kept the old files."""
    draft = prepare(box, box.top)
    before = snapshot(box.workspace)
    traced(draft, "apply", "-e", "inject=linkat:signal=KILL:when=1")
    assert (box.workspace / "file").read_text() == "new\n"
    return draft, before


def test_recovery_can_itself_be_killed(box):
    draft, before = kill_before_commit(box)
    result, trace = traced(draft, "status")
    assert "rolled back an interrupted apply" in result.stderr
    for name, count in [*fault_points(trace)][(box.caller == "root") % STRIDE :: STRIDE]:
        draft, _ = kill_before_commit(box)
        traced(draft, "status", "-e", f"inject={name}:signal=KILL:when={count}")
        assert draft.changes("conflict") == {}, (name, count)
        assert snapshot(box.workspace) == before, (name, count)


def test_discard_rolls_back_first(box):
    draft, before = kill_before_commit(box)
    draft.must("discard")
    assert snapshot(box.workspace) == before and not draft.folder.exists()


def test_edits_made_after_the_kill_are_kept(box):
    draft, _ = kill_before_commit(box)
    box.must("echo host >> file; echo host > to-folder/mine")
    messages = draft.call("status").stderr.splitlines()
    earlier = [line.split()[-1] for line in messages if "earlier version" in line]
    assert box.must(["cat", *earlier]) == "old\nold\n"
    assert box.must("cat file to-folder/mine gone/f") == "new\nhost\nhost\nold\n"


def test_an_edit_made_during_the_apply_is_kept(box):
    draft = prepare(box, box.top)
    before = snapshot(box.workspace)
    pause = ["-e", "trace=symlinkat", "-e", "inject=symlinkat:signal=STOP"]
    process = box.start_bare(["strace", *pause, *box.argv("draft", "apply", draft.folder)])
    assert any("stopped by SIGSTOP" in line for line in process.stderr)
    box.must("echo host > file")
    box.must(f"kill -CONT -- -{process.pid}")
    assert "file is being changed" in process.stderr.read() and process.wait() == 125
    assert snapshot(box.workspace) == {**before, "file": ("-rw-r--r--", b"host\n")}


def test_long_work_shows_progress(box):
    draft = prepare(box, box.top)
    result, _ = traced(draft, "apply", "-e", "inject=copy_file_range:delay_exit=1100ms:when=1")
    assert "agent-exec: copying: path " in result.stderr and result.returncode == 0


@needs("unshare")
def test_a_disk_that_is_really_full(box):
    draft = Draft(box)
    draft.sh("echo x > a; head -c 1M /dev/urandom > big")
    apply = f"{box.binary} draft apply {draft.folder}"
    script = (
        f"mount -t tmpfs -o size=256k,mode=755 small work; {apply}; echo $?; ls -A work; "
        f"mount -o remount,size=2m --options-mode ignore work; {apply}; ls -A work"
    )
    result = box.bare(["unshare", "-Urm", "sh", "-c", script], cwd=box.top)
    assert result.stdout == "125\napplied 2 changes\na\nbig\n", result.stderr
    assert "nothing was changed" in result.stderr and "No space left" in result.stderr
