"""The standard `concurrent.futures`, with a `ProcessPoolExecutor` over shared memory."""

import concurrent.futures as _standard
from concurrent.futures.process import BrokenProcessPool as BrokenProcessPool
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from concurrent.futures import *

from ..multiprocessing import _aliases
from . import process
from ._executor import ProcessPoolExecutor as ProcessPoolExecutor

__all__ = list(_standard.__all__)


def __getattr__(name: str) -> Any:
    return getattr(_standard, name)


_aliases.install(__name__, _standard, own=[process])
