"""Every rank puts, gets and adds at every rank of a window that spans two nodes."""

from array import array

from mpi4py import MPI
from support import RANK, SIZE, WORLD, pattern

# Several fragments.
LENGTH = 100_000

memory = bytearray(8 + SIZE * LENGTH)
window = MPI.Win.Create(memory, comm=WORLD)
window.Fence()
sent = pattern(RANK, LENGTH)
for target in range(SIZE):
    window.Put(sent, target, 8 + RANK * LENGTH)
    window.Accumulate(array("q", [1 + RANK]), target, 0)
window.Fence()
assert array("q", memory[:8])[0] == sum(range(1, SIZE + 1))
assert memory[8:] == b"".join(pattern(rank, LENGTH) for rank in range(SIZE))
for target in range(SIZE):
    got = bytearray(len(memory))
    window.Get(got, target)
    window.Fence()
    assert got == memory
window.Free()
