"""The standard pool, with its tasks and results over shared memory."""

import functools
import sys
from multiprocessing import pool
from multiprocessing.pool import ThreadPool
from typing import Any

from .queues import SimpleQueue

__all__ = ["Pool", "ThreadPool"]

# `imap` reads its iterable only this far ahead of the workers. One task may be of any size.
MAX_QUEUED_BYTES = 1 << 20


class Pool(pool.Pool):
    """A pool of worker processes, as `multiprocessing.pool.Pool`."""

    _change_notifier: Any

    def _setup_queues(self) -> None:
        self._inqueue = SimpleQueue(_max_bytes=MAX_QUEUED_BYTES)
        self._outqueue = SimpleQueue(_max_bytes=sys.maxsize)
        self._quick_put = functools.partial(_send_unless_terminated, self._inqueue._writer)
        self._quick_get = self._outqueue._reader.recv

    def _get_sentinels(self) -> list[Any]:
        # The thread that replaces workers has their sentinels, and need not wake for each result.
        return [self._change_notifier._reader]

    @staticmethod
    def _help_stuff_finish(inqueue: SimpleQueue, task_handler: object, size: int) -> None:
        # This ends a send that waits for room, without unpickling the tasks that are left.
        inqueue._writer.close()


def _send_unless_terminated(writer: Any, task: object) -> None:
    try:
        writer.send(task)
    except OSError:
        # The pool would report this as the task's failure, and the standard one reports nothing.
        if not writer.closed:
            raise
