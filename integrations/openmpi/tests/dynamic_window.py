"""Rank 0 works on attached memory of rank 1, which attaches and detaches another page meanwhile.

Each attach and detach moves the entries of osc/rdma's table of regions, while rank 0 holds a
pointer into that table. Every call here takes many transport operations, so that the table changes
in the middle of it.

Open MPI 5 also searches the table without a lock, and with any transport it may then miss an entry
that moves. So there the other page lies above the target, whose entry stays in place.
"""

import mmap
from array import array

from mpi4py import MPI
from support import RANK, WORLD, page_aligned, pattern

ROUNDS = 20
# The most words for which osc/rdma uses the transport's atomics.
WORDS = 32
# More pieces than may be under way at once.
PIECES = 2000
PUT_OFFSET = 8 * WORDS

window = MPI.Win.Create_dynamic(comm=WORLD)
memory = page_aligned(8 * mmap.PAGESIZE)
target = memory[2 * mmap.PAGESIZE : 6 * mmap.PAGESIZE]
is_version_4 = MPI.Get_library_version().startswith("Open MPI v4")
other_page = memory[: mmap.PAGESIZE] if is_version_4 else memory[-mmap.PAGESIZE :]
window.Attach(target)
address = WORLD.bcast(MPI.Get_address(target), root=1)

if RANK == 0:
    every_second_byte = MPI.BYTE.Create_vector(PIECES, 1, 2).Commit()
    scattered = (address + PUT_OFFSET, 1, every_second_byte)
    window.Lock(1, MPI.LOCK_SHARED)
    for index in range(ROUNDS):
        window.Accumulate(array("q", [1] * WORDS), 1, (address, WORDS, MPI.LONG_LONG))
        sent, got = pattern(index, PIECES), bytearray(PIECES)
        window.Put(sent, 1, scattered)
        window.Flush(1)
        window.Get(got, 1, scattered)
        window.Flush(1)
        assert got == sent, index
    window.Unlock(1)
    WORLD.Ibarrier().Wait()
else:
    finished = WORLD.Ibarrier()
    while not finished.Test():
        window.Attach(other_page)
        finished.Test()
        window.Detach(other_page)
    sums = list(target[:PUT_OFFSET].cast("q"))
    assert sums == [ROUNDS] * WORDS, sums

window.Detach(target)
window.Free()
