"""Links, and the listener that accepts them."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any, Self, Unpack

from . import _arrays, _native
from ._common import Credentials, Name, Options, Resource, Source, in_thread
from ._errors import Closed

if TYPE_CHECKING:
    import socket


class Link(Resource[_native.Link]):
    """Carries messages in both directions between two processes. Threads and tasks can share it.

    A payload of `bytes`, `bytearray`, `memoryview` or `Message` travels as it is, and arrives as a
    `Message`, which is also how Rust and C peers send and receive. Any other object is pickled, with
    its arrays copied once, and arrives as an equal object.

    Iterating yields each message, and ends when the peer closes its end.
    """

    def __init__(self, native: _native.Link) -> None:
        super().__init__(native)
        self._room, self._messages = Source(native.arm_send), Source(native.arm_recv)
        _arrays.note_made(native)

    @classmethod
    def connect(cls, name: Name, **options: Unpack[Options]) -> Self:
        """Waits until the listener of that name accepts. Raises `NotFound` if there is none."""
        return cls(_native.Link.connect(os.fspath(name), options))

    @classmethod
    async def connect_async(cls, name: Name, **options: Unpack[Options]) -> Self:
        """`connect`, for a task."""
        return await in_thread(lambda: cls.connect(name, **options))

    @classmethod
    def pair(cls, **options: Unpack[Options]) -> tuple[Self, Self]:
        """Both ends of a link, for threads and tests."""
        one, other = _native.Link.pair(options)
        return cls(one), cls(other)

    @classmethod
    def from_socket(cls, socket: "socket.socket", **options: Unpack[Options]) -> Self:
        """Takes over a Unix stream socket, whose other end does the same. This works across a fork."""
        with socket:
            return cls(_native.Link.from_socket(socket.fileno(), options))

    @classmethod
    def from_parent(cls, **options: Unpack[Options]) -> Self:
        """The link to the Rust program that has started this one with `Link::spawn`."""
        return cls(_native.Link.from_parent(options))

    def send(self, payload: object, timeout: float | None = None, *, tag: int = 0) -> None:
        """Sends all of a message or none of it, and waits for room. Bytes can have a `tag`."""
        self._native.send(payload, tag, timeout)

    async def send_async(
        self, payload: object, timeout: float | None = None, *, tag: int = 0
    ) -> None:
        """`send`, for a task."""
        outgoing = self._native.prepare(payload, tag)
        await self._room.retry(lambda: self._native.send(outgoing, 0, 0), timeout)

    def recv(self, timeout: float | None = None) -> Any:
        """Waits for the next message. After the last it raises `Closed` or `PeerDied`."""
        return self._native.recv(timeout)

    async def recv_async(self, timeout: float | None = None) -> Any:
        """`recv`, for a task."""
        return await self._messages.retry(lambda: self._native.recv(0), timeout)

    @property
    def credentials(self) -> Credentials:
        """Who the peer is."""
        return Credentials(*self._native.credentials())

    def __iter__(self) -> Iterator[Any]:
        with contextlib.suppress(Closed):
            while True:
                yield self._native.recv(None)

    async def __aiter__(self) -> AsyncIterator[Any]:
        with contextlib.suppress(Closed):
            while True:
                yield await self.recv_async()


class Listener(Resource[_native.Listener]):
    """A name that clients connect to. Iterating yields a link for each."""

    def __init__(self, native: _native.Listener) -> None:
        super().__init__(native)
        self._clients = Source(native.arm)

    @classmethod
    def bind(cls, name: Name, **options: Unpack[Options]) -> Self:
        """Takes a name, which is a path if it has a `/`. The options hold for its links."""
        return cls(_native.Listener.bind(os.fspath(name), options))

    def accept(self, timeout: float | None = None) -> Link:
        """Waits for the next client."""
        return Link(self._native.accept(timeout))

    async def accept_async(self, timeout: float | None = None) -> Link:
        """`accept`, for a task."""
        return await self._clients.retry(lambda: self.accept(0), timeout)

    def __iter__(self) -> Iterator[Link]:
        return iter(self.accept, None)

    async def __aiter__(self) -> AsyncIterator[Link]:
        while True:
            yield await self.accept_async()
