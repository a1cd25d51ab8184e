"""What the draft tests share."""

import json
import os
import stat
import time

from support import eventually


def snapshot(top):
    """Each path beneath `top`, with its type, mode and contents."""
    found = {}
    folders = [top]
    while folders:
        for path in folders.pop().iterdir():
            mode, contents = path.lstat().st_mode, None
            if stat.S_ISLNK(mode):
                contents = os.readlink(path)
            elif stat.S_ISREG(mode) and os.access(path, os.R_OK):
                contents = path.read_bytes()
            elif stat.S_ISDIR(mode) and os.access(path, os.R_OK | os.X_OK):
                folders.append(path)
            found[str(path.relative_to(top))] = (stat.filemode(mode), contents)
    return found


def await_tick():
    """Kernels before 6.13 cannot order a change and a run within one tick of the coarse clock."""
    coarse_clock, now = 5, time.time_ns()
    eventually(lambda: time.clock_gettime_ns(coarse_clock) > now)


class Draft:
    """A draft of a box's workspace."""

    def __init__(self, box, folder=None):
        self.box, self.folder = box, folder or box.top / "draft"

    def try_sh(self, line, *options, **settings):
        await_tick()
        return self.box.sh(line, "--draft", self.folder, *options, **settings)

    def sh(self, line, *options, **settings):
        """Runs a line that has to succeed, and returns its output."""
        result = self.try_sh(line, *options, **settings)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def start(self, line):
        """Returns once the line has run. The run then lasts until its stdin is closed."""
        await_tick()
        line = f"({line}) > /dev/null; echo ready; cat"
        process = self.box.start("-p", "dev", "--draft", self.folder, "-c", line, stdin=-1)
        assert process.stdout.readline() == "ready\n"
        return process

    def call(self, command, *words, **settings):
        return self.box.run("draft", command, self.folder, *words, **settings)

    def must(self, command, *words, **settings):
        result = self.call(command, *words, **settings)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def status(self):
        return json.loads(self.must("status", "--json"))

    def changes(self, field="change"):
        """That field of each change which has it, by path."""
        return {item["path"]: item[field] for item in self.status()["changes"] if item[field]}

    def refuses(self, command, *words):
        """Checks that the command stops at conflicts and changes nothing. Returns its messages."""
        before = snapshot(self.box.workspace)
        result = self.call(command, *words)
        assert result.returncode == 125 and "conflict: " in result.stderr, result.stderr
        assert snapshot(self.box.workspace) == before
        return result.stderr
