"""`Pipe` and its ends. `wait`, `Connection`, `Listener` and `Client` are the standard ones."""

import io
import os
from collections.abc import Callable
from multiprocessing import reduction
from multiprocessing.connection import Client, Connection, Listener, wait
from typing import Any

from .. import _arrays, _native

__all__ = ["Client", "Listener", "Pipe", "wait"]


class PipeEnd(_native.Connection, Connection):
    """One end of a `Pipe`. Any number of threads and processes can use it at once."""

    _readable = _writable = False

    def __init__(self) -> None:
        """Only `Pipe` makes one that is open."""

    def recv_bytes(self, maxlength: int | None = None) -> bytes:
        """Waits for a message, and returns its bytes."""
        if maxlength is None and self._readable:
            return self._next_bytes()
        return super().recv_bytes(maxlength)

    def _recv_bytes(self, maxsize: int | None = None) -> io.BytesIO | None:
        message = io.BytesIO(self._next_bytes())
        size = message.seek(0, io.SEEK_END)
        return message if maxsize is None or size <= maxsize else None

    def _check_closed(self) -> None:
        if self.closed:
            raise OSError("handle is closed")

    def _opened(self, readable: bool, writable: bool) -> "PipeEnd":
        self._readable, self._writable = readable, writable
        if writable:
            _arrays.note_made(self)
        return self

    def __reduce__(self) -> tuple[Callable[..., "PipeEnd"], tuple[Any, ...]]:
        if self.closed:
            return PipeEnd, ()
        fds, reads, writes = self._export()
        return _rebuild, ([reduction.DupFd(fd) for fd in fds], reads, writes)


def _rebuild(handles: list[Any], reads: int | None, writes: int | None) -> PipeEnd:
    end, fds = PipeEnd(), []
    try:
        for handle in handles:
            fds.append(handle.detach())
        end._adopt(fds, reads, writes)
    finally:
        for fd in fds:
            os.close(fd)
    return end._opened(reads is not None, writes is not None)


def _make_pipe(
    *, duplex: bool = False, max_bytes: int | None = None, max_messages: int | None = None
) -> tuple[PipeEnd, PipeEnd]:
    first, second = PipeEnd(), PipeEnd()
    first._pair(second, duplex, max_bytes, max_messages)
    return first._opened(True, duplex), second._opened(duplex, True)


def Pipe(duplex: bool = True) -> tuple[PipeEnd, PipeEnd]:
    """Two connected ends. Unless it is `duplex`, the first only receives and the second only sends.

    A direction holds 256 MiB that have not been received, and then a send waits.
    """
    return _make_pipe(duplex=bool(duplex))
