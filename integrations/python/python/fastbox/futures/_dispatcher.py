"""The parent's side of an executor.

Many calls are queued for the workers at once, so that none waits for the parent between two. A queued
call has a *slot*, with a flag in shared memory. Its worker and `cancel` both try to claim that, and so
a call can be cancelled until it starts. A thread reads the workers' reports, and fills the slots that
they free from the *backlog*.
"""

import collections
import contextlib
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import process
from multiprocessing.connection import wait
from queue import Empty
from typing import Any

from .._native import Claims
from ..multiprocessing.queues import Queue
from . import _worker
from ._future import IN_BACKLOG, REVOKED, SETTLED, Future

# Beyond two for each worker, calls are queued only up to this many, and this many bytes.
EXTRA_SLOTS = 512
MAX_QUEUED_BYTES = 1 << 20
# How often the thread looks for workers that have died, in seconds.
WATCH_PERIOD = 0.05
# The most reports that it handles at once.
MAX_BATCH = 128

Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


def _as_text(error: BaseException) -> Exception:
    """A traceback that keeps no frame alive, and so none of the arguments in them."""
    text = "".join(["\n", *traceback.format_exception(error)])
    return process._RemoteTraceback(text)  # type: ignore[arg-type]


class _WeakWakeup(weakref.ref["Dispatcher"]):
    def wakeup(self) -> None:
        if (dispatcher := self()) is not None:
            dispatcher.wakeup()


