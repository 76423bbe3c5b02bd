"""The executor, beyond what CPython's own tests try."""

import asyncio
import concurrent.futures
import gc
import os
import random
import signal
import sys
import threading

import numpy
import pytest

import fastbox
import fastbox.multiprocessing as mp
from fastbox.futures import BrokenProcessPool, ProcessPoolExecutor, wait
from support import FORK, METHODS, PATIENCE, count_descriptors, eventually, run_python, state_of

shared = {}


def share(**objects):
    shared.update(objects)


def test_it_has_all_the_names_of_the_standard_module():
    assert fastbox.futures.__all__ == list(concurrent.futures.__all__)
    assert fastbox.futures.ThreadPoolExecutor is concurrent.futures.ThreadPoolExecutor
    assert issubclass(ProcessPoolExecutor, concurrent.futures.ProcessPoolExecutor)
    from fastbox.futures import process, thread

    assert process.ProcessPoolExecutor is ProcessPoolExecutor
    assert process.BrokenProcessPool is concurrent.futures.process.BrokenProcessPool
    assert thread is concurrent.futures.thread


def doubled(array):
    result = fastbox.empty(array.shape, array.dtype)
    return numpy.multiply(array, 2, out=result)


@pytest.mark.parametrize("method", METHODS)
def test_many_calls_and_large_arrays(method):
    with ProcessPoolExecutor(2, mp.get_context(method)) as executor:
        assert list(executor.map(abs, range(0, -20_000, -1))) == list(range(20_000))
        arrays = executor.map(doubled, (numpy.full(1 << 18, number) for number in range(30)))
        assert [int(array[-1]) for array in arrays] == list(range(0, 60, 2))


def hold():
    shared["gate"].wait()


def mark(index):
    shared["marks"][index] += 1


def test_a_call_can_be_cancelled_until_it_starts():
    share(gate=mp.Event(), marks=mp.RawArray("b", 2000))
    with ProcessPoolExecutor(1, FORK) as executor:
        first, rest = executor.submit(hold), [executor.submit(mark, it) for it in range(2000)]
        eventually(first.running)
        assert not first.cancel() and not rest[0].running()
        assert all(future.cancel() and future.cancel() for future in rest[::2])
        assert wait(rest[::2], 0).done == set(rest[::2])
        shared["gate"].set()
    assert list(shared["marks"]) == [0, 1] * 1000
    assert not first.cancel() and not first.running()


def test_a_cancel_that_races_with_the_workers_tells_the_truth():
    share(marks=mp.RawArray("b", 10_000))
    with ProcessPoolExecutor(2, FORK) as executor:
        futures, cancelled = [], set()
        for index in range(10_000):
            futures.append(executor.submit(mark, index))
            if futures[victim := max(0, index - random.randrange(40))].cancel():
                cancelled.add(victim)
    assert list(shared["marks"]) == [index not in cancelled for index in range(10_000)]
    assert all(future.done() for future in futures)


def test_callbacks_may_submit_and_asyncio_may_wait():
    done = threading.Event()
    with ProcessPoolExecutor(2, FORK) as executor:

        def again(future):
            if future.result() < 2000:
                executor.submit(sum, [future.result(), 1]).add_done_callback(again)
            else:
                done.set()

        async def through_the_loop():
            return await asyncio.get_running_loop().run_in_executor(executor, pow, 2, 5)

        executor.submit(int).add_done_callback(again)
        assert done.wait(PATIENCE) and asyncio.run(through_the_loop()) == 32


def test_a_killed_worker_fails_every_call_and_is_named():
    with ProcessPoolExecutor(2, FORK) as executor:
        pid = executor.submit(os.getpid).result()
        futures = [executor.submit(signal.pause) for _ in range(3000)]
        assert futures[-1].cancel()
        os.kill(pid, signal.SIGKILL)
        for future in futures[:-1]:
            with pytest.raises(BrokenProcessPool, match=f"worker {pid} has ended with the code -9"):
                future.result(PATIENCE)


def test_workers_end_when_their_parent_is_killed():
    printed = run_python("""
        import os, multiprocessing, fastbox.futures
        executor = fastbox.futures.ProcessPoolExecutor(2, multiprocessing.get_context("fork"))
        print(executor.submit(os.getpid).result(), flush=True)
        os._exit(0)
    """)

    def has_ended():
        try:
            return state_of(int(printed)) == "Z"
        except (FileNotFoundError, ProcessLookupError):
            return True

    eventually(has_ended)


def test_executors_leave_no_descriptor_behind():
    gc.collect()
    before = count_descriptors()
    for number in range(20):
        with ProcessPoolExecutor(2, FORK) as executor:
            assert executor.submit(abs, -number).result() == number
        ProcessPoolExecutor(2, FORK)
    del executor
    assert count_descriptors() <= before


@pytest.mark.skipif(sys.version_info < (3, 14), reason="NOT TRIED: it needs Python 3.14")
def test_no_replacement_escapes_kill_workers():
    executor = ProcessPoolExecutor(2, max_tasks_per_child=1)
    futures = [executor.submit(abs, -number) for number in range(100)]
    assert futures[3].result(PATIENCE) == 3
    thread = executor._executor_manager_thread
    executor.kill_workers()
    thread.join(PATIENCE)
    assert not thread.is_alive() and not mp.active_children()
    assert all(future.done() for future in futures)
