"""What the launcher reports, as types, and as text for a model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, TypeVar

Status = Literal[
    "exited",
    "signaled",
    "denied",
    "needs_approval",
    "not_found",
    "timed_out",
    "out_of_memory",
    "error",
]

# Characters of each stream that a model is shown.
LONGEST_SHOWN = 16_000
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

T = TypeVar("T")


def build(kind: type[T], found: Mapping[str, Any], **parsed: Any) -> T:
    """A dataclass from JSON, less any field that a later launcher has added."""
    names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in found.items() if name in names} | parsed)


@dataclass(frozen=True)
class Denial:
    """One thing that the launcher refused, the rule that decided, and what to do instead."""

    kind: str
    subject: str
    rule: str
    reason: str

    def __str__(self) -> str:
        return f"`{self.subject}` ({self.rule}): {self.reason}"


@dataclass(frozen=True)
class Usage:
    cpu_ms: int = 0
    peak_memory_bytes: int = 0


@dataclass(frozen=True)
class Check:
    """What the rules say of a command, as far as that can be told without running it."""

    verdict: Literal["allow", "ask", "deny"]
    denials: tuple[Denial, ...] = ()

    @classmethod
    def parse(cls, found: Mapping[str, Any]) -> Self:
        return build(cls, found, denials=tuple(build(Denial, it) for it in found["denials"]))


@dataclass(frozen=True)
class Result:
    """How a command ended. Apart from its output, every field comes from the launcher."""

    status: Status
    exit_code: int
    stdout: str = ""
    stderr: str = ""
    """The command's own, and then the launcher's lines."""
    truncated: bool = False
    duration_ms: float = 0.0
    usage: Usage = Usage()
    isolation: Literal["namespaces", "landlock"] | None = None
    waived: tuple[str, ...] = ()
    denials: tuple[Denial, ...] = ()

    @classmethod
    def parse(cls, found: Mapping[str, Any]) -> Self:
        return build(
            cls,
            found,
            usage=build(Usage, found["usage"]),
            waived=tuple(found["waived"]),
            denials=tuple(build(Denial, it) for it in found["denials"]),
        )

    @property
    def ok(self) -> bool:
        return self.status == "exited" and self.exit_code == 0

    def text(self, limit: int = LONGEST_SHOWN) -> str:
        """For a model: at most `limit` characters of each stream, and the ending if it failed."""
        text = _shown(self.stdout, limit)
        if self.stderr:
            text = on_new_line(text, "[stderr]\n" + _shown(self.stderr, limit))
        if self.status != "exited":
            ending = self.status.replace("_", " ")
            return on_new_line(text, f"[{ending}, exit code {self.exit_code}]")
        return text if text and self.ok else on_new_line(text, f"[exit code {self.exit_code}]")


def on_new_line(text: str, more: str) -> str:
    return text + ("\n" if text and more and not text.endswith("\n") else "") + more


def _shown(stream: str, limit: int) -> str:
    text = _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", stream.replace("\r\n", "\n"))
    dropped = len(text) - limit
    if dropped <= 0:
        return text
    mark = f"[agent-exec: {dropped} characters not shown; print less, as with head, tail or grep]"
    return f"{text[: limit // 2]}\n{mark}\n{text[limit // 2 + dropped :]}"
