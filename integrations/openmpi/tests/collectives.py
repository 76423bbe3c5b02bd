"""Collectives, blocking and not, on the world and on halves of it."""

from array import array

from mpi4py import MPI
from support import RANK, WORLD, pattern

for comm in WORLD, WORLD.Split(RANK % 2):
    rank, ranks = comm.rank, range(comm.size)
    for length in 8, 5000, 400_000:
        data = bytearray(pattern(rank, length))
        comm.Bcast(data, root=ranks[-1])
        assert data == pattern(ranks[-1], length)

        got = bytearray(length * len(ranks))
        comm.Allgather(pattern(rank, length), got)
        assert got == b"".join(pattern(other, length) for other in ranks)

        sent = b"".join(pattern(100 * rank + other, length) for other in ranks)
        comm.Ialltoall(sent, got).Wait()
        assert got == b"".join(pattern(100 * other + rank, length) for other in ranks)

        numbers = array("q", range(rank, rank + length // 8))
        comm.Allreduce(MPI.IN_PLACE, numbers)
        assert list(numbers) == [index * len(ranks) + sum(ranks) for index in range(length // 8)]
    assert MPI.Intracomm(comm).scan(rank) == sum(range(rank + 1))
