"""Contexts, which make our pipes, queues and pool and leave all else to the standard ones."""

import multiprocessing
from collections.abc import Callable, Iterable
from multiprocessing import context
from typing import Any

from . import connection, pool, queues


class BaseContext(context.BaseContext):
    """What `get_context` returns. It has the names of the module."""

    def Pipe(self, duplex: bool = True) -> tuple[connection.PipeEnd, connection.PipeEnd]:
        """Two connected ends. Unless it is `duplex`, the first receives and the second sends."""
        return connection.Pipe(duplex)

    def Queue(self, maxsize: int = 0) -> queues.Queue:
        """A queue of at most `maxsize` items, or with 0 of any number."""
        return queues.Queue(maxsize)

    def JoinableQueue(self, maxsize: int = 0) -> queues.JoinableQueue:
        """A queue that also has `task_done` and `join`."""
        return queues.JoinableQueue(maxsize)

    def SimpleQueue(self) -> queues.SimpleQueue:
        """A queue with only `put`, `get` and `empty`."""
        return queues.SimpleQueue()

    def Pool(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
    ) -> pool.Pool:
        """A pool of worker processes."""
        return pool.Pool(processes, initializer, initargs, maxtasksperchild, self.get_context())

    def get_context(self, method: str | None = None) -> Any:
        """The context of a start method."""
        if method is None:
            return self
        return _by_method[multiprocessing.get_context(method).get_start_method()]


class ForkContext(BaseContext, context.ForkContext):
    """Starts processes by `fork`."""


class SpawnContext(BaseContext, context.SpawnContext):
    """Starts a new interpreter for each process."""


class ForkServerContext(BaseContext, context.ForkServerContext):
    """Has a server fork each process."""


class DefaultContext(BaseContext):
    """Follows `multiprocessing.set_start_method`."""

    def get_context(self, method: str | None = None) -> Any:
        """The context of a start method, or of the present one."""
        return super().get_context(multiprocessing.get_start_method() if method is None else method)


_by_method = {
    it.get_start_method(): it for it in (ForkContext(), SpawnContext(), ForkServerContext())
}
default = DefaultContext()
