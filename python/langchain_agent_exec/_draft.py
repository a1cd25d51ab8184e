"""Reviewing and applying a draft. This is for the program and its user: no tool offers it."""

import base64
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ._launcher import Launcher
from ._options import StrPath
from ._results import build
from ._turns import Turns


@dataclass(frozen=True)
class Entry:
    type: Literal["file", "folder", "symlink", "special"]
    mode: str
    size: int = 0


@dataclass(frozen=True)
class Change:
    path: str
    """Relative to the workspace. Bytes that are not UTF-8 are kept as `os.fsdecode` keeps them."""
    change: Literal["added", "changed", "deleted", "mode"]
    old: Entry | None
    new: Entry | None
    protected: bool
    """The host might run it by itself, so `apply` takes it only by name."""
    conflict: Literal["created", "changed", "deleted"] | None


@dataclass(frozen=True)
class DraftStatus:
    workspace: Path
    changes: tuple[Change, ...]
    skipped: tuple[str, ...]
    can_undo: bool


class Draft:
    """The draft in `folder`. Each method raises `AgentExecError` on a conflict or an error."""

    def __init__(self, folder: StrPath, *, launcher: StrPath | None = None) -> None:
        self._launcher = Launcher.create({"launcher": launcher})
        self.folder = self._launcher.locate(folder)
        self._turns = Turns.of(self.folder)

    def status(self) -> DraftStatus:
        found = json.loads(self._call(["status", "--json"]))
        return DraftStatus(
            workspace=Path(found["workspace"]),
            changes=tuple(map(_change, found["changes"])),
            skipped=tuple(map(_path, found["skipped"])),
            can_undo=found["can_undo"],
        )

    def diff(self, *paths: StrPath) -> str:
        """A patch for `git apply`. Its text is exact, so control characters are not escaped."""
        return os.fsdecode(self._call(["diff"], *paths))

    def apply(self, *paths: StrPath, force: bool = False) -> None:
        """Makes the changes in the real workspace: those named, or all but the protected ones."""
        with self._turns.take():
            self._call(["apply", "--force"] if force else ["apply"], *paths)

    def undo(self) -> None:
        """Reverses the last apply, and puts its changes back in the draft."""
        with self._turns.take():
            self._call(["undo"])

    def discard(self, *paths: StrPath) -> None:
        """Drops the named changes, or the whole draft."""
        with self._turns.take():
            self._call(["discard"], *paths)

    def _call(self, words: list[str], *paths: StrPath) -> bytes:
        named = map(os.fsdecode, (self.folder, *paths))
        return self._launcher.run(["draft", *words, "--", *named]).checked()


def _path(found: dict[str, Any]) -> str:
    exact = found.get("path_base64")
    return os.fsdecode(base64.b64decode(exact)) if exact else str(found["path"])


def _change(found: dict[str, Any]) -> Change:
    old, new = (found[side] and build(Entry, found[side]) for side in ("old", "new"))
    return build(Change, found, path=_path(found), old=old, new=new)
