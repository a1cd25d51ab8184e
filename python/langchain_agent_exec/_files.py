"""File operations, each carried out by the launcher inside the sandbox.

Nothing here opens a path on the host, so no symlink can lead anywhere that a command could not go.
"""

import errno
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ._launcher import AgentExecError
from ._sandbox import Sandbox

logger = logging.getLogger("langchain_agent_exec")

_FIRST_LAUNCHER_STATUS = 124
_LONGEST_PATH = 4095
_MEANINGS = {
    errno.ENXIO: "Not a regular file",
    errno.EROFS: "Read-only in this sandbox",
}


class Entry(NamedTuple):
    name: str
    is_dir: bool
    size: int
    modified: int


class Match(NamedTuple):
    file: int
    line: int
    text: str


@dataclass
class Found:
    entries: list[Entry] = field(default_factory=list)
    matches: list[Match] = field(default_factory=list)
    gap: Literal["budget", "unreadable"] | None = None
    """Why something was left out."""


class Files:
    """Each method raises `OSError`. A path may start with `~`, the sandbox's home."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    def read(self, path: str, most_bytes: int) -> bytes:
        return self._call("read", path, most_bytes)

    def page(self, path: str, skipped_lines: int, most_bytes: int) -> bytes:
        return self._call("page", path, min(skipped_lines, 2**63), most_bytes)

    def write(self, path: str, contents: bytes) -> None:
        self._call("write", path, len(contents), stdin=contents)

    def list(self, path: str) -> Found:
        return _parse(self._call("list", path))

    def walk(self, path: str, skipped_folders: Sequence[str] = ()) -> Found:
        """A `path` that is a file gives one entry, with no name."""
        return _parse(self._call("walk", path, *skipped_folders))

    def grep(self, path: str, text: str, names: Sequence[str], most_matches: int) -> Found:
        stdin = b"".join(_encode(item) + b"\0" for item in (text, *names))
        return _parse(self._call("grep", path, most_matches, stdin=stdin))

    def _call(self, operation: str, path: str, *rest: int | str, stdin: bytes = b"") -> bytes:
        if len(_encode(path)) > _LONGEST_PATH:
            raise OSError(errno.ENAMETOOLONG, "The path is too long")
        words = ["--", operation, "--", path, *map(str, rest)]
        try:
            output = self._sandbox._call(["library", "file"], words, stdin)
        except AgentExecError as error:
            raise OSError(errno.EIO, str(error)) from error
        code = output.exit_code
        if not 0 <= code < _FIRST_LAUNCHER_STATUS:
            raise OSError(errno.EIO, output.complaint())
        if code:
            raise OSError(code, _MEANINGS.get(code) or os.strerror(code))
        if output.stderr:
            logger.warning("%s", output.complaint())
        return output.stdout


def _encode(text: str) -> bytes:
    try:
        if "\0" not in text:
            return os.fsencode(text)
    except UnicodeError:
        pass
    raise OSError(errno.EINVAL, "A path or a pattern has a NUL, or is not valid text")


def _parse(output: bytes) -> Found:
    found = Found()
    for record in os.fsdecode(output).split("\0")[:-1]:
        match record.split(" ", 3):
            case ["m", file, line, text]:
                found.matches.append(Match(int(file), int(line), text))
            case [kind, size, modified, name]:
                found.entries.append(Entry(name, kind == "d", int(size), int(modified)))
            case ["budget"]:
                found.gap = "budget"
            case _:
                found.gap = "unreadable"
    return found
