"""Pipes, queues and the pool, beyond what CPython's own tests try."""

import asyncio
import importlib
import itertools
import multiprocessing
import queue
import select
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import wait

import pytest

import fastbox.multiprocessing as mp
from support import METHODS, PATIENCE, eventually, running, start, succeeds


def test_it_has_all_the_names_of_the_standard_module():
    assert mp.__all__ == multiprocessing.__all__
    differing = {it for it in mp.__all__ if getattr(mp, it) != getattr(multiprocessing, it)}
    assert differing == {"Pipe", "Queue", "SimpleQueue", "JoinableQueue", "Pool", "get_context"}
    assert set(dir(multiprocessing)) <= set(dir(mp))
    for name in ["managers", "shared_memory", "dummy"]:
        ours = importlib.import_module(f"fastbox.multiprocessing.{name}")
        assert ours is importlib.import_module(f"multiprocessing.{name}")
    assert mp.pool.AsyncResult is multiprocessing.pool.AsyncResult
    assert isinstance(mp.Queue(), multiprocessing.queues.Queue)
    assert mp.connection.Connection is multiprocessing.connection.Connection
    assert isinstance(mp.Pipe()[0], mp.connection.Connection)
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("fastbox.multiprocessing.nothing")


def relay(pipe, plain, simple, joinable):
    plain.put(pipe.recv() + 1)
    simple.put(joinable.get() + 1)
    joinable.task_done()


@pytest.mark.parametrize("method", METHODS)
def test_each_kind_reaches_a_child(method):
    context = mp.get_context(method)
    (near, far), queues = (
        context.Pipe(),
        [context.Queue(), context.SimpleQueue(), context.JoinableQueue()],
    )
    assert all(type(it).__module__.startswith("fastbox.") for it in [near, *queues])
    with running(relay, far, *queues, context=context):
        far.close()
        near.send(1)
        queues[2].put(queues[0].get())
        queues[2].join()
        assert queues[1].get() == 3
    assert near.poll()
    with pytest.raises(EOFError):
        near.recv()
    with context.Pool(2) as pool:
        assert pool.map(abs, range(-500, 0)) == list(range(500, 0, -1))


def put_all(items, numbers):
    for number in numbers:
        items.put(number)


def test_a_sentinel_does_not_overtake_what_other_processes_have_put():
    items = mp.Queue()
    items.put(-1)
    for producer in [start(put_all, items, range(n, 30_000, 3)) for n in range(3)]:
        succeeds(producer)
    items.put(None)
    assert sorted(iter(items.get, None)) == list(range(-1, 30_000))


def test_put_never_waits_without_a_maxsize():
    items, data = mp.Queue(), bytes(1 << 20)
    succeeds(start(lambda: [items.put_nowait(it) for it in [*range(200_000), *[data] * 400]]))
    assert items.qsize() == 200_400
    assert all(items.get() == number for number in range(200_000))
    assert all(items.get() == data for _ in range(400))


def test_producers_that_race_fill_exactly_maxsize():
    items, counts, go = mp.Queue(20_000), mp.Queue(), mp.Barrier(4)

    def fill():
        go.wait()
        for count in itertools.count():
            try:
                items.put_nowait(count)
            except queue.Full:
                return counts.put(count)

    producers = [start(fill) for _ in range(4)]
    assert sum(counts.get() for _ in producers) == items.qsize() == 20_000
    assert items.full()


@pytest.mark.parametrize("maxsize", [1, 50])
def test_many_processes_and_threads_lose_and_double_nothing(maxsize):
    items, results = mp.JoinableQueue(maxsize), mp.Queue()

    def consume(_):
        taken = []
        for item in iter(items.get, None):
            taken.append(item)
            items.task_done()
        results.put(taken)

    consumers = [
        start(lambda: list(ThreadPoolExecutor(2).map(consume, range(2)))) for _ in range(2)
    ]
    for producer in [start(put_all, items, range(n, 15_000, 3)) for n in range(3)]:
        succeeds(producer)
    items.join()
    put_all(items, [None] * 4)
    assert sorted(itertools.chain(*(results.get() for _ in range(4)))) == list(range(15_000))
    for consumer in consumers:
        succeeds(consumer)


def test_the_standard_wait_is_never_wrong_and_never_late():
    near, far = mp.Pipe()

    def answer():
        for count in iter(far.recv, None):
            for number in range(count):
                far.send(number)

    with running(answer):
        for count in [1, 2, 3] * 2000:
            near.send(count)
            for number in range(count):
                assert wait([near], PATIENCE) == [near]
                assert near.recv() == number
            assert wait([near], 0) == []
        near.send(None)


def test_a_descriptor_that_is_kept_works_for_select_and_asyncio():
    reader, writer = mp.Pipe(duplex=False)
    writer.send("early")
    fd = reader.fileno()

    async def read_all():
        arrived = asyncio.Queue()
        asyncio.get_running_loop().add_reader(fd, lambda: arrived.put_nowait(reader.recv()))
        return [await arrived.get() for _ in range(1001)]

    with running(lambda: [writer.send(number) for number in range(1000)]):
        assert asyncio.run(read_all()) == ["early", *range(1000)]
    assert select.select([fd], [], [], 0.3)[0] == []
    writer.close()
    assert select.select([fd], [], [], 0)[0] == [fd]


def test_a_send_to_a_closed_pipe_raises():
    reader, writer = mp.Pipe(duplex=False)
    reader.close()
    with pytest.raises(BrokenPipeError):
        writer.send(1)


def test_a_fork_beside_waiting_threads_leaves_the_child_a_working_queue():
    items, replies = mp.Queue(), mp.Queue()
    thread = threading.Thread(target=put_all, args=(replies, iter(items.get, None)))
    thread.start()
    for number in range(30):
        succeeds(start(lambda it: (items.put(it), items.qsize()), number))
        assert replies.get() == number
    items.put(None)
    thread.join()


def test_a_pool_reads_an_endless_iterable_only_a_little_ahead_and_terminates():
    made = []
    with mp.Pool(2) as pool:
        pool.imap(stall, (made.append(0) or bytes(100_000) for _ in itertools.count()))
        eventually(lambda: len(made) > 10)
    assert len(made) < 20


def test_terminating_a_pool_fails_no_task_that_waits_for_room():
    errors = []
    with mp.Pool(1) as pool:
        for _ in range(5):
            pool.apply_async(stall, (bytes(1 << 20),), error_callback=errors.append)
        # One task runs, one is queued, and the send of the third waits.
        eventually(lambda: pool._taskqueue.qsize() == 2)
    assert errors == []


def stall(_):
    time.sleep(PATIENCE)


def test_bad_timeouts():
    items = mp.Queue()
    with pytest.raises(ValueError, match="NaN"):
        items.get(timeout=float("nan"))
    with pytest.raises(queue.Empty):
        items.get(timeout=-1)
    items.put(1)
    assert items.get(timeout=float("inf")) == 1
