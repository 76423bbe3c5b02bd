"""Executors with two workers, which are forked but for loky's."""

import collections
import concurrent.futures
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy

import fastbox.futures
from compare import Contenders
from transfers import FORK, WORKERS, seconds_each


def increment(number: int) -> int:
    return number + 1


def identity(item: Any) -> Any:
    return item


def loky_executor() -> Any:
    import loky

    return loky.ProcessPoolExecutor(WORKERS)


EXECUTORS: dict[str, Callable[[], Any]] = {
    "fastbox": partial(fastbox.futures.ProcessPoolExecutor, WORKERS, FORK),
    "concurrent.futures": partial(concurrent.futures.ProcessPoolExecutor, WORKERS, FORK),
    "loky": loky_executor,
}


def time_map(name: str, count: int, fn: Callable[[Any], Any], item: Any) -> float:
    with EXECUTORS[name]() as executor:

        def run(times: int) -> None:
            last = collections.deque(executor.map(fn, [item] * times), maxlen=1)
            assert numpy.all(last[0] == fn(item))

        return seconds_each(count, run)


def trivial_map() -> Contenders:
    return {name: partial(time_map, name, 10_000, increment, 1) for name in EXECUTORS}


def echo() -> Contenders:
    array = numpy.ones(1 << 20, numpy.float32)
    return {
        name: partial(time_map, name, 1000 if name == "fastbox" else 150, identity, array)
        for name in EXECUTORS
    }
