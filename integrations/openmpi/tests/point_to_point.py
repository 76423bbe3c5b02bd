"""Sends of every mode, size and shape."""

from mpi4py import MPI
from support import LEFT, RANK, RIGHT, WORLD, pattern


def sizes_around_every_threshold() -> None:
    lengths = [*range(44), 256, 257, *range(286, 309), 498, 499, 5 << 20]
    lengths += [(1 << power) + more for power in range(12, 18) for more in (-1, 0, 128)]
    for send in WORLD.Isend, WORLD.Issend:
        for length in lengths:
            got = bytearray(length)
            sending = send(pattern(RANK, length), RIGHT)
            WORLD.Recv(got, LEFT)
            sending.Wait()
            assert got == pattern(LEFT, length), length


def a_flood_that_fills_the_rings_keeps_its_order() -> None:
    lengths = [(index * 7919) % 9000 if index % 50 else 100_000 for index in range(2000)]
    sendings = [WORLD.Isend(pattern(*message), RIGHT) for message in enumerate(lengths)]
    for index, length in enumerate(lengths):
        got = bytearray(length)
        WORLD.Recv(got, MPI.ANY_SOURCE)
        assert got == pattern(index, length), index
    MPI.Request.Waitall(sendings)


def scattered_data() -> None:
    for count in 1, 5, 1000, 300_000:
        every_third = MPI.BYTE.Create_vector(count, 1, 3).Commit()
        got = bytearray(3 * count)
        sent = pattern(RANK, 3 * count)
        WORLD.Sendrecv([sent, 1, every_third], RIGHT, 1, [got, 1, every_third], LEFT, 1)
        assert got[::3] == pattern(LEFT, 3 * count)[::3] and not any(got[1::3]), count
        every_third.Free()


def buffered_and_to_oneself() -> None:
    MPI.Attach_buffer(bytearray(1 << 20))
    for to, source in (RIGHT, LEFT), (RANK, RANK):
        for length in 10, 200_000:
            got = bytearray(length)
            WORLD.Bsend(pattern(RANK, length), to, 2)
            WORLD.Recv(got, source, 2)
            assert got == pattern(source, length), length
    MPI.Detach_buffer()


for part in (
    sizes_around_every_threshold,
    a_flood_that_fills_the_rings_keeps_its_order,
    scattered_data,
    buffered_and_to_oneself,
):
    part()
    WORLD.Barrier()
