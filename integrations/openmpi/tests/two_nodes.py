"""Every rank sends 4 MiB to every other, on its own node and on the second."""

from mpi4py import MPI
from support import RANK, SIZE, WORLD, pattern

LENGTH = 4 << 20

assert WORLD.allgather(MPI.Get_processor_name()) == ["node-a", "node-a", "node-b", "node-b"]
for step in range(1, SIZE):
    got, source = bytearray(LENGTH), (RANK - step) % SIZE
    WORLD.Sendrecv(pattern(RANK, LENGTH), (RANK + step) % SIZE, 0, got, source)
    assert got == pattern(source, LENGTH)
