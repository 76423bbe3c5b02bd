"""Puts, gets and atomics, in every kind of window and of epoch."""

import operator
from array import array
from collections.abc import Callable
from functools import reduce
from typing import Literal, cast

from mpi4py import MPI
from support import LEFT, RANK, RIGHT, SIZE, WORLD, pattern

LENGTH = 1 << 20
ROUNDS = 20
WORDS: list[Literal["q", "i"]] = ["q", "i"]
OPERATIONS: list[tuple[MPI.Op, Callable[[int, int], int]]] = [
    (MPI.SUM, operator.add),
    (MPI.PROD, operator.mul),
    (MPI.MIN, min),
    (MPI.MAX, max),
    (MPI.BAND, operator.and_),
    (MPI.BOR, operator.or_),
    (MPI.BXOR, operator.xor),
    (MPI.LAND, lambda old, value: bool(old and value)),
    (MPI.LOR, lambda old, value: bool(old or value)),
    (MPI.LXOR, lambda old, value: bool(old) != bool(value)),
]


def view(window: MPI.Win) -> memoryview:
    return memoryview(cast(bytearray, window.tomemory()))


def put_and_get(window: MPI.Win) -> None:
    memory = view(window)
    for length in 1, 4097, LENGTH - 3:
        sent, got = pattern(RANK, length), bytearray(length)
        window.Fence()
        window.Put(sent, RIGHT, 3)
        window.Fence()
        assert memory[3 : 3 + length] == pattern(LEFT, length)
        window.Get(got, RIGHT, 3)
        window.Fence(MPI.MODE_NOSUCCEED)
        assert got == sent


def more_puts_than_may_be_under_way(window: MPI.Win) -> None:
    sent = memoryview(pattern(RANK, 3000))
    window.Post(WORLD.group.Incl([LEFT]))
    window.Start(WORLD.group.Incl([RIGHT]))
    for index in range(len(sent)):
        window.Put(sent[index : index + 1], RIGHT, index)
    window.Complete()
    window.Wait()
    assert view(window)[: len(sent)] == pattern(LEFT, len(sent))


def atomics(window: MPI.Win) -> None:
    memory = view(window)
    memory[:64] = bytes(64)
    WORLD.Barrier()
    window.Lock_all()
    for code, offset in ("q", 0), ("i", 8):
        tickets: list[int] = []
        old = array(code, [0])
        for _ in range(ROUNDS):
            window.Fetch_and_op(array(code, [1]), old, 0, offset, MPI.SUM)
            window.Flush(0)
            tickets += old
        assert sorted(WORLD.allreduce(tickets)) == list(range(SIZE * ROUNDS))

        new, zero = array(code, [-1 - RANK]), array(code, [0])
        window.Compare_and_swap(new, zero, old, 0, offset + 16)
        window.Flush(0)
        assert WORLD.allreduce(int(old[0] == 0)) == 1

    window.Unlock_all()
    WORLD.Barrier()


def accumulates(window: MPI.Win) -> None:
    values = [6 - 5 * rank for rank in range(SIZE)]
    for code in WORDS:
        word = view(window).cast(code)
        for op, combine in OPERATIONS:
            word[0], value = 3, array(code, [values[RANK]])
            window.Fence()
            window.Accumulate(value, 0, 0, op)
            window.Fence(MPI.MODE_NOSUCCEED)
            assert RANK > 0 or word[0] == reduce(combine, values, 3), (code, combine)


def attached_memory() -> None:
    window, memory = MPI.Win.Create_dynamic(comm=WORLD), bytearray(pattern(RANK, 10_000))
    window.Attach(memory)
    got, address = bytearray(len(memory)), WORLD.allgather(MPI.Get_address(memory))[RIGHT]
    window.Lock(RIGHT)
    window.Get(got, RIGHT, address)
    window.Unlock(RIGHT)
    assert got == pattern(RIGHT, len(memory))
    WORLD.Barrier()
    window.Detach(memory)
    window.Free()


# With this hint, an accumulate on one word is one of the transport's atomics.
ONE_WORD = MPI.Info.Create()
ONE_WORD.Set("acc_single_intrinsic", "true")

for each in (
    MPI.Win.Create(bytearray(LENGTH), comm=WORLD),
    MPI.Win.Create(bytearray(LENGTH), comm=WORLD, info=ONE_WORD),
    MPI.Win.Allocate(LENGTH, comm=WORLD),
):
    for part in put_and_get, more_puts_than_may_be_under_way, atomics, accumulates:
        part(each)
    each.Free()
attached_memory()

alone = MPI.Win.Create(own := bytearray(4), comm=MPI.COMM_SELF)
alone.Lock(0)
alone.Put(b"mine", 0)
alone.Unlock(0)
assert own == b"mine"
alone.Free()
