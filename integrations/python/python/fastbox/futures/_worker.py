"""What a worker process does."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import process
from multiprocessing import reduction
from typing import Any

from .. import _arrays
from .._native import Claims
from ..multiprocessing.queues import Queue

# The initializer, its arguments, and the most calls for one worker.
Settings = tuple[Callable[..., object] | None, tuple[Any, ...], int | None]

# A report is one of these, a slot or a pid, and a value.
RETURNED, RAISED, SKIPPED, RETIRED, ENDED, WAKE_UP = range(6)

reduction.ForkingPickler.register(Claims, lambda it: (_rebuild, (reduction.DupFd(it.fileno()),)))


def _rebuild(handle: Any) -> Claims:
    fd = handle.detach()
    try:
        return Claims.from_fd(fd)
    finally:
        os.close(fd)


def _with_traceback(error: BaseException) -> object:
    """What unpickles as the error, with the text of its traceback as the cause."""
    return process._ExceptionWithTraceback(error, error.__traceback__)  # type: ignore[arg-type]


def work(calls: Queue, reports: Queue, claims: Claims, settings: Settings) -> None:
    """Runs calls until the parent has no more, or has died."""
    initializer, initargs, calls_left = settings
    calls._writer.close()
    reports._reader.close()
    _arrays.note_used(reports._writer)
    try:
        if initializer is not None:
            initializer(*initargs)
    except BaseException:
        logging.getLogger("concurrent.futures").critical("Exception in initializer:", exc_info=True)
        return

    receive, report = calls._reader.recv, reports._writer.send
    while calls_left != 0:
        try:
            call = receive()
        except EOFError:
            return
        if call is None:
            return
        slot, fn, args, kwargs = call
        if not claims.claim(slot):
            report((SKIPPED, slot, None))
            continue
        try:
            outcome = RETURNED, slot, fn(*args, **kwargs)
        except BaseException as error:  # noqa: BLE001 (the future raises it)
            outcome = RAISED, slot, _with_traceback(error)
        try:
            report(outcome)
        except BrokenPipeError:
            return
        except BaseException as error:  # noqa: BLE001 (the same, if it cannot be pickled)
            report((RAISED, slot, _with_traceback(error)))
        del call, fn, args, kwargs, outcome
        if calls_left is not None:
            calls_left -= 1
    report((RETIRED, os.getpid(), None))
