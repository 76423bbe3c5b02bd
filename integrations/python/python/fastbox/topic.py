"""Topics: any number of publishers and subscribers, which meet by a name and in any order.

Payloads are as for a `fastbox.Link`. An array is copied once for all subscribers, and once by each, so
that each can write to its own.
"""

import os
from collections.abc import AsyncIterator, Iterator
from typing import Any, Literal, Self, Unpack

from . import _native
from ._common import Name, Options, Resource, Source

__all__ = ["Publisher", "Subscriber"]


class Publisher(Resource[_native.Publisher]):
    """Sends each message to all who subscribe."""

    def __init__(self, native: _native.Publisher) -> None:
        super().__init__(native)
        self._changes = Source(native.arm)

    @classmethod
    def open(cls, name: Name, **options: Unpack[Options]) -> Self:
        """Joins a topic. With `history`, it keeps that many messages for later subscribers."""
        return cls(_native.Publisher.open(os.fspath(name), options))

    def send(self, payload: object, timeout: float | None = None, *, tag: int = 0) -> None:
        """Sends a message. It waits only for subscribers that take `"every"` one."""
        self._native.send(payload, tag, timeout)

    async def send_async(
        self, payload: object, timeout: float | None = None, *, tag: int = 0
    ) -> None:
        """`send`, for a task."""
        outgoing = self._native.prepare(payload, tag)
        await self._changes.retry(lambda: self._native.send(outgoing, 0, 0), timeout)

    def wait_for_subscribers(self, count: int, timeout: float | None = None) -> None:
        """Waits until at least this many subscribe."""
        self._native.wait_for_subscribers(count, timeout)

    async def wait_for_subscribers_async(self, count: int, timeout: float | None = None) -> None:
        """`wait_for_subscribers`, for a task."""
        await self._changes.retry(lambda: self.wait_for_subscribers(count, 0), timeout)

    @property
    def subscribers(self) -> int:
        """How many subscribe."""
        return self._native.subscribers()


class Subscriber(Resource[_native.Subscriber]):
    """Receives from all publishers. Iterating yields each message, and a topic has no end."""

    def __init__(self, native: _native.Subscriber) -> None:
        super().__init__(native)
        self._messages = Source(native.arm)

    @classmethod
    def open(
        cls,
        name: Name,
        delivery: Literal["every", "recent", "latest"] = "every",
        **options: Unpack[Options],
    ) -> Self:
        """Joins a topic, and gets all that is sent afterwards.

        `delivery` says what happens when it falls behind. With `"every"` the publisher waits, with
        `"recent"` the oldest messages are lost, and with `"latest"` all but the newest.
        """
        return cls(_native.Subscriber.open(os.fspath(name), delivery, options))

    def recv(self, timeout: float | None = None) -> Any:
        """Waits for the next message."""
        return self._native.recv(timeout)

    async def recv_async(self, timeout: float | None = None) -> Any:
        """`recv`, for a task."""
        return await self._messages.retry(lambda: self._native.recv(0), timeout)

    @property
    def missed(self) -> int:
        """How many messages it has skipped so far."""
        return self._native.missed()

    @property
    def publishers(self) -> int:
        """How many publishers it knows."""
        return self._native.publishers()

    def __iter__(self) -> Iterator[Any]:
        while True:
            yield self._native.recv(None)

    async def __aiter__(self) -> AsyncIterator[Any]:
        while True:
            yield await self.recv_async()
