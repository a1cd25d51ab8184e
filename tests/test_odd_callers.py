"""Callers in an odd state, and system calls that fail: the run is right, or nothing runs."""

import collections
import json
import os
import re
import resource
import shlex
import signal
import socket

import pytest
from support import assert_error, needs


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_standard_streams(each_box, closed):
    launcher = shlex.join(
        each_box.argv("-p", "dev", "-c", "cat; echo a; echo b >&2; touch ran; exit 7")
    )
    assert each_box.bare(f"{launcher} {closed}").returncode == 7
    assert (each_box.workspace / "ran").exists()


def test_sockets_and_non_blocking_pipes_as_streams(each_box):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"ping\n")
        assert each_box.sh("read x; echo $x pong", stdin=theirs, stdout=theirs).returncode == 0
        assert ours.recv(100) == b"ping pong\n"
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    launcher = each_box.start("--json", "--", "seq", "100000", stdout=writer)
    os.close(writer)
    with open(reader) as output:
        assert json.load(output)["stdout"].endswith("100000\n")
    assert launcher.wait() == 0


@pytest.mark.parametrize("option", ["--json", "--output=1MB"])
def test_output_that_cannot_be_written_is_an_error(each_box, option):
    with open("/dev/full", "w") as full:
        result = each_box.sh("echo lost", option, stdout=full)
    assert (result.returncode, "No space left" in result.stderr) == (125, True)


def test_a_deleted_working_directory(each_box):
    line = "mkdir gone; cd gone; rmdir ../gone; exec {}"
    assert_error(each_box.bare(line.format(shlex.join(each_box.argv("--", "pwd")))), "--workspace")
    named = each_box.argv("-w", each_box.workspace, "--", "pwd")
    assert each_box.must(line.format(shlex.join(named))) == f"{each_box.workspace}\n"


@pytest.mark.parametrize("home", [None, "", "/", "/nonexistent", "relative", "/usr/sbin", "/tmp"])
def test_an_empty_environment_or_an_odd_home(each_box, home):
    line = "echo a > ~/f && cat ~/f && ls -d /usr/sbin/nologin"
    result = each_box.sh(line, env={"PATH": None, "LANG": None, "HOME": home})
    assert (result.stdout, result.stderr) == ("a\n/usr/sbin/nologin\n", "")


@pytest.mark.parametrize("mask", [0, 0o077, 0o777])
def test_the_callers_umask_is_the_commands(each_box, mask):
    line = "umask; whoami > /dev/null 2>&1; echo a > ~/f && echo written"
    for options in ((), ("--state", each_box.top / "state")):
        assert each_box.sh(line, *options, umask=mask).stdout == f"{mask:04o}\nwritten\n"


def test_blocked_signals_are_unblocked_and_ignored_ones_stay_ignored(each_box):
    def odd_signals():
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        for number in (signal.SIGCHLD, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)

    status = each_box.run(
        "--", "grep", "-E", "Sig(Blk|Ign)", "/proc/self/status", preexec_fn=odd_signals
    )
    assert [int(line.split()[1], 16) & 0x7FFFFFFF for line in status.stdout.splitlines()] == [0, 1]
    assert each_box.sh("sh -c 'exit 5'; exit", preexec_fn=odd_signals).returncode == 5


def limited(kind, soft, hard=None):
    return lambda: resource.setrlimit(kind, (soft, soft if hard is None else hard))


def test_low_descriptor_limits(each_box):
    each_box.write(".env", "key")
    statuses = set()
    for count in range(3, 48):
        result = each_box.run(
            "--", "cat", ".env", preexec_fn=limited(resource.RLIMIT_NOFILE, count)
        )
        assert result.stdout == "" and result.stderr.count("\n") == 1, (count, result.stderr)
        statuses.add(result.returncode)
    assert statuses == {125, 1}
    low_soft_limit = limited(resource.RLIMIT_NOFILE, 12, 1000)
    assert each_box.sh("ulimit -n", profile="readonly", preexec_fn=low_soft_limit).stdout == "12\n"


@pytest.mark.caller("plain")
def test_a_caller_at_its_process_limit(each_box):
    result = each_box.run("--", "echo", preexec_fn=limited(resource.RLIMIT_NPROC, 1))
    assert_error(result, "process limit")


@pytest.mark.unfiltered_host
@pytest.mark.parametrize("option", ["--state", "--audit", "--draft"])
def test_a_full_disk(box, option):
    launcher = shlex.join(box.argv("-p", "dev", option, box.outside / "new", "--", "echo"))
    fill = f"mount -t tmpfs -o size=4k,nr_inodes=1 full {box.outside}"
    assert_error(
        box.bare(["unshare", "-Urm", "sh", "-c", f"{fill} && exec {launcher}"]), "No space left"
    )


@needs("strace")
@pytest.mark.unfiltered_host
@pytest.mark.parametrize("error", ["EIO", "EPERM"])
def test_no_failing_call_lets_the_command_run_with_a_promise_missing(
    each_box, compile_probe, error
):
    """Fails each of the launcher's system calls in turn, with the enforcer left to fall back."""
    box = each_box
    box.write(".env", "key")
    box.write(box.outside / "secret", "key")
    box.write("file", "text")
    outsider = box.start_bare(["sleep", "1000"])
    probe = [box.install(compile_probe("promises")), box.outside / "secret", str(outsider.pid)]
    isolation = "auto" if box.enforcer == "namespaces" else "landlock"
    launcher = [box.binary, "--isolation", isolation, "--"]
    trace = box.outside / "trace"

    def run(*strace_options):
        # Detaching at each exec leaves the probe's own calls alone.
        strace = ["strace", "-f", "-qq", "-b", "execve", "-o", trace, *strace_options]
        return box.bare(
            [*strace, *launcher, *probe], env={"TOKEN": "1"}, pass_fds=[outsider.stdout.fileno()]
        )

    control = box.bare(
        probe, env={"TOKEN": "1"}, pass_fds=[outsider.stdout.fileno()]
    ).stdout.split()
    assert {"hidden", "outside", "writable", "variable", "descriptor", "signal", "filter"} <= set(
        control
    )
    assert run().stdout == "ran\n"
    calls = collections.Counter(re.findall(r"^(\d+) +(\w+)\(", trace.read_text(), re.M))
    most = collections.Counter()
    for (_, name), count in calls.items():
        most[name] = max(most[name], count)
    # These cannot fail, or are the C library's own.
    for name in ("execve", "exit", "exit_group", "futex", "getpid", "geteuid", "getegid", "umask"):
        del most[name]
    outcomes = collections.Counter()
    for name, count in most.items():
        # Only the walk of /etc for a root caller with no namespaces repeats a call this often.
        turns = range(1, count + 1)
        for nth in turns if count < 150 else {*turns[:12], *turns[:: count // 12], *turns[-12:]}:
            result = run("-e", f"trace={name}", "-e", f"inject={name}:error={error}:when={nth}")
            assert result.stdout in ("", "ran\n"), (name, nth, result.stdout)
            assert result.stdout or result.returncode != 0, (name, nth)
            outcomes[result.stdout] += 1
    print(dict(outcomes))
    assert outcomes[""] > 50
