"""A sandbox whose home and /tmp last from one command to the next."""

import contextlib
import json
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Self, Unpack

from ._draft import Draft
from ._launcher import AgentExecError, Launcher, Output
from ._options import Options, StrPath, encode
from ._results import Check, Denial, Result
from ._turns import Turns

Command = str | Sequence[StrPath]

# The kernel's limit on one argument, less its NUL.
LONGEST_LINE = (128 << 10) - 1

_approved: ContextVar[tuple["Sandbox", str] | None] = ContextVar("approved", default=None)


class Sandbox:
    """Runs commands confined. A string is a command line, and a list is a program and arguments.

    A bad option or profile, or a host that cannot confine, raises `AgentExecError` here. After
    that, whatever becomes of a command is a `Result`. It is safe to share between threads.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        launcher = Launcher.create(options)
        self.workspace = launcher.locate(options.get("workspace") or ".").resolve()
        draft = options.get("draft")
        self.draft = None if draft is None else Draft(draft, launcher=launcher.program)
        self._turns = self.draft and Turns.of(self.draft.folder)
        state = None if options.get("state") else tempfile.mkdtemp(prefix="agent-exec-state-")
        self._finalizer = weakref.finalize(self, _remove_state, launcher, state, os.getpid())
        self._launcher = launcher.extended(state=state)
        try:
            # This builds a whole sandbox, so the program meets a set-up error before a model does.
            described = self._call(["describe"], []).checked()
        except BaseException:
            self.close()
            raise
        self.description = described.decode().strip()

    def run(
        self,
        command: Command,
        *,
        input: str | bytes | None = None,
        timeout: float | str | None = None,
        approve: bool = False,
    ) -> Result:
        """`timeout`, in seconds or as in "30s", can only shorten the profile's.

        `approve` answers yes to what `check` lists for this same command, and to nothing else.
        """
        try:
            words = self._words(self._run_flags(command, approve, timeout), _job(command))
            with self._turn():
                return Result.parse(_object(self._launcher.run(words, _bytes(input))))
        except AgentExecError as error:
            return _failure(str(error))

    async def arun(
        self,
        command: Command,
        *,
        input: str | bytes | None = None,
        timeout: float | str | None = None,
        approve: bool = False,
    ) -> Result:
        """As `run`. Cancelling it ends the command and all that it started."""
        try:
            words = self._words(self._run_flags(command, approve, timeout), _job(command))
            async with self._turns.atake() if self._turns else contextlib.nullcontext():
                return Result.parse(_object(await self._launcher.arun(words, _bytes(input))))
        except AgentExecError as error:
            return _failure(str(error))

    def check(self, command: Command) -> Check:
        """What the rules say of a command. One that cannot be run at all is denied."""
        try:
            output = self._launcher.run(self._words(["check", "--json"], _job(command)))
            return Check.parse(_object(output))
        except AgentExecError as error:
            reason = str(error).removeprefix("agent-exec: ")
            return Check("deny", (Denial("error", "the command", "cannot be run", reason),))

    @contextlib.contextmanager
    def approving(self, line: str) -> Iterator[None]:
        """Approves exactly this line in this sandbox, for a tool that is called in the block."""
        token = _approved.set((self, line))
        try:
            yield
        finally:
            _approved.reset(token)

    def close(self) -> None:
        """Removes the home and /tmp, unless `state=` named their folder. A draft stays."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, _: object) -> Self:
        """A copy of a tool shares its sandbox, whose folder would otherwise go too soon."""
        return self

    def _run_flags(self, command: Command, approve: bool, timeout: float | str | None) -> list[str]:
        is_approved = approve or _approved.get() == (self, command)
        return ["--json", "--unattended", *encode({"approve": is_approved, "within": timeout})[0]]

    def _words(self, first: Sequence[str], last: Sequence[str]) -> list[str]:
        if not self._finalizer.alive:
            raise AgentExecError("agent-exec: this sandbox is closed; make a new one")
        return [*first, *self._launcher.options, *last]

    def _turn(self) -> contextlib.AbstractContextManager[None]:
        return self._turns.take() if self._turns else contextlib.nullcontext()

    def _call(self, first: Sequence[str], last: Sequence[str], stdin: bytes = b"") -> Output:
        with self._turn():
            return self._launcher.run(self._words(first, last), stdin)


def chosen(sandbox: Sandbox | None, options: Options) -> Sandbox:
    """For the adapters, which take either a sandbox or the options for a new one."""
    if sandbox is None:
        return Sandbox(**options)
    if not isinstance(sandbox, Sandbox):
        raise TypeError(f"expected a Sandbox, not {sandbox!r}; name each option, as in profile=")
    if options:
        raise TypeError(f"{min(options)}= cannot change a sandbox; give it to Sandbox(...)")
    return sandbox


def _remove_state(launcher: Launcher, state: str | None, owner: int) -> None:
    if state is not None and os.getpid() == owner:
        try:
            os.rmdir(state)
        except OSError:
            # A command may have left any modes, links and depth there.
            replace(launcher, directory="/").run(["library", "remove-state", state])


def _job(command: Command) -> list[str]:
    words = ["-c", command] if isinstance(command, str) else ["--", *map(os.fsdecode, command)]
    for word in words:
        try:
            size = len(os.fsencode(word))
        except UnicodeError:
            message = "the line has a character that cannot be encoded; write it as an escape"
            raise AgentExecError(f"agent-exec: {message}") from None
        if "\0" in word:
            message = "the line has a NUL character, which no command can take"
            raise AgentExecError(f"agent-exec: {message}; write it as printf '\\0'")
        if size > LONGEST_LINE:
            message = f"the line has {size} bytes, and the most is {LONGEST_LINE}"
            raise AgentExecError(f"agent-exec: {message}; split it, and write a long file in parts")
    return words


def _bytes(given: str | bytes | None) -> bytes | None:
    return given.encode(errors="surrogateescape") if isinstance(given, str) else given


def _object(output: Output) -> Any:
    try:
        return json.loads(output.stdout)
    except ValueError:
        raise AgentExecError(output.complaint()) from None


def _failure(message: str) -> Result:
    return Result("error", 125, stderr=message + "\n")