class Dispatcher:
    """It refers to no executor, so that one that is dropped can shut it down."""

    def __init__(self, context: Any, max_workers: int, settings: _worker.Settings) -> None:
        self._context, self._max_workers, self._settings = context, max_workers, settings
        self.calls, self._reports = Queue(), Queue()
        self._free_slots = list(range(2 * max_workers + EXTRA_SLOTS))
        self.claims = Claims(len(self._free_slots))
        self.thread: threading.Thread | None = None
        self.processes: dict[int, Any] = {}
        self.is_broken = False
        self.is_ending_workers = False
        self._is_closing = False
        # It guards all that follows, and each future's slot. No callback runs under it. The
        # garbage collector may cancel a `map`'s futures anywhere, so it can be taken again.
        self.lock = threading.RLock()
        self._queued: dict[int, Future] = {}
        self._queued_bytes = 0
        self._backlog: collections.deque[tuple[Future, Call]] = collections.deque()
        self._unanswered = 0

    def submit(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Future:
        future = Future(self)
        with self.lock:
            if self._is_closing or process._global_shutdown:
                raise self._refusal()
            self._unanswered += 1
            if len(self.processes) < self._max_workers:
                self._start_workers()
            if self._backlog or not self._has_room():
                self._backlog.append((future, (fn, args, kwargs)))
                return future
            error = self._queue(future, (fn, args, kwargs))
        if error is not None:
            future.set_exception(error)
        return future

    def _refusal(self) -> Exception:
        if self.is_broken:
            return process.BrokenProcessPool("a worker has ended abruptly; make a new executor")
        when = "interpreter shutdown" if process._global_shutdown else "shutdown"
        return RuntimeError(f"cannot schedule new futures after {when}")

    def _start_workers(self) -> None:
        # A fork is safe only before the thread starts, so those workers all start at once.
        is_forked = self._context.get_start_method() == "fork"
        wanted = self._max_workers if is_forked else min(self._max_workers, self._unanswered)
        try:
            while len(self.processes) < wanted:
                arguments = self.calls, self._reports, self.claims, self._settings
                worker = self._context.Process(target=_worker.work, args=arguments)
                worker.start()
                self.processes[worker.pid] = worker
        finally:
            if self.processes and self.thread is None:
                self.thread = threading.Thread(target=self._manage, name="fastbox executor")
                self.thread.start()
                # The standard module's exit hook then calls `wakeup`, and joins the thread.
                process._threads_wakeups[self.thread] = _WeakWakeup(self)

    def _has_room(self) -> bool:
        is_short = (
            self._queued_bytes < MAX_QUEUED_BYTES or len(self._queued) < 2 * self._max_workers
        )
        return is_short and bool(self._free_slots)

    def _queue(self, future: Future, call: Call) -> BaseException | None:
        """Sends a call to the workers. Returns the error if it cannot be pickled."""
        self.claims.reset(slot := self._free_slots.pop())
        if future._slot == REVOKED:
            self._unanswered -= 1
            self._free_slots.append(slot)
            return None
        try:
            future._slot, self._queued[slot] = slot, future
            future._nbytes = self.calls._writer._send_counted((slot, *call))
        except KeyboardInterrupt:
            # It may have been sent. Its slot is then freed by the report, and otherwise never.
            self._queued.pop(slot, None)
            raise
        except BaseException as error:  # noqa: BLE001 (the future raises it)
            error.__cause__ = _as_text(error)
            return None if self._free(slot) is None else error.with_traceback(None)
        self._queued_bytes += future._nbytes
        return None

    def _free(self, slot: int) -> Future | None:
        """Returns the slot's future, unless that has been cancelled."""
        self._free_slots.append(slot)
        future = self._queued.pop(slot, None)
        if future is None:
            return None
        self._queued_bytes -= future._nbytes
        if future._slot == REVOKED:
            return None
        future._slot, future._dispatcher = SETTLED, None
        return future

    def revoke(self, future: Future) -> bool:
        """Returns whether this has kept the call from starting."""
        with self.lock:
            slot = future._slot
            is_revoked = slot == IN_BACKLOG or (slot >= 0 and self.claims.claim(slot))
            if is_revoked:
                future._slot, future._dispatcher = REVOKED, None
            return is_revoked

    def wakeup(self) -> None:
        """Starts the shutdown. It takes no lock, since the garbage collector may call it anywhere."""
        self._is_closing = True
        if self.thread is not None and self.thread.is_alive():
            with contextlib.suppress(OSError):
                self._reports._writer.send((_worker.WAKE_UP, 0, None))

    def shutdown(self, wait: bool, cancel_futures: bool) -> None:
        with self.lock:
            self._is_closing = True
            # The oldest are as good as running, even if their workers are still starting.
            pending = self._pending()[self._max_workers :] if cancel_futures else []
        # The last come first, so that the workers do not get ahead of this.
        for future in reversed(pending):
            future.cancel()
        self.wakeup()
        if self.thread is None:
            self._close()
        elif wait:
            self.thread.join()

    def _pending(self) -> list[Future]:
        return [*self._queued.values(), *(future for future, _ in self._backlog)]

    def _manage(self) -> None:
        try:
            self._read_reports()
        except BaseException as error:  # noqa: BLE001 (the futures raise it)
            self._break(error)
        else:
            for _ in self.processes:
                self.calls.put(None)
        # A worker that ignores being terminated then finds the end of its calls.
        self.calls.close()
        for worker in self.processes.values():
            worker.join()
        self._close()

    def _read_reports(self) -> None:
        next_watch = 0.0
        while not (self._is_closing and self._is_idle()):
            self._read_batch()
            if (now := time.monotonic()) >= next_watch:
                next_watch = now + WATCH_PERIOD
                self._watch_workers()

    def _read_batch(self) -> None:
        """Taking the lock for each report would pass it to and fro with a thread that submits."""
        get, reports = self._reports._reader._get, []
        try:
            reports.append(get(WATCH_PERIOD))
            while len(reports) < min(len(self._queued), MAX_BATCH):
                reports.append(get(0))
        except Empty:
            pass
        finally:
            self._settle([report for report in reports if report[0] <= _worker.SKIPPED])
        if self._backlog:
            self._drain_backlog()
        for kind, pid, _ in reports:
            if kind in (_worker.RETIRED, _worker.ENDED) and pid in self.processes:
                self._see_off(pid, kind)

    def _is_idle(self) -> bool:
        with self.lock:
            return not (self._queued or self._backlog)

    def _watch_workers(self) -> None:
        workers = {worker.sentinel: pid for pid, worker in self.processes.copy().items()}
        # The news queues up behind the worker's own reports, which may say that it has retired.
        for sentinel in wait(list(workers), 0):
            self._reports._writer.send((_worker.ENDED, workers[sentinel], None))

    def _settle(self, reports: list[tuple[int, int, Any]]) -> None:
        with self.lock:
            self._unanswered -= len(reports)
            settled = [(self._free(slot), kind, value) for kind, slot, value in reports]
        for future, kind, value in settled:
            if future is not None:
                (future.set_result if kind == _worker.RETURNED else future.set_exception)(value)

    def _see_off(self, pid: int, kind: int) -> None:
        worker = self.processes[pid]
        worker.join()
        if kind == _worker.ENDED:
            raise ChildProcessError(f"worker {pid} has ended with the code {worker.exitcode}")
        with self.lock:
            # A new worker would escape the signal.
            if self.is_ending_workers:
                raise ChildProcessError("the workers have been terminated")
            del self.processes[pid]
            self._start_workers()

    def _drain_backlog(self) -> None:
        failures = []
        with self.lock:
            while self._backlog and self._has_room():
                future, call = self._backlog.popleft()
                if (error := self._queue(future, call)) is not None:
                    failures.append((future, error))
        for future, error in failures:
            future.set_exception(error)

    def _break(self, cause: BaseException) -> None:
        with self.lock:
            self.is_broken = self._is_closing = True
            pending = [future for future in self._pending() if future._slot != REVOKED]
            for future in pending:
                future._slot, future._dispatcher = SETTLED, None
            self._queued.clear()
            self._backlog.clear()
        for worker in self.processes.values():
            worker.terminate()
        reason = "".join(traceback.format_exception_only(cause)).strip()
        error = process.BrokenProcessPool(f"the executor broke while this was pending: {reason}")
        error.__cause__ = _as_text(cause)
        for future in pending:
            future.set_exception(error)

    def _close(self) -> None:
        self.calls.close()
        self._reports.close()
        self.processes = {}
