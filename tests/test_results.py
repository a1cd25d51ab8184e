"""`--json`, `--state` and `filesystem.rootfs`."""

import json
import os
import shutil

import pytest
from support import assert_error, needs

FIELDS = {
    *("version", "status", "exit_code", "stdout", "stderr", "truncated", "duration_ms"),
    *("usage", "isolation", "waived", "denials"),
}


@pytest.mark.parametrize(
    ("line", "rules", "status", "exit_code"),
    [
        ("exit 124", "", "exited", 124),
        ("exit 137", "", "exited", 137),
        ("kill -9 $$", "", "signaled", 137),
        ("no-such-program", "", "not_found", 127),
        ("rm x", "deny = ['rm']", "denied", 126),
        ("rm x", "ask = ['rm']", "needs_approval", 126),
        ("a | b", "shell = false", "denied", 126),
        ("true", "nonsense = 1", "error", 125),
    ],
)
def test_every_ending_has_a_result(each_box, line, rules, status, exit_code):
    summary = each_box.json(line, profile=each_box.profile(f"[commands]\n{rules}"))
    assert set(summary) == FIELDS
    assert (summary["version"], summary["status"], summary["exit_code"]) == (1, status, exit_code)
    assert bool(summary["denials"]) == (exit_code == 126)


def test_output_and_usage(each_box):
    summary = each_box.json("echo out; echo err >&2; python3 -c 'held = b\"x\" * (50 << 20)'")
    assert (summary["stdout"], summary["stderr"], summary["truncated"]) == ("out\n", "err\n", False)
    assert summary["isolation"] == each_box.enforcer
    assert summary["usage"]["cpu_ms"] > 0 and summary["usage"]["peak_memory_bytes"] > 50 << 20


def test_bytes_that_are_not_text_stay_text(each_box):
    result = each_box.sh(r"printf 'a\377\0\033\302\233b'", "--json")
    assert result.stdout[:-1].isprintable()
    assert json.loads(result.stdout)["stdout"] == "a\ufffd\0\x1b\x9bb"


def test_a_command_cannot_forge_the_result(each_box):
    forged = '{"status": "timed_out", "denials": [1]}'
    line = f"for f in /proc/*/fd/1 /proc/$PPID/fd/* /dev/tty /dev/stdout; do echo '{forged}' > $f; done 2>/dev/null"
    summary = each_box.json(line + "; echo 'agent-exec: refused `x`' >&2")
    assert (summary["status"], summary["denials"]) == ("exited", [])
    assert forged in summary["stdout"]


def test_captured_output_has_a_default_limit(each_box):
    line = "head -c 3000000 /dev/zero | tr '\\0' x"
    summary = each_box.json(line)
    assert summary["truncated"] and summary["stdout"].count("x") == (1 << 20) + 1
    assert len(each_box.json(line, "--output", "none")["stdout"]) == 3000000


def test_home_and_tmp_last_between_runs(each_box):
    state = ("--state", each_box.top / "new/state")
    assert each_box.sh('echo a > ~/f; echo b > "${TMPDIR:-/tmp}/f"', *state).returncode == 0
    assert each_box.sh('cat ~/f "${TMPDIR:-/tmp}/f"', *state, profile="readonly").stdout == "a\nb\n"
    assert (state[1] / "home/f").stat().st_uid == each_box.uid


def test_concurrent_runs_share_a_new_state(each_box):
    state = each_box.top / "state"
    runs = [
        each_box.start("--state", state, "-c", f"echo {number} >> ~/log") for number in range(12)
    ]
    assert [run.communicate()[1] for run in runs] == [""] * 12
    assert sorted(map(int, (state / "home/log").read_text().split())) == list(range(12))


@pytest.mark.parametrize(
    "plant", ["ln -s {outside} {name}", "touch {name}", "mkdir -m 0 {name}; chmod 0 ."]
)
def test_what_an_earlier_run_planted_does_not_affect_set_up(box, plant):
    state = ("--state", box.top / "state")
    box.write("file", "text")
    # With no workspace, the folders that would hold its mount point are the command's to replace.
    line = "cd /tmp && mv {name} aside; " + plant
    no_workspace = box.profile('[filesystem]\nworkspace = "none"')
    planted = box.sh(
        line.format(outside=box.outside, name=box.top.name),
        *state,
        profile=no_workspace,
        env={"HOME": "/"},
    )
    assert planted.returncode == 0, planted.stderr
    result = box.sh("cat file", *state)
    assert (result.stdout, result.stderr) == ("text", "")
    assert os.listdir(box.outside) == []


def test_a_state_folder_in_the_workspace_is_hidden(box):
    assert (
        box.sh("echo a > ~/f; mv state/home moved || ls state", "--state", "state").returncode != 0
    )
    assert (box.workspace / "state/home/f").exists()


def test_a_folder_with_other_files_is_not_taken_for_state(each_box):
    each_box.write(each_box.outside / "home/precious")
    assert_error(each_box.sh("true", "--state", each_box.outside), "holds other files")
    assert_error(each_box.sh("true", "--state", each_box.top), "granted path")


def test_lasting_scratch_space_is_bounded_and_can_be_cleaned(each_box):
    options = ("--state", each_box.top / "state", "--scratch", "2MiB")
    line = "for i in $(seq 100); do head -c 1M /dev/zero > ~/$i; sleep 0.1; done"
    assert "--scratch" in each_box.sh(line, *options).stderr
    assert each_box.sh("sleep 0.3; rm ~/*", *options).returncode == 0


@needs("busybox")
def test_a_rootfs_supplies_the_programs(box):
    tree = box.outside / "image"
    shutil.copy(shutil.which("busybox"), box.mkdir(tree / "usr/bin"))
    for name in ("sh", "cat", "ls", "whoami", "rm", "touch"):
        (tree / "usr/bin" / name).symlink_to("/usr/bin/busybox")
    (tree / "bin").symlink_to("usr/bin")
    box.write(tree / "etc/os-release", "image\n")
    box.write("file", "text\n")
    profile = box.profile(
        f'extends = "dev"\n[filesystem]\nrootfs = "{tree}"\n[commands]\ndeny = ["rm"]'
    )
    result = box.sh("cat /etc/os-release file && ls /usr/bin/python3 || whoami", profile=profile)
    assert result.stdout == "image\ntext\n" + box.sh("whoami").stdout
    assert box.sh("touch /usr/bin/new", profile=profile).returncode == 1
    assert box.sh("rm file", profile=profile).returncode == 126
    assert sorted(os.listdir(tree)) == ["bin", "etc", "usr"]


def test_a_folder_that_is_not_an_image_is_no_rootfs(box):
    profile = box.profile(f'[filesystem]\nrootfs = "{box.outside}"')
    assert_error(box.sh("true", profile=profile), "neither bin nor usr")


def test_one_quick_write_past_the_lasting_scratch_limit_is_reported(each_box):
    options = ("--state", each_box.top / "state", "--scratch", "2MiB")
    # Large, since other tests free space on the same file system meanwhile.
    reports = [each_box.sh(f"head -c 60M /dev/zero > ~/{name}", *options).stderr for name in "abc"]
    assert sum("--scratch" in report for report in reports) >= 2
