"""The launcher's options as keyword arguments. The launcher checks their names and values."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

StrPath = str | os.PathLike[str]

# Any user can read a process's arguments, so a variable's value travels under this prefix.
_VALUE_PREFIX = "AGENT_EXEC_ENV_"


class Options(TypedDict, total=False):
    """Each is the command-line option of that name. `None` leaves it out."""

    profile: StrPath | None
    workspace: StrPath | None
    read: StrPath | Sequence[StrPath] | None
    write: StrPath | Sequence[StrPath] | None
    device: StrPath | Sequence[StrPath] | None
    env: Mapping[str, str] | Sequence[str] | None
    git_write: bool | None
    allow_host: Sequence[str] | None
    forward: int | Sequence[int] | None
    approve_with: StrPath | None
    state: StrPath | None
    draft: StrPath | None
    audit: StrPath | None
    isolation: Literal["auto", "namespaces", "landlock"] | None
    waive: Sequence[str] | None
    timeout: float | str | None
    memory: int | str | None
    cpus: float | str | None
    processes: int | str | None
    scratch: int | str | None
    output: int | str | None
    launcher: StrPath | None
    """The path of a launcher to use in place of the package's own."""


def encode(options: Mapping[str, Any]) -> tuple[list[str], dict[str, str]]:
    """Words for the launcher, and variables to add to its environment.

    Each option is the one word `--name=value`, so that no value can become an option.
    """
    words, variables = [], {}
    for name, given in options.items():
        option = "--" + name.replace("_", "-")
        is_many = isinstance(given, (list, tuple, set, frozenset, Mapping))
        for value in given if is_many else [given]:
            if isinstance(given, Mapping):
                if name != "env":
                    raise TypeError(f"{name}= takes a value or a list; only env= takes a mapping")
                variables[_VALUE_PREFIX + value] = _text(name, given[value])
            if value is True:
                words.append(option)
            elif value is not None and value is not False:
                words.append(f"{option}={_text(name, value)}")
    return words, variables


def _text(name: str, value: object) -> str:
    if isinstance(value, (str, bytes, os.PathLike)):
        return os.fsdecode(value)
    if isinstance(value, (int, float)):
        return str(value)
    raise TypeError(f"{name}= takes text, a path or a number, and not {type(value).__name__}")
