"""Finds the launcher, and starts and ends its processes."""

import asyncio
import contextlib
import functools
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from ._options import encode
from ._pipes import Pipes

# Seconds between TERM and KILL.
GRACE = 1.0


class AgentExecError(RuntimeError):
    """The launcher could not do what was asked. The message has the cause and the fix."""


@functools.cache
def launcher_path() -> Path:
    """The launcher that was installed with this package. PATH is never searched."""
    site = Path(__file__).resolve().parent.parent
    found = list(metadata.distributions(name="langchain-agent-exec", path=[str(site)]))
    # An editable install keeps its records apart from its code.
    for distribution in found or metadata.distributions(name="langchain-agent-exec"):
        for file in distribution.files or ():
            if file.parts[-2:] == ("bin", "agent-exec"):
                # `pip install --target` moves the file and leaves its record as it was.
                for path in (site / "bin" / file.name, Path(file.locate())):
                    if path.is_file():
                        return path.resolve()
    raise AgentExecError("the launcher is missing; install langchain-agent-exec again, with pip")


@dataclass(frozen=True)
class Output:
    exit_code: int
    stdout: bytes
    stderr: bytes

    def complaint(self) -> str:
        said = self.stderr.decode(errors="replace").strip()
        return said or f"agent-exec: the launcher ended with status {self.exit_code} and no result"

    def checked(self) -> bytes:
        if self.exit_code != 0:
            raise AgentExecError(self.complaint())
        return self.stdout


@dataclass(frozen=True)
class Launcher:
    program: str
    directory: str
    """Where relative paths start, whatever the process's directory becomes."""
    options: Sequence[str]
    variables: Mapping[str, str] = field(repr=False)

    @classmethod
    def create(cls, options: Mapping[str, Any]) -> Self:
        rest = dict(options)
        program = os.path.abspath(rest.pop("launcher", None) or launcher_path())
        return cls(program, os.getcwd(), *encode(rest))

    def extended(self, **options: Any) -> Self:
        words, variables = encode(options)
        return replace(
            self, options=[*self.options, *words], variables={**self.variables, **variables}
        )

    def locate(self, path: str | os.PathLike[str]) -> Path:
        return Path(self.directory, os.path.expanduser(path))

    def settings(self) -> dict[str, Any]:
        """For `Popen`. The launcher needs the caller's HOME and PATH, and filters the rest."""
        return {
            "cwd": self.directory,
            "env": {**os.environ, **self.variables} if self.variables else None,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }

    def run(self, words: Sequence[str], stdin: bytes | None = None) -> Output:
        with self._start(words, stdin) as process:
            try:
                streams = process.communicate(stdin)
            except BaseException:
                _end(process)
                raise
        return Output(process.returncode, *streams)

    async def arun(self, words: Sequence[str], stdin: bytes | None = None) -> Output:
        with self._start(words, stdin) as process:
            pipes = Pipes(process, stdin)
            try:
                await asyncio.wait([pipes.done])
            finally:
                try:
                    if not pipes.done.done():
                        process.terminate()
                        await asyncio.wait([pipes.done], timeout=GRACE)
                finally:
                    if not pipes.done.done():
                        process.kill()
                    streams = pipes.finish()
        return Output(process.returncode, *streams)

    def _start(self, words: Sequence[str], stdin: bytes | None) -> subprocess.Popen[bytes]:
        source = subprocess.PIPE if stdin else subprocess.DEVNULL
        with starting():
            return subprocess.Popen([self.program, *words], stdin=source, **self.settings())


@contextlib.contextmanager
def starting() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AgentExecError(f"agent-exec: cannot start the launcher: {error}") from error


def _end(process: subprocess.Popen[bytes]) -> None:
    """TERM lets the launcher tidy up. KILL ends the whole sandbox with it."""
    try:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=GRACE)
    finally:
        process.kill()
    process.wait()
