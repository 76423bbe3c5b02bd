"""Atomics that the transport must refuse, so that Open MPI does them with a get and a put."""

import struct

from mpi4py import MPI
from support import RANK, SIZE, WORLD, page_aligned

memory = page_aligned(64)
window = MPI.Win.Create(memory, comm=WORLD)


def misaligned_words(code: str, datatype: MPI.Datatype, offset: int) -> None:
    def word(value: int = 0) -> list[bytearray | MPI.Datatype]:
        return [bytearray(struct.pack(code, value)), datatype]

    memory[:] = bytes(len(memory))
    window.Fence()
    window.Accumulate(word(1), 0, offset)
    window.Fence()
    window.Fetch_and_op(word(10), word(), 0, offset)
    window.Fence()
    window.Compare_and_swap(word(-5), word(11 * SIZE), word(), 0, offset)
    window.Fence(MPI.MODE_NOSUCCEED)
    assert RANK > 0 or struct.unpack_from(code, memory, offset) == (-5,), (code, offset)


def unsigned_extremes(code: str, datatype: MPI.Datatype) -> None:
    """The larger number would be negative if it were signed."""
    large = 3 << (8 * datatype.size - 2)
    for op, first, operand in (MPI.MAX, 7, large), (MPI.MIN, large, 7):
        struct.pack_into(code, memory, 0, first)
        window.Fence()
        if RANK == 1:
            window.Accumulate([struct.pack(code, operand), datatype], 0, 0, op)
        window.Fence(MPI.MODE_NOSUCCEED)
        assert RANK > 0 or struct.unpack_from(code, memory) == (operand,), (code, first)


unsigned_extremes("Q", MPI.UINT64_T)
unsigned_extremes("I", MPI.UINT32_T)
for misalignment in 1, 4, 7:
    misaligned_words("q", MPI.INT64_T, misalignment)
for misalignment in 1, 2, 6:
    misaligned_words("i", MPI.INT32_T, misalignment)
window.Free()
