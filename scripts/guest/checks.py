"""Tests that change a whole machine's settings, so they run only in a guest of scripts/kernels.

It copies this file among the tests. The tests of limits that it imports run as a delegated user.
"""

import contextlib
import errno
import itertools
import os
import platform
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from hosts_filter import refusing
from support import PLAIN_ID, REPOSITORY, Box
from test_hosts import assert_falls_back, launch, row, summary
from test_limits import (  # noqa: F401
    test_a_busy_loop_gets_its_share_and_no_more,
    test_a_fork_storm_is_held_or_ended,
    test_a_memory_hog_is_ended,
)

GROUPS = Path("/sys/fs/cgroup")
INSTALLED = Path("/usr/local/bin/agent-exec")
numbers = itertools.count()


def delegated_group() -> Path:
    """A new group of the plain user's, as systemd makes for a unit with Delegate=yes."""
    group = GROUPS / f"delegated-{next(numbers)}"
    group.mkdir()
    for name in ("", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"):
        os.chown(group / name, PLAIN_ID, PLAIN_ID)
    return group


class DelegatedBox(Box):
    """Each run is alone in a delegated group."""

    def settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        group = self.group = delegated_group()

        def enter() -> None:
            (group / "cgroup.procs").write_text("0")
            os.setgid(self.gid)
            os.setuid(self.uid)

        return super().settings({"preexec_fn": enter, "user": None, "group": None, **settings})


@pytest.fixture
def each_box(binary: Path, enforcer: str) -> Iterator[Box]:
    with DelegatedBox(binary, "plain", enforcer) as made:
        assert mechanisms(made) == {"cgroup v2,"}
        yield made


@contextlib.contextmanager
def setting(name: str, value: int) -> Iterator[None]:
    file = Path("/proc/sys/kernel", name)
    before = file.read_text()
    file.write_text(str(value))
    try:
        yield
    finally:
        file.write_text(before)


@contextlib.contextmanager
def confined(box: Box, name: str, rules: str) -> Iterator[None]:
    """Has the installed launcher start under an AppArmor profile, unless a closer one matches."""
    allowed = "file, signal, ptrace, unix, network,"
    head = f"profile {name} {INSTALLED.parent}/agent-* flags=(attach_disconnected)"
    text = f"abi <abi/3.0>,\n{head} {{ {allowed} {rules} }}"
    box.binary = INSTALLED
    subprocess.run(["apparmor_parser", "--add", "-K"], input=text, text=True, check=True)
    try:
        yield
    finally:
        subprocess.run(["apparmor_parser", "--remove", "-K"], input=text, text=True, check=True)


def mechanisms(box: Box, **settings: Any) -> set[str]:
    """The first two words on how memory and processor time are limited."""
    explained = box.run("explain", "--cpus", "1", **settings)
    return {
        " ".join(row(explained, name).split(": ")[1].split()[:2]) for name in ("memory", "cpus")
    }


def test_the_kernel_has_the_landlock_that_the_docs_name(landlock_box: Box) -> None:
    abi = {"1": 2, "12": 6}[platform.release().split(".")[1]]
    assert f"(ABI {abi})" in row(landlock_box.run("explain"), "isolation")


def test_root_gets_cgroups_and_a_plain_user_does_not(box: Box) -> None:
    assert mechanisms(box) == {"cgroup v2," if box.caller == "root" else "sampled by"}


def test_a_delegated_group_is_used_and_left_as_it_was(each_box: DelegatedBox) -> None:
    assert each_box.sh("true; true").returncode == 0
    assert (each_box.group / "cgroup.subtree_control").read_text() == ""
    assert not [entry for entry in each_box.group.iterdir() if entry.is_dir()]


@pytest.mark.caller("root")
@pytest.mark.parametrize("handed_down", ["-cpu", "+cpu +pids"])
def test_a_group_shared_with_another_process_leads_to_sampling(box: Box, handed_down: str) -> None:
    group = delegated_group()
    (group / "cgroup.procs").write_text(str(box.start_bare(["sleep", "600"]).pid))
    (group / "cgroup.subtree_control").write_text(handed_down)
    inside = {"preexec_fn": lambda: (group / "cgroup.procs").write_text("0")}
    assert mechanisms(box, **inside) == {"sampled by"}
    assert not [entry for entry in group.iterdir() if entry.is_dir()]


@pytest.mark.caller("root")
def test_a_filter_that_refuses_clone3_leads_to_sampling(box: Box) -> None:
    assert mechanisms(box, **refusing(clone3=errno.ENOSYS)) == {"sampled by"}


@pytest.mark.caller("plain")
def test_debians_switch_for_user_namespaces(box: Box) -> None:
    with setting("unprivileged_userns_clone", 0):
        assert_falls_back(box, "set it to 1")


@pytest.mark.caller("plain")
def test_doctor_names_yama_where_it_stops_the_gate(landlock_box: Box) -> None:
    with setting("yama/ptrace_scope", 2):
        doctor = landlock_box.run("doctor", "-p", "strict")
    assert (doctor.returncode, "ptrace_scope" in row(doctor, "fix")) == (125, True)


def install_apparmor(word: str | Path) -> subprocess.CompletedProcess[str]:
    script = REPOSITORY / "scripts/install-apparmor"
    return subprocess.run([script, word], capture_output=True, text=True)


@pytest.mark.caller("plain")
def test_ubuntus_symptom_and_its_fix(box: Box) -> None:
    # Ubuntu's kernel moves a process into such a profile as it makes a user namespace.
    with confined(box, "unprivileged_userns", "deny capability,"):
        assert_falls_back(box, "install-apparmor")
        installed = install_apparmor(INSTALLED)
        assert installed.returncode == 0, installed.stderr
        result = summary(box, "cat /proc/self/attr/apparmor/current; unshare -U true")
        assert (result["isolation"], result["exit_code"]) == ("namespaces", 1)
        assert result["stdout"] == "agent-exec (unconfined)\n"
        assert install_apparmor("--remove").returncode == 0
        assert row(launch(box, "explain"), "isolation").startswith("landlock")


@pytest.mark.caller("plain")
def test_a_containers_profile_leads_to_landlock(box: Box) -> None:
    with confined(box, "docker-default", "capability, umount, deny mount,"):
        assert_falls_back(box, "apparmor=unconfined")


def test_no_profile_is_installed_for_a_file_that_others_can_replace(binary: Path) -> None:
    refused = install_apparmor(binary)
    assert (refused.returncode, "other than root can change /tmp" in refused.stderr) == (1, True)
    assert not Path("/etc/apparmor.d/agent-exec").exists()
