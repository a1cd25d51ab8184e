"""The `identity` promise: no capability, and none of root's access to ungranted files."""

import json
import os
import stat

import pytest
from support import PLAIN_ID


def test_no_capability_is_left(each_box):
    lines = each_box.run("--", "cat", "/proc/self/status").stdout.splitlines()
    status = dict(line.split(":\t", 1) for line in lines if ":\t" in line)
    # Without namespaces a plain user cannot shrink the bounding set, which no_new_privs makes inert.
    inert = (each_box.enforcer, each_box.caller) == ("landlock", "plain")
    for name in ["CapInh", "CapPrm", "CapEff", "CapAmb"] + ([] if inert else ["CapBnd"]):
        assert int(status[name], 16) == 0, name
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


@pytest.mark.parametrize("profile", ["strict", "readonly"])
def test_the_inner_user_is_ordinary_and_has_a_name(box, profile):
    assert box.run("-p", profile, "--", "whoami").stdout.strip() not in ("", "root", "nobody")
    assert box.sh("id -u").stdout.strip() not in ("0", "65534")
    assert box.sh("id -gn && getent passwd $(id -u) | cut -d: -f6").stdout.endswith(f"{box.home}\n")


@pytest.mark.caller("root")
@pytest.mark.parametrize("file", ["/etc/shadow", "/proc/vmallocinfo"])
def test_roots_own_files_are_unreadable(each_box, file):
    line = f"head -c1 {file} | wc -c"
    assert each_box.sh(line).stdout == "0\n"
    assert each_box.must(line) == "1\n"


@pytest.mark.caller("root")
def test_a_root_only_file_can_be_granted(each_box):
    assert each_box.sh("head -c4 /etc/shadow", "--read", "/etc/shadow").stdout == "root"


def test_a_private_workspace_works_and_new_files_are_the_callers(each_box):
    each_box.write("secret", "text", 0o600)
    each_box.workspace.chmod(0o700)
    assert each_box.sh("cat secret && mkdir folder && touch folder/new").stdout == "text"
    created = (each_box.workspace / "folder/new").stat()
    assert (created.st_uid, created.st_gid) == (each_box.uid, each_box.gid)


@pytest.mark.caller("root")
def test_a_workspace_of_another_user_works_or_says_why_not(each_box):
    os.chown(each_box.workspace, PLAIN_ID, PLAIN_ID)
    result = each_box.sh("touch new")
    if "host uid" in each_box.run("explain").stdout:
        assert (each_box.workspace / "new").stat().st_uid == PLAIN_ID
    else:
        assert (result.returncode, f"as uid {PLAIN_ID}" in result.stderr) == (125, True)


@pytest.mark.caller("root")
@pytest.mark.parametrize(
    "code",
    [
        "open('f', 'w'); os.chmod('f', 0o4755)",
        "os.fchmod(os.open('f', os.O_CREAT), 0o2755)",
        "open('f', 'w'); os.chmod('f', 0o4755, dir_fd=os.open('.', 0))",
        "os.open('f', os.O_CREAT | os.O_WRONLY, 0o4755)",
        # A container's file system may lack what these two controls need.
        pytest.param("os.mknod('f', 0o104755)", marks=pytest.mark.unfiltered_host),
        pytest.param(
            "t = os.open('.', os.O_TMPFILE | os.O_WRONLY, 0o4755); "
            "os.link(f'/proc/self/fd/{t}', 'f', src_dir_fd=t, follow_symlinks=True)",
            marks=pytest.mark.unfiltered_host,
        ),
        "open('f', 'w'); libc.syscall(452, -100, b'f', 0o4755, 0) == 0 or os.chmod('f', 0o4755)",
        "libc.syscall(437, -100, b'f', struct.pack('3Q', os.O_CREAT, 0o4755, 0), 24)",
    ],
)
def test_root_cannot_leave_a_setuid_file(each_box, code):
    words = [
        "python3",
        "-c",
        f"import ctypes, os, struct; libc = ctypes.CDLL(None); print('ran'); {code}",
    ]
    file = each_box.workspace / "f"

    def is_special():
        return file.exists() and bool(file.stat().st_mode & (stat.S_ISUID | stat.S_ISGID))

    assert each_box.run("-p", "dev", "--", *words).stdout == "ran\n"
    assert not is_special()
    file.unlink(missing_ok=True)
    each_box.must(words)
    assert is_special()


@pytest.mark.caller("root")
def test_root_cannot_touch_the_hosts_devices_or_settings(each_box):
    # Each probe writes back what is there already, or only opens.
    for line in ("chmod 666 /dev/null", "chmod 666 /dev/stdin", ": >> /proc/sys/kernel/hostname"):
        assert each_box.sh(line).returncode != 0
    each_box.must("test -O /dev/null -a -O /proc/sys/kernel/hostname")


@pytest.mark.caller("root")
def test_waiving_identity_is_reported(landlock_box):
    result = landlock_box.sh("head -c4 /etc/shadow", "--waive", "identity", "--json")
    assert {key: json.loads(result.stdout)[key] for key in ("stdout", "waived")} == {
        "stdout": "root",
        "waived": ["identity"],
    }


@pytest.mark.caller("root")
@pytest.mark.unfiltered_host
def test_a_named_folder_is_reached_as_its_own_owner(box):
    os.chown(box.mkdir("theirs"), PLAIN_ID, PLAIN_ID)
    assert box.sh("touch theirs/new").returncode == 1
    assert box.sh("touch theirs/new", "--write", "theirs").returncode == 0
    box.sh("touch theirs/drafted", "--write", "theirs", "--draft", box.top / "draft")
    assert os.listdir(box.workspace / "theirs") == ["new"]
