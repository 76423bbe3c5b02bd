"""The executor's public face."""

import multiprocessing
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from operator import attrgetter
from typing import Any, TypeVar

from ._dispatcher import Dispatcher

T = TypeVar("T")


class ProcessPoolExecutor(futures.ProcessPoolExecutor):
    """Runs calls in worker processes, as the standard class of this name does.

    A future can be cancelled until a worker starts it. `submit` may pickle the arguments before it
    returns. `mp_context` only chooses how workers start, and may be a standard context.
    """

    # Subclasses and tools read these of the standard executor.
    _broken: Any = property(attrgetter("_dispatcher.is_broken"))
    _call_queue: Any = property(attrgetter("_dispatcher.calls"))
    _executor_manager_thread: Any = property(attrgetter("_dispatcher.thread"))
    _processes: Any = property(attrgetter("_dispatcher.processes"))
    _shutdown_lock: Any = property(attrgetter("_dispatcher.lock"))

    # Python 3.14's `terminate_workers` and `kill_workers` set this.
    _force_shutting_down: Any = property(
        attrgetter("_dispatcher.is_ending_workers"),
        lambda self, value: setattr(self._dispatcher, "is_ending_workers", value),
    )

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: multiprocessing.context.BaseContext | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        max_tasks_per_child: int | None = None,
    ) -> None:
        if max_workers is None:
            max_workers = getattr(os, "process_cpu_count", os.cpu_count)() or 1
        if mp_context is None:
            mp_context = multiprocessing.get_context("spawn" if max_tasks_per_child else None)
        if max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if not (initializer is None or callable(initializer)):
            raise TypeError(f"the initializer is {initializer!r}; it must be a callable")
        if max_tasks_per_child is not None:
            _check_max_tasks(max_tasks_per_child, mp_context)

        dispatcher = Dispatcher(
            mp_context, max_workers, (initializer, initargs, max_tasks_per_child)
        )
        self._dispatcher, self._max_workers, self._mp_context = dispatcher, max_workers, mp_context
        weakref.finalize(self, dispatcher.wakeup).atexit = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> futures.Future[T]:
        """Has a worker call `fn(*args, **kwargs)`, and returns the future of that."""
        return self._dispatcher.submit(fn, args, kwargs)

    def map(
        self, fn: Callable[..., T], *iterables: Iterable[Any], chunksize: int = 1, **options: Any
    ) -> Iterator[T]:
        """The results of `fn` for each item, in order. It takes the standard method's keywords."""
        if chunksize == 1:
            return futures.Executor.map(self, fn, *iterables, **options)
        return super().map(fn, *iterables, chunksize=chunksize, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. The workers end when those that it has are done, or cancelled."""
        self._dispatcher.shutdown(wait, cancel_futures)


def _check_max_tasks(count: object, context: multiprocessing.context.BaseContext) -> None:
    if not isinstance(count, int):
        raise TypeError(f"max_tasks_per_child is {count!r}; it must be an integer")
    if count < 1:
        raise ValueError(f"max_tasks_per_child is {count}; it must be at least 1")
    if context.get_start_method() == "fork":
        raise ValueError("max_tasks_per_child would fork beside a thread; use another start method")
