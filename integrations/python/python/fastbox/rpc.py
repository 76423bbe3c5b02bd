"""Calls: a server answers the requests of any number of clients. Payloads are as for a `fastbox.Link`."""

import errno
import functools
import os
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any, Self, Unpack

from . import _arrays, _native
from ._common import Credentials, Name, Options, Resource, Source, in_thread
from ._errors import TimedOut

__all__ = ["Client", "Pending", "Request", "Server"]


class Request(Resource[_native.Request]):
    """One call, which can be answered from any thread and in any order.

    If it is closed or dropped without a reply, its caller gets `NoReply`.
    """

    @functools.cached_property
    def payload(self) -> Any:
        """What the caller has sent. It is unpickled here, so that a bad one fails only its own call."""
        return self._native.take_payload()

    def reply(self, payload: object, *, tag: int = 0) -> None:
        """Answers the call. This never waits."""
        self._native.reply(payload, tag)

    def send_part(self, payload: object, timeout: float | None = None, *, tag: int = 0) -> None:
        """Sends one part of a reply, and waits while the caller is behind."""
        self._native.send_part(payload, tag, timeout)

    async def send_part_async(
        self, payload: object, timeout: float | None = None, *, tag: int = 0
    ) -> None:
        """`send_part`, for a task."""
        outgoing = self._native.prepare(payload, tag)
        await self._room.retry(lambda: self._native.send_part(outgoing, 0, 0), timeout)

    @functools.cached_property
    def _room(self) -> Source:
        return Source(None)

    def finish(self) -> None:
        """Ends a reply in parts."""
        self._native.finish()

    def is_cancelled(self) -> bool:
        """Whether the caller has given up, timed out or died."""
        return self._native.is_cancelled()

    @property
    def deadline(self) -> float | None:
        """When the caller gives up, by `time.monotonic`."""
        left = self._native.seconds_left()
        return None if left is None else time.monotonic() + left

    @property
    def credentials(self) -> Credentials:
        """Who the caller is."""
        return Credentials(*self._native.credentials())


class Server(Resource[_native.Server]):
    """Takes the requests of all its clients in turn. Iterating yields each."""

    def __init__(self, native: _native.Server) -> None:
        super().__init__(native)
        self._requests = Source(native.arm)

    @classmethod
    def bind(cls, name: Name, **options: Unpack[Options]) -> Self:
        """Takes a name, which is a path if it has a `/`."""
        return cls(_native.Server.bind(os.fspath(name), options))

    def recv(self, timeout: float | None = None) -> Request:
        """Waits for the next request. Clients are also accepted only during this call."""
        return Request(self._native.recv(timeout))

    async def recv_async(self, timeout: float | None = None) -> Request:
        """`recv`, for a task."""
        return await self._requests.retry(lambda: self.recv(0), timeout)

    def __iter__(self) -> Iterator[Request]:
        return iter(self.recv, None)

    async def __aiter__(self) -> AsyncIterator[Request]:
        while True:
            yield await self.recv_async()


class Pending(Resource[_native.Pending]):
    """A call that is under way. Iterating yields the parts of its reply, and closing cancels it."""

    def __init__(self, native: _native.Pending, answers: Source) -> None:
        super().__init__(native)
        self._answers = answers

    def wait(self, timeout: float | None = None) -> Any:
        """Waits for the reply. The call goes on after a `timeout`."""
        return self._native.wait(timeout)

    async def wait_async(self, timeout: float | None = None) -> Any:
        """`wait`, for a task."""
        try:
            return await self._answers.retry(lambda: self.wait(0), timeout, self._native.has_reply)
        except TimedOut as error:
            error.may_have_reached_server = True
            raise

    def __iter__(self) -> Iterator[Any]:
        while part := self._native.next_part(None):
            yield part[0]

    async def __aiter__(self) -> AsyncIterator[Any]:
        attempt = functools.partial(self._native.next_part, 0)
        while part := await self._answers.retry(attempt, None, self._native.has_part):
            yield part[0]


def _refuse_no_time(timeout: float | None) -> None:
    """No reply could come in time, so the request is not sent."""
    if timeout is not None and timeout <= 0:
        raise TimedOut(errno.ETIMEDOUT, "a call has no time; allow some, or use `start`")


class Client(Resource[_native.Client]):
    """Calls a server, from any number of threads or tasks. After a restart it connects again."""

    def __init__(self, native: _native.Client) -> None:
        super().__init__(native)
        self._answers = Source(native.arm)
        _arrays.note_made(native)

    @classmethod
    def connect(cls, name: Name, **options: Unpack[Options]) -> Self:
        """Waits until the server of that name accepts. Raises `NotFound` if there is none."""
        return cls(_native.Client.connect(os.fspath(name), options))

    @classmethod
    async def connect_async(cls, name: Name, **options: Unpack[Options]) -> Self:
        """`connect`, for a task."""
        return await in_thread(lambda: cls.connect(name, **options))

    def call(self, payload: object, timeout: float | None = None, *, tag: int = 0) -> Any:
        """Sends a request and waits for its reply. A `timeout` or an interrupt cancels the call."""
        _refuse_no_time(timeout)
        pending = self._native.start(payload, tag, timeout)
        try:
            return pending.wait(timeout)
        except BaseException:
            pending.close()
            raise

    async def call_async(
        self, payload: object, timeout: float | None = None, *, tag: int = 0
    ) -> Any:
        """`call`, for a task. The server learns when it is cancelled, but sees no deadline."""
        _refuse_no_time(timeout)
        start = time.monotonic()
        with await self.start_async(payload, timeout, tag=tag) as pending:
            left = timeout and max(timeout - (time.monotonic() - start), 1e-9)
            return await pending.wait_async(left)

    def start(self, payload: object, timeout: float | None = None, *, tag: int = 0) -> Pending:
        """Sends a request, for many calls at once or a reply in parts. `timeout` is its deadline."""
        return Pending(self._native.start(payload, tag, timeout), self._answers)

    async def start_async(
        self, payload: object, timeout: float | None = None, *, tag: int = 0
    ) -> Pending:
        """`start`, for a task. `timeout` limits only the wait for room."""
        outgoing = self._native.prepare(payload, tag)
        return await self._answers.retry(lambda: self.start(outgoing, 0), timeout)

    @property
    def credentials(self) -> Credentials:
        """Who the server is, or the last one was."""
        return Credentials(*self._native.credentials())
