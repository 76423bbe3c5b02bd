"""Pipes and queues. Workers are forked, and the first fifth of each run is a warm-up."""

import contextlib
import multiprocessing
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy

import fastbox.multiprocessing
from compare import Contenders
from transports import TRANSPORTS, Get, Put, Transport

FORK = multiprocessing.get_context("fork")
WORKERS = 2
ARRAY_LEN = 4 << 20
Opener = Callable[[int, int], Transport]


def small_tuple(number: int) -> tuple[int, str, float]:
    return number, "hello", 2.5


def array(number: int) -> Any:
    return numpy.full(ARRAY_LEN, number, numpy.float32)


def seconds_each(count: int, run: Callable[[int], None]) -> float:
    run(count // 5)
    start = time.perf_counter()
    run(count - count // 5)
    return (time.perf_counter() - start) / (count - count // 5)


@contextlib.contextmanager
def workers(
    count: int, open_ends: Callable[[], Any], work: Callable[..., None]
) -> Iterator[Callable[[], object]]:
    """Yields the call that starts them, once all have opened their ends."""
    barrier = FORK.Barrier(count + 1)

    def run() -> None:
        ends = open_ends()
        barrier.wait()
        work(*ends)
        barrier.wait()

    processes = [FORK.Process(target=run) for _ in range(count)]
    for process in processes:
        process.start()
    try:
        yield barrier.wait
        barrier.wait()
    except BaseException:
        for process in processes:
            process.kill()
        raise
    finally:
        for process in processes:
            process.join()


def round_trips(
    count: int, near: Callable[[], tuple[Put, Get]], far: Callable[[], tuple[Put, Get]]
) -> float:
    def echo(put: Put, get: Get) -> None:
        for _ in range(count):
            put(get())

    def ask(times: int) -> None:
        for number in range(times):
            put((number, "hello", 2.5))
            assert get()[0] == number

    with workers(1, far, echo) as start:
        put, get = near()
        start()
        return seconds_each(count, ask)


def over_pipe(module: Any, count: int) -> float:
    near, far = module.Pipe()
    return round_trips(count, lambda: (near.send, near.recv), lambda: (far.send, far.recv))


def over_two(opener: Opener, count: int) -> float:
    there, back = opener(1000, 64), opener(1000, 64)
    return round_trips(
        count, lambda: (there.sender(), back.receiver()), lambda: (back.sender(), there.receiver())
    )


def pipe() -> Contenders:
    return {name: partial(over_two, opener, 10_000) for name, opener in TRANSPORTS.items()} | {
        "fastbox": partial(over_pipe, fastbox.multiprocessing, 100_000),
        "multiprocessing": partial(over_pipe, multiprocessing, 10_000),
    }


def stream(
    opener: Opener,
    limits: tuple[int, int],
    count: int,
    make: Callable[[int], Any],
    use: Callable[[Any], object],
) -> float:
    transport = opener(*limits)

    def produce(put: Put) -> None:
        for number in range(count // WORKERS):
            put(make(number))

    def consume(times: int) -> None:
        for _ in range(times):
            use(get())

    with workers(WORKERS, lambda: [transport.sender()], produce) as start:
        get = transport.receiver()
        start()
        return seconds_each(count, consume)


def flood() -> Contenders:
    return {
        name: partial(
            stream, opener, (1000, 64), 500_000 if name == "fastbox" else 50_000, small_tuple, len
        )
        for name, opener in TRANSPORTS.items()
    }


def array_in_place(number: int) -> Any:
    made = fastbox.empty(ARRAY_LEN, numpy.float32)
    made.fill(number)
    return made


def arrays() -> Contenders:
    def run(name: str, make: Callable[[int], Any] = array) -> float:
        count = 40 if name in ("multiprocessing", "faster_fifo") else 400
        return stream(TRANSPORTS[name], (4, 4 * ARRAY_LEN), count, make, numpy.sum)

    in_place = partial(run, "fastbox", array_in_place)
    return {name: partial(run, name) for name in TRANSPORTS} | {"fastbox with empty": in_place}
