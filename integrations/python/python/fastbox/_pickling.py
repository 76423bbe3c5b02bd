"""Pickles an object as `multiprocessing` does, but leaves its arrays out of band."""

import copyreg
import pickle
import sys
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace
from typing import Any

from . import _arrays

Reducer = Callable[[Any], Any]

_registered: dict[type, Reducer] = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
# These come first, and may return NotImplemented.
_own: dict[type, Reducer] = {}
# A library's types get their reducers once the program has imported it.
_unseen = {"numpy", "torch"}


class _Placeholder(bytearray):
    """Stands for an array in the pickle, since `pickle` takes only some arrays out of band.

    It is writable, and so the array arrives writable.
    """

    __slots__ = ("array",)
    array: object


def _reduce_array(array: Any) -> Any:
    kind, dtype = type(array), array.dtype
    if dtype.hasobject or not array.nbytes or kind in _registered or kind in copyreg.dispatch_table:
        return NotImplemented
    placeholder = _Placeholder()
    placeholder.array, order = (array.T, "F") if array.flags.fnc else (array, "C")
    described = dtype.str if dtype.isbuiltin == 1 else dtype
    return kind, (array.shape, described, pickle.PickleBuffer(placeholder), 0, None, order)


def _look_for_libraries() -> None:
    if "numpy" in _unseen and hasattr(sys.modules.get("numpy"), "ndarray"):
        _own[sys.modules["numpy"].ndarray] = _reduce_array
        _unseen.discard("numpy")
    # PyTorch imports NumPy if that is there. Its own import is over when it has `utils`.
    if "numpy" not in _unseen and "torch" in _unseen and hasattr(sys.modules.get("torch"), "utils"):
        from . import _tensors

        _own.update(_tensors.REDUCERS)
        _unseen.discard("torch")


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind in _own and (reduced := _own[kind](obj)) is not NotImplemented:
            return reduced
        return _registered[kind](obj) if kind in _registered else NotImplemented


def _source(buffer: pickle.PickleBuffer) -> object:
    raw = buffer.raw()
    return raw.obj.array if type(raw.obj) is _Placeholder else raw


def dumps(obj: object, destination: _arrays.Destination | None) -> tuple[list[Any], list[Any]]:
    """The pieces of the pickle, and the objects whose bytes belong beside it."""
    if sys.modules.keys() & _unseen:
        _look_for_libraries()
    pieces: list[Any] = []
    buffers: list[Any] = []
    _Pickler(SimpleNamespace(write=pieces.append), 5, buffer_callback=buffers.append).dump(obj)
    if buffers:
        buffers = [_source(buffer) for buffer in buffers]
        if destination is not None and max(it.nbytes for it in buffers) > _arrays.MAX_SHORT:
            _arrays.note_used(destination)
    return pieces, buffers


def dumps_in_band(obj: object) -> bytes:
    """A pickle that needs nothing beside it."""
    return bytes(ForkingPickler.dumps(obj, 5))
