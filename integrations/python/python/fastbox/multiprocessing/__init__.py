"""The standard `multiprocessing`, with its pipes, queues and pool over shared memory.

Every other name is the standard module's own, and so is every other submodule. The two share one start
method, and their objects can be mixed.
"""

import multiprocessing as _standard
from typing import TYPE_CHECKING, Any

from . import _aliases, connection, context, pool, queues

if TYPE_CHECKING:
    from multiprocessing import *

__all__ = list(_standard.__all__)

Pipe = context.default.Pipe
Queue = context.default.Queue  # type: ignore[assignment, misc]
SimpleQueue = context.default.SimpleQueue  # type: ignore[assignment, misc]
JoinableQueue = context.default.JoinableQueue  # type: ignore[assignment, misc]
Pool = context.default.Pool
get_context = context.default.get_context


def __getattr__(name: str) -> Any:
    return getattr(_standard, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *dir(_standard)})


_aliases.install(__name__, _standard, own=[connection, context, pool, queues])
