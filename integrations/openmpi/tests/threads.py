"""Threads that send, receive, make windows and put, all at once."""

import sys
import threading
import traceback

from mpi4py import MPI
from support import LEFT, RANK, RIGHT, WORLD, pattern

assert MPI.Query_thread() == MPI.THREAD_MULTIPLE


def exchange(tag: int) -> None:
    for index in range(100):
        length = (8, 300, 9000, 150_000, 3 << 20)[index % 4 if index else 4]
        got, sent = bytearray(length), pattern(RANK + tag + index, length)
        WORLD.Sendrecv(sent, RIGHT, tag, got, LEFT, tag)
        assert got == pattern(LEFT + tag + index, length)


def put(comm: MPI.Intracomm) -> None:
    for index in range(5):
        memory, sent = bytearray(20_000), pattern(RANK + index, 20_000)
        window = MPI.Win.Create(memory, comm=comm)
        window.Fence()
        for start in range(0, len(sent), 200):
            window.Put(memoryview(sent)[start : start + 200], RIGHT, start)
        window.Fence()
        assert memory == pattern(LEFT + index, len(memory))
        window.Free()


def abort(failure: threading.ExceptHookArgs) -> None:
    traceback.print_exception(failure.exc_value)
    sys.stderr.flush()
    WORLD.Abort(1)


threading.excepthook = abort
threads = [threading.Thread(target=exchange, args=[tag]) for tag in range(3)]
threads.append(threading.Thread(target=put, args=[WORLD.Dup()]))
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
