"""The future of a call, which is cheap to make and can be cancelled until a worker starts it."""

import _thread
import threading
from concurrent import futures
from concurrent.futures import _base
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._dispatcher import Dispatcher

# What a future has in place of a slot.
IN_BACKLOG, REVOKED, SETTLED = -1, -2, -3


class _LazyCondition(_thread.RLock):  # type: ignore[misc]
    """Is only a lock until some thread waits, which few of a `map`'s futures ever see."""

    _sleepers: threading.Condition | None = None

    def wait(self, timeout: float | None = None) -> bool:
        self._sleepers = self._sleepers or threading.Condition(self)
        return self._sleepers.wait(timeout)

    def notify_all(self) -> None:
        if self._sleepers is not None:
            self._sleepers.notify_all()
            self._sleepers = None


class Future(futures.Future[Any]):
    """Its own state stays pending while it runs, so that it costs the parent nothing to start."""

    def __init__(self, dispatcher: "Dispatcher") -> None:
        self._dispatcher: Dispatcher | None = dispatcher
        self._slot, self._nbytes = IN_BACKLOG, 0
        # The rest is the base class's, which would make a whole `threading.Condition`.
        self._condition: Any = _LazyCondition()
        self._state = _base.PENDING
        self._result = self._exception = None
        self._waiters = []
        self._done_callbacks: list[object] = []

    def cancel(self) -> bool:
        """Cancels the call unless a worker has started it. Returns whether it is cancelled."""
        dispatcher = self._dispatcher
        is_first = dispatcher is not None and dispatcher.revoke(self)
        if self._slot != REVOKED:
            return False
        super().cancel()
        if is_first:
            self.set_running_or_notify_cancel()
        return True

    def running(self) -> bool:
        """Whether a worker has started the call, and it is not done."""
        dispatcher, slot = self._dispatcher, self._slot
        if dispatcher is not None and slot >= 0:
            return dispatcher.claims.is_claimed(slot) and self._slot == slot
        return slot == SETTLED and not self.done()
