"""How tasks wait: they try, arm the source, and sleep until its descriptor is readable.

A task makes its own attempts, so one that is cancelled has sent and taken nothing.
"""

import asyncio
import errno
import fcntl
import os
from collections.abc import Callable
from typing import TypeVar

from ._errors import TimedOut, WouldBlock

T = TypeVar("T")
Arm = Callable[[], int | None]
Probe = Callable[[], bool]

# No event tells of a close, or of what another thread does with the source.
LONGEST_SLEEP = 0.1
# For a source that has no descriptor, as the room for a part of a reply has none.
POLL_PERIOD = 0.001
# A task that never has to wait lets the others run after this many calls.
CALLS_PER_TURN = 64


class Waiters:
    """The tasks of all loops that wait for one source."""

    def __init__(self, arm: Arm | None) -> None:
        self._arm = arm
        self._watches: dict[asyncio.AbstractEventLoop, _Watch] = {}
        self._calls = 0

    async def retry(
        self, attempt: Callable[[], T], timeout: float | None, probe: Probe | None
    ) -> T:
        """Repeats `attempt`. With a `probe`, the task is woken only once that is true."""
        self._calls += 1
        if self._calls % CALLS_PER_TURN == 0:
            await asyncio.sleep(0)
        try:
            return self._try(attempt)
        except WouldBlock:
            if timeout is not None and not timeout > 0:
                raise
        try:
            async with asyncio.timeout(timeout) as limit:
                while True:
                    await self._sleep(probe)
                    try:
                        return self._try(attempt)
                    except WouldBlock:
                        pass
        except TimeoutError:
            if not limit.expired():
                raise
            text = "the timeout passed while waiting; try again, or allow more time"
            raise TimedOut(errno.ETIMEDOUT, text) from None

    def _try(self, attempt: Callable[[], T]) -> T:
        try:
            return attempt()
        finally:
            # The attempt may have taken the event that a sleeper was waiting for.
            if self._watches and (watch := self._watches.get(asyncio.get_running_loop())):
                watch.arm_soon()

    async def _sleep(self, probe: Probe | None) -> None:
        if self._arm is None:
            return await asyncio.sleep(POLL_PERIOD)
        loop = asyncio.get_running_loop()
        if loop not in self._watches:
            self._watches[loop] = _Watch(loop, self._arm, lambda: self._watches.pop(loop))
        await self._watches[loop].sleep(probe)


class _Watch:
    """One loop's registration of a source, for as long as some task sleeps."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, arm: Arm, ended: Callable[[], object]
    ) -> None:
        self._loop, self._arm_source, self._ended = loop, arm, ended
        self._sleepers: dict[asyncio.Future[None], Probe | None] = {}
        # A copy, since the source may be closed and its number used again while this is registered.
        self._fd: int | None = None
        self._next_step: asyncio.Handle | None = None
        self._timer = loop.call_later(LONGEST_SLEEP, self._on_timer)

    async def sleep(self, probe: Probe | None) -> None:
        sleeper = self._loop.create_future()
        self._sleepers[sleeper] = probe
        self.arm_soon()
        try:
            await sleeper
        finally:
            del self._sleepers[sleeper]
            if not self._sleepers:
                self._end()

    def arm_soon(self) -> None:
        if self._next_step is None:
            self._next_step = self._loop.call_soon(self._arm)

    def _arm(self) -> None:
        self._next_step = None
        try:
            fd = self._arm_source()
            if fd is None:
                self._wake()
            elif self._fd is None:
                self._fd = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
                self._loop.add_reader(self._fd, self._wake)
        except WouldBlock:
            # Another thread is using the source, so only the timer is left.
            self._unregister()
        except Exception as error:  # noqa: BLE001 (the sleepers raise it)
            for sleeper in self._sleepers:
                if not sleeper.done():
                    sleeper.set_exception(error)

    def _wake(self) -> None:
        for sleeper, probe in self._sleepers.items():
            if not sleeper.done() and (probe is None or probe()):
                sleeper.set_result(None)
        self.arm_soon()

    def _on_timer(self) -> None:
        self._timer = self._loop.call_later(LONGEST_SLEEP, self._on_timer)
        self._wake()

    def _unregister(self) -> None:
        if self._fd is not None:
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
            self._fd = None

    def _end(self) -> None:
        self._timer.cancel()
        if self._next_step is not None:
            self._next_step.cancel()
        self._unregister()
        self._ended()
