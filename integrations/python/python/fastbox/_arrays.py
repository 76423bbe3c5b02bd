"""Arrays that are made where they will be sent."""

import contextlib
import itertools
import math
import operator
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex

from ._errors import Error
from ._native import Message

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

# A message of up to this many bytes is copied anyway.
MAX_SHORT = 8 << 10


class Destination(Protocol):
    """A native object that arrays are sent on."""

    def _allocate(self, nbytes: int, /) -> Any: ...


_made: weakref.WeakValueDictionary[int, Destination] = weakref.WeakValueDictionary()
_serials = itertools.count()
_last_used: list[weakref.ref[Destination]] = []


def note_made(destination: Destination) -> None:
    _made[next(_serials)] = destination


def note_used(destination: Destination) -> None:
    _last_used[:] = [weakref.ref(destination)]


def _guesses() -> Iterator[Destination]:
    """The likeliest destination first."""
    yield from (it for reference in _last_used[:] if (it := reference()) is not None)
    yield from (it for reference in reversed(_made.valuerefs()) if (it := reference()) is not None)


def empty(
    shape: SupportsIndex | Sequence[SupportsIndex], dtype: "DTypeLike" = float, *, to: object = None
) -> "NDArray[Any]":
    """Like `numpy.empty`, but the array is not copied when it is first sent.

    `to` is the queue, connection, pool, executor, link or client that it will be sent to. By default
    that is the one to which this process last sent an array, or else the one that it last made. Sent
    anywhere else, it is copied once, as any array is. So are all but the largest of several in one object.

    After a send without a copy, the array is its receiver's. It becomes read-only here, and shows what
    the receiver writes. Do not write to it through a view or a tensor that you have made before.
    """
    import numpy

    dtype = numpy.dtype(dtype)
    if dtype.hasobject:
        raise TypeError("Python objects cannot lie in shared memory; use numpy.empty for those")
    lengths = [operator.index(it) for it in (shape if numpy.iterable(shape) else [shape])]
    nbytes = math.prod(lengths) * dtype.itemsize
    if to is not None:
        # A pool and an executor send their tasks on a queue.
        queue = getattr(to, "_inqueue", None) or getattr(to, "_call_queue", to)
        destination: Any = getattr(queue, "_writer", None) or getattr(to, "_native", to)
        if not hasattr(destination, "_allocate"):
            raise TypeError(
                f"`to` is {to!r}; give a queue, connection, pool, executor, link or client of fastbox's"
            )
        if nbytes > MAX_SHORT:
            return numpy.ndarray(lengths, dtype, destination._allocate(nbytes))
    elif nbytes > MAX_SHORT:
        for guess in _guesses():
            # It may have been closed, or be the parent's.
            with contextlib.suppress(Error, OSError):
                return numpy.ndarray(lengths, dtype, guess._allocate(nbytes))
    return numpy.empty(lengths, dtype)


def give_up(array: Any) -> None:
    """Makes an array read-only, and the one that it is a view of."""
    while hasattr(array, "setflags"):
        array.setflags(write=False)
        array = array.base


def to_dlpack(message: Message, **options: Any) -> object:
    import numpy

    array = numpy.frombuffer(memoryview(message), numpy.uint8)
    # PyTorch ignores that a tensor is read-only, and a write to it would end the process.
    if not array.flags.writeable and options.get("copy") is not False:
        array = array.copy()
    return array.__dlpack__(**options)
