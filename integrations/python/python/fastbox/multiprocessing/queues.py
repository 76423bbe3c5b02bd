"""The three queues. None has a thread or a lock, so a process that is killed holds up no other."""

import sys
import traceback
import types
from multiprocessing import context, queues
from queue import Empty, Full
from typing import Any

from .connection import PipeEnd, _make_pipe

__all__ = ["Empty", "Full", "JoinableQueue", "Queue", "SimpleQueue"]


class Queue(queues.Queue):  # type: ignore[type-arg]
    """A queue for any number of processes, which is first in, first out across all of them.

    `put` pickles the object before it returns. The item is then there for a receiver even if this
    process is killed, and the process can exit however much is unread.
    """

    _reader: PipeEnd
    _writer: PipeEnd
    __class_getitem__: Any = classmethod(types.GenericAlias)

    def __init__(self, maxsize: int = 0, *, ctx: object = None) -> None:
        self._maxsize = int(min(maxsize, sys.maxsize)) if maxsize > 0 else sys.maxsize
        self._reader, self._writer = _make_pipe(max_bytes=sys.maxsize, max_messages=self._maxsize)
        self._closed = False

    def __getstate__(self) -> Any:
        context.assert_spawning(self)
        return self._reader, self._writer, self._maxsize

    def __setstate__(self, state: Any) -> None:
        self._reader, self._writer, self._maxsize = state
        self._closed = False

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        """Adds an item. It waits only while the queue has `maxsize` items, or raises `Full`."""
        if self._closed:
            raise ValueError(f"Queue {self!r} is closed")
        error = self._writer._put(obj, timeout if block else 0, self._reader)
        if error is not None:
            try:
                raise error
            except Exception:  # noqa: BLE001 (the standard queue reports it in the same way)
                self._on_queue_feeder_error(error, obj)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        """Removes the oldest item. It waits for one, or raises `Empty`."""
        if self._closed:
            raise ValueError(f"Queue {self!r} is closed")
        return self._reader._get(timeout if block else 0)

    def qsize(self) -> int:
        """How many items there are."""
        return self._reader._count()

    def empty(self) -> bool:
        """Whether there is no item."""
        return not self._reader.poll()

    def full(self) -> bool:
        """Whether there are `maxsize` items."""
        return self.qsize() >= self._maxsize

    def close(self) -> None:
        """Ends this process's use of the queue. What it has put stays for the others."""
        self._closed = True
        self._reader.close()
        self._writer.close()

    def join_thread(self) -> None:
        """Does nothing, since there is no thread."""

    def cancel_join_thread(self) -> None:
        """Does nothing, since there is no thread."""

    @staticmethod
    def _on_queue_feeder_error(error: Exception, obj: object) -> None:
        """Is called with an object that cannot be pickled, which is left out."""
        traceback.print_exception(error)


class JoinableQueue(Queue, queues.JoinableQueue):  # type: ignore[type-arg]
    """A `Queue` that counts the items that have not been dealt with."""

    def task_done(self) -> None:
        """Says that one item has been dealt with."""
        if not self._reader._finish_task():
            raise ValueError("task_done() called too many times")

    def join(self) -> None:
        """Waits until there has been a `task_done` for every item."""
        self._reader._join()


class SimpleQueue(queues.SimpleQueue):  # type: ignore[type-arg]
    """A queue with only `put`, `get` and `empty`. It holds 256 MiB, and then `put` waits."""

    _reader: PipeEnd
    _writer: PipeEnd

    def __init__(self, *, ctx: object = None, _max_bytes: int | None = None) -> None:
        self._reader, self._writer = _make_pipe(max_bytes=_max_bytes)

    def __getstate__(self) -> Any:
        context.assert_spawning(self)
        return self._reader, self._writer

    def __setstate__(self, state: Any) -> None:
        self._reader, self._writer = state

    def put(self, obj: Any) -> None:
        """Adds an item."""
        self._writer.send(obj)

    def get(self) -> Any:
        """Waits for the oldest item, and removes it."""
        return self._reader.recv()

    def empty(self) -> bool:
        """Whether there is no item."""
        return not self._reader.poll()
