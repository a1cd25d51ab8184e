"""A caller with a home and a workspace of its own, and ways to run things as that caller."""

import contextlib
import fcntl
import json
import os
import pty
import select
import shutil
import struct
import subprocess
import tempfile
import termios
import time
import uuid
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parent.parent
IS_ROOT = os.geteuid() == 0
CALLERS = ["root", "plain"] if IS_ROOT else ["plain"]
PLAIN_ID = 54321
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
# Only ever reached by a test that has already failed. Generous, for emulated machines.
PATIENCE = int(os.environ.get("AGENT_EXEC_TEST_PATIENCE", "120"))


def find_binary():
    """$AGENT_EXEC, or else the newest build."""
    if named := os.environ.get("AGENT_EXEC"):
        return Path(named).resolve()
    return max(REPOSITORY.glob("target/*/*/agent-exec"), key=lambda path: path.stat().st_mtime)


def remove_tree(folder):
    subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True)
    subprocess.run(["rm", "-rf", folder], check=True)


def eventually(condition):
    """Waits until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def unique_seconds():
    """An argument for `sleep` that marks one test's processes, and ends them if all else fails."""
    return f"200.{uuid.uuid4().int % 10**12}"


def processes_with(mark):
    """The live processes that have `mark` in their arguments."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if mark.encode() in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
    return found


class Box:
    """`workspace` is the current directory of every run. `outside` and `home` are not granted."""

    def __init__(self, binary, caller, enforcer):
        self.binary, self.caller, self.enforcer = binary, caller, enforcer
        switches = IS_ROOT and caller == "plain"
        self.uid = PLAIN_ID if switches else os.geteuid()
        self.gid = PLAIN_ID if switches else os.getegid()
        self.identity = (
            {"user": self.uid, "group": self.gid, "extra_groups": []} if switches else {}
        )
        self.top = Path(tempfile.mkdtemp(prefix="ae-test-")).resolve()
        self.top.chmod(0o755)
        os.chown(self.top, self.uid, self.gid)
        self.home, self.workspace, self.outside = (
            self.mkdir(self.top / name) for name in ("home", "work", "outside")
        )
        self.env = {"PATH": SYSTEM_PATH, "HOME": str(self.home), "LANG": "C.UTF-8"}
        self.started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.kill()
            process.wait()
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                with contextlib.suppress(OSError):
                    stream.close()
        remove_tree(self.top)

    def mkdir(self, path):
        """Makes a folder of the caller's. A relative path starts at the workspace."""
        path = Path(path) if Path(path).is_absolute() else self.workspace / path
        if not path.exists():
            self.mkdir(path.parent)
            path.mkdir()
            os.chown(path, self.uid, self.gid)
        return path

    def write(self, path, content="", mode=0o644):
        """Makes a file of the caller's. A relative path starts at the workspace."""
        path = self.workspace / path
        self.mkdir(path.parent)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        os.chown(path, self.uid, self.gid)
        path.chmod(mode)
        return path

    def profile(self, text, name="profile.toml"):
        """Saves a profile outside the workspace, and returns its path."""
        return self.write(self.top / name, text)

    def install(self, program):
        """Copies a program into the workspace, and returns its path there."""
        return self.write(Path(program).name, Path(program).read_bytes(), 0o755)

    def argv(self, *words):
        """The launcher's command line, with this box's enforcer chosen."""
        words = [word if isinstance(word, bytes) else str(word) for word in words]
        first = words[0] if words else "profile"
        if first in ("profile", "draft", "man", "completions"):
            return [str(self.binary), *words]
        at = 0 if first.startswith("-") else 1
        return [str(self.binary), *words[:at], "--isolation", self.enforcer, *words[at:]]

    def settings(self, settings):
        settings = {"cwd": self.workspace, **self.identity, **settings}
        settings["env"] = {**self.env, **settings.get("env", {})}
        settings["env"] = {
            name: str(value) for name, value in settings["env"].items() if value is not None
        }
        if "input" not in settings:
            settings.setdefault("stdin", subprocess.DEVNULL)
        settings.setdefault("stdout", subprocess.PIPE)
        settings.setdefault("stderr", subprocess.PIPE)
        if settings.setdefault("text", True):
            settings.setdefault("errors", "surrogateescape")
        # With no controlling terminal, nothing can prompt the person who runs the tests.
        settings.setdefault("start_new_session", True)
        return settings

    def bare(self, command, **settings):
        """Runs a line or a list of words as the caller, unconfined. A variable set to None is unset."""
        words = ["bash", "-c", command] if isinstance(command, str) else command
        settings.setdefault("timeout", PATIENCE)
        return subprocess.run(words, **self.settings(settings))

    def must(self, command, **settings):
        """As `bare`, for set-up: it has to succeed, and its stdout is returned."""
        result = self.bare(command, **settings)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def run(self, *words, **settings):
        """Runs the launcher with these arguments."""
        return self.bare(self.argv(*words), **settings)

    def sh(self, line, *options, profile="dev", **settings):
        return self.run("-p", profile, *options, "-c", line, **settings)

    def json(self, line, *options, **settings):
        result = self.sh(line, "--json", *options, **settings)
        summary = json.loads(result.stdout)
        assert (summary["exit_code"], result.stderr) == (result.returncode, "")
        return summary

    def start_bare(self, words, **settings):
        """Starts an unconfined process, which ends with the test."""
        self.started.append(subprocess.Popen(words, **self.settings(settings)))
        return self.started[-1]

    def start(self, *words, **settings):
        """Starts the launcher without waiting for it."""
        return self.start_bare(self.argv(*words), **settings)

    def git_repository(self, folder=None):
        """Makes a repository with one commit, and gives the caller a git identity."""
        self.write(self.home / ".gitconfig", "[user]\n\tname = Test\n\temail = test@example.com\n")
        folder = self.mkdir(folder or self.workspace)
        self.write(folder / "README", "hello\n")
        self.must("git init -q -b main && git add README && git commit -qm first", cwd=folder)
        return folder

    @contextlib.contextmanager
    def terminal(self, words, **settings):
        """Starts `words` as the session leader of a new pseudo-terminal."""
        master, slave = pty.openpty()
        os.fchown(slave, self.uid, -1)
        screen = Screen(master, slave)
        screen.resize(24, 80)
        screen.first_settings = termios.tcgetattr(slave)
        settings = {"stdin": slave, "stdout": slave, "stderr": slave, **settings}
        settings["env"] = {"TERM": "xterm", "PS1": "outer$ ", **settings.get("env", {})}
        screen.process = self.start_bare(
            words, preexec_fn=lambda: fcntl.ioctl(slave, termios.TIOCSCTTY, 0), **settings
        )
        try:
            yield screen
        finally:
            os.close(slave)
            os.close(master)


class Screen:
    """What a person at the terminal types and sees."""

    def __init__(self, master, slave):
        self.master, self.slave, self.unread = master, slave, ""

    def type(self, keys):
        os.write(self.master, keys.encode())

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def settings(self):
        return termios.tcgetattr(self.slave)

    def expect(self, text):
        """Reads up to `text`, and returns what came before it."""
        deadline = time.monotonic() + PATIENCE
        while text not in self.unread:
            assert time.monotonic() < deadline, f"never saw {text!r} in {self.unread!r}"
            if select.select([self.master], [], [], 0.1)[0]:
                self.unread += os.read(self.master, 65536).decode(errors="replace")
        before, _, self.unread = self.unread.partition(text)
        return before


def needs(*programs):
    """Skips the test, which in CI fails it, where a program is not installed for every user."""
    missing = [name for name in programs if not shutil.which(name, path=SYSTEM_PATH)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def assert_error(result, *fragments, status=125):
    """The launcher ran nothing, and said why in one line."""
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert result.stderr.startswith("agent-exec: ") and result.stderr.count("\n") == 1, (
        result.stderr
    )
    for fragment in fragments:
        assert str(fragment) in result.stderr
