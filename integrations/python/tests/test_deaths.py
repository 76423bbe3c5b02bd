"""A process that is killed or stopped at a random instant holds up no other."""

import os
import random
import signal
import time
from multiprocessing.connection import wait

import numpy
import pytest

import fastbox.multiprocessing as mp
from support import PATIENCE, eventually, kill, start, state_of

ROUNDS = 40


def start_looping(step):
    """Returns at a random instant of a child's loop."""
    reader, writer = os.pipe()

    def loop():
        step()
        os.write(writer, b".")
        while True:
            step()

    process = start(loop)
    os.read(reader, 1)
    os.close(reader)
    os.close(writer)
    time.sleep(random.random() * 0.002)
    return process


def drain(items):
    while not items.empty():
        yield items.get_nowait()


@pytest.mark.parametrize("item", [(1, "a"), numpy.arange(100_000)], ids=["tuple", "array"])
def test_a_queue_of_one_gets_its_room_back(item):
    items = mp.Queue(1)
    for _ in range(ROUNDS):
        kill(start_looping(lambda: (items.put(item), items.get())))
        assert all(numpy.array_equal(left, item) for left in drain(items))
        items.put("mine", timeout=PATIENCE)
        assert items.get_nowait() == "mine"
        assert items.qsize() == 0


def test_producers_and_consumers_go_on_while_others_of_both_kinds_are_killed():
    items, taken = mp.Queue(1), mp.RawValue("q")

    def take():
        items.get()
        taken.value += 1

    survivors = [start(lambda: [items.put(1) for _ in iter(int, 1)]), start_looping(take)]
    for step in [items.get, lambda: items.put(1)] * (ROUNDS // 2):
        kill(start_looping(step))
        goal = taken.value + 10
        eventually(lambda goal=goal: taken.value > goal)
    for survivor in survivors:
        kill(survivor)


def test_join_does_not_wait_for_a_put_that_was_killed():
    items = mp.JoinableQueue()
    for _ in range(ROUNDS):
        kill(start_looping(lambda: items.put(1)))
        for _ in drain(items):
            items.task_done()
        items.join()
        with pytest.raises(ValueError, match="too many"):
            items.task_done()


def test_every_put_that_returned_arrives_whole():
    items, returned = mp.Queue(), mp.RawValue("q")

    def step():
        items.put(numpy.full(random.choice([1, 5000, 100_000]), returned.value))
        returned.value += 1

    for _ in range(ROUNDS // 2):
        returned.value = 0
        kill(start_looping(step))
        arrived = list(drain(items))
        assert len(arrived) - returned.value in (0, 1)
        assert all((array == number).all() for number, array in enumerate(arrived))


def test_a_stopped_process_holds_up_nobody():
    items = mp.Queue()
    looper = start_looping(lambda: (items.put(1), items.get()))
    for _ in range(ROUNDS):
        os.kill(looper.pid, signal.SIGSTOP)
        eventually(lambda: state_of(looper.pid) == "T")
        items.put(1)
        assert items.get_nowait() == 1
        os.kill(looper.pid, signal.SIGCONT)
        time.sleep(random.random() * 0.001)
    kill(looper)


def test_wait_stays_right_after_deaths_beside_the_doorbell():
    reader, writer = mp.Pipe(duplex=False)
    reader.fileno()
    for _ in range(ROUNDS):
        kill(start_looping(lambda: (writer.send(1), reader.recv())))
        while reader.poll():
            reader.recv()
        assert wait([reader], 0) == []
        writer.send(2)
        assert wait([reader], 0) == [reader]
        assert reader.recv() == 2


def test_the_death_of_the_last_sender_is_the_end():
    reader, writer = mp.Pipe(duplex=False)
    sender = start(lambda: (writer.send("last words"), time.sleep(PATIENCE)))
    writer.close()
    assert reader.poll(PATIENCE)
    kill(sender)
    assert reader.recv() == "last words"
    assert wait([reader], 0) == [reader]
    with pytest.raises(EOFError):
        reader.recv()
