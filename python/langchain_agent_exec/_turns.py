"""A draft takes one user at a time, so this process's threads and tasks take turns."""

import asyncio
import contextlib
import threading
import weakref
from collections import deque
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from pathlib import Path

_guard = threading.Lock()
_by_folder: "weakref.WeakValueDictionary[Path, Turns]" = weakref.WeakValueDictionary()


class Turns:
    """A first-come lock that blocks a thread with `take`, and only a task with `atake`."""

    def __init__(self) -> None:
        self._queue: deque[Future[None]] = deque()

    @staticmethod
    def of(folder: Path) -> "Turns":
        with _guard:
            return _by_folder.setdefault(folder.resolve(), Turns())

    @contextlib.contextmanager
    def _place(self) -> Iterator[Future[None]]:
        """A place in the queue, which is done once it is the first."""
        place: Future[None] = Future()
        # Now nobody can cancel it, so waking it cannot fail.
        place.set_running_or_notify_cancel()
        with _guard:
            self._queue.append(place)
            self._wake_first()
        try:
            yield place
        finally:
            with _guard:
                self._queue.remove(place)
                self._wake_first()

    def _wake_first(self) -> None:
        if self._queue and not self._queue[0].done():
            self._queue[0].set_result(None)

    @contextlib.contextmanager
    def take(self) -> Iterator[None]:
        with self._place() as place:
            place.result()
            yield

    @contextlib.asynccontextmanager
    async def atake(self) -> AsyncIterator[None]:
        with self._place() as place:
            await asyncio.wrap_future(place)
            yield
