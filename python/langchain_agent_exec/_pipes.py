"""`Popen.communicate` on an event loop. asyncio's own costs a thread and twice the time."""

import asyncio
import os
import subprocess
from typing import IO


class Pipes:
    """Feeds and drains a process. `done` is set once it has closed its stdout and stderr."""

    def __init__(self, process: subprocess.Popen[bytes], stdin: bytes | None) -> None:
        self._loop = asyncio.get_running_loop()
        self.done: asyncio.Future[None] = self._loop.create_future()
        self._chunks: dict[IO[bytes], list[bytes]] = {}
        self._unsent = memoryview(stdin or b"")
        self._stdin = process.stdin
        for pipe in filter(None, (process.stdout, process.stderr)):
            self._chunks[pipe] = []
            self._loop.add_reader(pipe, self._read, pipe)
        if self._stdin:
            os.set_blocking(self._stdin.fileno(), False)
            self._loop.add_writer(self._stdin, self._write, self._stdin)

    def _read(self, pipe: IO[bytes]) -> None:
        if chunk := os.read(pipe.fileno(), 1 << 16):
            self._chunks[pipe].append(chunk)
            return
        self._close(pipe)
        if all(other.closed for other in self._chunks):
            self.done.set_result(None)

    def _write(self, pipe: IO[bytes]) -> None:
        try:
            self._unsent = self._unsent[os.write(pipe.fileno(), self._unsent) :]
        except BrokenPipeError:
            self._unsent = self._unsent[:0]
        if not self._unsent:
            self._close(pipe)

    def _close(self, pipe: IO[bytes]) -> None:
        if not pipe.closed:
            self._loop.remove_reader(pipe)
            self._loop.remove_writer(pipe)
            pipe.close()

    def finish(self) -> tuple[bytes, bytes]:
        for pipe in filter(None, (self._stdin, *self._chunks)):
            self._close(pipe)
        stdout, stderr = (b"".join(chunks) for chunks in self._chunks.values())
        return stdout, stderr
