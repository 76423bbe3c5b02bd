"""The exceptions. Each has the name of the Rust library's kind, and derives from a built-in one."""

import errno
from typing import ClassVar

from ._native import Message


class Error(Exception):
    """The base of all that fastbox raises itself. Its text names the cause and the cure."""

    rank: int | None = None
    """The rank of a group that it is about."""
    may_have_reached_server: bool = False
    """For a call: if this is false, the server has certainly not seen the request."""
    _errno: ClassVar[int | None] = None


class TimedOut(Error, TimeoutError):
    """The timeout has passed. A send or a receive had no effect, but a call may have had one."""

    _errno = errno.ETIMEDOUT


class WouldBlock(TimedOut, BlockingIOError):
    """The timeout was zero, and the call would have had to wait."""

    _errno = errno.EAGAIN


class Closed(Error, BrokenPipeError, EOFError):
    """The peer has closed its end, and all that it sent has been received."""

    _errno = errno.EPIPE


class PeerDied(Error, ConnectionResetError):
    """The peer's process has ended without closing. All that it sent has been received."""

    _errno = errno.ECONNRESET


class NotFound(Error, ConnectionRefusedError, FileNotFoundError):
    """Nobody has the name, or no launcher or parent has started this process."""

    _errno = errno.ECONNREFUSED


class NameInUse(Error, OSError):
    """A living server has the name, or two processes claim one rank."""

    _errno = errno.EADDRINUSE


class PermissionDenied(Error, PermissionError):
    """The peer is a user who is not allowed to connect, or whose pickles are not loaded."""

    message: Message | None = None
    """The pickled message that was refused."""
    _errno = errno.EACCES


class LimitReached(Error, OSError):
    """Descriptors or memory have run out. The call can be made again."""


class Unavailable(Error, OSError):
    """The system or the peer lacks something that the call needs."""


class Corrupt(Error, ConnectionError):
    """The peer has broken the protocol."""


class VersionMismatch(Error, ConnectionError):
    """The peer speaks another version of the protocol."""


class NoReply(Error, ConnectionError):
    """The server has dropped a request without replying."""


class InvalidInput(Error, ValueError):
    """An argument is wrong, the object has been closed, or the ranks of a group disagree."""


class TooLarge(Error, ValueError):
    """A message is longer than its receiver accepts."""


class Forked(Error, RuntimeError):
    """The object was inherited through `fork`, and works only in the parent."""


class _System(Error, OSError):
    """A system call has failed for another reason."""


def make(kind: str, text: str, rank: int | None, may_have_reached_server: bool) -> Error:
    """The exception for an error of the native module."""
    error_type: type[Error] = globals().get(kind, _System)
    error = error_type(text) if error_type._errno is None else error_type(error_type._errno, text)
    error.rank, error.may_have_reached_server = rank, may_have_reached_server
    return error
